#include "core/cpus.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

namespace luge {
namespace {

std::string read_first_line(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

// Empty if the thread has exited. A `thread_id` of 0 is the caller.
CpuSet get_thread_affinity([[maybe_unused]] int thread_id) {
  CpuSet cpus;
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(thread_id, sizeof allowed, &allowed) == 0) {
    for (std::size_t cpu = 0; cpu < cpus.size(); ++cpu) cpus[cpu] = CPU_ISSET(cpu, &allowed);
  }
#endif
  return cpus;
}

// Caps `cpus` by the quota of `group` and of each ancestor, in the hierarchy at `mount_point`.
int cap_by_hierarchy(int cpus, const std::filesystem::path& mount_point, const std::filesystem::path& group) {
  // A container may mount only a subtree, so the path may begin at any of its components.
  auto component = group.begin();
  while (component != group.end() && *component != "..") {
    std::error_code error;
    if (std::filesystem::is_directory(mount_point / *component, error)) break;
    ++component;
  }
  for (std::filesystem::path directory = mount_point;; directory /= *component++) {
    cpus = cap_by_quota(cpus, read_first_line(directory / "cpu.max"));
    cpus = cap_by_quota(
        cpus, read_first_line(directory / "cpu.cfs_quota_us") + " " + read_first_line(directory / "cpu.cfs_period_us"));
    if (component == group.end() || *component == "..") return cpus;
  }
}

}  // namespace

CpuSet get_process_affinity() {
  CpuSet cpus = get_thread_affinity(0) | get_thread_affinity(getpid());
  std::error_code error;
  // In a PID namespace that has not mounted its own /proc, the listed thread IDs are those of another namespace.
  if (std::filesystem::read_symlink("/proc/self", error) == std::to_string(getpid())) {
    for (std::filesystem::directory_iterator entry("/proc/self/task", error), end; entry != end; entry.increment(error))
      cpus |= get_thread_affinity(std::stoi(entry->path().filename()));
  }
  return cpus.any() ? cpus : ~(~cpus << std::max(1U, std::thread::hardware_concurrency()));
}

void set_thread_affinity([[maybe_unused]] const CpuSet& cpus) {
#ifdef __linux__
  cpu_set_t affinity;
  if (sched_getaffinity(0, sizeof affinity, &affinity) != 0) return;  // the machine has more CPUs than a CpuSet
  CPU_ZERO(&affinity);
  for (std::size_t cpu = 0; cpu < cpus.size(); ++cpu) {
    if (cpus[cpu]) CPU_SET(cpu, &affinity);
  }
  sched_setaffinity(0, sizeof affinity, &affinity);
#endif
}

int cap_by_quota(int cpus, std::string_view quota) {
  std::istringstream fields{std::string(quota)};
  fields.imbue(std::locale::classic());  // the host's may group digits with spaces
  long allowed = 0;
  long period = 0;
  if (!(fields >> allowed >> period) || allowed <= 0 || period <= 0) return cpus;
  return static_cast<int>(std::clamp<long>(allowed / period, 1, cpus));
}

int cap_by_quotas(int cpus, const std::filesystem::path& root) {
  const std::filesystem::path mounts = root / "sys/fs/cgroup";
  cpus = cap_by_hierarchy(cap_by_hierarchy(cpus, mounts, ""), mounts / "cpu", "");

  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "id:controllers:/path". In v2 the list of controllers is empty.
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (!controllers.empty() && !("," + controllers + ",").contains(",cpu,")) continue;
    const std::filesystem::path group = std::filesystem::path(path).relative_path();
    cpus = cap_by_hierarchy(cpus, mounts / controllers, group);
    if (!controllers.empty()) cpus = cap_by_hierarchy(cpus, mounts / "cpu", group);
  }
  return cpus;
}

int count_usable_cpus() { return cap_by_quotas(static_cast<int>(get_process_affinity().count())); }

}  // namespace luge
