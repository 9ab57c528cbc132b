#pragma once

#include <functional>
#include <thread>

#include "core/cpus.hpp"

namespace luge {

/// Starts a background thread. It blocks all signals, which belong to the host program, and runs `parallel_tasks`
/// serially, so that the pool stays free for the compute thread. It runs on `cpus`, whatever the caller's affinity.
std::thread start_thread(std::function<void()> body, const CpuSet& cpus = get_process_affinity());

}  // namespace luge
