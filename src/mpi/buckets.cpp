#include "mpi/buckets.hpp"

#include <cstring>

#include <luge/ops/creation.hpp>

#include "autograd/tensor_internal.hpp"
#include "mpi/transport.hpp"

namespace luge::mpi {

Buckets::Buckets(const Parameters& parameters) {
  for (std::size_t index = parameters.size(); index-- > 0;) {
    const Tensor& variable = parameters[index].value;
    if (!variable.requires_grad()) continue;
    const DType dtype = variable.dtype();
    if (buckets_.empty() || buckets_.back().dtype != dtype || buckets_.back().length * size_of(dtype) >= bucket_bytes)
      buckets_.push_back({dtype});
    Bucket& bucket = buckets_.back();
    slot_indices_[internal::get_node(variable)] = slots_.size();
    slots_.push_back({variable, buckets_.size() - 1, bucket.length});
    bucket.length += variable.numel();
    ++bucket.pending_count;
  }
  for (Bucket& bucket : buckets_) bucket.values = Tensor::empty({bucket.length}, bucket.dtype);
  counts_ = zeros({slots_.size() + 1});
}

Tensor Buckets::get_slot_view(const Slot& slot) const {
  return internal::make_view(buckets_[slot.bucket].values, slot.variable.shape(), slot.variable.order(), slot.offset);
}

void Buckets::send_full_buckets() {
  while (sent_count_ < buckets_.size() && buckets_[sent_count_].pending_count == 0)
    transport::start_all_reduce(buckets_[sent_count_++].values);
  transport::advance_all_reduces();
}

void Buckets::add(const Tensor& variable, const Tensor& gradient) {
  const auto found = slot_indices_.find(internal::get_node(variable));
  if (found == slot_indices_.end()) return;
  const Slot& slot = slots_[found->second];
  get_slot_view(slot).assign(gradient);
  counts_.edit<float>()[found->second] = 1;
  --buckets_[slot.bucket].pending_count;
  send_full_buckets();
}

std::optional<Gradients> Buckets::finish(bool has_failed) {
  const std::span<float> counts = counts_.edit<float>();
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    if (counts[index] > 0) continue;
    const Tensor view = get_slot_view(slots_[index]);
    std::memset(internal::get_bytes(view), 0, internal::get_byte_count(view));
    --buckets_[slots_[index].bucket].pending_count;
  }
  send_full_buckets();
  counts.back() = has_failed ? 1 : 0;
  transport::start_all_reduce(counts_);
  transport::finish_all_reduces();
  if (counts.back() > 0) return std::nullopt;

  Gradients sums;
  for (const auto& [node, index] : slot_indices_) {  // in the sort order of `sums`, so that each insertion appends
    if (counts[index] > 0) sums.add(slots_[index].variable, get_slot_view(slots_[index]));
  }
  return sums;
}

}  // namespace luge::mpi
