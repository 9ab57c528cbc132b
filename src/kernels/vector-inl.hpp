// Loads, stores and loops that never access memory past the end of an array. Compiled once for each instruction set.
#if defined(LUGE_KERNELS_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LUGE_KERNELS_VECTOR_INL
#undef LUGE_KERNELS_VECTOR_INL
#else
#define LUGE_KERNELS_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <luge/core/shape.hpp>

HWY_BEFORE_NAMESPACE();
namespace luge::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr Index lanes = hn::MaxLanes(Tag<T>{});

template <class T>
HWY_INLINE Vec<T> splat(T value) {
  return hn::Set(Tag<T>{}, value);
}

/// Whether masked loads and stores are guaranteed not to access the inactive lanes. On AVX2 they may fault on the next
/// page, and other targets emulate them with full-width accesses.
HWY_INLINE bool can_mask([[maybe_unused]] const void* address) {
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  return reinterpret_cast<std::uintptr_t>(address) % 4096 <= 4096 - 32;
#else
  return HWY_TARGET <= HWY_AVX3;
#endif
}

/// The first `count` lanes come from memory, and the rest are zero.
template <class T>
HWY_INLINE Vec<T> load(const T* source, Index count = lanes<T>) {
  const Tag<T> d;
  if (count >= lanes<T>) return hn::LoadU(d, source);
  if (HWY_LIKELY(can_mask(source))) return hn::MaskedLoad(hn::FirstN(d, count), d, source);
  HWY_ALIGN T buffer[lanes<T>] = {};
  for (Index lane = 0; lane < lanes<T> - 1 && lane < count; ++lane) buffer[lane] = source[lane];
  return hn::Load(d, buffer);
}

template <class T>
HWY_INLINE void store(Vec<T> values, T* target, Index count = lanes<T>) {
  const Tag<T> d;
  if (count >= lanes<T>) return hn::StoreU(values, d, target);
  if (HWY_LIKELY(can_mask(target))) return hn::BlendedStore(values, hn::FirstN(d, count), d, target);
  HWY_ALIGN T buffer[lanes<T>];
  hn::Store(values, d, buffer);
  for (Index lane = 0; lane < lanes<T> - 1 && lane < count; ++lane) target[lane] = buffer[lane];
}

/// Calls `body(offset, count)` for each vector of an array of `size` elements; only the last may be partial.
template <class T, class Body>
HWY_INLINE void for_each_vector(Index size, const Body& body) {
  Index offset = 0;
  for (; offset + lanes<T> <= size; offset += lanes<T>) body(offset, lanes<T>);
  if (offset < size) body(offset, size - offset);
}

/// The sum of `term(offset)` over `rows` rows, for one vector of columns. Two accumulators hide the latency of
/// addition.
template <class T>
HWY_INLINE Vec<T> sum_columns(Index first, Index rows, Index stride, const auto& term) {
  Vec<T> even = rows % 2 == 0 ? splat<T>(0) : term(first + (rows - 1) * stride);
  Vec<T> odd = splat<T>(0);
  for (Index offset = first; rows > 1; rows -= 2, offset += 2 * stride) {
    even = hn::Add(even, term(offset));
    odd = hn::Add(odd, term(offset + stride));
  }
  return hn::Add(even, odd);
}

/// `values` in the first `count` lanes, `fill_value` in the rest.
template <class T>
HWY_INLINE Vec<T> fill_tail_lanes(Vec<T> values, Index count, T fill_value) {
  return count >= lanes<T> ? values : hn::IfThenElse(hn::FirstN(Tag<T>{}, count), values, splat(fill_value));
}

template <class V>
HWY_INLINE auto sum_lanes(V values) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<V>{}, values));
}

template <class V>
HWY_INLINE auto reduce_max_lanes(V values) {
  return hn::GetLane(hn::MaxOfLanes(hn::DFromV<V>{}, values));
}

}  // namespace luge::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// For the lambdas of a kernel, which do not inherit its target attribute.
#undef LUGE_LAMBDA
#define LUGE_LAMBDA HWY_ATTR __attribute__((always_inline))

#endif
