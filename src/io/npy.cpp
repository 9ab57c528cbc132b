// The format: "\x93NUMPY", two bytes of version, the header's length, a Python dict, then the elements.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include <luge/io/npy.hpp>

#include "autograd/tensor_internal.hpp"
#include "io/input.hpp"
#include "io/npy_format.hpp"

namespace luge::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr Index max_header_bytes = 1 << 20;

// Parses the subset of Python literals that occurs in a header.
class LiteralParser {
 public:
  explicit LiteralParser(std::string_view text) : text_(text) {}

  bool consume(std::string_view token) {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size()));
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  void expect(bool condition) const { require(condition, "the .npy header is damaged at {:?}", text_.substr(0, 20)); }
  bool is_at_end() { return consume("") && text_.empty(); }

  std::string_view parse_string() {
    const char quote = consume("'") ? '\'' : consume("\"") ? '"' : '\0';
    const std::size_t end = text_.find(quote);
    expect(quote != 0 && end != std::string_view::npos);
    const std::string_view contents = text_.substr(0, end);
    text_.remove_prefix(end + 1);
    return contents;
  }

  Index parse_integer() {
    Index value = 0;
    consume("");
    const auto [end, error] = std::from_chars(text_.begin(), text_.end(), value);
    expect(error == std::errc{});
    text_.remove_prefix(end - text_.begin());
    consume("L");  // Python 2's suffix for long integers
    return value;
  }

  // Calls `parse_item` for each item of a tuple or a dict.
  void parse_items(std::string_view open, std::string_view close, FunctionRef<void()> parse_item) {
    expect(consume(open));
    while (!consume(close)) {
      parse_item();
      if (!consume(",")) return expect(consume(close));
    }
  }

 private:
  std::string_view text_;
};

ElementType parse_element_type(std::string_view name) {
  require(
      name.substr(std::min<std::size_t>(1, name.size()), 1) != "O",
      "this is an array of Python objects, which requires pickle. Save it with a numeric dtype: x.astype('float32')");
  const bool is_well_formed = name.size() == 3 && std::string_view("<>|=").contains(name[0]);
  const ElementType type = is_well_formed ? ElementType{name[1], name[2] - '0', name[0] == '>'} : ElementType{};
  require(type.is_supported(),
          "the dtype {:?} is not supported; expected booleans, integers or floats of up to 64 bits",
          name.substr(0, 20));
  return type;
}

NpyHeader parse_header(std::string_view text, Index data_offset) {
  LiteralParser parser(text);
  std::optional<ElementType> type;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
  parser.parse_items("{", "}", [&] {
    const std::string_view key = parser.parse_string();
    parser.expect(parser.consume(":"));
    if (key == "descr" && !type) {
      require(!parser.consume("["), "this is a structured array. Save each of its fields as a separate array");
      type = parse_element_type(parser.parse_string());
    } else if (key == "fortran_order" && !fortran_order) {
      fortran_order = parser.consume("True");
      parser.expect(*fortran_order || parser.consume("False"));
    } else {
      parser.expect(key == "shape" && !shape);
      shape.emplace();
      parser.parse_items("(", ")", [&] { shape->push_back(parser.parse_integer()); });
    }
  });
  parser.expect(parser.is_at_end());
  require(type && fortran_order && shape, "the .npy header lacks one of 'descr', 'fortran_order' and 'shape'");
  return {*type, *shape, *fortran_order, data_offset};
}

}  // namespace

AxisOrder make_fortran_order(int rank) {
  AxisOrder order;
  for (int index = 0; index < rank; ++index) order.axes[index] = rank - 1 - index;
  return order;
}

NpyHeader read_npy_header(const ByteSource& source) {
  std::array<char, 8> start{};
  const bool has_magic = source.read(start.data(), 8) == 8 && std::string_view(start.data(), 6) == magic;
  require(has_magic, "this is not a .npy file{}", describe_file_type(start.data(), start.size()));
  const int version = static_cast<std::uint8_t>(start[6]);
  require(version >= 1 && version <= 3, "version {} of the .npy format is not supported", version);
  const Index length_bytes = version == 1 ? 2 : 4;
  Index length = 0;
  require(source.read(&length, length_bytes) == length_bytes, "the file is truncated in its header");
  require(length <= max_header_bytes, "the header has {} bytes, over the limit of {}", length, max_header_bytes);
  require(length <= source.size_bound, "the file is truncated in its header");
  std::string text(length, '\0');
  require(source.read(text.data(), length) == length, "the file is truncated in its header");
  return parse_header(text, 8 + length_bytes + length);
}

Tensor read_npy(const ByteSource& source) {
  const auto [type, shape, is_fortran, header_bytes] = read_npy_header(source);
  const Tensor stored = read_elements({source.read, source.size_bound - header_bytes, source.compressed}, type, shape);
  return is_fortran ? internal::ensure_layout(internal::make_view(stored, shape, make_fortran_order(shape.rank())))
                    : stored;
}

NpyBytes::NpyBytes(const Tensor& values) : values_(internal::ensure_layout(values)) {
  constexpr std::array names{"<f4", "<f8", "<i8", "|u1", "|b1"};  // in the order of DType
  std::string dict = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 names[static_cast<int>(values.dtype())], fmt::join(values.shape(), ", "),
                                 values.rank() == 1 ? "," : "");
  constexpr Index prefix_size = 10;
  dict.resize(round_up(prefix_size + std::ssize(dict) + 1, 64) - prefix_size, ' ');
  dict.back() = '\n';
  header_ =
      std::string(magic) + '\1' + '\0' + static_cast<char>(dict.size()) + static_cast<char>(dict.size() >> 8) + dict;
}

std::array<std::string_view, 2> NpyBytes::get_chunks() const { return {header_, internal::get_byte_view(values_)}; }

Tensor read_npy(const Path& path) {
  return read_stream(path, [](const ByteSource& file) { return read_npy(file); });
}

void write_npy(const Path& path, const Tensor& values) { write_file(path, NpyBytes(values).get_chunks()); }

}  // namespace luge::io
