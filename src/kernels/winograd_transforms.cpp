#include "kernels/winograd_transforms.hpp"

#include "kernels/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace luge::kernels::HWY_NAMESPACE {

// The transform matrix along one axis, by tile size: the coefficient of each pixel in each of the four planes.
template <int side>
constexpr double basis[4][side] = {};
template <>
constexpr double basis<4>[4][4] = {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}};
template <>
constexpr double basis<3>[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
template <>
constexpr double basis<2>[4][2] = {{1, 0}, {1, 1}, {1, -1}, {0, -1}};

// The sum of `factor(k) * term(k)`. Unrolled, the factors are constants and only the additions remain.
template <class T, int term_count>
HWY_INLINE Vec<T> sum_weighted_terms(const auto& factor, const auto& term) {
  Vec<T> total = splat<T>(-0.0);  // the additive identity, which the compiler eliminates
#pragma GCC unroll 4
  for (int k = 0; k < term_count; ++k) {
    if (factor(k) != 0) total = hn::Add(total, hn::Mul(splat<T>(factor(k)), term(k)));
  }
  return total;
}

// Applies `matrix(row, column)` along both axes.
template <class T, int in, int out>
HWY_INLINE void transform(const auto& matrix, const auto& read, const auto& write) {
  Vec<T> intermediate[out][in];
#pragma GCC unroll 16
  for (int index = 0; index < out * in; ++index) {
    const int i = index % out, j = index / out;
    intermediate[i][j] = sum_weighted_terms<T, in>([&](int k) LUGE_LAMBDA { return matrix(i, k); },
                                                   [&](int k) LUGE_LAMBDA { return read(k * in + j); });
  }
#pragma GCC unroll 16
  for (int index = 0; index < out * out; ++index) {
    write(index, sum_weighted_terms<T, in>([&](int k) LUGE_LAMBDA { return matrix(index % out, k); },
                                           [&](int k) LUGE_LAMBDA { return intermediate[index / out][k]; }));
  }
}

template <class T, int side>
void transform_to_planes(const T* const* pixels, T* planes, Index stride, Index channels) {
  for_each_vector<T>(channels, [&](Index offset, Index count) LUGE_LAMBDA {
    transform<T, side, 4>([](int row, int column) LUGE_LAMBDA { return basis<side>[row][column]; },
                          [&](int index) LUGE_LAMBDA { return load(pixels[index] + offset, count); },
                          [&](int index, Vec<T> value) LUGE_LAMBDA { store(value, planes + index * stride + offset); });
  });
}

template <class T, int side>
void transform_from_planes(const T* planes, Index stride, T* const* pixels, Index channels) {
  for_each_vector<T>(channels, [&](Index offset, Index count) LUGE_LAMBDA {
    transform<T, 4, side>([](int row, int column) LUGE_LAMBDA { return basis<side>[column][row]; },
                          [&](int index) LUGE_LAMBDA { return load(planes + index * stride + offset, count); },
                          [&](int index, Vec<T> value) LUGE_LAMBDA { store(value, pixels[index] + offset, count); });
  });
}

template <class T>
static constexpr WinogradTransforms<T> kernel_table{.transform_input = transform_to_planes<T, 4>,
                                                    .transform_weight = transform_to_planes<T, 3>,
                                                    .transform_gradient = transform_to_planes<T, 2>,
                                                    .compute_output = transform_from_planes<T, 2>,
                                                    .compute_grad_weight = transform_from_planes<T, 3>};

}  // namespace luge::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
LUGE_EXPORT_KERNELS(WinogradTransforms, get_winograd_transforms)
#endif
