#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include <luge/core/settings.hpp>
#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/mpi/world.hpp>

#include "core/cpus.hpp"
#include "core/thread_context.hpp"
#include "mpi/buckets.hpp"
#include "mpi/collectives.hpp"

namespace luge::mpi {
namespace {

constinit transport::RankInfo rank_info;  // applies to the threads whose `thread_modes.is_in_world` is set

struct RankResources {
  std::array<char, 256> host{};
  CpuSet cpus = get_process_affinity();
  Simd simd_level = simd();
};

// The ranks on a host divide its CPU quota, and those with overlapping affinities divide their CPUs.
int compute_threads_per_rank(const RankResources& local, const std::vector<RankResources>& all) {
  int host_rank_count = 0;
  int overlapping_rank_count = 0;
  for (const RankResources& other : all) {
    if (other.host != local.host) continue;
    ++host_rank_count;
    if ((other.cpus & local.cpus).any()) ++overlapping_rank_count;
  }
  const auto cpus = static_cast<int>(local.cpus.count());
  return std::max(1, std::min(cpus / overlapping_rank_count, cap_by_quotas(cpus * host_rank_count) / host_rank_count));
}

void redirect_stdout(int descriptor) {
  const std::ios_base::Init streams;  // the World may be a global
  std::cout.flush();
  std::fflush(stdout);
  dup2(descriptor, STDOUT_FILENO);
  close(descriptor);
}

}  // namespace

int rank() { return thread_modes.is_in_world ? rank_info.rank : 0; }
int size() { return thread_modes.is_in_world ? rank_info.size : 1; }

// The process-wide settings that the constructor changes and the destructor restores.
struct World::SavedProcessState {
  int initial_thread_count = thread_count();
  Simd simd_level = simd();
  int stdout_descriptor = -1;
  pid_t process_id = getpid();
};

World::World(const WorldOptions& options) {
  CheckSettings("mpi::World").positive("bucket_bytes", options.bucket_bytes);
  auto saved_state = std::make_unique<SavedProcessState>();
  const auto opened = transport::open(options.communicator, [] {
    synchronize_shutdown();
    rank_info = {};
    thread_modes.is_in_world = false;
  });
  if (!opened) return;
  rank_info = *opened;
  thread_modes.is_in_world = true;
  saved_state_ = std::move(saved_state);
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { rank_info = {}; });  // a forked child is not a rank

  RankResources local;
  gethostname(local.host.data(), local.host.size() - 1);
  std::vector<RankResources> all(size());
  transport::all_gather(&local, all.data(), sizeof local);
  if (std::getenv("LUGE_THREADS") == nullptr)
    set_thread_count(std::min(thread_count(), compute_threads_per_rank(local, all)));
  // Each rank updates its own copy of the weights, so all must round identically.
  limit_simd(std::ranges::min(all, {}, &RankResources::simd_level).simd_level);
  Buckets::bucket_bytes = options.bucket_bytes;
  broadcast(Buckets::bucket_bytes);

  if (options.silence_others && rank() > 0) {
    saved_state_->stdout_descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    redirect_stdout(open("/dev/null", O_WRONLY | O_CLOEXEC));
  }
}

World::~World() {
  if (!saved_state_ || saved_state_->process_id != getpid()) return;
  std::fflush(stdout);  // mpirun may kill this rank as soon as a failed rank exits
  transport::close();
  if (saved_state_->stdout_descriptor >= 0) redirect_stdout(saved_state_->stdout_descriptor);
  set_thread_count(saved_state_->initial_thread_count);
  limit_simd(saved_state_->simd_level);
}

Alone::Alone() : rank_(rank()), size_(size()) { thread_modes.is_in_world = false; }

Alone::~Alone() {
  thread_modes.is_in_world = size_ > 1;
  if (size_ > 1) set_random_state(random_state_);
}

}  // namespace luge::mpi
