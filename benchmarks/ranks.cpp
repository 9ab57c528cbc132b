// Times the overhead of a data-parallel training step. See docs/performance.md.
// usage: mpirun -n N ranks [BUCKET_BYTES]
#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

#include "timing.hpp"

using namespace luge;

namespace {

// Each rank has a batch of `rows` samples. Rounds of data-parallel steps alternate with rounds of single-process steps,
// so that both run under the same machine load. The counts are fixed, since the ranks must agree on them.
void time_steps(std::string_view name, const std::vector<Index>& sizes, Index rows, int steps) {
  nn::Sequential parallel_model = models::mlp(sizes), local_model = models::mlp(sizes);
  Trainer parallel_trainer{parallel_model, loss::CrossEntropy{}, optim::Adam{{.lr = 1e-5}}};
  Trainer local_trainer{local_model, loss::CrossEntropy{}, optim::Adam{{.lr = 1e-5}}};
  const Batch batch{randn({rows, sizes.front()}), randint(0, sizes.back(), {rows})};
  const auto time_trainer = [&](Trainer& trainer) {
    trainer.step_on_share(batch);
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < steps; ++step) trainer.step_on_share(batch);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / steps;
  };
  std::array<double, 7> parallel_times{}, local_times{};
  for (std::size_t round = 0; round < parallel_times.size(); ++round) {
    parallel_times[round] = time_trainer(parallel_trainer);
    const mpi::Alone alone;
    local_times[round] = time_trainer(local_trainer);
  }
  std::ranges::sort(parallel_times);
  std::ranges::sort(local_times);
  fmt::print(
      R"({{"workload": "{}", "ranks": {}, "rows_each": {}, "gradient_bytes": {}, "us_alone": {:.1f}, "us_shared": {:.1f}}})"
      "\n",
      name, mpi::size(), rows, 4 * parallel_model.parameter_count(), local_times[3], parallel_times[3]);
}

}  // namespace

int main(int argc, char** argv) {
  mpi::WorldOptions options;
  if (argc > 1) options.bucket_bytes = std::stoll(argv[1]);
  if (argc > 2 || options.bucket_bytes <= 0) {
    fmt::print(stderr, "usage: mpirun -n N ranks [BUCKET_BYTES]\n");
    return std::string_view(argv[1]) == "--help" ? 0 : 2;
  }
  const mpi::World world{options};
  time_steps("tiny", {8, 64, 64, 4}, 32, 300);
  time_steps("mlp", {784, 256, 128, 10}, 64, 40);
  time_steps("wide", {784, 1024, 1024, 10}, 256, 4);
  time_steps("deep", {512, 512, 512, 512, 512, 512, 512, 512, 512, 10}, 1024, 2);
}
