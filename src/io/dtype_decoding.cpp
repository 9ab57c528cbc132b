#include "io/dtype_decoding.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include <luge/core/simd.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge::io {
namespace {

static_assert(std::endian::native == std::endian::little);

template <class T>
T swap_bytes(T value) {
  if constexpr (sizeof(T) == 2) return std::bit_cast<T>(__builtin_bswap16(std::bit_cast<std::uint16_t>(value)));
  if constexpr (sizeof(T) == 4) return std::bit_cast<T>(__builtin_bswap32(std::bit_cast<std::uint32_t>(value)));
  if constexpr (sizeof(T) == 8) return std::bit_cast<T>(__builtin_bswap64(std::bit_cast<std::uint64_t>(value)));
  return value;
}

template <class Stored, class Result>
void decode_as(const std::byte* stored, bool big_endian, Index count, std::byte* destination, const auto& convert) {
  auto* results = reinterpret_cast<Result*>(destination);
  const auto decode_all = [=](auto needs_swap) {
    vectorized([=] {
      for (Index i = 0; i < count; ++i) {
        Stored value{};
        std::memcpy(&value, stored + i * sizeof(Stored), sizeof(Stored));
        if constexpr (needs_swap) value = swap_bytes(value);
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here
        results[i] = static_cast<Result>(convert(value));
      }
    });
  };
  big_endian ? decode_all(std::true_type{}) : decode_all(std::false_type{});
}

// Converts IEEE 754 binary16 to float32.
float decode_float16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFFU;
  const float value = magnitude < 0x400     ? static_cast<float>(magnitude) * 0x1p-24F
                      : magnitude < 0x7C00U ? std::bit_cast<float>((magnitude << 13) + (112U << 23))
                                            : std::bit_cast<float>(magnitude << 13 | 0x7F800000U);
  return (bits & 0x8000U) != 0 ? -value : value;
}

bool is_native(ElementType type) {
  const bool same_size = type.item_size == size_of(type.dtype());
  return same_size && (type.item_size == 1 ? type.kind == 'u' : type.kind != 'u' && !type.big_endian);
}

}  // namespace

bool ElementType::is_supported() const {
  const bool is_multibyte = item_size == 2 || item_size == 4 || item_size == 8;
  return kind == 'f'   ? is_multibyte
         : kind == 'b' ? item_size == 1
                       : (kind == 'i' || kind == 'u') && (is_multibyte || item_size == 1);
}

DType ElementType::dtype() const {
  if (kind == 'f') return item_size == 8 ? f64 : f32;
  return kind == 'b' ? boolean : kind == 'u' && item_size == 1 ? u8 : i64;
}

void decode_elements(const std::byte* stored, ElementType type, Index count, std::byte* destination) {
  const auto run_decoder = [&]<class Stored, class Result>(Stored, Result, const auto& convert) {
    decode_as<Stored, Result>(stored, type.big_endian, count, destination, convert);
  };
  const auto identity = [](auto value) { return value; };
  const auto decode_integers = [&]<class Signed>(Signed) {
    if (type.kind == 'i') return run_decoder(Signed{}, Index{}, identity);
    run_decoder(std::make_unsigned_t<Signed>{}, Index{}, [](std::uint64_t value) {
      require(value <= std::numeric_limits<Index>::max(), "{} does not fit in int64", value);
      return value;
    });
  };
  if (is_native(type)) {
    std::memcpy(destination, stored, count * type.item_size);
  } else if (type.kind == 'b') {
    run_decoder(std::uint8_t{}, bool{}, identity);
  } else if (type.is_bfloat16) {
    run_decoder(std::uint16_t{}, float{}, [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); });
  } else if (type.kind == 'f') {
    if (type.item_size == 2)
      run_decoder(std::uint16_t{}, float{}, [](std::uint16_t bits) { return decode_float16(bits); });
    if (type.item_size == 4) run_decoder(float{}, float{}, identity);
    if (type.item_size == 8) run_decoder(double{}, double{}, identity);
  } else {
    if (type.item_size == 1) decode_integers(std::int8_t{});
    if (type.item_size == 2) decode_integers(std::int16_t{});
    if (type.item_size == 4) decode_integers(std::int32_t{});
    if (type.item_size == 8) decode_integers(std::int64_t{});
  }
}

Tensor read_elements(const ByteSource& source, ElementType type, const Shape& shape) {
  const auto require_complete = [&](bool is_complete) {
    require(is_complete, "the file is truncated: it is too small for shape {}", shape);
  };
  const Index byte_count = checked_bytes(shape, type.item_size);
  require_complete(byte_count <= source.size_bound);
  require(!source.compressed || byte_count <= max_decompressed_bytes,
          "shape {} decompresses to more than the limit of {} bytes; decompress the file first", shape,
          max_decompressed_bytes);
  Tensor values = Tensor::empty(shape, type.dtype());
  if (is_native(type)) {
    require_complete(source.read(internal::get_bytes(values), byte_count) == byte_count);
  } else {
    constexpr Index block_size = 1 << 15;
    const Scratch<std::byte> stored(block_size * type.item_size);
    for (Index offset = 0; offset < values.numel(); offset += block_size) {
      const Index count = std::min(block_size, values.numel() - offset);
      require_complete(source.read(stored.data(), count * type.item_size) == count * type.item_size);
      decode_elements(stored.data(), type, count, internal::get_bytes(values) + offset * size_of(values.dtype()));
    }
  }
  char trailing_byte = 0;
  require(source.read(&trailing_byte, 1) == 0, "the file holds more than its shape {} needs", shape);
  return values;
}

}  // namespace luge::io
