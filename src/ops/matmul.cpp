#include <algorithm>
#include <cmath>
#include <ranges>

#include <luge/autograd/record.hpp>
#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/matmul.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "kernels/gemm.hpp"
#include "kernels/gemm_microkernel.hpp"
#include "ops/batch_layout.hpp"
#include "ops/checks.hpp"
#include "ops/fused_activation.hpp"
#include "ops/masked.hpp"

namespace luge {
namespace {

// A batch of matrices in a layout that GEMM accepts. Copies only if neither of the last two axes is contiguous.
class MatrixBatch {
 public:
  explicit MatrixBatch(const Tensor& x) : source_(&x) {
    if (x.order()[x.rank() - 1] < x.rank() - 2) source_ = &(copy_ = internal::ensure_layout(x));
    const int last = x.rank() - 1;
    const AxisOrder order = source_->order();
    // Batch axes may be nested inside the outer of the two matrix axes.
    Index outer = 1;
    for (int level = last; level == last || order[level] < last - 1; --level) outer *= x.shape()[order[level]];
    (order[last] == last ? row_stride_ : column_stride_) = outer;
  }
  MatrixBatch(const MatrixBatch&) = delete;

  template <class T>
  kernels::Matrix<T> get_matrix(Index offset = 0) const {
    return {source_->data<T>() + offset, row_stride_, column_stride_};
  }

  kernels::StridedLayout get_offsets(const Shape& batch) const { return get_matrix_offsets(*source_, batch); }

 private:
  const Tensor* source_;
  Tensor copy_;
  Index row_stride_ = 1, column_stride_ = 1;
};

Tensor batched_matmul(const Tensor& a, const Tensor& b) {
  const bool is_unbatched = a.rank() == 2 && b.rank() == 2;
  const Shape batch =
      is_unbatched ? Shape{} : broadcast_shapes(get_batch_shape(a), get_batch_shape(b), "matmul, on the leading axes");
  const Index rows = a.size(-2), k = a.size(-1), columns = b.size(-1);
  Shape shape = batch;
  shape.push_back(rows);
  shape.push_back(columns);
  Tensor result = Tensor::empty(shape, a.dtype());
  const MatrixBatch left(a), right(b);
  dispatch_floating(a.dtype(), "matmul", [&]<class T>(T) {
    T* out = result.mutable_data<T>();
    if (is_unbatched)
      return kernels::gemm({rows, columns, k, left.get_matrix<T>(), right.get_matrix<T>(), out, columns});
    const kernels::StridedLayout left_offsets = left.get_offsets(batch), right_offsets = right.get_offsets(batch);
    parallel_for(batch.numel(), grain_for(rows * columns * k / 16), [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        kernels::gemm({rows, columns, k, left.get_matrix<T>(left_offsets.get_offset(i)),
                       right.get_matrix<T>(right_offsets.get_offset(i)), out + i * rows * columns, columns});
      }
    });
  });
  return result;
}

// matmul(a, b) in the matrix orientation of `layout`, so that a transposed weight gets a transposed gradient.
Tensor matmul_with_layout(const Tensor& a, const Tensor& b, AxisOrder layout) {
  const bool is_transposed = layout[a.rank() - 1] == a.rank() - 2;
  return is_transposed ? transpose(matmul(transpose(b), transpose(a))) : matmul(a, b);
}

// Whether `result`, the GEMM of a gradient and a saved operand, proves that the operand is finite. A non-finite element
// of the operand propagates to an entire line across `axis`, so it suffices to check one line along `axis`.
bool has_finite_operand(const Tensor& result, int axis) {
  if (result.rank() > 2 || result.numel() == 0) return all_finite(result);
  const Index size = result.shape()[axis], stride = result.order()[1] == axis ? 1 : result.shape()[1 - axis];
  return dispatch_floating(result.dtype(), "matmul", [&]<class T>(T) {
    const T* line = result.data<T>();
    if (stride == 1) return kernels::get_math_kernels<T>().all_finite(line, size);
    return std::ranges::all_of(std::views::iota(Index{0}, size),
                               [=](Index i) { return std::isfinite(line[i * stride]); });
  });
}

// Returns `multiply(x)`, a GEMM of `grad_output` and `x`. Each line of `x` along `axis` is weighted by one line of
// `grad_output` along that axis, and is masked if that line is zero. `result_axis` is its axis in the result.
Tensor multiply_used_lines(const Tensor& grad_output, const Tensor& x, int axis, int result_axis,
                           const auto& multiply) {
  Tensor result = multiply(x);
  if (has_finite_operand(result, result.rank() + result_axis)) return result;
  return multiply(zero_unused_non_finite(x, sum(grad_output != 0, axis, {.keepdim = true}) > 0));
}

// The first-order gradients of a float32 `linear`, for a batch that is small relative to the layer. The forward GEMM
// partitioned the output columns among the threads. Each thread computes the activation, bias and weight gradients of
// the same partition, so it reads nothing that another core wrote.
void compute_linear_gradients(Pullback& p, Activation activation) {
  const Tensor &x = p.input(0), &weight = p.input(1);
  const Index batch_size = x.shape()[0], in_features = x.shape()[1], out_features = weight.shape()[0];
  const bool is_identity = activation == Activation::none;
  Tensor grad_preactivation = is_identity ? detach(p.grad()) : internal::reuse_or_allocate(p.grad());
  Tensor grad_weight = Tensor::empty(weight.shape()), grad_bias = Tensor::empty({out_features});
  const float* grad_output_data = p.grad().data<float>();
  const float* y = is_identity ? nullptr : p.output().data<float>();
  float* grad_preactivation_data = is_identity ? nullptr : grad_preactivation.mutable_data<float>();
  float *bias_sums = grad_bias.mutable_data<float>(), *weight_sums = grad_weight.mutable_data<float>();
  const kernels::Matrix<float> grad_matrix{grad_preactivation.data<float>(), out_features, 1};
  kernels::for_each_column_partition(batch_size, out_features, in_features, [&](Index begin, Index end) {
    if (!is_identity) {
      dispatch_derivative(activation, [&](auto derivative) {
        vectorized([=] {
          for (Index row = 0; row < batch_size * out_features; row += out_features) {
#pragma omp simd
            for (Index i = row + begin; i < row + end; ++i)
              grad_preactivation_data[i] = derivative(y[i], grad_output_data[i]);
          }
        });
      });
    }
    kernels::get_microkernels<float>().sum_rows({grad_matrix.at(0, begin), out_features}, batch_size, end - begin,
                                                bias_sums + begin);
    kernels::gemm({end - begin,
                   in_features,
                   batch_size,
                   {grad_matrix.at(0, begin), 1, out_features},
                   MatrixBatch(x).get_matrix<float>(),
                   weight_sums + begin * in_features,
                   in_features});
  });
  if (!kernels::get_math_kernels<float>().all_finite(weight_sums, out_features > 0 ? in_features : 0))
    grad_weight = compute_weight_gradient(grad_preactivation, x);
  p.give(2, std::move(grad_bias));
  p.give(1, std::move(grad_weight));
  if (!p.needs(0)) return;
  Tensor grad_input = Tensor::empty(x.shape());
  kernels::gemm({batch_size, in_features, out_features, grad_matrix, MatrixBatch(weight).get_matrix<float>(),
                 grad_input.mutable_data<float>(), in_features});
  p.give(0, std::move(grad_input));
}

}  // namespace

Tensor compute_weight_gradient(const Tensor& grad_output, const Tensor& x) {
  return multiply_used_lines(grad_output, x, -1, -1,
                             [&](const Tensor& rows) { return matmul(transpose(grad_output), rows); });
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  require(a.rank() > 0 && b.rank() > 0 && a.shape().back() == b.shape()[b.rank() == 1 ? 0 : b.rank() - 2],
          "matmul: cannot multiply {} by {}", a.shape(), b.shape());
  require_same_dtype("matmul", a, b);
  if (is_tracing()) return trace_op("matmul", {a, b}, {}, [&] { return matmul(a, b); });
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, -1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  if (a.rank() > 2 && b.rank() == 2)
    return reshape(matmul(flatten(a, 0, -2), b), a.shape().with(a.rank() - 1, b.shape()[1]));

  const Keep keep = !b.requires_grad() ? Keep::later_inputs : !a.requires_grad() ? Keep::first_input : Keep::inputs;
  return record({"matmul", keep}, batched_matmul(a, b), {a, b},
                [a_order = a.order(), b_order = b.order()](Pullback& p) {
                  const Tensor& grad_output = p.grad();
                  const auto compute_grad_a = [&](const Tensor& x) {
                    return matmul_with_layout(grad_output, transpose(x), a_order);
                  };
                  const auto compute_grad_b = [&](const Tensor& x) {
                    return matmul_with_layout(transpose(x), grad_output, b_order);
                  };
                  if (p.needs(0))
                    p.give(0, sum_to(multiply_used_lines(grad_output, p.input(1), -2, -1, compute_grad_a), p.shape(0)));
                  if (p.needs(1))
                    p.give(1, sum_to(multiply_used_lines(grad_output, p.input(0), -1, -2, compute_grad_b), p.shape(1)));
                });
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias, Activation activation) {
  require(weight.rank() == 2 && x.rank() > 0 && x.shape().back() == weight.shape()[1],
          "linear: expected input [*, in] and weight [out, in], got {} and {}", x.shape(), weight.shape());
  const Index out_features = weight.shape()[0];
  require_same_dtype("linear", x, weight);
  require_optional("linear", "bias", bias, {out_features}, x);
  if (is_tracing())
    return activate(trace_op("linear", {x, weight, bias}, {}, [&] { return linear(x, weight, bias); }), activation);
  if (x.rank() != 2) {
    const Tensor rows = reshape(x, {x.shape().product(0, x.rank() - 1), x.shape().back()});
    return reshape(linear(rows, weight, bias, activation), x.shape().with(x.rank() - 1, out_features));
  }

  Tensor result = Tensor::empty({x.shape()[0], out_features}, x.dtype());
  dispatch_floating(x.dtype(), "linear", [&]<class T>(T) {
    kernels::gemm(kernels::GemmProblem<T>{.rows = x.shape()[0],
                                          .columns = out_features,
                                          .k = x.shape()[1],
                                          .a = MatrixBatch(x).get_matrix<T>(),
                                          .b = MatrixBatch(weight).get_matrix<T>().transpose(),
                                          .c = result.mutable_data<T>(),
                                          .c_row_stride = out_features,
                                          .bias = get_data_or_null<T>(bias),
                                          .activation = get_activation_kernel<T>(activation)});
  });
  const bool is_identity = activation == Activation::none;
  return record(
      {"linear", is_identity ? Keep::inputs : Keep::all}, std::move(result), {x, weight, bias}, [=](Pullback& p) {
        const Tensor& grad_output = p.grad();
        const bool is_small_batch = grad_output.shape()[0] > 0 && grad_output.shape()[0] < kernels::min_split_k;
        if (!is_recording() && p.needs(1) && is_small_batch && grad_output.dtype() == f32 &&
            grad_output.is_contiguous()) {
          return compute_linear_gradients(p, activation);
        }
        const Tensor grad_preactivation =
            is_identity ? p.grad() : activation_backward(activation, p.grad(), p.output());
        if (p.needs(2)) p.give(2, sum(grad_preactivation, 0));
        if (p.needs(1)) p.give(1, compute_weight_gradient(grad_preactivation, p.input(0)));
        if (p.needs(0)) p.give(0, matmul(grad_preactivation, p.input(1)));
      });
}

}  // namespace luge
