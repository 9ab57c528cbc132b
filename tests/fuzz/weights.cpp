// safetensors files, as tensors and as a model's weights.
#include <algorithm>

#include "fuzz.hpp"

namespace {

nn::Sequential make_network() {
  seed(1);
  return nn::Sequential{nn::Conv2d{1, 2, {.kernel = 2}}, nn::BatchNorm2d{2}, nn::Flatten{}, nn::Linear{2, 1}};
}

bool has_same_tensors(const StateDict& tensors, const StateDict& expected) {
  return tensors.size() == expected.size() && std::ranges::all_of(expected, [&](const Parameter& entry) {
           return is_bitwise_equal(lookup(tensors, entry.name), entry.value);
         });
}

}  // namespace

std::vector<std::string> make_seeds() {
  std::vector inputs{capture_file_bytes([](const Path& path) { save(make_network(), path); })};
  for (const bool checksum : {false, true}) {
    const io::Safetensors contents{make_sample_tensors(), {{"note", "\"é\""}}, checksum};
    inputs.push_back(capture_file_bytes([&](const Path& path) { io::write_safetensors(path, contents); }));
  }
  // Types that luge reads and does not write.
  for (const char* type : {"F16", "BF16", "I16", "U16"}) {
    const auto header = fmt::format(R"({{"x":{{"dtype":"{}","shape":[2],"data_offsets":[0,4]}}}})", type);
    inputs.push_back(static_cast<char>(header.size()) + std::string(7, '\0') + header + "wxyz");
  }
  return inputs;
}

void read_input(std::string_view input) {
  const Path path = write_input_file(input);
  const io::Safetensors contents = io::read_safetensors(path);
  io::write_safetensors("output", contents);
  const io::Safetensors reloaded = io::read_safetensors("output");
  check_invariant(reloaded.metadata == contents.metadata && has_same_tensors(reloaded.tensors, contents.tensors),
                  "a file round-trips through write_safetensors and read_safetensors");

  nn::Sequential model = make_network();
  if (!try_run([&] { load(model, path); }))
    check_invariant(has_same_tensors(model.state_dict(), make_network().state_dict()),
                    "a rejected file changes no weight");
  try_run([&] { load(model, path, {.strict = false}); });
}
