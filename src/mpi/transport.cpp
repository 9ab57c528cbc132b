#include "mpi/transport.hpp"

#ifdef LUGE_HAS_MPI
#define OMPI_SKIP_MPICXX
#include <mpi.h>
#endif

#include <algorithm>
#include <cstdlib>

#include <luge/mpi/world.hpp>

#include "autograd/tensor_internal.hpp"
#include "kernels/gemm_microkernel.hpp"

namespace luge::mpi {
namespace {

bool is_launched() {
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMIX_RANK") != nullptr ||
         std::getenv("PMI_RANK") != nullptr;
}

}  // namespace

#ifdef LUGE_HAS_MPI

bool available() { return true; }

namespace transport {
namespace {

MPI_Comm luge_communicator = MPI_COMM_NULL;
bool owns_mpi = false;
int close_keyval = MPI_KEYVAL_INVALID;
RankInfo rank_info;

// A reduce-scatter followed by an all-gather: each rank sums one shard and sends it to the others, so every link has an
// equal load in both directions. The tree algorithm of in-place MPI_Iallreduce took twice as long, even on two ranks.
class AllReduce {
 public:
  AllReduce(Tensor values, int tag)
      : values_(std::move(values)),
        tag_(tag),
        received_shards_(Tensor::empty({rank_info.size - 1, get_shard(rank_info.rank).numel()}, values_.dtype())) {
    for (int distance = 1; distance < rank_info.size; ++distance)
      exchange_shards(distance, get_shard(get_peer(distance)), get_received_shard(distance));
  }

  /// Returns whether the all-reduce is complete.
  bool advance() {
    // One MPI_Test makes little progress, so poll until three in a row fail.
    for (int failed_poll_count = 0; failed_poll_count < 3 && completed_count_ < requests_.size();) {
      int is_complete = 0;
      MPI_Test(&requests_[completed_count_], &is_complete, MPI_STATUS_IGNORE);
      completed_count_ += is_complete;
      failed_poll_count = is_complete != 0 ? 0 : failed_poll_count + 1;
    }
    if (completed_count_ < requests_.size()) return false;
    if (!received_shards_.defined()) return true;
    const Tensor local = get_shard(rank_info.rank);
    for (int distance = 1; distance < rank_info.size; ++distance) add_in_place(local, get_received_shard(distance));
    received_shards_ = {};
    ++tag_;
    for (int distance = 1; distance < rank_info.size && !is_pair(); ++distance)
      exchange_shards(distance, local, get_shard(get_peer(-distance)));
    return completed_count_ == requests_.size();
  }

 private:
  // With two ranks, exchanging whole vectors sends the same number of bytes in one round. Addition is commutative, so
  // the results are bitwise identical.
  static bool is_pair() { return rank_info.size == 2; }
  static int get_peer(int distance) { return (rank_info.rank + rank_info.size + distance) % rank_info.size; }

  static void add_in_place(const Tensor& total, const Tensor& addend) {
    dispatch_floating(total.dtype(), "add", [&]<class T>(T) {
      kernels::get_microkernels<T>().add_rows({reinterpret_cast<T*>(internal::get_bytes(total))}, {addend.data<T>()},
                                              {}, 1, total.numel());
    });
  }

  Tensor get_shard(int rank) const {
    if (is_pair()) return values_;
    const Index first = values_.numel() * rank / rank_info.size;
    return internal::make_view(values_, {values_.numel() * (rank + 1) / rank_info.size - first}, {}, first);
  }

  Tensor get_received_shard(int distance) const {
    return internal::make_view(received_shards_, {received_shards_.size(1)}, {},
                               (distance - 1) * received_shards_.size(1));
  }

  void exchange_shards(int distance, const Tensor& send_buffer, const Tensor& receive_buffer) {
    post_requests(MPI_Irecv, receive_buffer, get_peer(-distance));
    post_requests(MPI_Isend, send_buffer, get_peer(distance));
  }

  // Over TCP, Open MPI sends a message below 64 KiB eagerly, so the transfer overlaps with computation. A longer one
  // uses the rendezvous protocol, which waits until both ranks call MPI again.
  void post_requests(const auto& start_request, const Tensor& buffer, int peer) {
    constexpr Index chunk_bytes = 63 << 10;
    const Index bytes = internal::get_byte_count(buffer);
    for (Index offset = 0; offset < bytes; offset += chunk_bytes) {
      start_request(internal::get_bytes(buffer) + offset, static_cast<int>(std::min(chunk_bytes, bytes - offset)),
                    MPI_BYTE, peer, tag_, luge_communicator, &requests_.emplace_back());
    }
  }

  Tensor values_;
  int tag_;
  Tensor received_shards_;  // the other ranks' terms for this rank's shard; undefined once added
  PooledVector<MPI_Request> requests_;
  std::size_t completed_count_ = 0;
};

std::vector<AllReduce> all_reduces;
std::size_t finished_count = 0;  // the length of the completed prefix of `all_reduces`

bool query_flag(int (*query)(int*)) {
  int flag = 0;
  query(&flag);
  return flag != 0;
}

// MPI permits both queries on any thread.
void require_thread_support() {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  require(level >= MPI_THREAD_SERIALIZED || query_flag(MPI_Is_thread_main),
          "mpi::World: at thread level {}, only the thread that initialized MPI may call it. Make the World on that "
          "thread, or request MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE from MPI_Init_thread",
          level == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED");
}

}  // namespace

std::optional<RankInfo> open(std::optional<int> communicator, void (*before_close)()) {
  require(!query_flag(MPI_Finalized),
          "mpi::World: MPI was finalized, and cannot be initialized again. Create one World, at the start of main");
  require(luge_communicator == MPI_COMM_NULL, "mpi::World: a World already exists");
  owns_mpi = !query_flag(MPI_Initialized);
  require(!owns_mpi || !communicator, "mpi::World: a communicator was given, but the program has not started MPI");
  if (owns_mpi && !is_launched()) return std::nullopt;
  if (int level = 0; owns_mpi) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  require_thread_support();

  // A duplicate, so that luge's messages never match the program's.
  const int status = MPI_Comm_dup(communicator ? MPI_Comm_f2c(*communicator) : MPI_COMM_WORLD, &luge_communicator);
  require(status == MPI_SUCCESS, "mpi::World: the communicator is not valid");
  MPI_Comm_set_errhandler(luge_communicator, MPI_ERRORS_ARE_FATAL);

  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
  const auto on_delete = [](MPI_Comm, int, void* callback, void*) {
    reinterpret_cast<void (*)()>(callback)();
    return MPI_Comm_free(&luge_communicator);
  };
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &close_keyval, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, close_keyval, reinterpret_cast<void*>(before_close));

  MPI_Comm_rank(luge_communicator, &rank_info.rank);
  MPI_Comm_size(luge_communicator, &rank_info.size);
  return rank_info;
}

void close() {
  if (query_flag(MPI_Finalized)) return;
  MPI_Comm_delete_attr(MPI_COMM_SELF, close_keyval);
  MPI_Comm_free_keyval(&close_keyval);
  if (owns_mpi) MPI_Finalize();
}

void all_gather(const void* local, void* all, int bytes) {
  MPI_Allgather(local, bytes, MPI_BYTE, all, bytes, MPI_BYTE, luge_communicator);
}

void broadcast(void* data, Index bytes, int root) {
  constexpr Index max_count = Index{1} << 30;  // MPI's count parameter is an int
  for (Index offset = 0; offset < bytes; offset += max_count) {
    MPI_Bcast(static_cast<std::byte*>(data) + offset, static_cast<int>(std::min(bytes - offset, max_count)), MPI_BYTE,
              root, luge_communicator);
  }
}

void start_all_reduce(const Tensor& values) noexcept {
  all_reduces.emplace_back(values, 2 * static_cast<int>(all_reduces.size()));
}

void advance_all_reduces() noexcept {
  for (std::size_t index = finished_count; index < all_reduces.size(); ++index) {
    if (all_reduces[index].advance() && index == finished_count) ++finished_count;
  }
}

void finish_all_reduces() noexcept {
  while (finished_count < all_reduces.size()) advance_all_reduces();
  all_reduces.clear();
  finished_count = 0;
}

}  // namespace transport

#else

bool available() { return false; }

namespace transport {

std::optional<RankInfo> open(std::optional<int> communicator, void (* /*before_close*/)()) {
  require(!is_launched() && !communicator,
          "mpi::World: luge was built without MPI. Install Open MPI, and configure with -Dmpi=enabled");
  return std::nullopt;
}

// A single process calls none of these.
void close() {}
void all_gather(const void* /*local*/, void* /*all*/, int /*bytes*/) {}
void broadcast(void* /*data*/, Index /*bytes*/, int /*root*/) {}
void start_all_reduce(const Tensor& /*values*/) noexcept {}
void advance_all_reduces() noexcept {}
void finish_all_reduces() noexcept {}

}  // namespace transport

#endif

}  // namespace luge::mpi
