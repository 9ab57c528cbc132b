#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include <luge/core/shape.hpp>

namespace luge {

Shape Shape::inserted(int axis, Index size) const {
  Shape result = *this;
  result.push_back(size);
  std::rotate(&result[axis], &result.back(), &result.back() + 1);
  return result;
}

Shape Shape::erased(int axis) const {
  Shape result;
  for (int source_axis = 0; source_axis < rank_; ++source_axis) {
    if (source_axis != axis) result.push_back(sizes_[source_axis]);
  }
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b, const char* op) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    Index& size = result[result.rank() - shorter.rank() + axis];
    if (size == 1) size = shorter[axis];
    require(shorter[axis] == size || shorter[axis] == 1, "{}: shapes {} and {} do not broadcast", op, a, b);
  }
  return result;
}

Index checked_bytes(const Shape& shape, Index element_size) {
  constexpr Index max_bytes = Index{1} << 56;
  Index bytes = element_size;
  bool is_empty = false;
  for (const Index size : shape) {
    require(size >= 0, "shape {} has a negative size", shape);
    is_empty |= size == 0;
    // An empty tensor's other sizes are bounded too, since strides multiply them.
    require(!__builtin_mul_overflow(bytes, std::max<Index>(size, 1), &bytes) && bytes < max_bytes,
            "shape {} is too large", shape);
  }
  return is_empty ? 0 : bytes;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", ")); }

Shape strides_of(const Shape& shape, AxisOrder order) {
  Shape strides = shape;
  Index stride = 1;
  for (int index = shape.rank() - 1; index >= 0; --index) {
    strides[order[index]] = stride;
    stride *= shape[order[index]];
  }
  return strides;
}

}  // namespace luge
