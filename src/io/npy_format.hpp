#pragma once

#include <string>

#include "io/dtype_decoding.hpp"

namespace luge::io {

struct NpyHeader {
  ElementType type;
  Shape shape;
  bool fortran_order;
  Index data_offset;  ///< The byte offset of the first element.
};

/// Returns the column-major axis order: the first axis is innermost.
AxisOrder make_fortran_order(int rank);

NpyHeader read_npy_header(const ByteSource& source);
Tensor read_npy(const ByteSource& source);

/// An array serialized as .npy: the header, then the elements.
class NpyBytes {
 public:
  explicit NpyBytes(const Tensor& values);

  std::array<std::string_view, 2> get_chunks() const;

 private:
  Tensor values_;
  std::string header_;
};

}  // namespace luge::io
