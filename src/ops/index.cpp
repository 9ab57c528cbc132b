#include <algorithm>
#include <cstring>
#include <map>

#include <luge/autograd/record.hpp>
#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/index.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "kernels/gemm.hpp"
#include "ops/index_checks.hpp"

namespace luge {
namespace {

// Calls `visit(input_offset, index_offset)` for each element of a validated `index`. Each thread takes entire lines
// along `axis`, so no two threads visit the same input offset.
void for_each_gathered(const Shape& shape, int axis, const Tensor& index, auto visit) {
  const internal::AxisExtents sizes = internal::get_axis_extents(index, axis);
  const Index length = sizes.length, inner = sizes.inner, size = shape[axis];
  // The hardware prefetcher does not track a narrow block of columns in a wide matrix.
  const Index grain =
      std::max(grain_for(2 * length), inner == 1 ? 1 : std::clamp<Index>(ceil_div(inner, 2), 128, 1024));
  parallel_for(sizes.outer * inner, grain, [=, indices = index.data<Index>()](Index begin, Index end) {
    vectorized([=] {
      for (Index line = begin; inner == 1 && line < end; ++line) {
        for (Index index_offset = line * length; index_offset < (line + 1) * length; ++index_offset)
          visit(line * size + indices[index_offset], index_offset);
      }
      for (Index line = begin; inner > 1 && line < end;) {
        const Index outer = line / inner, first = line % inner, last = std::min(inner, first + end - line);
        for (Index row = outer * length; row < (outer + 1) * length; ++row) {
          for (Index i = first; i < last; ++i)
            visit((outer * size + indices[row * inner + i]) * inner + i, row * inner + i);
        }
        line += last - first;
      }
    });
  });
}

// The transpose of `gather`.
Tensor scatter_add(const Tensor& values, int axis, const Tensor& index, const Shape& shape) {
  if (values.dtype() == f32 && index.shape()[axis] > kernels::max_sequential_terms)
    return cast(scatter_add(cast(values, f64), axis, index, shape), f32);
  const Tensor source = internal::ensure_layout(values);
  Tensor result = zeros(shape, values.dtype());
  dispatch_floating(values.dtype(), "gather", [&]<class T>(T) {
    for_each_gathered(shape, axis, index,
                      [in = source.data<T>(), out = result.mutable_data<T>()](Index input_offset, Index index_offset) {
                        out[input_offset] += in[index_offset];
                      });
  });
  return record({"scatter_sum", Keep::later_inputs}, std::move(result), {values, index},
                [axis](Pullback& p) { p.give(0, gather(p.grad(), axis, p.input(1))); });
}

// Recomputes in float64 the rows of `result` that occur in `indices` too often for an accurate float32 sum. `sizes` is
// the layout of `result`. Such rows are few, so a large table needs no float64 copy.
void resum_frequent_rows(const float* values, std::span<const Index> indices, internal::AxisExtents sizes,
                         float* result) {
  const Index count = std::ssize(indices);
  if (count <= kernels::max_sequential_terms) return;
  PooledVector<Index> use_counts(sizes.length);
  for (const Index index_value : indices) ++use_counts[index_value];
  std::map<Index, std::vector<Index>> uses;
  for (Index i = 0; i < count; ++i) {
    if (use_counts[indices[i]] > kernels::max_sequential_terms) uses[indices[i]].push_back(i);
  }
  for (const auto& [index_value, rows] : uses) {
    for (Index outer = 0; outer < sizes.outer; ++outer) {
      std::vector<double> totals(sizes.inner);
      for (const Index row : rows)
        std::ranges::transform(totals, std::span(values + (outer * count + row) * sizes.inner, sizes.inner),
                               totals.begin(), std::plus{});
      std::ranges::copy(totals, result + (outer * sizes.length + index_value) * sizes.inner);
    }
  }
}

// The transpose of `index_select`.
Tensor index_add(const Tensor& values, int axis, const Tensor& index, const Shape& shape) {
  const Tensor source = internal::ensure_layout(values);
  Tensor result = zeros(shape, values.dtype());
  const internal::AxisExtents sizes = internal::get_axis_extents(result, axis);
  const std::span<const Index> indices = index.values<Index>();
  dispatch_floating(values.dtype(), "index_select", [&]<class T>(T) {
    parallel_for(sizes.outer, grain_for(index.numel() * sizes.inner),
                 [=, in = source.data<T>(), out = result.mutable_data<T>()](Index begin, Index end) {
                   vectorized([=] {
                     const T* row = in + begin * std::ssize(indices) * sizes.inner;
                     for (Index outer = begin; outer < end; ++outer) {
                       if (sizes.inner == 1) {
                         for (const Index index_value : indices) out[outer * sizes.length + index_value] += *row++;
                         continue;
                       }
                       for (const Index index_value : indices) {
                         T* total = out + (outer * sizes.length + index_value) * sizes.inner;
#pragma omp simd
                         for (Index i = 0; i < sizes.inner; ++i) total[i] += row[i];
                         row += sizes.inner;
                       }
                     }
                   });
                 });
  });
  if (values.dtype() == f32) resum_frequent_rows(source.data<float>(), indices, sizes, result.mutable_data<float>());
  return record({"index_sum", Keep::later_inputs}, std::move(result), {values, index},
                [axis](Pullback& p) { p.give(0, index_select(p.grad(), axis, p.input(1))); });
}

}  // namespace

Tensor gather(const Tensor& x, Index axis, const Tensor& index) {
  const int resolved_axis = x.shape().axis(axis, "gather");
  if (is_tracing()) return trace_op("gather", {x, index}, {resolved_axis}, [&] { return gather(x, axis, index); });
  require(index.rank() == x.rank(), "gather: index of shape {} must have the same rank as input of shape {}",
          index.shape(), x.shape());
  for (int other = 0; other < x.rank(); ++other) {
    if (other == resolved_axis || index.shape()[other] == x.shape()[other]) continue;
    require(index.shape()[other] < x.shape()[other],
            "gather: index of shape {} is larger than input of shape {} on axis {}", index.shape(), x.shape(), other);
    return gather(slice(x, other, 0, index.shape()[other]), axis, index);
  }
  const Tensor indices = validate_indices("gather", "index", index, x.shape()[resolved_axis]);
  const Tensor source = internal::ensure_layout(x);
  Tensor result = Tensor::empty(index.shape(), x.dtype());
  dispatch_any(x.dtype(), [&]<class T>(T) {
    for_each_gathered(x.shape(), resolved_axis, indices,
                      [in = source.data<T>(), out = result.mutable_data<T>()](Index input_offset, Index index_offset) {
                        out[index_offset] = in[input_offset];
                      });
  });
  return record({"gather", Keep::later_inputs}, std::move(result), {x, indices}, [resolved_axis](Pullback& p) {
    p.give(0, scatter_add(p.grad(), resolved_axis, p.input(1), p.shape(0)));
  });
}

Tensor index_select(const Tensor& x, Index axis, const Tensor& index) {
  const int resolved_axis = x.shape().axis(axis, "index_select");
  if (is_tracing())
    return trace_op("index_select", {x, index}, {resolved_axis}, [&] { return index_select(x, axis, index); });
  const Tensor indices = validate_indices("index_select", "index", index, x.shape()[resolved_axis]);
  const Tensor source = internal::ensure_layout(x);
  Shape shape = x.shape().erased(resolved_axis);
  for (int added = 0; added < index.rank(); ++added)
    shape = shape.inserted(resolved_axis + added, index.shape()[added]);
  Tensor result = Tensor::empty(shape, x.dtype());
  const internal::AxisExtents sizes = internal::get_axis_extents(source, resolved_axis);
  const Index count = index.numel();
  dispatch_any(x.dtype(), [&]<class T>(T) {
    parallel_for(sizes.outer * count, grain_for(sizes.inner * size_of(x.dtype()) / 8),
                 [=, index_data = indices.data<Index>(), in = source.data<T>(), out = result.mutable_data<T>()](
                     Index begin, Index end) {
                   for (Index outer = begin / count; outer * count < end; ++outer) {
                     const Index first = std::max<Index>(0, begin - outer * count),
                                 last = std::min(count, end - outer * count);
                     const T* source_block = in + outer * sizes.length * sizes.inner;
                     T* target_block = out + outer * count * sizes.inner;
                     if (sizes.inner == 1) {
                       std::transform(index_data + first, index_data + last, target_block + first,
                                      [source_block](Index index_value) { return source_block[index_value]; });
                     } else {
                       for (Index i = first; i < last; ++i)
                         std::memcpy(target_block + i * sizes.inner, source_block + index_data[i] * sizes.inner,
                                     sizes.inner * sizeof(T));
                     }
                   }
                 });
  });
  return record({"index_select", Keep::later_inputs}, std::move(result), {x, indices}, [resolved_axis](Pullback& p) {
    p.give(0, index_add(p.grad(), resolved_axis, p.input(1), p.shape(0)));
  });
}

Tensor one_hot(const Tensor& labels, Index classes, DType dtype) {
  if (is_tracing())
    return trace_op("one_hot", {labels}, {classes, dtype}, [&] { return one_hot(labels, classes, dtype); });
  require(classes > 0, "one_hot: classes must be positive, got {}", classes);
  const Tensor indices = validate_indices("one_hot", "label", labels, classes);
  Tensor result = zeros(labels.shape().inserted(labels.rank(), classes), dtype);
  dispatch_any(dtype, [&]<class T>(T) {
    T* row = result.mutable_data<T>();
    for (const Index label : indices.values<Index>()) std::exchange(row, row + classes)[label] = 1;
  });
  return result;
}

}  // namespace luge
