// The float32 GEMM: partitions the work among threads and into blocks that fit in the caches.
#include "kernels/gemm.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include <luge/core/memory.hpp>
#include <luge/core/threads.hpp>

#include "kernels/packed.hpp"

namespace luge::kernels {
namespace {

constexpr Index chunk_columns = 64;               // a multiple of the panel width on every instruction set
constexpr Index max_block_k = 1024;               // a packed chunk of b stays in the L2 cache
constexpr Index max_block_rows = 768;             // enough to amortize packing b
constexpr Index chunk_rows = 48;                  // a multiple of every tile height and vector width
constexpr Index max_compact_floats = 8192;        // an operand that spans at most this is read in place
constexpr Index multiplies_per_thread = 1 << 18;  // about two microseconds
constexpr Index max_dot_rows = 4;
constexpr Index transposition_cost = 10;  // per element, in multiplications

Index get_balanced_block_size(Index size, Index limit) {
  return size <= limit ? size : ceil_div(size, ceil_div(size, limit));
}

// With one very small dimension, the GEMM is memory-bound. The threads that wrote a large operand should also be the
// ones that read it.
Index estimate_thread_count(Index rows, Index columns, Index k) {
  return std::max(rows * columns * k / multiplies_per_thread,
                  std::max({rows * columns, rows * k, columns * k}) / (shared_matrix_size / 2));
}

void gemm_with_dot_products(const GemmProblem<float>& p) {
  const GemmMicrokernels<float>& microkernels = get_microkernels<float>();
  constexpr Index group_size = 8;  // these rows of b are read from memory once, for all rows of a
  const Index step = p.rows == 1 ? p.columns : group_size;
  for (Index column = 0; column < p.columns; column += step) {
    for (Index row = 0; row < p.rows; ++row) {
      const GemmProblem<float> part = p.get_block(row, column, 1, std::min(step, p.columns - column));
      microkernels.dot_rows(part.a.data, part.b.data, p.b.column_stride, p.accumulate ? part.c : part.bias, part.c,
                            part.columns, p.k);
    }
  }
  p.activate();
}

// Whether reading `b` in place is faster than packing it: few tiles read it, and its rows map to different cache sets.
bool can_skip_packing(const GemmProblem<float>& p, Index panel_width) {
  if (p.b.column_stride != 1) return false;
  if (p.rows <= 12 || p.b.row_stride * p.k <= max_compact_floats) return true;
  return p.rows <= 3 * panel_width && std::gcd(p.b.row_stride, Index{1024}) * p.k <= 4096 * panel_width;
}

// One block of rows and of k. A chunk of `a` is multiplied by all panels of a chunk of `b` while both are in the cache.
void gemm_block(const GemmProblem<float>& p) {
  const GemmMicrokernels<float>& microkernels = get_microkernels<float>();
  // A column of a wide matrix maps to few cache sets, so packing is profitable if many panels will read it.
  const bool pack_a = p.a.column_stride != 1 && p.a.column_stride * p.k > max_compact_floats &&
                      p.columns > std::min<Index>(512, 16 * microkernels.panel_width);
  const Scratch<float> packed_a(pack_a ? round_up(p.rows, chunk_rows) * p.k : 0);
  for (Index row = 0; pack_a && row < p.rows; row += chunk_rows) {
    microkernels.pack(p.a.at(row, 0), p.a.column_stride, &packed_a[row * p.k], chunk_rows, p.k,
                      std::min(chunk_rows, p.rows - row));
  }

  const bool b_in_place = can_skip_packing(p, microkernels.panel_width);
  const Index rows_per_chunk =
      pack_a || (p.rows > 2 * chunk_rows && microkernels.panel_width < chunk_columns) ? chunk_rows : p.rows;
  const Scratch<float> packed_b(b_in_place && (p.columns & (microkernels.lanes - 1)) == 0
                                    ? 0
                                    : std::min(chunk_columns, p.columns + microkernels.lanes) * p.k);
  for (Index first = 0; first < p.columns; first += chunk_columns) {
    const Index columns = std::min(chunk_columns, p.columns - first);
    for (Index row = 0; row < p.rows; row += rows_per_chunk) {
      const GemmProblem<float> chunk = p.get_block(row, first, std::min(rows_per_chunk, p.rows - row), columns);
      for (Index column = 0; column < columns; column += microkernels.panel_width) {
        const GemmProblem<float> part =
            chunk.get_block(0, column, chunk.rows, std::min(microkernels.panel_width, columns - column));
        Panel<float> panel = make_panel(part);
        if (!b_in_place || (part.columns & (microkernels.lanes - 1)) != 0) {
          float* const packed = packed_b.data() + column * p.k;
          panel.b = packed;
          panel.b_k_stride = round_up(part.columns, microkernels.lanes);
          if (row == 0) pack_panel(part.b, p.k, part.columns, packed);
        }
        if (pack_a) panel.a = &packed_a[row * p.k], panel.a_k_stride = chunk_rows;
        microkernels.multiply(panel);
      }
      chunk.activate();
    }
  }
}

void gemm_with_microkernel(const GemmProblem<float>& p) {
  if (p.rows <= max_block_rows && p.k <= max_block_k) return gemm_block(p);
  const Index block_rows = round_up(get_balanced_block_size(p.rows, max_block_rows), chunk_rows);
  const Index block_k = round_up(get_balanced_block_size(p.k, max_block_k), 16);
  for (Index row = 0; row < p.rows; row += block_rows) {
    Index k_offset = 0;
    do {
      GemmProblem<float> part = p.get_block(row, 0, std::min(block_rows, p.rows - row), p.columns)
                                    .slice_k(k_offset, std::min(block_k, p.k - k_offset));
      part.accumulate |= k_offset > 0;
      k_offset += part.k;
      if (k_offset < p.k) part.activation = nullptr;
      gemm_block(part);
    } while (k_offset < p.k);
  }
}

// Computes the transpose of the result, which reads a transposed `b` in place and vectorizes over the rows. The result
// is bitwise identical.
void gemm_transposed(const GemmProblem<float>& p) {
  const GemmMicrokernels<float>& microkernels = get_microkernels<float>();
  const Index length = round_up(p.rows, microkernels.lanes);
  const Scratch<float> c(p.columns * length);
  const Rows<const float> initial =
      p.accumulate ? Rows<const float>{p.c, p.c_row_stride} : Rows<const float>{p.bias, 0};
  if (initial.data != nullptr)
    microkernels.transpose(initial.data, initial.stride, c.data(), length, p.rows, p.columns, true);
  gemm_with_microkernel({p.columns, p.rows, p.k, p.b.transpose(), p.a.transpose(), c.data(), length, nullptr, nullptr,
                         initial.data != nullptr});
  microkernels.transpose(c.data(), length, p.c, p.c_row_stride, p.columns, p.rows, false);
  p.activate();
}

void gemm_select_orientation(const GemmProblem<float>& p) {
  const Index lane_mask = get_microkernels<float>().lanes - 1;
  const Index rows = (p.rows + lane_mask) & ~lane_mask, columns = (p.columns + lane_mask) & ~lane_mask;
  const Index direct_cost = columns * p.k * (p.rows + (p.b.column_stride == 1 ? 0 : transposition_cost));
  const Index transposed_cost =
      rows * (p.k * (p.columns + (p.a.row_stride == 1 ? 0 : transposition_cost)) + 2 * transposition_cost * columns);
  transposed_cost < direct_cost - direct_cost / 32 ? gemm_transposed(p) : gemm_with_microkernel(p);
}

// Halves k until it is at most `max_sequential_terms`, so that the rounding error grows with log(k).
void gemm_pairwise(const GemmProblem<float>& p, void (*multiply)(const GemmProblem<float>&)) {
  if (p.k <= max_sequential_terms) return multiply(p);
  const Index half = round_up(p.k / 2, 16);
  GemmProblem<float> first = p.slice_k(0, half);
  first.activation = nullptr;
  gemm_pairwise(first, multiply);
  const Scratch<float> second(p.rows * p.columns);
  const GemmProblem<float> rest = p.slice_k(half, p.k - half);
  gemm_pairwise({p.rows, p.columns, rest.k, rest.a, rest.b, second.data(), p.columns}, multiply);
  get_microkernels<float>().add_rows({p.c, p.c_row_stride}, {second.data(), p.columns}, {}, p.rows, p.columns);
  p.activate();
}

// Partitions the GEMM among threads by blocks of the result, so that no sum is split.
void gemm_split_output(const GemmProblem<float>& p) {
  const bool use_dot_products = p.rows <= max_dot_rows && p.a.column_stride == 1 && p.b.row_stride == 1 && p.k >= 16;
  const auto multiply = use_dot_products ? gemm_with_dot_products : gemm_select_orientation;
  const Index useful_threads = estimate_thread_count(p.rows, p.columns, p.k);
  if (useful_threads < 2) return gemm_pairwise(p, multiply);

  // Splitting the larger dimension minimizes redundant reads. A transposed `a` indicates a weight gradient: split by
  // rows, each thread writes the part that it will read in the optimizer update.
  const Index threads = std::min<Index>(thread_count(), useful_threads);
  const Index row_units = ceil_div(p.rows, 8);
  const Index column_units = ceil_div(p.columns, 16);
  const bool rows_first = p.rows >= p.columns || (p.a.column_stride != 1 && row_units >= 2 * threads);
  const Index first_parts = std::min(threads, rows_first ? row_units : column_units);
  const Index second_parts = std::min(threads / first_parts, rows_first ? column_units : row_units);
  const Index row_parts = rows_first ? first_parts : second_parts;
  const Index column_parts = rows_first ? second_parts : first_parts;
  parallel_tasks(row_parts * column_parts, [&](Index task) {
    const auto get_row_boundary = [&](Index part) { return std::min(p.rows, row_units * part / row_parts * 8); };
    const auto get_column_boundary = [&](Index part) {
      return std::min(p.columns, column_units * part / column_parts * 16);
    };
    const Index i = task / column_parts;
    const Index j = task % column_parts;
    gemm_pairwise(
        p.get_block(get_row_boundary(i), get_column_boundary(j), get_row_boundary(i + 1) - get_row_boundary(i),
                    get_column_boundary(j + 1) - get_column_boundary(j)),
        multiply);
  });
}

// Split-k, for a small result with a large k. Each thread reads the samples that it computed, for the weight gradient
// of a large batch, or the weights that it updates, for the input gradient of a small one. Only the small partial
// results move between cores.
void gemm_split_k(const GemmProblem<float>& p, Index part_count) {
  const Index size = p.rows * p.columns;
  const Scratch<float> partial((part_count - 1) * size);
  parallel_tasks(part_count, [&](Index index) {
    const Index first = p.k * index / part_count;
    GemmProblem<float> part = p.slice_k(first, p.k * (index + 1) / part_count - first);
    if (index > 0) part = {part.rows, part.columns, part.k, part.a, part.b, &partial[(index - 1) * size], p.columns};
    part.activation = nullptr;
    gemm_split_output(part);
  });
  const auto add_partial_results = [&](Index row, Index column, Index rows, Index columns) {
    const GemmProblem<float> block = p.get_block(row, column, rows, columns);
    for (Index index = 0; index + 1 < part_count; ++index) {
      get_microkernels<float>().add_rows(
          {block.c, p.c_row_stride}, {&partial[index * size + row * p.columns + column], p.columns}, {}, rows, columns);
    }
    block.activate();
  };
  // Each thread reduces the part that it will read next.
  if (p.a.column_stride == 1) {
    for_each_column_partition(p.rows, p.columns, p.k,
                              [&](Index begin, Index end) { add_partial_results(0, begin, p.rows, end - begin); });
  } else {
    parallel_for(p.rows, grain_for(2 * p.columns),
                 [&](Index begin, Index end) { add_partial_results(begin, 0, end - begin, p.columns); });
  }
}

// The most partitions of k whose partial results are still much smaller than the operands.
Index count_k_partitions(const GemmProblem<float>& p) {
  if (estimate_thread_count(p.rows, p.columns, p.k) < 4) return 1;
  Index max_parts = 1;
  if (p.a.column_stride != 1 && p.k >= min_split_k) {
    max_parts = std::min({p.k * (p.rows + p.columns) / (2 * p.rows * p.columns), p.k / 256, Index{16}});
  } else if (p.a.column_stride == 1 && p.b.column_stride == 1 && p.rows <= 128) {
    max_parts = std::min({p.k / (4 * p.rows), p.k / 64, Index{8}});
  }
  return std::max<Index>(1, static_cast<Index>(std::bit_floor<std::uint64_t>(max_parts)));
}

}  // namespace

void for_each_column_partition(Index rows, Index columns, Index k, FunctionRef<void(Index, Index)> body) {
  const Index units = ceil_div(columns, 16);
  const Index part_count = std::min({Index{thread_count()}, estimate_thread_count(rows, columns, k), units / 2});
  if (part_count < 2) return body(0, columns);
  parallel_tasks(part_count, [&](Index part) {
    body(units * part / part_count * 16, std::min(columns, units * (part + 1) / part_count * 16));
  });
}

void gemm(const GemmProblem<float>& p) {
  if (p.rows == 0 || p.columns == 0) return;
  if (p.columns == 1 && p.c_row_stride == 1 && p.rows > 1 && p.k >= 16) {
    // One column would use only one lane. It has the same memory layout as the one row of the transposed result.
    if (p.bias != nullptr && !p.accumulate) std::fill_n(p.c, p.rows, *p.bias);
    return gemm({1, p.rows, p.k, p.b.transpose(), p.a.transpose(), p.c, p.rows, nullptr, p.activation,
                 p.accumulate || p.bias != nullptr});
  }
  const Index part_count = count_k_partitions(p);
  return part_count > 1 ? gemm_split_k(p, part_count) : gemm_split_output(p);
}

}  // namespace luge::kernels
