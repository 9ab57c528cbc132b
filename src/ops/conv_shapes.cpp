#include "ops/conv_shapes.hpp"

#include <luge/autograd/record.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge {

Tensor unsqueeze_height(const char* op, const Tensor& x) {
  require(x.rank() == 3, "{}: expected 3 axes, as in [n, channels, length], got {}", op, x.shape());
  if (is_tracing()) return unsqueeze(x, 2);
  AxisOrder order;
  for (int from = 0, to = 0; from < 3; ++from) {
    order.axes[to++] = x.order()[from];
    if (x.order()[from] == 2) order.axes[to++] = 3;
  }
  return record({"unsqueeze", Keep::nothing}, internal::make_view(x, x.shape().inserted(2, 1), order), {x},
                [](Pullback& p) { p.give(0, squeeze_height(p.grad())); });
}

Tensor squeeze_height(const Tensor& image) {
  if (is_tracing()) return squeeze(image, 2);
  AxisOrder order;
  for (int from = 0, to = 0; from < 4; ++from) {
    if (image.order()[from] != 2) order.axes[to++] = std::min(image.order()[from], 2);
  }
  return record({"squeeze", Keep::nothing}, internal::make_view(image, image.shape().erased(2), order), {image},
                [](Pullback& p) { p.give(0, unsqueeze_height("squeeze", p.grad())); });
}

}  // namespace luge
