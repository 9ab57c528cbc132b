#include "train/zero_weights.hpp"

#include <luge/autograd/record.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

namespace luge {
namespace {

bool has_non_finite(const Tensor& x) { return x.defined() && is_floating(x.dtype()) && !all_finite(x); }

Tensor find_non_finite(const Tensor& x) { return detach(x) * 0 != 0; }

// `mask` on the leading axes of `shape`, or undefined if it does not match them.
Tensor align_mask(const Tensor& mask, const Shape& shape) {
  if (mask.rank() > shape.rank()) return {};
  Shape aligned = mask.shape();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis == aligned.rank()) aligned.push_back(1);
    if (aligned[axis] != shape[axis] && (axis == 0 || aligned[axis] != 1)) return {};
  }
  return reshape(mask, aligned);
}

// Sets the masked elements of `x` to the first unmasked element, or to 0 if there is none.
Tensor replace_by_unmasked(const Tensor& x, const Tensor& mask) {
  const Tensor flags = broadcast_to(cast(mask, i64), x.shape());
  const auto first_unmasked = static_cast<Index>(argmin(flags).item());
  const Tensor value = select(flatten(detach(x)), 0, first_unmasked);
  return cast(where(mask, min(flags).item() == 0 ? value : zeros_like(value), x), x.dtype());
}

}  // namespace

ZeroWeightMask::ZeroWeightMask(const Tensor& weight) {
  if (!weight.defined() || weight.rank() == 0 || weight.numel() == 0 || min(cast(detach(weight), f64)).item() != 0)
    return;
  mask_ = weight == 0;
  while (mask_.rank() > 1 && mask_.size(-1) == 1) mask_ = squeeze(mask_, -1);
}

Tensor ZeroWeightMask::find_masked(const Tensor& x) const {
  // Weights [n, time] match both [n, time, features] and [n, classes, time].
  const Tensor leading = align_mask(mask_, x.shape());
  const Tensor trailing =
      mask_.rank() > 1 && mask_.rank() < x.rank() ? align_mask(unsqueeze(mask_, 1), x.shape()) : Tensor{};
  if (leading.defined() && trailing.defined())
    return (leading & trailing) | ((leading | trailing) & find_non_finite(x));
  return leading.defined() ? leading : trailing.defined() ? trailing : zeros({}) != 0;
}

Tensor ZeroWeightMask::clean_input(const Tensor& input) const {
  return mask_.defined() && has_non_finite(input) ? where(find_masked(input) & find_non_finite(input), 0, input)
                                                  : input;
}

Tensor ZeroWeightMask::clean_target(const Tensor& target) const {
  return mask_.defined() && target.numel() > 0 ? replace_by_unmasked(target, find_masked(target)) : target;
}

Batch ZeroWeightMask::clean_batch(Batch batch) const {
  if (!mask_.defined()) return batch;
  batch.input = clean_input(batch.input);
  if (has_non_finite(batch.target))
    batch.target = replace_by_unmasked(batch.target, find_masked(batch.target) & find_non_finite(batch.target));
  for (Tensor& extra : batch.extras) {
    // Within a sample of nonzero weight, an infinite extra may be an additive attention mask.
    if (has_non_finite(extra))
      extra = mask_.rank() == 1 ? clean_input(extra) : where(find_masked(extra) & (extra != extra), 0, extra);
  }
  return batch;
}

Tensor ZeroWeightMask::clean_gradient(const Tensor& output) const {
  if (!mask_.defined()) return output;
  return record({"clean_gradient", Keep::nothing}, detach(output), {output},
                [mask = *this](Pullback& p) { p.give(0, mask.clean_input(p.grad())); });
}

}  // namespace luge
