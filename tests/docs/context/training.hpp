#pragma once

#include "common.hpp"

/// A module with two inputs and two outputs.
struct Detector : nn::Module {
  std::pair<Tensor, Tensor> operator()(const Tensor& image, const Tensor& hint) const {
    return {classifier(image), regressor(image) + hint};
  }

  void visit(nn::Visitor& v) override {
    v.child("classifier", classifier);
    v.child("regressor", regressor);
  }

  nn::Linear classifier{8, 3}, regressor{8, 4};
};

struct Context : Classification {
  Detector detector;
  Tensor images = randn({20, 8}), labels = randint(0, 3, {20}), hints = rand({20, 4}), boxes = rand({20, 4});
  std::vector<double> epochs{1, 2, 3}, losses{1, 0.5, 0.3};
};
