#include "core/cpus.hpp"

#include <sched.h>

#include <thread>

#include "core/start_thread.hpp"
#include "support/support.hpp"

namespace {

int count_thread_cpus() {
  cpu_set_t affinity;
  sched_getaffinity(0, sizeof affinity, &affinity);
  return CPU_COUNT(&affinity);
}

// Caps 64 CPUs in a mock file system. `files` are relative to /sys/fs/cgroup.
int cap_by_mock_quotas(std::string_view groups, const std::vector<std::pair<Path, std::string>>& files) {
  const TemporaryDirectory root;
  const auto write = [](const Path& path, std::string_view text) {
    create_directories(path.parent_path());
    io::write_file(path, text);
  };
  write(root / "proc/self/cgroup", groups);
  for (const auto& [path, text] : files) write(root / "sys/fs/cgroup" / path, text);
  return cap_by_quotas(64, root.path());
}

}  // namespace

TEST_CASE("cap_by_quota: parses the format of cpu.max") {
  CHECK(cap_by_quota(64, "200000 100000") == 2);
  CHECK(cap_by_quota(1, "200000 100000") == 1);
  CHECK(cap_by_quota(64, "max 100000") == 64);
  CHECK(cap_by_quota(64, "-1 100000") == 64);
  CHECK(cap_by_quota(64, "50000 100000") == 1);
}

TEST_CASE("cap_by_quotas: takes the lowest quota of the process's group and its ancestors") {
  CHECK(cap_by_mock_quotas("0::/a/b\n", {{"a/cpu.max", "300 100"}, {"a/b/cpu.max", "max 100"}, {"c/cpu.max", "1 1"}}) ==
        3);
  CHECK(cap_by_mock_quotas("0::/\n", {{"cpu.max", "500 100"}}) == 5);
  CHECK(cap_by_mock_quotas("0::/../other\n", {{"cpu.max", "500 100"}}) == 5);

  for (const Path controller : {"cpu", "cpuacct,cpu"}) {
    const auto cap_by_v1_quota = [&](std::string_view groups, const Path& group) {
      return cap_by_mock_quotas(groups, {{controller / group / "cpu.cfs_quota_us", "400"},
                                         {controller / group / "cpu.cfs_period_us", "100"}});
    };
    CHECK(cap_by_v1_quota("5:memory:/m\n3:cpuacct,cpu:/slurm/job:1\n0::/\n", "slurm/job:1") == 4);
    CHECK(cap_by_v1_quota("3:cpuacct,cpu:/slurm/job/step\n", "slurm") == 4);
    CHECK(cap_by_v1_quota("3:cpuacct,cpu:/docker/id\n", "") == 4);  // a container sees its own subtree
    CHECK(cap_by_v1_quota("3:cpuacct,cpu:/docker/id/service\n", "service") == 4);
    CHECK(cap_by_v1_quota("4:cpuset:/pinned\n3:cpuacct,cpu:/\n", "pinned") == 64);
  }
}

TEST_CASE("count_usable_cpus and start_thread: ignore the affinity of a pinned caller") {
  const int expected_usable = count_usable_cpus(), expected_affinity = count_thread_cpus();
  std::thread([&] {
    set_thread_affinity(CpuSet{}.set(sched_getcpu()));
    CHECK(count_thread_cpus() == 1);
    CHECK(count_usable_cpus() == expected_usable);
    start_thread([&] { CHECK(count_thread_cpus() == expected_affinity); }).join();
    CHECK(count_thread_cpus() == 1);
  }).join();
}
