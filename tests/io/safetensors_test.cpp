#include <sys/resource.h>

#include <csignal>

#include "support/files.hpp"
#include "support/process.hpp"

namespace {

nn::Sequential make_network(Index hidden = 4) {
  return nn::Sequential{nn::Linear{3, hidden}, nn::ReLU{}, nn::Linear{hidden, 2}};
}

}  // namespace

TEST_CASE("load: restores the weights that save wrote") {
  const TemporaryDirectory directory;
  const nn::Sequential saved = make_network();
  nn::Sequential loaded = make_network();
  save(saved, directory / "model");
  load(loaded, directory / "model");
  CHECK(is_bitwise_equal(loaded.state_dict(), saved.state_dict()));
}

TEST_CASE("read_safetensors: reads a file built from the specification, including unaligned data") {
  const TemporaryDirectory directory;
  io::write_file(
      directory / "file",
      make_safetensors_file(R"({"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]},"__metadata__":{"k":"v"},)"
                            R"("b":{"dtype":"F32","shape":[2],"data_offsets":[1,9]}} )",
                            std::string("\x07\0\0\x80\x3f\0\0\0\xc0", 9)));
  const io::Safetensors contents = io::read_safetensors(directory / "file");
  CHECK(is_bitwise_equal(contents.tensors, {{"a", full({}, 7, u8)}, {"b", tensor<float>({2}, {1, -2})}}));
  CHECK(contents.metadata.at("k") == "v");
}

TEST_CASE("write_safetensors: writes the logical values of a slice or a transpose") {
  const TemporaryDirectory directory;
  const Tensor x = reshape(arange(6.0), {3, 2});
  io::write_safetensors(directory / "file",
                        {{{"slice", slice(x, 0, 1)}, {"transpose", transpose(x)}, {"empty", zeros({0, 2})}}});
  CHECK(is_bitwise_equal(io::read_safetensors(directory / "file").tensors,
                         {{"slice", tensor<float>({2, 2}, {2, 3, 4, 5})},
                          {"transpose", tensor<float>({2, 3}, {0, 2, 4, 1, 3, 5})},
                          {"empty", zeros({0, 2})}}));
}

TEST_CASE("load: a missing, malformed, truncated or mismatched file leaves the model unchanged") {
  const TemporaryDirectory directory;
  nn::Sequential model = make_network();
  const StateDict before = take_snapshot(model);
  const Path path = directory / "weights";
  CHECK_THROWS_ERROR(load(model, path), "weights", "No such file");
  CHECK_THROWS_ERROR(load(model, directory.path()), "cannot read");

  save(make_network(5), path);
  CHECK_THROWS_ERROR(load(model, path), "weights", "\"0.weight\" is float32 [5, 3]", "[4, 3]", "\"2.weight\"");

  save(make_network(), path);
  const std::string valid_contents = io::read_file(path);
  for (std::size_t size = 0; size < valid_contents.size(); size += 7) {
    io::write_file(path, valid_contents.substr(0, size));
    CHECK_THROWS_ERROR(load(model, path), size < 9 ? "not a safetensors file" : "truncated");
  }
  for (const auto& [contents, phrase] : std::initializer_list<std::pair<std::string, std::string>>{
           {valid_contents + "x", "after the last tensor"},
           {"<html><body>Not found</body></html>", "not a safetensors file"},
           {make_safetensors_file("{\"a\": 1}"), "damaged"},
           {make_safetensors_file(R"({"a":[]})"), "damaged"},
           {make_safetensors_file(R"({"a":{"b":{}}})"), "nested too deeply"},
           {make_safetensors_file(R"({"__metadata__":{},"__metadata__":{}})"), "twice"},
           {make_safetensors_file(R"({"a":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})"),
            "non-negative integer"},
           {make_safetensors_file(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "1234"),
            "does not match"},
           {make_safetensors_file(R"({"a":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}})"),
            "truncated"},
       }) {
    io::write_file(path, contents);
    const std::string_view expected_phrase = phrase;
    CHECK_THROWS_ERROR(load(model, path), expected_phrase);
  }
  CHECK(is_bitwise_equal(model.state_dict(), before));
}

TEST_CASE("save: a full disk leaves the old file unchanged") {
  const TemporaryDirectory directory;
  nn::Sequential model = make_network();
  const StateDict before = take_snapshot(model);
  save(model, directory / "model");

  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small_limit{.rlim_cur = 1000, .rlim_max = limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small_limit);
  const CheckResult write_result =
      throws_error([&] { save(make_network(1000), directory / "model"); }, {"model", "cannot write"});
  setrlimit(RLIMIT_FSIZE, &limit);

  CHECK(write_result);
  CHECK(is_bitwise_equal(io::read_safetensors(directory / "model").tensors, before));
  CHECK(count_entries(directory.path()) == 1);
}

TEST_CASE("write_safetensors: a killed writer leaves either the old or the new file") {
  const TemporaryDirectory directory;
  const auto write = [&](int value) { io::write_safetensors(directory / "file", {{{"x", full({100'000}, value)}}}); };
  write(0);
  for (int trial = 0; trial < 20; ++trial) {
    const pid_t child = run_in_child_process([&] {
      for (int value = 1;; ++value) write(value);
    });
    usleep(RandomStream{1}.below(trial, 5000));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    const Tensor x = io::read_safetensors(directory / "file").tensors.at(0).value;
    CHECK(min(x).item() == max(x).item());
    CHECK(count_entries(directory.path()) <= 2);
  }
  write(0);
  CHECK(count_entries(directory.path()) == 1);
}
