// A host that initializes MPI itself may create a World on a secondary thread only if its thread level permits that.
// usage: mpi_thread_level (single | serialized)
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <string_view>
#include <thread>

#include <luge/core/error.hpp>
#include <luge/mpi/world.hpp>

namespace {

bool can_make_world() try {
  const luge::mpi::World world;
  return true;
} catch (const luge::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  const bool is_serialized = argc > 1 && std::string_view(argv[1]) == "serialized";
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, is_serialized ? MPI_THREAD_SERIALIZED : MPI_THREAD_SINGLE, &level);
  bool is_accepted = false;
  std::thread([&] { is_accepted = can_make_world(); }).join();
  const bool is_correct = can_make_world() && is_accepted == (level >= MPI_THREAD_SERIALIZED);
  MPI_Finalize();
  return is_correct ? 0 : 1;
}
