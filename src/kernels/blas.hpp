#pragma once

#include <luge/core/shape.hpp>

namespace luge::kernels {

/// Replaces a row-major matrix with `rows >= columns` by the Q of its QR decomposition, with signs chosen so that R has
/// a positive diagonal.
void orthonormalize_columns(double* matrix, Index rows, Index columns);

}  // namespace luge::kernels
