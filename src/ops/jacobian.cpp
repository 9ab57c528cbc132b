#include <luge/autograd/backward.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/jacobian.hpp>
#include <luge/ops/shape.hpp>

namespace luge {

Tensor jacobian(const Tensor& y, const Tensor& x) {
  Shape shape = y.shape();
  for (const Index size : x.shape()) shape.push_back(size);
  if (y.numel() == 0) return zeros(shape, x.dtype());
  const Tensor elements = flatten(y);
  Tensors rows;
  for (Index i = 0; i < y.numel(); ++i) rows.push_back(grad(select(elements, 0, i), x));
  return reshape(stack(rows), shape);
}

Tensor hessian(const Tensor& y, const Tensor& x) { return jacobian(grad(y, x), x); }

}  // namespace luge
