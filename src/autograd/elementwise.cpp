#include "autograd/elementwise.hpp"

#include <algorithm>

#include <luge/core/threads.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge::internal {
namespace {

using OperandPointers = std::array<const std::byte*, max_operands>;

// Broadcast operands are materialized one block at a time, in the L1 cache, so kernels only see flat arrays.
void map_broadcasting(std::span<const Tensor* const> operands, const Tensor& result, FlatKernel kernel, Index grain) {
  constexpr Index block_bytes = 8192;
  const bool has_8_byte_operand =
      std::ranges::any_of(operands, [](const Tensor* x) { return size_of(x->dtype()) == 8; });
  const Index block_size = has_8_byte_operand ? block_bytes / 8 : block_bytes / 4;
  std::array<Tensor, max_operands> reordered;
  std::array<kernels::StridedLayout, max_operands> layouts;
  std::array<Index, max_operands> periods{};  // of the operands that repeat within a block
  OperandPointers sources{};
  const Index size = result.numel();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor& operand = *operands[i];
    if (operand.numel() == size) {
      const bool has_same_shape = operand.shape() == result.shape();
      reordered[i] =
          ensure_layout(has_same_shape ? operand : make_view(ensure_layout(operand), result.shape()), result.order());
    } else {
      layouts[i] = get_broadcast_layout(operand, result.shape(), result.order());
      const auto strides = std::span(layouts[i].strides.begin(), layouts[i].strides.end());
      const bool is_periodic = strides.empty() || std::ranges::count(strides.subspan(1), 0) == 0;
      if (is_periodic && operand.numel() <= block_size) periods[i] = operand.numel();
    }
    sources[i] = get_bytes(reordered[i].defined() ? reordered[i] : operand);
  }

  parallel_for(size, grain, [&](Index begin, Index end) {
    alignas(64) std::byte buffers[max_operands][2 * block_bytes];
    OperandPointers arrays{};
    for (Index offset = begin; offset < end; offset += block_size) {
      const Index count = std::min(block_size, end - offset);
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const Index element_size = size_of(operands[i]->dtype());
        if (reordered[i].defined()) {
          arrays[i] = sources[i] + offset * element_size;
        } else if (periods[i] > 0) {  // materialized once, then read at the offset within its period
          if (offset == begin)
            kernels::read_strided(sources[i], layouts[i], element_size, 0, std::min(size, block_size + periods[i] - 1),
                                  buffers[i]);
          arrays[i] = buffers[i] + (offset == 0 ? 0 : offset % periods[i]) * element_size;
        } else {
          kernels::read_strided(sources[i], layouts[i], element_size, offset, count, buffers[i]);
          arrays[i] = buffers[i];
        }
      }
      kernel(arrays.data(), get_bytes(result) + offset * size_of(result.dtype()), count);
    }
  });
}

}  // namespace

Tensor map_flat(const char* op, std::span<const Tensor* const> operands, DType result_dtype, FlatKernel kernel,
                Index grain) {
  const Tensor& first = *operands[0];
  const bool have_same_layout = std::all_of(operands.begin() + 1, operands.end(), [&](const Tensor* operand) {
    return operand->shape() == first.shape() && operand->order() == first.order();
  });
  if (have_same_layout) {
    Tensor result = Tensor::empty(first.shape(), result_dtype, first.order());
    parallel_for(result.numel(), grain, [&](Index begin, Index end) {
      OperandPointers arrays{};
      for (std::size_t i = 0; i < operands.size(); ++i)
        arrays[i] = get_bytes(*operands[i]) + begin * size_of(operands[i]->dtype());
      kernel(arrays.data(), get_bytes(result) + begin * size_of(result_dtype), end - begin);
    });
    return result;
  }

  Shape shape = first.shape();
  for (const Tensor* operand : operands.subspan(1)) shape = broadcast_shapes(shape, operand->shape(), op);
  const auto full_operand = std::ranges::find(operands, shape, &Tensor::shape);
  Tensor result =
      Tensor::empty(shape, result_dtype, full_operand == operands.end() ? AxisOrder{} : (*full_operand)->order());
  map_broadcasting(operands, result, kernel, grain);
  return result;
}

}  // namespace luge::internal
