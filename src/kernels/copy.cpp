#include "kernels/copy.hpp"

#include <algorithm>
#include <cstring>

#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>

#include "kernels/gemm_microkernel.hpp"

namespace luge::kernels {
namespace {

// Calls `body(T{})` with a type T of `element_size` bytes that represents any dtype of that size. The build disables
// strict aliasing for this.
template <class Body>
void dispatch_element_size(Index element_size, const Body& body) {
  if (element_size == 4) return body(float{});
  if (element_size == 8) return body(double{});
  body(std::uint8_t{});
}

template <class T>
void read_runs(const T* source, const StridedLayout& layout, Index begin, Index count, T* target) {
  const int inner_axis = layout.sizes.rank() - 1;
  const Index run_length = inner_axis < 0 ? 1 : layout.sizes[inner_axis];
  const Index stride = inner_axis < 0 ? 0 : layout.strides[inner_axis];
  Shape coordinates = layout.sizes;
  for (Index axis = inner_axis, remainder = begin; axis >= 0; --axis) {
    const Index size = layout.sizes[static_cast<int>(axis)];
    coordinates[static_cast<int>(axis)] = remainder % size;
    remainder /= size;
  }
  Index run_offset = begin % run_length;
  source += layout.get_offset(begin - run_offset);
  constexpr Index max_short_run = 16;
  while (count > 0) {
    if (stride == 0 && run_length <= max_short_run && inner_axis > 0 && run_offset == 0) {
      // One full-width store per short broadcast run; the next store overwrites the excess. The general case below
      // handles the last run.
      const Index row_stride = layout.strides[inner_axis - 1], last = layout.sizes[inner_axis - 1] - 1;
      Index row = coordinates[inner_axis - 1];
      for (; row < last && count > max_short_run;
           ++row, source += row_stride, target += run_length, count -= run_length) {
        const T value = *source;
        for (Index i = 0; i < max_short_run; ++i) target[i] = value;
      }
      coordinates[inner_axis - 1] = row;
    }
    const Index length = std::min(run_length - run_offset, count);
    const T* run_source = source + run_offset * stride;
    if (stride == 0) {
      const T value = *run_source;
      for (Index i = 0; i < length; ++i) target[i] = value;
    } else if (stride == 1) {
#pragma omp simd
      for (Index i = 0; i < length; ++i) target[i] = run_source[i];
    } else {
      for (Index i = 0; i < length; ++i) target[i] = run_source[i * stride];
    }
    target += length;
    count -= length;
    run_offset = 0;
    for (int axis = inner_axis - 1; axis >= 0; --axis) {
      source += layout.strides[axis];
      if (++coordinates[axis] < layout.sizes[axis]) break;
      source -= layout.strides[axis] * layout.sizes[axis];
      coordinates[axis] = 0;
    }
  }
}

template <class T>
void transpose_block(const T* source, Index source_row_stride, T* target, Index target_row_stride, Index rows,
                     Index columns) {
  if constexpr (std::floating_point<T>) {
    get_microkernels<T>().transpose(source, source_row_stride, target, target_row_stride, rows, columns, false);
  } else {
    for (Index j = 0; j < columns; ++j) {
      for (Index i = 0; i < rows; ++i) target[j * target_row_stride + i] = source[i * source_row_stride + j];
    }
  }
}

// The source is contiguous along `axis` and the target along the last axis, so blocks of these two axes are transposed.
template <class T>
void copy_transposed(const T* source, const StridedLayout& layout, int axis, T* target) {
  constexpr Index block_size = 64;
  const int last = layout.sizes.rank() - 1;
  const Shape target_strides = strides_of(layout.sizes);
  const Index rows = layout.sizes[last];
  const Index columns = layout.sizes[axis];
  StridedLayout source_blocks = layout;
  source_blocks.sizes[axis] = ceil_div(columns, block_size);
  source_blocks.sizes[last] = ceil_div(rows, block_size);
  StridedLayout target_blocks{source_blocks.sizes, target_strides};
  for (const int blocked_axis : {axis, last}) {
    source_blocks.strides[blocked_axis] *= block_size;
    target_blocks.strides[blocked_axis] *= block_size;
  }
  const Index blocks_per_column_step = source_blocks.sizes.product(axis + 1, last + 1);
  parallel_for(source_blocks.sizes.numel(), grain_for(std::min(block_size, rows) * std::min(block_size, columns) / 2),
               [&](Index begin, Index end) {
                 for (Index index = begin; index < end; ++index) {
                   const Index row = index % source_blocks.sizes[last] * block_size;
                   const Index column = index / blocks_per_column_step % source_blocks.sizes[axis] * block_size;
                   transpose_block(source + source_blocks.get_offset(index), layout.strides[last],
                                   target + target_blocks.get_offset(index), target_strides[axis],
                                   std::min(block_size, rows - row), std::min(block_size, columns - column));
                 }
               });
}

}  // namespace

void StridedLayout::push_back(Index size, Index stride) {
  if (size == 1) return;
  if (sizes.rank() > 0 && strides.back() == stride * size) {
    sizes.back() *= size;
    strides.back() = stride;
  } else {
    sizes.push_back(size);
    strides.push_back(stride);
  }
}

Index StridedLayout::get_offset(Index index) const {
  Index offset = 0;
  for (int axis = sizes.rank() - 1; axis >= 0 && index > 0; --axis) {
    offset += index % sizes[axis] * strides[axis];
    index /= sizes[axis];
  }
  return offset;
}

void read_strided(const std::byte* source, const StridedLayout& layout, Index element_size, Index begin, Index count,
                  std::byte* target) {
  dispatch_element_size(element_size, [&]<class T>(T) {
    vectorized([=, &layout] {
      read_runs(reinterpret_cast<const T*>(source), layout, begin, count, reinterpret_cast<T*>(target));
    });
  });
}

void copy_strided(const std::byte* source, const StridedLayout& layout, Index element_size, std::byte* target) {
  const Index count = layout.sizes.numel();
  if (count == 0) return;
  const auto contiguous_axis = static_cast<int>(std::ranges::find(layout.strides, 1) - layout.strides.begin());
  if (contiguous_axis < layout.sizes.rank() - 1 && layout.strides.back() != 0) {
    return dispatch_element_size(element_size, [&]<class T>(T) {
      copy_transposed(reinterpret_cast<const T*>(source), layout, contiguous_axis, reinterpret_cast<T*>(target));
    });
  }
  parallel_for(count, 2 * element_grain, [&](Index begin, Index end) {
    read_strided(source, layout, element_size, begin, end - begin, target + begin * element_size);
  });
}

void copy_rows(const std::byte* source, Index source_row_stride, std::byte* target, Index target_row_stride, Index rows,
               Index row_bytes) {
  parallel_for(rows, grain_for(1 + row_bytes / 8), [=](Index begin, Index end) {
    const auto copy = [=](auto size) {
      for (Index row = begin; row < end; ++row)
        std::memcpy(target + row * target_row_stride, source + row * source_row_stride, size);
    };
    // With a compile-time size, memcpy compiles to a single move.
    if (row_bytes == 4) return copy(std::integral_constant<int, 4>{});
    if (row_bytes == 8) return copy(std::integral_constant<int, 8>{});
    copy(row_bytes);
  });
}

}  // namespace luge::kernels
