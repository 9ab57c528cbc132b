// Data-parallel training: sharding batches, and synchronizing the model and the gradients across ranks.
#include "train/data_parallel.hpp"

#include <algorithm>

#include <luge/data/loader.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>

#include "core/scope_exit.hpp"
#include "mpi/buckets.hpp"
#include "mpi/collectives.hpp"
#include "train/trainer_impl.hpp"

namespace luge {
namespace {

using Impl = Trainer::Impl;

// Part of a collective's description, so that ranks with different models fail before they exchange tensors.
std::string describe_layout(const Parameters& parameters, const StateDict& buffers) {
  RandomStream hash;
  for (const StateDict* tensors : {&parameters, &buffers}) {
    for (const auto& [name, value] : *tensors) {
      for (const Index size : value.shape()) hash = hash.fork(size);
      hash = hash.fork(static_cast<int>(value.dtype())).fork(value.requires_grad() ? 1 : 0);
    }
  }
  return fmt::format("a model of {} tensors (layout {:08x})", parameters.size() + buffers.size(), hash.key >> 32);
}

bool has_same_variables(const Parameters& left, const Parameters& right) {
  return std::ranges::equal(left, right, [](const Parameter& a, const Parameter& b) { return a.value.is(b.value); });
}

// Finds the buffers that a forward pass has modified on any rank, and synchronizes them.
class BufferSynchronizer {
 public:
  explicit BufferSynchronizer(const nn::Module& model) : initial_buffers_(model.buffers()) {
    for (const auto& [name, value] : initial_buffers_) versions_.push_back(internal::get_version(value));
  }

  /// Floating-point buffers are averaged, with the weight `fraction` for this rank. Others take rank 0's values.
  void synchronize(const StateDict& buffers, double fraction) const {
    if (buffers.empty()) return;
    const auto [changed, values] = all_reduce_changed(buffers, fraction);
    Index offset = 0;
    for (Tensor buffer : changed) {
      buffer.assign(cast(internal::make_view(values, buffer.shape(), {}, offset), buffer.dtype()));
      offset += buffer.numel();
    }
  }

 private:
  // A rank that left midway would deadlock the others, so an allocation failure here terminates the job.
  std::pair<Tensors, Tensor> all_reduce_changed(const StateDict& buffers, double fraction) const noexcept {
    Tensor counts = zeros({buffers.size()});
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      const Tensor& current = buffers[i].value;
      const bool is_unchanged = i < initial_buffers_.size() &&
                                internal::get_bytes(current) == internal::get_bytes(initial_buffers_[i].value) &&
                                internal::get_version(current) == versions_[i];
      counts.edit<float>()[i] = is_unchanged ? 0 : 1;
    }
    mpi::transport::start_all_reduce(counts);
    mpi::transport::finish_all_reduces();

    Tensors changed;
    std::vector<double> terms;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      if (counts.values<float>()[i] == 0) continue;
      const Tensor& buffer = changed.emplace_back(buffers[i].value);
      const double weight = is_floating(buffer.dtype()) ? fraction : mpi::rank() == 0 ? 1 : 0;
      for (const double value : buffer.to_vector<double>()) terms.push_back(weight > 0 ? weight * value : 0);
    }
    const Tensor sums = tensor({terms.size()}, terms);
    mpi::transport::start_all_reduce(sums);
    mpi::transport::finish_all_reduces();
    return {changed, sums};
  }

  StateDict initial_buffers_;
  std::vector<std::uint64_t> versions_;
};

// A rank's parts of a step, up to the last forward pass. The last backward pass waits until the weight of the whole
// batch is known, so that its gradients can be sent as they are computed and need no scaling afterwards.
struct LocalStep {
  WeightedEvaluation earlier{};
  Outcome last{.loss = {}, .weight = 0};
  LossAccumulator accumulator{};

  void run_forward(const Impl& impl, std::span<const Batch> parts) {
    if (parts.empty()) return;
    if (parts.size() > 1) earlier = impl.compute_gradients(parts.first(parts.size() - 1));
    last = impl.objective.evaluate(impl.layer, parts.back(), true);
    accumulator.loss.add(earlier.loss, earlier.weight);
    accumulator.loss.add(last.loss.item(), *last.weight);
    for (const Batch& part : parts) accumulator.row_count += part.size();
  }

  void send_gradients(Impl& impl, double total_weight, mpi::Buckets& buckets) {
    impl.require_listed_variables(earlier.gradients);
    Gradients earlier_gradients;
    if (earlier.weight > 0) {
      for (const auto& [variable, gradient] : earlier.gradients)
        earlier_gradients.add(variable, gradient * (earlier.weight / total_weight));
    }
    // A batch of total weight 0 takes the step that rank 0's last part would take in a single process.
    const double fraction = total_weight > 0 ? *last.weight / total_weight : mpi::rank() == 0 ? 1 : 0;
    Gradients last_gradients;
    if (fraction > 0 && last.loss.requires_grad()) {
      last_gradients = backward(last.loss * fraction, [&](const Tensor& variable, const Tensor& gradient) {
        const Tensor* earlier_gradient = earlier_gradients.find(variable);
        buckets.add(variable, earlier_gradient != nullptr ? gradient + *earlier_gradient : gradient);
      });
    }
    for (const auto& [variable, gradient] : earlier_gradients) {
      if (last_gradients.find(variable) == nullptr) buckets.add(variable, gradient);
    }
    last = {};  // the graph refers to the loss's temporary variables
    impl.require_listed_variables(last_gradients);
    require(
        impl.synchronized_parameters && has_same_variables(*impl.synchronized_parameters, impl.parameters),
        "step: the forward pass created a parameter, which the ranks cannot synchronize. Create it before the step");
  }
};

}  // namespace

LossAccumulator run_with_rank_rng(FunctionRef<std::pair<std::string, LossAccumulator>()> function) {
  const RandomState shared_rng = random_state();
  std::uint64_t draws = shared_rng.draws;
  const ScopeExit restore_shared_rng{[&] { set_random_state({shared_rng.seed, draws}); }};
  if (mpi::rank() > 0) set_random_state({RandomStream{~shared_rng.seed}.bits(mpi::rank()), draws});
  const auto [purpose, local] = function();
  const mpi::SyncPayload payload{local.loss.total, local.loss.weight, static_cast<double>(local.row_count),
                                 static_cast<double>(random_state().draws - shared_rng.draws)};
  LossAccumulator global;
  for (const auto& [total, weight, row_count, rank_draws] : mpi::synchronize_ranks(purpose, payload)) {
    global = {{global.loss.total + total, global.loss.weight + weight},
              global.row_count + static_cast<Index>(row_count)};
    draws = std::max(draws, shared_rng.draws + static_cast<std::uint64_t>(rank_draws));
  }
  return global;
}

std::vector<Batch> get_local_shard(std::span<const Batch> parts) {
  Index row_count = 0;
  RandomStream hash;
  for (const Batch& part : parts) {
    part.map([&](const Tensor& x) {
      require(x.rank() > 0 && x.size(0) == part.size(),
              "step: cannot shard a tensor of shape {} across the ranks with inputs of shape {}", x.shape(),
              part.input.shape());
      hash = hash.fork(std::hash<std::string_view>{}(internal::get_byte_view(x).substr(0, 4096)));
      return x;
    });
    row_count += part.size();
  }
  mpi::synchronize_ranks(fmt::format("shard a batch of {} rows (hash {:08x}; step_on_share takes a local shard)",
                                     row_count, hash.key >> 32));

  std::vector<Batch> local;
  for (const Batch& part : parts) {
    const auto range = data::Share{mpi::rank(), mpi::size()}.of(part.size());
    if (range.first < range.second)
      local.push_back(part.map([&](const Tensor& x) { return slice(x, 0, range.first, range.second); }));
  }
  return local;
}

void Impl::broadcast_model_state(Trainer& trainer, bool only_if_changed) {
  if (mpi::size() == 1) return;
  if (only_if_changed && synchronized_parameters && has_same_variables(*synchronized_parameters, model.parameters()))
    return;
  refresh_parameters();
  StateDict local = model.buffers();
  mpi::synchronize_ranks("broadcast " + describe_layout(parameters, local));
  local.append_range(parameters);
  StateDict root_tensors = local;
  RandomState random = random_state();
  Phase phase = state.phase;
  mpi::broadcast(root_tensors);
  mpi::broadcast(random);
  mpi::broadcast(state.shuffle_stream);
  mpi::broadcast(phase);
  set_phase(trainer, phase);  // rank 0's model may hold averaged weights, which the others must not train on
  set_random_state(random);
  for (std::size_t i = 0; i < local.size() && mpi::rank() > 0; ++i) {
    if (!internal::is_borrowed(local[i].value)) local[i].value.assign(root_tensors[i].value);
  }
  synchronized_parameters = parameters;
}

WeightedEvaluation Impl::compute_distributed_gradients(std::span<const Batch> parts) try {
  const BufferSynchronizer buffer_synchronizer(model);
  mpi::Buckets buckets(parameters);
  LocalStep local;
  StateDict current_buffers;
  const LossAccumulator global = run_with_rank_rng([&] {
    local.run_forward(*this, parts);
    current_buffers = model.buffers();
    // Ranks with different update rules would diverge.
    const double lr = optimizer->lr() * schedule->factor(state.progress);
    const auto options_hash = std::hash<std::string>{}(describe_options(optimizer->options())) % 0x10000;
    return std::pair(fmt::format("take step {} at lr {:.9g} (options {:04x}) with {}", state.progress.step, lr,
                                 options_hash, describe_layout(parameters, current_buffers)),
                     local.accumulator);
  });
  require(global.row_count > 0, "step: there is no batch");

  try {
    local.send_gradients(*this, global.loss.weight, buckets);
  } catch (...) {
    buckets.finish(true);
    throw;
  }
  std::optional<Gradients> sums = buckets.finish(false);
  if (!sums) mpi::synchronize_ranks("receive another rank's error");  // rethrows that error
  buffer_synchronizer.synchronize(
      current_buffers, static_cast<double>(local.accumulator.row_count) / static_cast<double>(global.row_count));
  require(global.loss.weight == 0 || sums->size() > 0, "step: the loss depends on no trainable parameter on any rank");
  return {{.loss = global.loss.value(), .gradients = std::move(*sums)}, global.loss.weight};
} catch (...) {
  mpi::propagate_exception();
  throw;
}

}  // namespace luge
