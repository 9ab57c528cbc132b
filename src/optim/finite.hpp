#pragma once

#include <luge/optim/optimizer.hpp>

namespace luge::optim {

/// Whether no gradient is NaN or so large that an update at the learning rate `lr` might overflow.
bool are_gradients_bounded(const Gradients& gradients, double lr);

/// Computes `state.is_bounded` from the weight and the slots.
bool is_state_bounded(const Optimizer::State& state);

/// Whether the weight, the slots and the scalars are all finite.
bool is_state_finite(const Optimizer::State& state);

/// Returns the first parameter whose gradient contains an infinity or a NaN, or null.
const Parameter* find_non_finite_gradient(const Parameters& parameters, const Gradients& gradients);

}  // namespace luge::optim
