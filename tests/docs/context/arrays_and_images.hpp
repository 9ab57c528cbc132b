#pragma once

#include "common.hpp"

struct Context {
  Context() {
    io::write_npy("x.npy", randn({4, 3}, f64));
    io::write_npy("y.npy", arange(4));
    io::write_npz("labels.npz", {{"y", arange(4)}});
    for (const Path directory : {"pets/cat", "pets/dog/2019", "more-pets/dog"}) {
      io::make_folder(directory);
      io::write_png(directory / "1.png", rand({3, 4, 4}));
    }
  }

  Tensor weight = randn({2, 3}), bias = zeros({2});
};
