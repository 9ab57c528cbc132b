#pragma once

#include <map>
#include <optional>

#include <luge/autograd/backward.hpp>
#include <luge/autograd/parameter.hpp>

namespace luge::mpi {

/// All-reduces one step's gradients. They are packed into buckets in reverse parameter order, as `backward` produces
/// them. A bucket is sent once it and all earlier buckets are full, so the order is the same on every rank.
class Buckets {
 public:
  /// A new bucket begins once the current one has this size.
  static inline Index bucket_bytes = 0;

  explicit Buckets(const Parameters& parameters);

  /// Stores the gradient of `variable`, if it is a parameter. Call it at most once per variable, and then call
  /// `finish`.
  void add(const Tensor& variable, const Tensor& gradient);

  /// The sum for each parameter that has a gradient on any rank, or nullopt if `has_failed` is true on any rank.
  std::optional<Gradients> finish(bool has_failed);

 private:
  struct Slot {
    Tensor variable;
    std::size_t bucket;
    Index offset;
  };
  struct Bucket {
    DType dtype;
    Index length = 0;
    Index pending_count = 0;
    Tensor values{};
  };

  Tensor get_slot_view(const Slot& slot) const;
  void send_full_buckets();

  std::vector<Slot> slots_;
  std::map<const detail::Node*, std::size_t> slot_indices_;
  std::vector<Bucket> buckets_;
  std::size_t sent_count_ = 0;
  Tensor counts_;  // the number of ranks that have filled each slot, followed by the number that have failed
};

}  // namespace luge::mpi
