#include "kernels/math.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/math.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace luge::kernels::HWY_NAMESPACE {

// `Arrays` is one `const T*` for each argument of the function.
template <class T, auto function, class... Arrays>
void map_arrays(Arrays... arrays, T* y, Index size) {
  // Two vectors per iteration hide the latency of a long dependency chain.
  for (constexpr Index width = lanes<T>; size >= 2 * width;
       size -= 2 * width, y += 2 * width, ((arrays += 2 * width), ...)) {
    const Vec<T> first = function(load(arrays)...), second = function(load(arrays + width)...);
    store(first, y);
    store(second, y + width);
  }
  for_each_vector<T>(size, [&](Index offset, Index count)
                               LUGE_LAMBDA { store(function(load(arrays + offset, count)...), y + offset, count); });
}

template <class T, Vec<T> (*function)(Vec<T>)>
constexpr auto unary = map_arrays<T, function, const T*>;
template <class T, Vec<T> (*function)(Vec<T>, Vec<T>)>
constexpr auto binary = map_arrays<T, function, const T*, const T*>;
template <class T, Vec<T> (*function)(Vec<T>, Vec<T>, Vec<T>)>
constexpr auto ternary = map_arrays<T, function, const T*, const T*, const T*>;

// weight * x, but 0 where `weight` is 0, even if x is infinite or NaN.
template <class V>
HWY_INLINE V masked_multiply(V weight, V x) {
  return hn::IfThenZeroElse(hn::Eq(weight, splat<Lane<V>>(0)), hn::Mul(weight, x));
}

// addend - weight * x, with the same rule.
template <class V>
HWY_INLINE V masked_subtract(V addend, V weight, V x) {
  return hn::IfThenElse(hn::Eq(weight, splat<Lane<V>>(0)), addend, hn::NegMulAdd(weight, x, addend));
}

template <class V>
HWY_INLINE V compute_relu(V x) {
  return clamp_min(x, 0);
}

template <class V>
HWY_INLINE V compute_normal_cdf(V x) {
  return evaluate_normal(x).cdf;
}

template <class V>
HWY_INLINE V compute_gelu(V x) {
  return hn::Mul(x, evaluate_normal(x).cdf);
}

template <class V>
HWY_INLINE V gelu_gradient(V x, V gradient) {
  const NormalValues<V> normal = evaluate_normal(x);
  return masked_multiply(gradient, hn::MulAdd(x, normal.density, normal.cdf));
}

template <class V>
HWY_INLINE V compute_silu(V x) {
  return hn::Div(x, hn::Add(splat<Lane<V>>(1), compute_exp(hn::Neg(x))));
}

template <class V>
HWY_INLINE V silu_gradient(V x, V gradient) {
  const V gate = compute_sigmoid(x);
  return masked_multiply(gradient, hn::MulAdd(hn::Mul(x, gate), hn::Sub(splat<Lane<V>>(1), gate), gate));
}

template <class V>
HWY_INLINE V compute_elu(V x, V alpha) {
  return hn::IfThenElse(hn::Gt(x, splat<Lane<V>>(0)), x,
                        hn::Mul(alpha, compute_bounded_expm1(clamp_min(clamp_max(x, 0), -80))));
}

template <class V>
HWY_INLINE V elu_gradient(V x, V alpha, V gradient) {
  return hn::IfThenElse(hn::Gt(x, splat<Lane<V>>(0)), gradient,
                        masked_multiply(gradient, hn::Mul(alpha, compute_exp(x))));
}

// `target` where the logit is negative, and `target - 1` elsewhere. This form avoids cancellation in a small loss or
// derivative.
template <class V>
HWY_INLINE V compute_bce_residual(V logit, V target) {
  return hn::IfThenElse(hn::Lt(logit, splat<Lane<V>>(0)), target, hn::Sub(target, splat<Lane<V>>(1)));
}

template <class V>
HWY_INLINE V compute_binary_cross_entropy(V logit, V target) {
  return masked_subtract(compute_softplus(hn::Neg(hn::Abs(logit))), compute_bce_residual(logit, target), logit);
}

template <class V>
HWY_INLINE V binary_cross_entropy_gradient(V logit, V target, V gradient) {
  const V min_probability = compute_sigmoid(hn::Neg(hn::Abs(logit)));
  const V signed_probability =
      hn::IfThenElse(hn::Lt(logit, splat<Lane<V>>(0)), min_probability, hn::Neg(min_probability));
  return masked_multiply(gradient, hn::Sub(signed_probability, compute_bce_residual(logit, target)));
}

template <class V>
HWY_INLINE V log_softmax_gradient(V output, V total, V gradient) {
  return masked_subtract(gradient, total, compute_exp(output));
}

/// An unevaluated sum, high + low, with twice the precision.
template <class V>
struct DoubleWord {
  V high, low;
};

// The logarithm of a normal, positive x = 2^k * m is k ln 2 + 2 atanh(s), where s = (m - 1) / (m + 1).
template <class V>
HWY_INLINE DoubleWord<V> compute_precise_log(V x) {
  using T = Lane<V>;
  const hn::RebindToSigned<Tag<T>> integers;
  constexpr int shift = std::numeric_limits<T>::digits - 1;
  const V one = splat<T>(1), two = splat<T>(2);
  const auto bits = hn::BitCast(integers, x);
  const auto exponent =
      hn::ShiftRight<shift>(hn::Sub(bits, hn::BitCast(integers, splat(std::numbers::sqrt2_v<T> / 2))));
  const V k = hn::ConvertTo(Tag<T>{}, exponent);
  const V m = hn::BitCast(Tag<T>{}, hn::Sub(bits, hn::ShiftLeft<shift>(exponent)));

  const V numerator = hn::Sub(m, one), denominator = hn::Add(m, one), inverse = hn::Div(one, denominator);
  const V s = hn::Mul(numerator, inverse), square = hn::Mul(s, s);
  const V s_low = hn::Mul(
      hn::NegMulAdd(s, hn::Sub(m, hn::Sub(denominator, one)), hn::NegMulAdd(s, denominator, numerator)), inverse);
  const V series = sizeof(T) == 4 ? evaluate_polynomial(square, {2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3})
                                  : evaluate_polynomial(square, {2. / 23, 2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13,
                                                                 2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3});
  const V tail = hn::MulAdd(hn::Mul(s, square), series,
                            hn::MulAdd(s_low, hn::MulAdd(square, two, two), hn::Mul(k, splat(ln2_low<T>))));
  const V k_ln2 = hn::Mul(k, splat(ln2_high<T>)), head = hn::MulAdd(s, two, k_ln2);
  const V remainder = hn::Add(hn::MulAdd(s, two, hn::Sub(k_ln2, head)), tail), high = hn::Add(head, remainder);
  return {high, hn::Add(hn::Sub(head, high), remainder)};
}

// Falls back to std::pow for results near the limits of the range, for special values, and on CPUs without FMA.
template <class V>
HWY_INLINE V compute_pow(V base, V exponent) {
  using T = Lane<V>;
  using Limits = std::numeric_limits<T>;
  const V zero = splat<T>(0), magnitude = hn::Abs(base);
  const DoubleWord<V> log = compute_precise_log(magnitude);
  const V product = hn::Mul(exponent, log.high);
  const V error = hn::MulAdd(exponent, log.low, hn::MulSub(exponent, log.high, product));
  const SplitExp<V> split = split_exp(product);
  const V scale = make_power_of_two<T>(split.exponent);
  const V power = hn::MulAdd(hn::Add(split.fraction, hn::MulAdd(error, split.fraction, error)), scale, scale);

  const auto result_is_zero = hn::And(hn::Eq(base, zero), hn::Gt(exponent, zero));
  const auto is_integer = hn::Eq(hn::Round(exponent), exponent);
  const V half = hn::Mul(exponent, splat<T>(0.5));
  const auto is_odd = hn::AndNot(hn::Eq(hn::Round(half), half), is_integer);
  const V vector_result =
      hn::CopySignToAbs(hn::IfThenZeroElse(result_is_zero, power), hn::IfThenElseZero(is_odd, base));
  const auto normal = hn::And(hn::Ge(magnitude, splat(Limits::min())), hn::Le(magnitude, splat(Limits::max())));
  const auto in_range = hn::And(normal, hn::Lt(hn::Abs(product), splat<T>(80)));
  const auto valid = hn::Or(result_is_zero, hn::And(in_range, hn::Or(is_integer, hn::Gt(base, zero))));
  if (HWY_NATIVE_FMA && hn::AllTrue(Tag<T>{}, valid)) return vector_result;

  T bases[lanes<T>], exponents[lanes<T>], results[lanes<T>];
  store(base, bases);
  store(exponent, exponents);
  store(hn::IfThenElse(valid, vector_result, splat(Limits::quiet_NaN())), results);
  for (Index lane = 0; lane < lanes<T>; ++lane) {
    if (!HWY_NATIVE_FMA || std::isnan(results[lane])) results[lane] = std::pow(bases[lane], exponents[lane]);
  }
  return load(results);
}

// Highway's argument reduction is accurate only for small angles; larger ones fall back to the C library.
template <bool sine, class V>
HWY_INLINE V compute_sinusoid(V x) {
  using T = Lane<V>;
  const Tag<T> d;
  constexpr T limit = 100;
  const auto in_range = hn::Le(hn::Abs(x), splat(limit));
  const V angle = hn::IfThenElseZero(in_range, x);  // Highway's scalar code would convert NaN to an integer
  const V vector_result = sine ? hn::Sin(d, angle) : hn::Cos(d, angle);
  if (hn::AllTrue(d, in_range)) return vector_result;
  T angles[lanes<T>];
  T results[lanes<T>];
  store(x, angles);
  store(vector_result, results);
  for (Index lane = 0; lane < lanes<T>; ++lane) {
    if (!(std::abs(angles[lane]) <= limit)) results[lane] = sine ? std::sin(angles[lane]) : std::cos(angles[lane]);
  }
  return load(results);
}

template <class T>
T find_extremum(const T* x, Index size, T sign) {
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  Vec<T> largest = splat(lowest);
  // A multiplication could flush a denormal to zero, and argmax searches for the exact value.
  const Vec<T> sign_mask = splat(std::copysign(T{0}, sign));
  auto nan_mask = hn::FirstN(Tag<T>{}, 0);
  for_each_vector<T>(size, [&](Index offset, Index count) LUGE_LAMBDA {
    const Vec<T> values = fill_tail_lanes(hn::Xor(load(x + offset, count), sign_mask), count, lowest);
    largest = hn::Max(largest, values);
    nan_mask = hn::Or(nan_mask, hn::IsNaN(values));
  });
  if (!hn::AllFalse(Tag<T>{}, nan_mask)) return std::numeric_limits<T>::quiet_NaN();
  return sign < 0 ? -reduce_max_lanes(largest) : reduce_max_lanes(largest);
}

template <class T>
HWY_INLINE Vec<T> compute_row_max(const T* x, Index size) {
  constexpr T lowest = std::numeric_limits<T>::lowest();
  Vec<T> largest = splat(lowest);
  for_each_vector<T>(size, [&](Index offset, Index count) LUGE_LAMBDA {
    largest = hn::Max(largest, fill_tail_lanes(load(x + offset, count), count, lowest));
  });
  return splat(reduce_max_lanes(largest));
}

// Returns the sum of e^(x - shift), and stores its terms in `terms` unless that is null. Long rows are summed in
// chunks.
template <class T>
HWY_INLINE T sum_exponentials(const T* x, Vec<T> shift, T* terms, Index size) {
  constexpr Index chunk_size = 128 * lanes<T>;
  double total = 0;
  for (Index start = 0; start < size; start += chunk_size) {
    Vec<T> sums = splat<T>(0);
    for_each_vector<T>(std::min(chunk_size, size - start), [&](Index offset, Index count) LUGE_LAMBDA {
      const Vec<T> term = compute_exp(hn::Sub(load(x + start + offset, count), shift));
      if (terms != nullptr) store(term, terms + start + offset, count);
      sums = hn::Add(sums, fill_tail_lanes<T>(term, count, 0));
    });
    total += sum_lanes(sums);
  }
  return static_cast<T>(total);
}

template <class T>
HWY_INLINE void scale_row(T* row, T scale, Index size) {
  for_each_vector<T>(size, [&](Index offset, Index count) LUGE_LAMBDA {
    store(hn::Mul(load(row + offset, count), splat(scale)), row + offset, count);
  });
}

template <class T>
void softmax(const T* x, T* y, Index rows, Index size) {
  for (Index row = 0; row < rows; ++row, x += size, y += size)
    scale_row(y, 1 / sum_exponentials(x, compute_row_max(x, size), y, size), size);
}

template <class T>
void attention_softmax(T* scores, const T* mask, T scale, Index visible_count, Index size) {
  // Masking with -infinity lets the later passes use full vectors.
  for_each_vector<T>(size, [&](Index offset, Index count) LUGE_LAMBDA {
    constexpr T masked_score = -std::numeric_limits<T>::infinity();
    const Vec<T> bias = mask != nullptr ? load(mask + offset, count) : splat<T>(0);
    const Vec<T> score = hn::IfThenElse(hn::Eq(bias, splat(masked_score)), bias,
                                        hn::MulAdd(load(scores + offset, count), splat(scale), bias));
    store(fill_tail_lanes(score, std::max<Index>(0, visible_count - offset), masked_score), scores + offset, count);
  });
  const T total = sum_exponentials(scores, compute_row_max(scores, size), scores, size);
  scale_row<T>(scores, total == 0 ? 0 : 1 / total, size);
}

template <class T>
void attention_softmax_backward(const T* weights, T* gradient, T scale, Index size) {
  Vec<T> sums = splat<T>(0);
  for_each_vector<T>(size, [&](Index offset, Index count) LUGE_LAMBDA {
    sums = hn::MulAdd(load(weights + offset, count), load(gradient + offset, count), sums);
  });
  const Vec<T> weighted_mean = splat(sum_lanes(sums));
  for_each_vector<T>(size, [&](Index offset, Index count) LUGE_LAMBDA {
    store(hn::Mul(hn::Mul(load(weights + offset, count), splat(scale)),
                  hn::Sub(load(gradient + offset, count), weighted_mean)),
          gradient + offset, count);
  });
}

template <class T>
void log_softmax(const T* x, T* y, Index rows, Index size) {
  // One row per lane at a time: the rows share one vector logarithm, and short rows overlap in the pipeline.
  for (Index first = 0; first < rows; first += lanes<T>) {
    const Index row_count = std::min(lanes<T>, rows - first);
    Vec<T> shifts[lanes<T>];
    T logs[lanes<T>] = {};
    for (Index row = 0; row < row_count; ++row) shifts[row] = compute_row_max(x + row * size, size);
    for (Index row = 0; row < row_count; ++row)
      logs[row] = sum_exponentials<T>(x + row * size, shifts[row], nullptr, size);
    store(compute_log(load(logs)), logs);
    for (Index row = 0; row < row_count; ++row, x += size, y += size) {
      for_each_vector<T>(size, [&](Index offset, Index count) LUGE_LAMBDA {
        store(hn::Sub(hn::Sub(load(x + offset, count), shifts[row]), splat(logs[row])), y + offset, count);
      });
    }
  }
}

template <class T>
void column_softmax(const T* x, T* y, Index size, Index stride, Index columns, bool logarithm) {
  for_each_vector<T>(columns, [&](Index first, Index count) LUGE_LAMBDA {
    // Rows with a power-of-two stride evict each other from the cache, so each is read only once.
    Vec<T> column[max_softmax_column];
    Vec<T> shift = splat(std::numeric_limits<T>::lowest()), total = splat<T>(0);
    for (Index row = 0; row < size; ++row) {
      column[row] = load(x + row * stride + first, count);
      shift = hn::Max(shift, column[row]);
    }
    for (Index row = 0; row < size; ++row) {
      const Vec<T> shifted = hn::Sub(column[row], shift), term = compute_exp(shifted);
      total = hn::Add(total, term);
      column[row] = logarithm ? shifted : term;
    }
    const Vec<T> correction = logarithm ? compute_log(total) : hn::Div(splat<T>(1), total);
    for (Index row = 0; row < size; ++row) {
      store(logarithm ? hn::Sub(column[row], correction) : hn::Mul(column[row], correction), y + row * stride + first,
            count);
    }
  });
}

// x - x is 0, with no bit set, unless x is infinite or NaN.
template <class T>
bool all_finite(const T* x, Index size) {
  Vec<T> bits = splat<T>(0);
  const auto difference = [&](Index offset, Index count = lanes<T>)
                              LUGE_LAMBDA { return hn::Sub(load(x + offset, count), load(x + offset, count)); };
  for (; size >= 2 * lanes<T>; size -= 2 * lanes<T>, x += 2 * lanes<T>)
    bits = hn::Or(bits, hn::Or(difference(0), difference(lanes<T>)));
  for_each_vector<T>(size,
                     [&](Index offset, Index count) LUGE_LAMBDA { bits = hn::Or(bits, difference(offset, count)); });
  return hn::AllFalse(Tag<T>{}, hn::IsNaN(bits));
}

template <class T>
static constexpr MathKernels<T> kernel_table{
    .exp = unary<T, compute_exp>,
    .log = unary<T, compute_log>,
    .sin = unary<T, compute_sinusoid<true>>,
    .cos = unary<T, compute_sinusoid<false>>,
    .tanh = unary<T, compute_tanh>,
    .sigmoid = unary<T, compute_sigmoid>,
    .relu = unary<T, compute_relu>,
    .softplus = unary<T, compute_softplus>,
    .expm1 = unary<T, compute_expm1>,
    .gelu = unary<T, compute_gelu>,
    .silu = unary<T, compute_silu>,
    .normal_cdf = unary<T, compute_normal_cdf>,
    .pow = binary<T, compute_pow>,
    .elu = binary<T, compute_elu>,
    .binary_cross_entropy = binary<T, compute_binary_cross_entropy>,
    .gelu_gradient = binary<T, gelu_gradient>,
    .silu_gradient = binary<T, silu_gradient>,
    .elu_gradient = ternary<T, elu_gradient>,
    .binary_cross_entropy_gradient = ternary<T, binary_cross_entropy_gradient>,
    .log_softmax_gradient = ternary<T, log_softmax_gradient>,
    .find_extremum = find_extremum<T>,
    .all_finite = all_finite<T>,
    .softmax = softmax<T>,
    .log_softmax = log_softmax<T>,
    .column_softmax = column_softmax<T>,
    .attention_softmax = attention_softmax<T>,
    .attention_softmax_backward = attention_softmax_backward<T>,
};

}  // namespace luge::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
LUGE_EXPORT_KERNELS(MathKernels, get_math_kernels)
#endif
