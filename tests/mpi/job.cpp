// A complete training program for jobs.sh.
// usage: mpi_job DIRECTORY [kill | throw | return | host | host_return | compare OTHER_DIRECTORY]
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <csignal>

#include <luge/luge.hpp>

using namespace luge;

namespace {

// Kills the last rank, or throws on it, after step 23.
struct FailureInjector final : Callback {
  explicit FailureInjector(std::string_view failure_kind) : kind(failure_kind) {}
  void on_step(Trainer& /*trainer*/, const StepRecord& record) override {
    if (record.step != 23 || mpi::rank() != mpi::size() - 1) return;
    if (kind == "kill") std::raise(SIGKILL);
    if (kind == "throw") throw std::runtime_error("injected failure");
  }
  std::string_view kind;
};

void train(const Path& directory, std::string_view mode) {
  seed(1);
  const data::InMemory dataset{randn({65, 5}), randint(0, 3, {65})};
  nn::Sequential model{nn::Linear{5, 16}, nn::Tanh{}, nn::Linear{16, 3}};
  Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{{.lr = 0.01}}, schedule::Cosine{}};
  trainer.add(FailureInjector{mode});
  if (mode.ends_with("return") && mpi::rank() == 1) return;
  trainer.fit(dataset,
              {.epochs = 10,
               .batch_size = 16,
               .checkpoint = {.path = directory / "checkpoint", .resume = true, .every_epochs = 10, .every_steps = 11},
               .quiet = true});
  save(model, directory / "model");
  int is_initialized = 0;
  MPI_Initialized(&is_initialized);
  fmt::print("ranks={} mpi={} steps={} resumed_from_step={}\n", mpi::size(), is_initialized,
             trainer.history().back().step, trainer.resumed_from_step().value_or(0));
}

// Trains on all ranks except rank 0 of MPI_COMM_WORLD, after which the host application uses MPI itself.
void train_in_host(const Path& directory) {
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm trainers = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank > 0 ? 0 : MPI_UNDEFINED, rank, &trainers);
  if (rank > 0) {
    const mpi::World world{{.communicator = MPI_Comm_c2f(trainers)}};
    train(directory, "");
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 2) fmt::print("the host continues\n");
  MPI_Finalize();
}

void compare_weights(const Path& directory, const Path& other_directory) {
  const StateDict expected = io::read_safetensors(other_directory / "model").tensors;
  for (const auto& [name, value] : io::read_safetensors(directory / "model").tensors) {
    const double max_difference = max(abs(value - lookup(expected, name))).item();
    require(max_difference <= 1e-5, "\"{}\" differs by {}", name, max_difference);
    fmt::print("{} {:.1e}\n", name, max_difference);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view mode = argc > 2 ? argv[2] : "";
  if (mode == "compare") {
    compare_weights(argv[1], argv[3]);
  } else if (mode == "host") {
    train_in_host(argv[1]);
  } else {
    if (mode == "host_return") MPI_Init(nullptr, nullptr);
    const mpi::World world;
    train(argv[1], mode);
    if (mode == "host_return") MPI_Finalize();
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
