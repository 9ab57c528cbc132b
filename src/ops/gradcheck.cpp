#include <algorithm>
#include <cmath>
#include <functional>

#include <luge/autograd/backward.hpp>
#include <luge/autograd/record.hpp>
#include <luge/core/settings.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/gradcheck.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/tensor_internal.hpp"
#include "core/scope_exit.hpp"

namespace luge {
namespace {

using ScalarFunction = std::function<Tensor(const Tensors&)>;

// Deterministic, non-uniform weights for reducing `x` to a scalar that depends on every element.
Tensor make_weights(const Tensor& x, std::uint64_t key) {
  Tensor weights = Tensor::empty(x.shape(), f64);
  std::uint64_t index = 0;
  for (double& weight : weights.edit<double>()) weight = 0.5 + RandomStream{key}.uniform<double>(index++);
  return weights;
}

// Variables are not copied, since the function may access them through a module instead of its arguments.
Tensors make_variables(const Tensors& inputs) {
  Tensors variables;
  for (const Tensor& x : inputs) variables.push_back(!is_floating(x.dtype()) || x.is_variable() ? x : variable(x));
  return variables;
}

std::vector<double> compute_finite_differences(const ScalarFunction& objective, const Tensors& variables, Tensor x,
                                               double step) {
  const Tensor original = clone(detach(x));
  const ScopeExit restore{[&] { x.assign(original); }};
  std::vector<double> derivatives;
  for (Index element = 0; element < x.numel(); ++element) {
    const auto evaluate_at = [&](double delta) {
      Tensor perturbed = clone(original);
      perturbed.edit<double>()[element] += delta;
      x.assign(perturbed);
      return objective(variables).item();
    };
    derivatives.push_back((evaluate_at(step) - evaluate_at(-step)) / (2 * step));
  }
  return derivatives;
}

std::string find_mismatch(const ScalarFunction& objective, const Tensors& variables, int order,
                          const GradcheckOptions& options) {
  const Tensor loss = objective(variables);
  const Gradients from_backward = loss.requires_grad() ? backward(loss) : Gradients{};
  for (std::size_t input = 0; input < variables.size(); ++input) {
    const Tensor& x = variables[input];
    if (!x.requires_grad()) continue;
    const Tensor value = objective(variables);  // recomputed, since perturbing an input invalidates the graph
    const Tensor from_grad = value.requires_grad() ? grad(value, x) : zeros_like(x);
    const Tensor* found = from_backward.find(x);
    const std::array analytic{(found != nullptr ? *found : zeros_like(x)).to_vector<double>(),
                              from_grad.to_vector<double>()};
    const std::vector<double> numeric = compute_finite_differences(objective, variables, x, options.step);
    for (std::size_t element = 0; element < numeric.size(); ++element) {
      const double max_error = options.tolerance * std::max(1.0, std::abs(numeric[element]));
      for (const auto& gradient : analytic) {
        if (std::abs(gradient[element] - numeric[element]) <= max_error) continue;
        return fmt::format("order {}, input {}, element {}: the analytic gradient is {}, the numerical gradient is {}",
                           order, input, element, gradient[element], numeric[element]);
      }
    }
  }
  return {};
}

// The function receives a copy of each input that is not a variable. If it reads the original through a closure
// instead, both the analytic and the numerical gradient are zero, and the check passes vacuously.
void require_no_captured_input(const ScalarFunction& objective, const Tensors& inputs, const Tensors& variables,
                               double step) {
  const Tensor loss = objective(variables);
  const Gradients gradients = loss.requires_grad() ? backward(loss) : Gradients{};
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    const Tensor& x = inputs[input];
    if (!is_floating(x.dtype()) || x.is_variable() || gradients.find(variables[input]) != nullptr) continue;
    if (internal::is_borrowed(x) || detail::TensorAccess::storage(x)->is_read_only_copy)
      continue;  // it cannot be perturbed
    const std::vector<double> derivatives = compute_finite_differences(objective, variables, detach(x), step);
    require(std::ranges::none_of(derivatives, [](double derivative) { return std::abs(derivative) > 0; }),
            "gradcheck: the function reads input {} through a closure, but it is not a variable, so it has no gradient "
            "to check. Create it with variable(), or read it from the function's argument",
            input);
  }
}

// Returns a weighted sum of the first derivatives of `objective`, for checking the next order.
ScalarFunction make_gradient_objective(const ScalarFunction& objective, int order) {
  return [=](const Tensors& variables) {
    const Tensor value = objective(variables);
    Tensor total = zeros({}, f64);
    for (std::size_t input = 0; input < variables.size() && value.requires_grad(); ++input) {
      const Tensor& x = variables[input];
      if (x.requires_grad())
        total += sum(grad(value, x) * make_weights(x, 1000 * static_cast<std::size_t>(order) + input));
    }
    return total;
  };
}

}  // namespace

GradcheckResult gradcheck(FunctionRef<Tensor(const Tensors&)> function, const Tensors& inputs,
                          GradcheckOptions options) {
  CheckSettings("gradcheck")
      .positive("order", options.order)
      .positive("step", options.step)
      .positive("tolerance", options.tolerance);
  require(is_recording(), "gradcheck: cannot run under NoGrad");
  require(!std::ranges::contains(inputs, f32, &Tensor::dtype) && std::ranges::contains(inputs, f64, &Tensor::dtype),
          "gradcheck: expected float64 inputs, since float32 is too imprecise for finite differences");
  ScalarFunction objective = [function, rng_state = random_state()](const Tensors& variables) {
    set_random_state(rng_state);
    const Tensor y = cast(function(variables), f64);
    // The square makes the op's grad_output depend on the inputs, as it does inside a network.
    const Tensor weighted = y * make_weights(y, 0);
    return sum(weighted + 0.1 * weighted * weighted);
  };
  const Tensors variables = make_variables(inputs);
  Tensors frozen = variables;
  std::erase_if(frozen, [](const Tensor& x) { return !x.is_variable() || x.requires_grad(); });
  for (const Tensor& x : frozen) x.set_requires_grad(true);
  const ScopeExit refreeze{[&] {
    for (const Tensor& x : frozen) x.set_requires_grad(false);
  }};
  require_no_captured_input(objective, inputs, variables, options.step);
  for (int order = 1; order <= options.order; ++order) {
    if (std::string mismatch = find_mismatch(objective, variables, order, options); !mismatch.empty())
      return {mismatch};
    objective = make_gradient_objective(objective, order);
  }
  return {};
}

}  // namespace luge
