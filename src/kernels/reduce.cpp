#include "kernels/reduce.hpp"

#include <algorithm>
#include <atomic>
#include <limits>

#include <luge/core/memory.hpp>
#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>

#include "kernels/math.hpp"

namespace luge::kernels {
namespace {

template <class T>
constexpr T unbounded =
    std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity() : std::numeric_limits<T>::max();

// As wide as T, so that a loop that sets it is vectorized.
template <class T>
using Flag = std::conditional_t<sizeof(T) == 4, std::int32_t, Index>;

// A reducer's `combine` adds an element to an accumulator. Its `Merge` reducer combines two accumulators.
template <class T>
struct Sum {
  static constexpr T identity = 0;
  static T combine(T a, T b) { return a + b; }
  using Merge = Sum;
};

template <class T>
struct SumSquares : Sum<T> {
  static T combine(T a, T b) { return a + b * b; }
};

template <class T>
struct Max {
  static constexpr T identity = std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -unbounded<T>;
  static T combine(T a, T b) { return b != b ? b : std::max(a, b); }
  using Merge = Max;
  static constexpr T sign = 1;
};

template <class T>
struct Min {
  static constexpr T identity = unbounded<T>;
  static T combine(T a, T b) { return b != b ? b : std::min(a, b); }
  using Merge = Min;
  static constexpr T sign = -1;
};

// Reduces `width` adjacent columns, whose accumulators stay in registers.
template <class Reducer, int width, class T>
void reduce_columns(const auto* x, Index length, Index stride, T* y) {
  T accumulators[width];
  for (T& value : accumulators) value = Reducer::identity;
  for (Index row = 0; row < length; ++row, x += stride) {
#pragma omp simd
    for (int lane = 0; lane < width; ++lane) accumulators[lane] = Reducer::combine(accumulators[lane], x[lane]);
  }
  for (int lane = 0; lane < width; ++lane) y[lane] = accumulators[lane];
}

template <class Reducer, int width = 64, class T>
void reduce_matrix(const auto* x, Index length, Index stride, Index columns, T* y) {
  Index column = 0;
  for (; column + width <= columns; column += width)
    reduce_columns<Reducer, width>(x + column, length, stride, y + column);
  if constexpr (width > 1) reduce_matrix<Reducer, width / 4>(x + column, length, stride, columns - column, y + column);
}

// Reduces a contiguous run with `width` accumulators, and the remainder with a quarter as many, recursively.
template <class Reducer, int width = 64, class T = std::remove_const_t<decltype(Reducer::identity)>>
T reduce_run(const auto* x, Index length, const T* wide_accumulators = nullptr) {
  T accumulators[width];
#pragma omp simd
  for (int lane = 0; lane < width; ++lane) {
    constexpr auto merge = Reducer::Merge::combine;
    if constexpr (width == 64) {
      accumulators[lane] = Reducer::identity;
    } else {
      accumulators[lane] = merge(merge(wide_accumulators[lane], wide_accumulators[width + lane]),
                                 merge(wide_accumulators[2 * width + lane], wide_accumulators[3 * width + lane]));
    }
  }
  for (; length >= width; length -= width, x += width) {
#pragma omp simd
    for (int lane = 0; lane < width; ++lane) accumulators[lane] = Reducer::combine(accumulators[lane], x[lane]);
  }
  if constexpr (width > 1) return reduce_run<Reducer, width / 4>(x, length, accumulators);
  return accumulators[0];
}

// A narrow contiguous matrix fills the vectors when `fold_factor` of its rows are treated as one.
constexpr Index fold_factor = 16;
template <class Reducer, class T>
void reduce_narrow(const auto* x, Index length, Index columns, T* y) {
  const Index width = fold_factor * columns, folded_size = length / fold_factor * width;
  T accumulators[fold_factor * fold_factor];
  reduce_matrix<Reducer>(x, length / fold_factor, width, width, accumulators);
  for (Index i = folded_size; i < length * columns; ++i)
    accumulators[i - folded_size] = Reducer::combine(accumulators[i - folded_size], x[i]);
  reduce_matrix<typename Reducer::Merge, 4>(accumulators, fold_factor, columns, columns, y);
}

constexpr Index short_row_length = 32;
constexpr Index block_size = 64;

// Transposes rows that are too short to fill a vector, one block at a time.
// `body(columns, first, count)` receives `length` rows of `block_size` elements, of which the first `count` are valid.
template <class T>
void for_each_transposed_block(const auto* x, Index rows, Index length, const auto& body) {
  parallel_for(rows, round_up(grain_for(length), block_size), [=](Index begin, Index end) {
    vectorized([=] {
      T columns[short_row_length * block_size];
      for (Index first = begin; first < end; first += block_size) {
        const Index count = std::min(block_size, end - first);
        for (Index k = 0; k < length; ++k) {
          for (Index row = 0; row < count; ++row) columns[k * block_size + row] = x[(first + row) * length + k];
        }
        body(columns, first, count);
      }
    });
  });
}

template <class Reducer, class T>
void reduce(const auto* x, Reduction sizes, T* y) {
  const auto [outer, length, inner] = sizes;
  if (length == 0) return std::fill(y, y + outer * inner, Reducer::identity);  // x may be null
  if (inner == 1 && length < short_row_length) {
    return for_each_transposed_block<T>(x, outer, length, [=](const T* columns, Index first, Index count) {
      reduce_matrix<Reducer>(columns, sizes.length, block_size, count, y + first);
    });
  }
  // A long axis is split into chunks, whose results are then reduced recursively.
  const bool is_narrow = inner < fold_factor && length > 8 * fold_factor;
  const Index chunk_size = inner == 1 ? 8192 : is_narrow ? 128 * fold_factor : 128;
  const Index chunk_count = std::max<Index>(1, ceil_div(length, chunk_size));
  constexpr Index column_block_size = 256;
  const Index column_block_count = ceil_div(inner, column_block_size);
  const Scratch<T> partial(chunk_count > 1 ? outer * chunk_count * inner : 0);
  T* const target = chunk_count > 1 ? partial.data() : y;
  const Index grain = grain_for(std::min(chunk_size, length) * std::min(column_block_size, inner) / 2);
  parallel_for(outer * chunk_count * column_block_count, grain, [=](Index begin, Index end) {
    vectorized([=] {
      for (Index task = begin; task < end; ++task) {
        const Index chunk_index = column_block_count == 1 ? task : task / column_block_count;
        const Index column = (task - chunk_index * column_block_count) * column_block_size;
        const Index outer_index = chunk_count == 1 ? chunk_index : chunk_index / chunk_count;
        const Index first = (chunk_index - outer_index * chunk_count) * chunk_size;
        const Index count = std::min(chunk_size, sizes.length - first);
        const auto* source = x + (outer_index * sizes.length + first) * sizes.inner + column;
        if (sizes.inner == 1) {
          if constexpr (std::floating_point<T> && requires { Reducer::sign; }) {
            target[chunk_index] = get_math_kernels<T>().find_extremum(source, count, Reducer::sign);
          } else {
            target[chunk_index] = reduce_run<Reducer>(source, count);
          }
        } else if (is_narrow) {
          reduce_narrow<Reducer>(source, count, sizes.inner, target + chunk_index * sizes.inner);
        } else {
          reduce_matrix<Reducer>(source, count, sizes.inner, std::min(column_block_size, sizes.inner - column),
                                 target + chunk_index * sizes.inner + column);
        }
      }
    });
  });
  if (chunk_count > 1) reduce<typename Reducer::Merge>(partial.data(), {outer, chunk_count, inner}, y);
}

template <class Reducer>
void find_extremum_indices(const auto* x, Index rows, Index length, Index* y) {
  using T = std::remove_const_t<decltype(Reducer::identity)>;
  static constexpr auto is_extremum = [](T value, T best) { return (value == best) | (value != value); };
  if (length < short_row_length) {
    return for_each_transposed_block<T>(x, rows, length, [=](const T* columns, Index first, Index count) {
      T best[block_size];
      reduce_matrix<Reducer>(columns, length, block_size, count, best);
      for (Index k = length - 1; k >= 0; --k) {
#pragma omp simd
        for (Index row = 0; row < count; ++row) {
          if (is_extremum(columns[k * block_size + row], best[row])) y[first + row] = k;
        }
      }
    });
  }
  const Scratch<T> extrema(rows);
  reduce<Reducer>(x, {rows, length, 1}, extrema.data());
  parallel_for(rows, grain_for(length), [=, best = extrema.data()](Index begin, Index end) {
    vectorized([=] {
      for (Index row = begin; row < end; ++row) {
        const auto* values = x + row * length;
        Index index = 0;
        for (; index + short_row_length <= length; index += short_row_length) {
          Flag<T> found = 0;
#pragma GCC unroll 1
          for (Index k = index; k < index + short_row_length; ++k) found |= is_extremum(values[k], best[row]) ? -1 : 0;
          if (found != 0) break;
        }
        while (!is_extremum(values[index], best[row])) ++index;
        y[row] = index;
      }
    });
  });
}

}  // namespace

template <class T, class Source>
void Reduce<T, Source>::sum(const Source* x, Reduction sizes, T* y) {
  reduce<Sum<T>>(x, sizes, y);
}

template <class T, class Source>
void Reduce<T, Source>::sum_squares(const Source* x, Reduction sizes, T* y) {
  reduce<SumSquares<T>>(x, sizes, y);
}

template <class T, class Source>
void Reduce<T, Source>::max(const Source* x, Reduction sizes, T* y) {
  reduce<Max<T>>(x, sizes, y);
}

template <class T, class Source>
void Reduce<T, Source>::min(const Source* x, Reduction sizes, T* y) {
  reduce<Min<T>>(x, sizes, y);
}

template <class T, class Source>
void Reduce<T, Source>::argmax(const Source* x, Index rows, Index length, Index* y) {
  find_extremum_indices<Max<T>>(x, rows, length, y);
}

template <class T, class Source>
void Reduce<T, Source>::argmin(const Source* x, Index rows, Index length, Index* y) {
  find_extremum_indices<Min<T>>(x, rows, length, y);
}

template <class T, class Source>
bool Reduce<T, Source>::all_within(const Source* x, Index size, T low, T high) {
  std::atomic<bool> within = true;
  parallel_for(size, 2 * element_grain, [&](Index begin, Index end) {
    vectorized([=, &within] {
      Flag<T> outside = 0;
      for (Index i = begin; i < end; ++i) outside |= ((x[i] >= low) & (x[i] <= high)) ? 0 : -1;
      if (outside != 0) within = false;
    });
  });
  return within;
}

template struct Reduce<float>;
template struct Reduce<double>;
template struct Reduce<Index>;
template struct Reduce<Index, std::uint8_t>;

}  // namespace luge::kernels
