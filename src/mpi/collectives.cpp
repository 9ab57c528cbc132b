#include "mpi/collectives.hpp"

#include <algorithm>
#include <exception>

#include "autograd/tensor_internal.hpp"
#include "core/thread_context.hpp"

namespace luge::mpi {
namespace {

enum class State : std::uint8_t { ok, failed, non_finite };

struct RankStatus {
  State state = State::ok;
  std::array<char, 120> purpose{};
  SyncPayload payload{};
};

// The last exception that was propagated to every rank.
std::exception_ptr last_propagated_exception;

struct SyncResult {
  std::vector<RankStatus> statuses;
  std::exception_ptr exception{};
};

// `text` is the purpose of the synchronization, or the error message if this rank has failed.
SyncResult all_gather_status(State state, std::string_view text, const SyncPayload& payload = {}) noexcept {
  RankStatus local{.state = state, .payload = payload};
  text.copy(local.purpose.data(), local.purpose.size() - 1);
  SyncResult result{std::vector<RankStatus>(size())};
  std::vector<RankStatus>& statuses = result.statuses;
  transport::all_gather(&local, statuses.data(), sizeof local);

  const auto failed =
      std::ranges::find_if(statuses, [](const RankStatus& status) { return status.state != State::ok; });
  const auto mismatched =
      std::ranges::find_if(statuses, [&](const RankStatus& status) { return status.purpose != statuses[0].purpose; });
  if (failed != statuses.end()) {
    const auto failed_rank = static_cast<int>(failed - statuses.begin());
    std::string reason(text);
    broadcast(reason, failed_rank);
    reason = fmt::format("rank {}: {}", failed_rank, reason);
    result.exception = failed->state == State::non_finite ? std::make_exception_ptr(NonFinite(reason))
                                                          : std::make_exception_ptr(Error(reason));
  } else if (mismatched != statuses.end()) {
    result.exception = std::make_exception_ptr(
        Error(fmt::format("the ranks must make the same calls, but rank 0 synchronized to {}, and rank {} to {}",
                          statuses[0].purpose.data(), mismatched - statuses.begin(), mismatched->purpose.data())));
  }
  return result;
}

}  // namespace

std::vector<SyncPayload> synchronize_ranks(std::string_view purpose, const SyncPayload& payload) {
  if (size() == 1) return {payload};
  require(!thread_modes.is_in_task,
          "the ranks cannot synchronize ({}) inside parallel_tasks: call it outside, or under mpi::Alone", purpose);
  const SyncResult result = all_gather_status(State::ok, purpose, payload);
  if (result.exception) std::rethrow_exception(last_propagated_exception = result.exception);
  std::vector<SyncPayload> payloads(size());
  std::ranges::transform(result.statuses, payloads.begin(), &RankStatus::payload);
  return payloads;
}

void propagate_exception() {
  if (size() == 1 || thread_modes.is_in_task) return;  // the caller of the task reports it
  if (std::exchange(last_propagated_exception, std::current_exception()) == std::current_exception()) return;
  try {
    throw;
  } catch (const NonFinite& error) {
    all_gather_status(State::non_finite, error.what());
  } catch (const std::exception& error) {
    all_gather_status(State::failed, error.what());
  } catch (...) {
    all_gather_status(State::failed, "an exception of an unknown type");
  }
}

void synchronize_shutdown() {
  while (size() > 1 && all_gather_status(State::ok, "end its program").exception) {
  }
}

void run_on_root(std::string_view purpose, FunctionRef<void()> body) {
  run_collective(purpose, [&] {
    if (rank() > 0) return;
    const Alone alone;
    body();
  });
}

void broadcast(Tensor& value, int root) noexcept {
  if (size() == 1) return;
  struct {
    Shape shape;
    AxisOrder order;
    DType dtype;
    bool defined;
  } metadata{value.shape(), value.order(), value.dtype(), value.defined()};
  broadcast(metadata, root);
  if (rank() != root)
    value = metadata.defined ? Tensor::empty(metadata.shape, metadata.dtype, metadata.order) : Tensor{};
  if (metadata.defined) transport::broadcast(internal::get_bytes(value), internal::get_byte_count(value), root);
}

void broadcast(Parameter& parameter, int root) noexcept {
  broadcast(parameter.name, root);
  broadcast(parameter.value, root);
}

}  // namespace luge::mpi
