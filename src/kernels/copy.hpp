// Copies of 1-, 4- or 8-byte elements between memory layouts.
#pragma once

#include <cstddef>

#include <luge/core/shape.hpp>

namespace luge::kernels {

/// The memory layout of an array, with its axes in iteration order. A stride of 0 broadcasts.
struct StridedLayout {
  Shape sizes, strides;

  /// Appends an innermost axis, and merges it with the previous one if the strides allow.
  void push_back(Index size, Index stride);

  /// The offset in memory of the element with the flat index `index`.
  Index get_offset(Index index) const;
};

/// Copies elements `begin` to `begin + count` of `layout` to the start of `target`, on the calling thread.
void read_strided(const std::byte* source, const StridedLayout& layout, Index element_size, Index begin, Index count,
                  std::byte* target);

/// Copies all of `layout` to `target`.
void copy_strided(const std::byte* source, const StridedLayout& layout, Index element_size, std::byte* target);

/// Copies `rows` rows of `row_bytes` bytes. The strides are in bytes too.
void copy_rows(const std::byte* source, Index source_row_stride, std::byte* target, Index target_row_stride, Index rows,
               Index row_bytes);

}  // namespace luge::kernels
