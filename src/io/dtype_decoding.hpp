// Decodes the element types of file formats into tensors.
#pragma once

#include <luge/autograd/tensor.hpp>
#include <luge/core/function_ref.hpp>

namespace luge::io {

/// The maximum decompressed size of one file.
inline constexpr Index max_decompressed_bytes = Index{16} << 30;

struct ElementType {
  char kind;      ///< As in NumPy: 'b' (bool), 'i', 'u' or 'f'.
  int item_size;  ///< In bytes.
  bool big_endian = false;
  bool is_bfloat16 = false;  ///< The upper 16 bits of a float32.

  bool is_supported() const;
  /// The dtype that holds its values exactly: integers other than uint8 widen to int64, and float16 to float32.
  DType dtype() const;
};

/// Converts `count` elements of `stored`, which may be unaligned, to `type.dtype()` in `destination`.
void decode_elements(const std::byte* stored, ElementType type, Index count, std::byte* destination);

/// A sequential byte stream: a file, or an archive entry.
struct ByteSource {
  FunctionRef<Index(void* destination, Index count)> read;  ///< Returns less than `count` only at the end.
  Index size_bound;
  bool compressed;
};

/// Reads the rest of `source`, which must be exactly a row-major array. Its size is checked before any allocation.
Tensor read_elements(const ByteSource& source, ElementType type, const Shape& shape);

}  // namespace luge::io
