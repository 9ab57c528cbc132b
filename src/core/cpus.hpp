#pragma once

#include <bitset>
#include <filesystem>
#include <string_view>

namespace luge {

using CpuSet = std::bitset<1024>;

/// This process's affinity: the union of its threads' affinities, since the host may have pinned the calling thread.
CpuSet get_process_affinity();

/// Sets the calling thread's affinity, if the system permits it.
void set_thread_affinity(const CpuSet& cpus);

/// Caps `cpus` by the quotas of this process's control groups and their ancestors, in cgroup v1 and v2.
/// `root` is the directory that holds `proc` and `sys`.
int cap_by_quotas(int cpus, const std::filesystem::path& root = "/");

/// The number of CPUs that this process can use: its affinity, capped by the quotas of its control groups.
int count_usable_cpus();

/// Caps `cpus` by a quota in the form of `cpu.max`: "200000 100000", or "max 100000" for none.
int cap_by_quota(int cpus, std::string_view quota);

}  // namespace luge
