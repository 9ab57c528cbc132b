// Collective operations. Each begins with `synchronize_ranks`, which also matches the call of a rank that has failed or
// is shutting down. So the other ranks are notified of either, and never deadlock.
// With a single process, none of these functions communicates.
#pragma once

#include <array>
#include <map>

#include <luge/autograd/parameter.hpp>
#include <luge/core/function_ref.hpp>
#include <luge/mpi/world.hpp>

#include "mpi/transport.hpp"

namespace luge::mpi {

using SyncPayload = std::array<double, 4>;

/// Returns each rank's `payload`. Throws on all ranks unless all pass the same `purpose`, such as "save a checkpoint".
std::vector<SyncPayload> synchronize_ranks(std::string_view purpose, const SyncPayload& payload = {});

/// Sends the current exception to the other ranks at their next synchronization, unless it was already propagated.
void propagate_exception();

/// Synchronizes with the other ranks until all of them are shutting down.
void synchronize_shutdown();

/// Runs `body` on every rank. If it throws on one, it throws on all.
void run_collective(std::string_view purpose, const auto& body) {
  try {
    body();
    if (size() > 1) synchronize_ranks(purpose);
  } catch (...) {
    propagate_exception();
    throw;
  }
}

/// Runs `body` on rank 0 in single-process mode, while the other ranks wait. If it throws, all ranks throw.
void run_on_root(std::string_view purpose, FunctionRef<void()> body);

// Each overload copies the value of rank `root` to all ranks. Nothing may throw between a synchronization and a
// broadcast, and an allocation failure terminates the job.

template <class Value>
  requires std::is_trivially_copyable_v<Value>
void broadcast(Value& value, int root = 0) noexcept {
  if (size() > 1) transport::broadcast(&value, sizeof value, root);
}

/// Ranks other than `root` allocate a new tensor.
void broadcast(Tensor& value, int root = 0) noexcept;
void broadcast(Parameter& parameter, int root = 0) noexcept;

/// A string or a vector.
template <class Sequence>
  requires requires(Sequence sequence) { sequence.resize(0); }
void broadcast(Sequence& sequence, int root = 0) noexcept {
  if (size() == 1) return;
  std::size_t length = sequence.size();
  broadcast(length, root);
  sequence.resize(length);
  if constexpr (std::is_trivially_copyable_v<typename Sequence::value_type>) {
    transport::broadcast(sequence.data(), static_cast<Index>(length * sizeof sequence[0]), root);
  } else {
    for (auto& item : sequence) broadcast(item, root);
  }
}

template <class Value, class Compare>
void broadcast(std::map<std::string, Value, Compare>& map, int root = 0) noexcept {
  if (size() == 1) return;
  std::vector<std::pair<std::string, Value>> entries(map.begin(), map.end());
  std::size_t length = entries.size();
  broadcast(length, root);
  entries.resize(length);
  for (auto& [name, value] : entries) {
    broadcast(name, root);
    broadcast(value, root);
  }
  map = {entries.begin(), entries.end()};
}

}  // namespace luge::mpi
