#include "kernels/gemm_microkernel.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <luge/core/memory.hpp>

#include "kernels/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_microkernel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace luge::kernels::HWY_NAMESPACE {

// A tile's accumulators, one row of b and one element of a must all fit in the 32 or 16 vector registers.
constexpr bool has_32_registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;
constexpr int max_vectors = has_32_registers ? 4 : 2;
constexpr int get_tile_rows(int vectors) { return vectors <= max_vectors / 2 ? 8 : 6; }

template <int rows, int vectors, class T>
HWY_INLINE void multiply_tile(const Panel<T>& p, Index row, Index column, Index last_lanes) {
  constexpr Index width = lanes<T>;
  const T* a = p.a + row * p.a_row_stride;
  T* c = p.c + row * p.c_row_stride + column;
  const Index a_row_stride = p.a_row_stride, a_k_stride = p.a_k_stride, b_k_stride = p.b_k_stride,
              c_row_stride = p.c_row_stride;

  Vec<T> sums[rows][vectors];
  const bool from_zero = !p.accumulate && p.bias == nullptr;
  const Rows<const T> initial = p.accumulate || from_zero
                                    ? Rows<const T>{c, c_row_stride}
                                    : Rows<const T>{p.bias + row * p.bias_row_stride + column, p.bias_row_stride};
#pragma GCC unroll 8
  for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < vectors; ++j)
      sums[i][j] = from_zero ? splat<T>(0) : load(initial[i] + j * width, j + 1 < vectors ? width : last_lanes);
  }

  for (Index segment = 0; segment < p.segment_count; ++segment) {
    const T* a_k = a + segment * p.a_segment_stride;
    const T* b_k = p.b + segment * p.b_segment_stride + column;
    for (Index k = p.k; k > 0; --k, a_k += a_k_stride, b_k += b_k_stride) {
      Vec<T> b[vectors];
#pragma GCC unroll 8
      for (int j = 0; j < vectors; ++j) b[j] = load(b_k + j * width);
#pragma GCC unroll 8
      for (int i = 0; i < rows; ++i) {
        const Vec<T> factor = splat(a_k[i * a_row_stride]);
#pragma GCC unroll 8
        for (int j = 0; j < vectors; ++j) sums[i][j] = hn::MulAdd(factor, b[j], sums[i][j]);
      }
    }
  }

#pragma GCC unroll 8
  for (int i = 0; i < rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < vectors; ++j)
      store(sums[i][j], c + i * c_row_stride + j * width, j + 1 < vectors ? width : last_lanes);
  }
}

template <int rows, int vectors, class T>
HWY_NOINLINE void multiply_tiles(const Panel<T>& p, Index row, Index end, Index column, Index last_lanes) {
  for (; row < end; row += rows) multiply_tile<rows, vectors>(p, row, column, last_lanes);
}

// Full tiles, then one or two of about equal height: a short tile has too few accumulators to hide the FMA latency.
template <int vectors, class T, int... height_indices>
HWY_INLINE void multiply_column_block(const Panel<T>& p, Index column, Index last_lanes,
                                      std::integer_sequence<int, height_indices...> /*heights*/) {
  constexpr Index max_height = sizeof...(height_indices);
  static constexpr std::array kernel_by_height{multiply_tiles<height_indices + 1, vectors, T>...};
  Index row = p.rows % max_height == 0 ? p.rows : std::max<Index>(0, p.rows / max_height - 1) * max_height;
  if (row > 0) kernel_by_height.back()(p, 0, row, column, last_lanes);
  while (row < p.rows) {
    const Index remaining = p.rows - row;
    const Index height = remaining <= max_height ? remaining : (remaining + 1) / 2;
    kernel_by_height[height - 1](p, row, row + height, column, last_lanes);
    row += height;
  }
}

template <int vectors, class T>
HWY_INLINE void multiply_columns(const Panel<T>& p, Index column, Index count) {
  if constexpr (vectors > 1) {
    if (count <= (vectors - 1) * lanes<T>) return multiply_columns<vectors - 1>(p, column, count);
  }
  multiply_column_block<vectors>(p, column, count - (vectors - 1) * lanes<T>,
                                 std::make_integer_sequence<int, get_tile_rows(vectors)>{});
}

template <class T>
void multiply(const Panel<T>& p) {
  constexpr Index step = max_vectors * lanes<T>;
  for (Index column = 0; column < p.columns; column += step)
    multiply_columns<max_vectors>(p, column, std::min(step, p.columns - column));
}

template <int rows, class T>
HWY_INLINE void dot_row_group(const T* x, const T* w, Index w_row_stride, const T* bias, T* y, Index k) {
  Vec<T> sums[rows];
  for (Vec<T>& sum : sums) sum = splat<T>(0);
  for_each_vector<T>(k, [&](Index offset, Index count) LUGE_LAMBDA {
    const Vec<T> input = load(x + offset, count);
#pragma GCC unroll 8
    for (int i = 0; i < rows; ++i) sums[i] = hn::MulAdd(input, load(w + i * w_row_stride + offset, count), sums[i]);
  });
#pragma GCC unroll 8
  for (int i = 0; i < rows; ++i) y[i] = sum_lanes(sums[i]) + (bias != nullptr ? bias[i] : 0);
}

template <class T>
void dot_rows(const T* x, const T* w, Index w_row_stride, const T* bias, T* y, Index rows, Index k) {
  Index row = 0;
  for (; row + 8 <= rows; row += 8)
    dot_row_group<8>(x, w + row * w_row_stride, w_row_stride, bias ? bias + row : bias, y + row, k);
  for (; row < rows; ++row)
    dot_row_group<1>(x, w + row * w_row_stride, w_row_stride, bias ? bias + row : bias, y + row, k);
}

constexpr int dot_tile_rows = has_32_registers ? 6 : 4, dot_tile_columns = has_32_registers ? 4 : 3;

template <class T>
HWY_INLINE void add_dot_tile(const T* const* left, Index left_stride, const T* const* right, Index right_stride,
                             Index segment_count, Index length, T* sums) {
  constexpr int size = dot_tile_rows * dot_tile_columns;
  Vec<T> tile[size];
#pragma GCC unroll 24
  for (int i = 0; i < size; ++i) tile[i] = load(sums + i * lanes<T>);
  for (Index segment = 0; segment < segment_count; ++segment) {
    for (Index offset = 0; offset < length; offset += lanes<T>) {
#pragma GCC unroll 24
      for (int i = 0; i < size; ++i) {
        tile[i] = hn::MulAdd(load(left[i / dot_tile_columns] + segment * left_stride + offset),
                             load(right[i % dot_tile_columns] + segment * right_stride + offset), tile[i]);
      }
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < size; ++i) store(tile[i], sums + i * lanes<T>);
}

template <class T>
void compute_dot_products(DotRows<T> a, DotRows<T> b, std::span<const Index> run_lengths, Index length, T* result) {
  const auto estimate_cost = [](Index rows, Index columns) {
    return round_up(rows, dot_tile_rows) * round_up(columns, dot_tile_columns);
  };
  if (estimate_cost(b.count, a.count) < estimate_cost(a.count, b.count)) std::swap(a, b);
  const Index rows = round_up(a.count, dot_tile_rows), columns = round_up(b.count, dot_tile_columns);
  const auto get_sum_index = [&](Index i, Index j) {
    return (i / dot_tile_rows * columns + j / dot_tile_columns * dot_tile_columns) * dot_tile_rows +
           i % dot_tile_rows * dot_tile_columns + j % dot_tile_columns;
  };
  PooledVector<T> sums(rows * columns * lanes<T>);
  PooledVector<const T*> left(rows), right(columns);
  for (std::size_t run = 0; run < run_lengths.size(); ++run) {
    // A partial tile is padded by repeating the last row.
    for (Index i = 0; i < rows; ++i) left[i] = a.data + a.starts[run] * a.stride + a.offsets[std::min(i, a.count - 1)];
    for (Index j = 0; j < columns; ++j)
      right[j] = b.data + b.starts[run] * b.stride + b.offsets[std::min(j, b.count - 1)];
    for (Index i = 0; i < rows; i += dot_tile_rows) {
      for (Index j = 0; j < columns; j += dot_tile_columns)
        add_dot_tile(&left[i], a.stride, &right[j], b.stride, run_lengths[run], length,
                     &sums[get_sum_index(i, j) * lanes<T>]);
    }
  }
  for (Index i = 0; i < a.count; ++i) {
    for (Index j = 0; j < b.count; ++j)
      result[i * a.result_stride + j * b.result_stride] = sum_lanes(load(&sums[get_sum_index(i, j) * lanes<T>]));
  }
}

template <class T>
void pack(const T* source, Index source_row_stride, T* target, Index target_row_stride, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row, source += source_row_stride, target += target_row_stride) {
    for_each_vector<T>(columns, [&](Index offset, Index count) LUGE_LAMBDA {
      __builtin_prefetch(source + 16 * source_row_stride + offset);  // the hardware prefetcher ignores large strides
      store(load(source + offset, count), target + offset);
    });
  }
}

#if HWY_TARGET != HWY_SCALAR
template <class T>
constexpr Index lanes_per_block = 16 / sizeof(T);

// The even or the odd 16-byte blocks of `low`, and then those of `high`.
template <bool odd, class V>
HWY_INLINE V select_alternate_blocks(V low, [[maybe_unused]] V high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const Tag<float> d;
  const Vec<float> selected{
      _mm512_maskz_shuffle_f32x4(0xFFFF, hn::BitCast(d, low).raw, hn::BitCast(d, high).raw, odd ? 0xDD : 0x88)};
  return hn::BitCast(hn::DFromV<V>{}, selected);
#else
  return odd ? hn::ConcatUpperUpper(hn::DFromV<V>{}, high, low) : hn::ConcatLowerLower(hn::DFromV<V>{}, high, low);
#endif
}
#endif

// Shuffles within 16-byte blocks are the cheapest, so this transposes each block and then permutes the blocks.
template <class T>
HWY_INLINE void transpose_square([[maybe_unused]] Vec<T> (&square)[lanes<T>]) {
#if HWY_TARGET != HWY_SCALAR
  constexpr Index side = lanes_per_block<T>, half = lanes<T> / 2;
#pragma GCC unroll 4
  for (Index stage = 1; stage < lanes<T>; stage *= 2) {
    Vec<T> next[lanes<T>];
#pragma GCC unroll 8
    for (Index i = 0; i < half; ++i) {
      if (stage < side) {
        const Index first = i / (side / 2) * side + i % (side / 2);
        next[2 * i] = hn::InterleaveLower(Tag<T>{}, square[first], square[first + side / 2]);
        next[2 * i + 1] = hn::InterleaveUpper(Tag<T>{}, square[first], square[first + side / 2]);
      } else {
        const Index first = i / side * 2 * side + i % side;
        next[i] = select_alternate_blocks<false>(square[first], square[first + side]);
        next[i + half] = select_alternate_blocks<true>(square[first], square[first + side]);
      }
    }
#pragma GCC unroll 16
    for (Index i = 0; i < lanes<T>; ++i) square[i] = next[i];
  }
#endif
}

template <class T>
HWY_INLINE void transpose_block(const T* source, Index source_row_stride, T* target, Index target_row_stride,
                                Index rows, Index columns, Index stored_lanes) {
  Vec<T> square[lanes<T>];
#pragma GCC unroll 16
  for (Index i = 0; i < lanes<T>; ++i)
    square[i] = i < rows ? load(source + i * source_row_stride, columns) : splat<T>(0);
  transpose_square<T>(square);
#pragma GCC unroll 16
  for (Index j = 0; j < lanes<T>; ++j) {
    if (j < columns) store(square[j], target + j * target_row_stride, stored_lanes);
  }
}

template <class T>
void transpose(const T* source, Index source_row_stride, T* target, Index target_row_stride, Index rows, Index columns,
               bool pad) {
  constexpr Index width = lanes<T>;
  for (Index i = 0; i < rows; i += width) {
    const Index height = std::min(width, rows - i);
    Index j = 0;
    for (; height == width && j + width <= columns; j += width) {
      transpose_block(source + i * source_row_stride + j, source_row_stride, target + j * target_row_stride + i,
                      target_row_stride, width, width, width);
    }
    for (; j < columns; j += width) {
      transpose_block(source + i * source_row_stride + j, source_row_stride, target + j * target_row_stride + i,
                      target_row_stride, height, std::min(width, columns - j), pad ? width : height);
    }
  }
}

template <class T>
void add_rows(Rows<T> total, Rows<const T> a, Rows<const T> factors, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row) {
    for_each_vector<T>(columns, [&](Index offset, Index count) LUGE_LAMBDA {
      const Vec<T> factor = factors.data == nullptr ? splat<T>(1) : load(factors[row] + offset, count);
      store(hn::MulAdd(load(a[row] + offset, count), factor, load(total[row] + offset, count)), total[row] + offset,
            count);
    });
  }
}

template <class T>
void sum_rows(Rows<const T> a, Index rows, Index columns, T* sums) {
  for_each_vector<T>(columns, [&](Index column, Index count) LUGE_LAMBDA {
    store(
        sum_columns<T>(column, rows, a.stride, [&](Index offset) LUGE_LAMBDA { return load(a.data + offset, count); }),
        sums + column, count);
  });
}

template <int rows, class T>
HWY_INLINE void multiply_rows_elementwise(const Panel<T>& p, Index row) {
  for_each_vector<T>(p.columns, [&](Index column, Index count) LUGE_LAMBDA {
    T* c = p.c + row * p.c_row_stride + column;
    Vec<T> sums[rows];
#pragma GCC unroll 8
    for (int i = 0; i < rows; ++i)
      sums[i] = p.accumulate        ? load(c + i * p.c_row_stride, count)
                : p.bias != nullptr ? load(p.bias + column, count)
                                    : splat<T>(0);
    for (Index segment = 0; segment < p.segment_count; ++segment) {
      const T *a = p.a + row * p.a_row_stride + segment * p.a_segment_stride + column,
              *b = p.b + segment * p.b_segment_stride + column;
      for (Index k = p.k; k > 0; --k, a += p.a_k_stride, b += p.b_k_stride) {
        const Vec<T> factor = load(b, count);
#pragma GCC unroll 8
        for (int i = 0; i < rows; ++i) sums[i] = hn::MulAdd(load(a + i * p.a_row_stride, count), factor, sums[i]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < rows; ++i) store(sums[i], c + i * p.c_row_stride, count);
  });
}

template <class T>
void multiply_elementwise(const Panel<T>& source) {
  const Panel<T> p = source;  // a copy, which the stores cannot alias
  Index row = 0;
  for (; row + 6 <= p.rows; row += 6) multiply_rows_elementwise<6>(p, row);
  for (; row + 3 <= p.rows; row += 3) multiply_rows_elementwise<3>(p, row);
  for (; row < p.rows; ++row) multiply_rows_elementwise<1>(p, row);
}

template <class T>
static constexpr GemmMicrokernels<T> kernel_table{.lanes = lanes<T>,
                                                  .panel_width = max_vectors * lanes<T>,
                                                  .multiply = multiply<T>,
                                                  .dot_rows = dot_rows<T>,
                                                  .compute_dot_products = compute_dot_products<T>,
                                                  .pack = pack<T>,
                                                  .transpose = transpose<T>,
                                                  .add_rows = add_rows<T>,
                                                  .sum_rows = sum_rows<T>,
                                                  .multiply_elementwise = multiply_elementwise<T>};

}  // namespace luge::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
LUGE_EXPORT_KERNELS(GemmMicrokernels, get_microkernels)
#endif
