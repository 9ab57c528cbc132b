#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>

#include <luge/core/error.hpp>

namespace luge {
class Shape;
std::string to_string(const Shape& shape);
}  // namespace luge

template <>
struct fmt::formatter<luge::Shape> : luge::detail::ToStringFormatter {};

namespace luge {

/// The type of every size, index and label.
using Index = std::int64_t;

inline constexpr int max_rank = 8;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// Up to `max_rank` sizes, stored inline. `Shape{}` is the shape of a scalar.
class Shape {
 public:
  constexpr Shape() = default;

  template <std::integral... Sizes>
    requires(sizeof...(Sizes) <= max_rank && (!std::same_as<Sizes, bool> && ...))
  constexpr Shape(Sizes... sizes) : sizes_{static_cast<Index>(sizes)...}, rank_(sizeof...(Sizes)) {}

  explicit Shape(std::span<const Index> sizes) {
    for (const Index size : sizes) push_back(size);
  }

  int rank() const { return rank_; }
  Index operator[](int axis) const { return sizes_[axis]; }
  Index& operator[](int axis) { return sizes_[axis]; }
  Index back() const { return sizes_[rank_ - 1]; }
  Index& back() { return sizes_[rank_ - 1]; }
  const Index* begin() const { return sizes_.data(); }
  const Index* end() const { return sizes_.data() + rank_; }

  /// The product of the sizes of the axes in [first, last).
  Index product(int first, int last) const {
    Index count = 1;
    for (int axis = first; axis < last; ++axis) count *= sizes_[axis];
    return count;
  }
  Index numel() const { return product(0, rank_); }

  void push_back(Index size) {
    require(rank_ < max_rank, "a tensor has at most {} axes", max_rank);
    sizes_[rank_++] = size;
  }

  Shape with(int axis, Index size) const {
    Shape result = *this;
    result[axis] = size;
    return result;
  }
  Shape inserted(int axis, Index size) const;
  Shape erased(int axis) const;

  /// Converts `axis`, which may be negative, to an index in [0, rank). `op` names the caller in the error.
  int axis(Index axis, const char* op) const {
    require(axis >= -rank_ && axis < rank_, "{}: axis {} is out of range for shape {}", op, axis, *this);
    return static_cast<int>(axis < 0 ? axis + rank_ : axis);
  }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rank_ != b.rank_) return false;
    for (int axis = 0; axis < a.rank_; ++axis) {
      if (a[axis] != b[axis]) return false;
    }
    return true;
  }

 private:
  std::array<Index, max_rank> sizes_{};
  int rank_ = 0;
};

/// A list of axes, where a negative one counts from the end: `1`, `{0, -1}`.
using Axes = Shape;

/// The result shape under NumPy's broadcasting rules.
Shape broadcast_shapes(const Shape& a, const Shape& b, const char* op);

/// The size of a tensor in bytes. Throws if a size is negative or the total overflows.
Index checked_bytes(const Shape& shape, Index element_size);

/// A memory layout: a tensor's axes from outermost to innermost. The default is row-major.
struct AxisOrder {
  std::array<std::uint8_t, max_rank> axes{0, 1, 2, 3, 4, 5, 6, 7};

  int operator[](int index) const { return axes[index]; }
  friend bool operator==(const AxisOrder& a, const AxisOrder& b) {
    return __builtin_memcmp(&a, &b, sizeof(AxisOrder)) == 0;
  }
};

/// The stride of each axis, in elements.
Shape strides_of(const Shape& shape, AxisOrder order = {});

}  // namespace luge
