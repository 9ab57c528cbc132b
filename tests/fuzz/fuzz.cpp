#include "fuzz.hpp"

#include <cstdlib>
#include <cstring>
#include <fstream>

Path write_input_file(std::string_view bytes, const Path& name) {
  remove(name);
  std::ofstream(name, std::ios::binary) << bytes;
  return name;
}

std::string capture_file_bytes(FunctionRef<void(const Path&)> write) {
  const Path path = "output";
  remove(path);
  write(path);
  return io::read_file(path);
}

std::string read_fixture(const Path& name) { return io::read_file(Path(LUGE_SOURCE_ROOT) / "tests/fixtures" / name); }

unsigned consume_choice(std::string_view& input) {
  require(!input.empty(), "the input is empty");
  const auto choice = static_cast<std::uint8_t>(input[0]);
  input.remove_prefix(1);
  return choice;
}

bool try_run(FunctionRef<void()> action) try {
  action();
  return true;
} catch (const Error&) {
  return false;
}

void check_invariant(bool condition, std::string_view description) {
  if (condition) return;
  fmt::print(stderr, "expected: {}\n", description);
  std::abort();
}

bool is_bitwise_equal(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && dispatch_any(a.dtype(), [&]<class T>(T) {
           return std::memcmp(contiguous(a).data<T>(), contiguous(b).data<T>(), a.numel() * sizeof(T)) == 0;
         });
}

StateDict make_sample_tensors() {
  StateDict tensors{{"scalar", full({}, 1.5)}, {"empty", zeros({2, 0})}};
  for (const DType dtype : {f32, f64, i64, u8, boolean})
    tensors.push_back({fmt::format("{}", dtype), cast(tensor({2, 1, 3}, {0., 1., 2., 3., 4., 5.}), dtype)});
  return tensors;
}

// The program runs in its own working directory. This writes the seed corpus to the subdirectory `seeds`.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  set_thread_count(1);
  io::make_folder("seeds");
  int count = 0;
  for (const std::string& input : make_seeds()) {
    check_invariant(try_run([&] { read_input(input); }), fmt::format("seed {} is read", count));
    write_input_file(input, fmt::format("seeds/{}", count++));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try_run([&] { read_input({data, size}); });
  release_memory();  // so that the pool hides neither a leak nor a stale pointer
  return 0;
}
