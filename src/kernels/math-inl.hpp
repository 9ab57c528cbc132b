// Elementary functions on vectors, accurate over the full range, including infinities and NaN.
// Compiled once for each instruction set.
#if defined(LUGE_KERNELS_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LUGE_KERNELS_MATH_INL
#undef LUGE_KERNELS_MATH_INL
#else
#define LUGE_KERNELS_MATH_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace luge::kernels::HWY_NAMESPACE {

template <class V>
using Lane = hn::TFromV<V>;

// The clamps propagate NaN on every CPU. Min and Max do so only on x86, and only from their second operand.
inline constexpr bool min_max_propagate_nan = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

template <class V>
HWY_INLINE V clamp_max(V x, Lane<V> bound) {
  if constexpr (min_max_propagate_nan) return hn::Min(splat(bound), x);
  return hn::IfThenElse(hn::Gt(x, splat(bound)), splat(bound), x);
}

template <class V>
HWY_INLINE V clamp_min(V x, Lane<V> bound) {
  if constexpr (min_max_propagate_nan) return hn::Max(splat(bound), x);
  return hn::IfThenElse(hn::Lt(x, splat(bound)), splat(bound), x);
}

/// `coefficients` are in order of descending power. The odd and the even powers form two dependency chains, which
/// halves the latency.
template <class V, std::size_t count>
HWY_INLINE V evaluate_polynomial(V x, const double (&coefficients)[count]) {
  const V square = hn::Mul(x, x);
  V chains[2] = {splat<Lane<V>>(coefficients[0]), splat<Lane<V>>(coefficients[1])};
#pragma GCC unroll 32
  for (std::size_t i = 2; i < count; ++i)
    chains[i % 2] = hn::MulAdd(chains[i % 2], square, splat<Lane<V>>(coefficients[i]));
  return hn::MulAdd(chains[count % 2], x, chains[1 - count % 2]);
}

// ln 2 in two parts. The first has so few bits that multiplying it by an exponent is exact.
template <class T>
inline constexpr T ln2_high = sizeof(T) == 4 ? 0.693359375 : 0x1.62e42feep-1;
template <class T>
inline constexpr T ln2_low = sizeof(T) == 4 ? -2.1219444005469057e-4 : 1.9082149292705877e-10;

/// e^x = 2^exponent * (1 + fraction)
template <class V>
struct SplitExp {
  hn::Vec<hn::RebindToSigned<hn::DFromV<V>>> exponent;
  V fraction;
  V floating_exponent;
};

template <class V>
HWY_INLINE SplitExp<V> split_exp(V x) {
  using T = Lane<V>;
  constexpr bool is_float32 = sizeof(T) == 4;
  const hn::RebindToSigned<Tag<T>> integers;
  // Adding this rounds to an integer, and leaves that integer in the low bits.
  const V rounding_bias = splat<T>(is_float32 ? 0x1.8p23 : 0x1.8p52);
  const V shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<T>), rounding_bias);
  const V n = hn::Sub(shifted, rounding_bias);
  const V r = hn::NegMulAdd(n, splat(ln2_low<T>), hn::NegMulAdd(n, splat(ln2_high<T>), x));

  // The Taylor series, truncated where the next term is below the rounding error for |r| <= ln(2) / 2.
  const V series =
      is_float32 ? evaluate_polynomial(r, {1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2})
                 : evaluate_polynomial(r, {1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880,
                                           1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2});
  return {hn::Sub(hn::BitCast(integers, shifted), hn::BitCast(integers, rounding_bias)),
          hn::MulAdd(series, hn::Mul(r, r), r), n};
}

/// `exponent` must be that of a normal number.
template <class T, class Integers>
HWY_INLINE Vec<T> make_power_of_two(Integers exponent) {
  const auto biased = hn::Add(exponent, hn::Set(hn::DFromV<Integers>{}, std::numeric_limits<T>::max_exponent - 1));
  return hn::BitCast(Tag<T>{}, hn::ShiftLeft<std::numeric_limits<T>::digits - 1>(biased));
}

template <class V>
HWY_INLINE V compute_exp(V x) {
  using T = Lane<V>;
  constexpr T limit = sizeof(T) == 4 ? 110 : 750;  // beyond it, the result is 0 or infinite
  const SplitExp<V> split = split_exp(clamp_min(clamp_max(x, limit), -limit));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  const auto mantissa = hn::Add(split.fraction, splat<T>(1)).raw;
  if constexpr (sizeof(T) == 4) {
    return V{_mm512_maskz_scalef_ps(0xFFFF, mantissa, split.floating_exponent.raw)};
  } else {
    return V{_mm512_maskz_scalef_pd(0xFF, mantissa, split.floating_exponent.raw)};
  }
#else
  // Scaling in two steps makes the result overflow and underflow correctly without a check.
  const auto half = hn::ShiftRight<1>(split.exponent);
  const V scale = make_power_of_two<T>(half);
  return hn::Mul(hn::MulAdd(split.fraction, scale, scale), make_power_of_two<T>(hn::Sub(split.exponent, half)));
#endif
}

/// e^x - 1, for |x| up to 80.
template <class V>
HWY_INLINE V compute_bounded_expm1(V x) {
  const SplitExp<V> split = split_exp(x);
  const V scale = make_power_of_two<Lane<V>>(split.exponent);
  return hn::MulAdd(split.fraction, scale, hn::Sub(scale, splat<Lane<V>>(1)));
}

template <class V>
HWY_INLINE V compute_expm1(V x) {
  return hn::IfThenElse(hn::Lt(x, splat<Lane<V>>(80)), compute_bounded_expm1(clamp_min(x, -80)), compute_exp(x));
}

template <class V>
HWY_INLINE V compute_tanh(V x) {
  using T = Lane<V>;
  const V magnitude = clamp_max(hn::Abs(x), 20);
  const V expm1 = compute_bounded_expm1(hn::Add(magnitude, magnitude));
  return hn::CopySignToAbs(hn::Div(expm1, hn::Add(expm1, splat<T>(2))), x);
}

template <class V>
HWY_INLINE V compute_sigmoid(V x) {
  const V one = splat<Lane<V>>(1);
  return hn::Div(one, hn::Add(one, compute_exp(hn::Neg(x))));
}

template <class V>
HWY_INLINE V compute_log(V x) {
  using Limits = std::numeric_limits<Lane<V>>;
  const V zero = splat<Lane<V>>(0);
  const V infinity = splat(Limits::infinity());
  const V positive_result = hn::IfThenElse(hn::Lt(x, infinity), hn::Log(hn::DFromV<V>{}, x), infinity);
  const V non_positive_result = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity), splat(Limits::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, zero), positive_result, non_positive_result);
}

/// The CDF and the density of the standard normal distribution.
template <class V>
struct NormalValues {
  V cdf, density;
};

template <class V>
HWY_INLINE NormalValues<V> evaluate_normal(V x) {
  using T = Lane<V>;
  const V gaussian = compute_exp(hn::Mul(hn::Mul(x, x), splat<T>(-0.5)));
  const V density = hn::Mul(gaussian, splat(std::numbers::inv_sqrtpi_v<T> / std::numbers::sqrt2_v<T>));
  // The ratio of the tail probability to `gaussian` is smooth in t.
  const V one = splat<T>(1);
  const V t = hn::Div(one, hn::MulAdd(hn::Abs(x), splat<T>(sizeof(T) == 4 ? 0.3 : 0.25), one));
  V ratio;
  if constexpr (sizeof(T) == 4) {  // a minimax fit, with relative error below 5e-8 for |x| < 4
    ratio = evaluate_polynomial(
        t, {0.036849618, -0.16182956, 0.21376894, -0.0598865, 0.13144054, 0.09918976, 0.1208416, 0.119625635});
  } else {  // a Chebyshev fit, with error below 3e-17 for |x| < 40
    ratio = evaluate_polynomial(
        hn::MulSub(t, splat<T>(2), one),
        {-5.277312792866024e-10, 2.8907494931863384e-09, -1.846902788295177e-09,  -1.8710865880730202e-08,
         3.584335306466121e-08,  6.615978979879574e-08,  -2.5263829790524516e-07, -1.5680116739838694e-07,
         1.4785142176555249e-06, 1.7910055071280622e-07, -8.785644296052543e-06,  -4.770918060319838e-07,
         5.777362065177786e-05,  3.333608915850936e-05,  -0.00040770459981863535, -0.0008699230934816021,
         0.0018850472406463324,  0.015099143722840297,   0.04663046448994822,     0.09678435018555114,
         0.1519741604929727,     0.18882128260393788});
  }
  const V tail = hn::Mul(hn::Mul(ratio, t), gaussian);
  return {hn::IfThenElse(hn::Lt(x, splat<T>(0)), tail, hn::Sub(one, tail)), density};
}

/// log(1 + e^x)
template <class V>
HWY_INLINE V compute_softplus(V x) {
  return hn::Add(clamp_min(x, 0), hn::Log1p(hn::DFromV<V>{}, compute_exp(hn::Neg(hn::Abs(x)))));
}

}  // namespace luge::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
