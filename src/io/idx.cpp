// The format: two zero bytes, the element type, the rank, each size as 4 bytes, then the elements. All are big-endian.
#include <luge/io/idx.hpp>

#include "io/input.hpp"

namespace luge::io {
namespace {

ElementType parse_element_type(std::uint8_t code) {
  constexpr std::array<ElementType, 7> types_from_code_8{
      {{'u', 1}, {'i', 1}, {}, {'i', 2, true}, {'i', 4, true}, {'f', 4, true}, {'f', 8, true}}};
  require(code >= 8 && code <= 14 && code != 10, "this is not an IDX file: {} is not a valid element type code", code);
  return types_from_code_8[code - 8];
}

}  // namespace

Tensor read_idx(const Path& path) {
  return read_stream(path, [](const ByteSource& file) {
    std::array<std::uint8_t, 4> word{};
    const bool has_magic = file.read(word.data(), 4) == 4 && word[0] == 0 && word[1] == 0 && word[3] > 0;
    require(has_magic, "this is not an IDX file, gzipped or plain{}", describe_file_type(word.data(), word.size()));
    const ElementType type = parse_element_type(word[2]);
    Shape shape;
    for (const int rank = word[3]; shape.rank() < rank;) {
      require(file.read(word.data(), 4) == 4, "the file is truncated in its header");
      shape.push_back(Index{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3]);
    }
    return read_elements(file, type, shape);
  });
}

}  // namespace luge::io
