// Inference in a host program. Any number of threads may call these on one model, provided that none modifies it.
#pragma once

#include <span>

#include <luge/nn/module.hpp>

namespace luge::nn {

/// Returns the model's output, in evaluation mode and with no tape. A batch of one runs only on the calling thread.
/// After a thread's first call, calls with the same input shape make no system allocation.
Tensor predict(const Layer& model, const Tensor& input);

/// The same for caller-owned row-major buffers. `input` has `shape` and is read in place. `output` must have exactly
/// the size of the result.
void predict(const Layer& model, const Shape& shape, std::span<const float> input, std::span<float> output);
void predict(const Layer& model, const Shape& shape, std::span<const double> input, std::span<double> output);

/// For a model that takes token indices.
void predict(const Layer& model, const Shape& shape, std::span<const Index> input, std::span<float> output);

}  // namespace luge::nn
