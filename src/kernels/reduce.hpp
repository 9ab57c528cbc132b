#pragma once

#include <luge/core/shape.hpp>

namespace luge::kernels {

/// A row-major array viewed as [outer, length, inner], to be reduced along the middle axis.
struct Reduction {
  Index outer, length, inner;
};

/// `y` has outer * inner elements. T is float, double or Index. Sums use a reduction tree that depends only on the
/// sizes, so they are accurate and bitwise identical for any thread count. `max` and `min` require `length > 0`, and
/// propagate NaN. `Source` is T, or uint8_t if T is Index.
template <class T, class Source = T>
struct Reduce {
  static void sum(const Source* x, Reduction sizes, T* y);
  static void sum_squares(const Source* x, Reduction sizes, T* y);
  static void max(const Source* x, Reduction sizes, T* y);
  static void min(const Source* x, Reduction sizes, T* y);
  /// The index of the first extremum in each of `rows` consecutive rows.
  static void argmax(const Source* x, Index rows, Index length, Index* y);
  static void argmin(const Source* x, Index rows, Index length, Index* y);
  /// Whether all elements are in [low, high]. NaN is in no range.
  static bool all_within(const Source* x, Index size, T low, T high);
};

}  // namespace luge::kernels
