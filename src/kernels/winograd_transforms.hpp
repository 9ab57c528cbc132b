// The changes of basis between a tile of pixels and the 16 planes in which a convolution is a GEMM.
#pragma once

#include <luge/core/shape.hpp>

namespace luge::kernels {

/// `pixels` is a row-major tile, with a pointer to the channels of each pixel. Planes are `stride` elements apart, and
/// are padded to a multiple of the vector width.
template <class T>
struct WinogradTransforms {
  using ToPlanes = void (*)(const T* const* pixels, T* planes, Index stride, Index channels);
  using FromPlanes = void (*)(const T* planes, Index stride, T* const* pixels, Index channels);

  ToPlanes transform_input;        ///< 4 x 4
  ToPlanes transform_weight;       ///< 3 x 3
  ToPlanes transform_gradient;     ///< 2 x 2; the adjoint of `compute_output`
  FromPlanes compute_output;       ///< 2 x 2
  FromPlanes compute_grad_weight;  ///< 3 x 3; the adjoint of `transform_weight`
};

/// The plane that has coefficient 1 in all four outputs, and therefore receives the sum of their four gradients.
inline constexpr Index bias_plane = 5;

template <class T>
const WinogradTransforms<T>& get_winograd_transforms();

}  // namespace luge::kernels
