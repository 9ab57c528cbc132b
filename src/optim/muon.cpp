// Jordan et al., 2024; the update's scale from Liu et al., 2025.
#include <algorithm>

#include <luge/ops/arithmetic.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/matmul.hpp>
#include <luge/ops/shape.hpp>
#include <luge/optim/muon.hpp>

#include "autograd/tensor_internal.hpp"
#include "kernels/gemm.hpp"
#include "kernels/gemm_microkernel.hpp"
#include "optim/moments.hpp"
#include "optim/vector_ops.hpp"

namespace luge::optim {
namespace {

/// Returns x times its transpose. Only the blocks on and above the diagonal are computed, and then mirrored.
Tensor compute_gram_matrix(const Tensor& x) {
  constexpr Index block_size = 64;
  const Index size = x.size(0), k = x.size(1), block_count = ceil_div(size, block_size);
  Tensor result = Tensor::empty({size, size}, x.dtype());
  dispatch_floating(x.dtype(), "Muon", [&]<class T>(T) {
    const kernels::Matrix<T> rows{x.data<T>(), x.is_contiguous() ? k : 1, x.is_contiguous() ? 1 : size};
    const kernels::GemmProblem<T> problem{size, size, k, rows, rows.transpose(), result.mutable_data<T>(), size};
    parallel_tasks(block_count, [&](Index task) {
      // Alternating long and short blocks balances the load across threads.
      const Index begin = (task % 2 == 0 ? block_count - 1 - task / 2 : task / 2) * block_size,
                  width = std::min(block_size, size - begin);
      kernels::gemm(problem.get_block(0, begin, begin + width, width));
      kernels::get_microkernels<T>().transpose(problem.c + begin, size, problem.c + begin * size, size, begin, width,
                                               false);
    });
  });
  return result;
}

/// Newton-Schulz iteration: maps the singular values of `x` to about 1, by s → a*s + b*s³ + c*s⁵ in each iteration.
/// The singular values must be at most 1, and `x` must have no more rows than columns.
Tensor orthogonalize(Tensor x, Index iterations) {
  constexpr double a = 3.4445, b = -4.7750, c = 2.0315;
  const Index size = x.size(0);
  for (Index i = 0; i < iterations; ++i) {
    const Tensor gram = compute_gram_matrix(x);
    Tensor polynomial = compute_gram_matrix(gram);
    axpby(polynomial, c, b, gram);
    dispatch_floating(x.dtype(), "Muon", [&]<class T>(T) {
      const std::span<T> elements = polynomial.edit<T>();
      for (Index row = 0; row < size; ++row) elements[row * (size + 1)] += static_cast<T>(a);
    });
    x = matmul(polynomial, x);
  }
  return x;
}

/// Returns the parameter that the model lists last with `Role::matrix`, under any of its names, or null.
const Parameter* find_output_layer(const Parameters& parameters) {
  const Parameter *last_matrix = nullptr, *last_tied_matrix = nullptr;
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Role::matrix) last_matrix = &parameter;
    for (const Parameter::Alias& alias : parameter.aliases) {
      if (alias.role == Role::matrix && alias.is_last_of_role) last_tied_matrix = &parameter;
    }
  }
  return last_tied_matrix != nullptr ? last_tied_matrix : last_matrix;
}

}  // namespace

Muon::Muon(MuonOptions rule, OptimizerOptions options)
    : Optimizer("Muon", rule.lr, rule.weight_decay, std::move(options)), rule_(std::move(rule)) {
  check_adam_options(CheckSettings("Muon").below_one("beta", rule_.beta).positive("iterations", rule_.iterations),
                     rule_);
}

bool Muon::is_hidden(const Update& update) {
  const Parameter& parameter = update.parameter;
  if (parameter.value.rank() < 2 || parameter.value.numel() == 0) return false;
  if (rule_.hidden) return rule_.hidden(parameter);
  const auto has_matrix_role = [](const auto& entry) {
    return entry.role == Role::matrix || entry.role == Role::unspecified;
  };
  if (!has_matrix_role(parameter) || !std::ranges::all_of(parameter.aliases, has_matrix_role)) return false;
  if (const Index step_id = get_parameter_state(parameter).last_step_id;
      std::exchange(output_layer_step_id_, step_id) != step_id)
    output_layer_ = find_output_layer(update.parameters);
  return output_layer_ == nullptr || !output_layer_->value.is(parameter.value);
}

void Muon::update(const Update& update) {
  State& state = update.state;
  const bool use_nesterov_in_adam = rule_.nesterov && rule_.bias_correction;
  if (update.t == 1) state.scalar(0) = is_hidden(update) ? 1 : 0;
  if (state.scalar(0) == 0) {
    return dispatch_floating(state.weight.dtype(), "Muon", [&]<class T>(T) {
      apply_adam_update(Pass<T>(update, true), rule_.beta1, rule_.beta2,
                        compute_adam_coefficients(rule_.beta1, update.t, use_nesterov_in_adam),
                        make_denominator<T>(rule_.eps, false));
    });
  }

  const Shape& shape = state.weight.shape();
  const double beta = rule_.beta;
  const MomentCoefficients coefficients = rule_.bias_correction
                                              ? compute_adam_coefficients(beta, update.t, rule_.nesterov)
                                          : rule_.nesterov ? MomentCoefficients{beta, 1 - beta}
                                                           : MomentCoefficients{};
  axpby(state.slot(0), beta, 1 - beta, update.gradient);
  Tensor momentum = internal::make_copy(state.slot(0));
  axpby(momentum, coefficients.v_factor, coefficients.g_factor, update.gradient);

  const Index rows = shape[0], columns = shape.numel() / rows;
  double norm = compute_l2_norm(momentum);
  while (norm > 0x1p100 && all_finite(momentum)) {  // the norm, or its reciprocal, may be out of the dtype's range
    axpby(momentum, 0x1p-64, 0, momentum);
    norm = compute_l2_norm(momentum);
  }
  const Tensor matrix = reshape(momentum / (norm + clamp_eps<float>(rule_.eps)), {rows, columns});
  const Tensor direction = rows <= columns ? orthogonalize(matrix, rule_.iterations)
                                           : transpose(orthogonalize(transpose(matrix), rule_.iterations));
  const double update_scale = rule_.match_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                                : std::sqrt(std::max(1.0, static_cast<double>(rows) / columns));
  axpby(state.weight, 1 - update.lr * update.weight_decay, -update.lr * update_scale,
        internal::ensure_layout(reshape(direction, shape), state.weight.order()));
}

}  // namespace luge::optim
