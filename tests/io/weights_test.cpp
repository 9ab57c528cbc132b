// Loading external weights: other dtypes, other names and other output layers.
#include <bit>
#include <cmath>
#include <thread>

#include "support/files.hpp"

namespace {

using Names = std::vector<std::string>;

// Reads `values` as `dtype` from a file in which one padding byte misaligns them.
template <class T>
Tensor read_as(std::string_view dtype, const std::vector<T>& values) {
  const std::size_t bytes = values.size() * sizeof(T);
  const std::string header = fmt::format(R"({{"pad":{{"dtype":"U8","shape":[],"data_offsets":[0,1]}},)"
                                         R"("x":{{"dtype":"{}","shape":[{}],"data_offsets":[1,{}]}}}})",
                                         dtype, values.size(), bytes + 1);
  const TemporaryFile file(
      make_safetensors_file(header, '\0' + std::string(reinterpret_cast<const char*>(values.data()), bytes)), "file");
  return io::read_safetensors(file.path).tensors.at(1).value;
}

// Decodes a 16-bit binary floating-point format from its definition.
float decode_reference(unsigned bits, int fraction_bits) {
  const int max_exponent = (1 << (15 - fraction_bits)) - 1;
  const int exponent = static_cast<int>(bits >> fraction_bits) & max_exponent;
  const double fraction = std::ldexp(bits % (1U << fraction_bits), -fraction_bits);
  const double magnitude = exponent == max_exponent ? (fraction == 0 ? INFINITY : NAN)
                           : exponent == 0          ? std::ldexp(fraction, 1 - max_exponent / 2)
                                                    : std::ldexp(1 + fraction, exponent - max_exponent / 2);
  return static_cast<float>((bits & 0x8000U) != 0 ? -magnitude : magnitude);
}

nn::Sequential make_classifier(Index classes) {
  return nn::Sequential{nn::Linear{3, 4}, nn::Tanh{}, nn::Linear{4, classes}};
}

nn::Sequential make_tied_model() {
  nn::Sequential model{nn::Linear{2, 2, {.bias = false}}, nn::Linear{2, 2, {.bias = false}}};
  model.at<nn::Linear>(1).weight = model.at<nn::Linear>(0).weight;
  return model;
}

}  // namespace

TEST_CASE("read_safetensors: every float16 and bfloat16 value is exact, and narrow integers become int64") {
  std::vector<std::uint16_t> patterns(70'000);  // more than one block
  for (std::size_t i = 0; i < patterns.size(); ++i) patterns[i] = static_cast<std::uint16_t>(i);
  for (const auto& [name, fraction_bits] : {std::pair{"F16", 10}, {"BF16", 7}}) {
    std::vector<float> expected(patterns.size());
    for (std::size_t i = 0; i < patterns.size(); ++i) expected[i] = decode_reference(patterns[i], fraction_bits);
    const Tensor actual = read_as(name, patterns);
    CHECK(is_close(actual, tensor({expected.size()}, expected), 0));
    CHECK(std::signbit(actual.values<float>()[0x8000]));
  }
  CHECK(is_bitwise_equal(read_as<std::int8_t>("I8", {-128, 127}), make_labels({-128, 127})));
  CHECK(is_bitwise_equal(read_as<std::int16_t>("I16", {-300}), make_labels({-300})));
  CHECK(is_bitwise_equal(read_as<std::int32_t>("I32", {-70'000}), make_labels({-70'000})));
  CHECK(is_bitwise_equal(read_as<std::uint32_t>("U32", {4'000'000'000}), make_labels({4'000'000'000})));
  CHECK(is_bitwise_equal(read_as<std::uint8_t>("BOOL", {0, 2}), tensor<bool>({2}, {false, true})));
  CHECK_THROWS_ERROR(read_as<std::uint8_t>("F8_E4M3", {0}), "\"x\"", "F8_E4M3");
}

TEST_CASE("read_safetensors: accepts a header length equal to the gzip magic, and identifies torch.save files") {
  const TemporaryDirectory directory;
  std::string file("\x1f\x8b\0\0\0\0\0\0{}", 10);
  file.resize(8 + 0x8b1f, ' ');
  io::write_file(directory / "file", file);
  CHECK(io::read_safetensors(directory / "file").tensors.empty());
  io::write_file(directory / "file", "PK\x03\x04 and the rest of an archive");
  CHECK_THROWS_ERROR(io::read_safetensors(directory / "file"), "torch.save");
}

TEST_CASE("load_state_dict: strict mode lists every mismatch, and non-strict mode loads the rest and reports them") {
  nn::Sequential model = make_classifier(2);
  const StateDict before = take_snapshot(model);
  const StateDict source{
      {"0.weight", ones({4, 3})}, {"2.weight", ones({9, 4})}, {"2.bias", make_labels({1, 2})}, {"extra", ones({1})}};
  CHECK_THROWS_ERROR(model.load_state_dict(source), "\"0.bias\" is missing", "\"2.weight\" is float32 [9, 4]",
                     "\"2.bias\" is int64", "\"extra\" is not in the model");
  CHECK_THROWS_ERROR((model.load_state_dict({{"module.0.weight", ones({4, 3})}}, {.strict = false})),
                     "none of the weights");
  CHECK(is_bitwise_equal(model.state_dict(), before));

  const nn::LoadReport report = model.load_state_dict(source, {.strict = false});
  CHECK(report.missing == Names{"0.bias"});
  CHECK(report.unexpected == Names{"extra"});
  CHECK(report.misshapen == Names{"2.weight", "2.bias"});
  CHECK(is_bitwise_equal(model.state_dict(), {source[0], before[1], before[2], before[3]}));
}

TEST_CASE("load_state_dict: rename maps or drops keys") {
  nn::Linear model{1, 1, {.bias = false}};
  const StateDict source{{"module.weight", full({1, 1}, 3)}, {"other", ones({1})}};
  model.load_state_dict(
      source, {.rename = [](const std::string& name) { return name.starts_with("module.") ? name.substr(7) : ""; }});
  CHECK(model.weight.item() == 3);
  CHECK_THROWS_ERROR(model.load_state_dict(source, {.rename = [](const std::string&) { return "weight"; }}), "twice");
}

TEST_CASE("load_state_dict: a tied weight is saved under each name, loads from either, and rejects two values") {
  nn::Sequential model = make_tied_model();
  const TemporaryDirectory directory;
  save(model, directory / "model");
  CHECK(io::read_safetensors(directory / "model").tensors.size() == 2);
  load(model, directory / "model");
  for (const char* name : {"0.weight", "1.weight"}) {
    const Tensor value = randn({2, 2});
    model.load_state_dict({{name, value}});
    CHECK(is_bitwise_equal(model.state_dict(), {{"0.weight", value}, {"1.weight", value}}));
  }
  const StateDict before = take_snapshot(model);
  CHECK_THROWS_ERROR((model.load_state_dict({{"0.weight", ones({2, 2})}, {"1.weight", eye(2)}}, {.strict = false})),
                     "tied");
  CHECK(is_bitwise_equal(model.state_dict(), before));
}

TEST_CASE("load: fine-tuning trains a new head and leaves the frozen backbone unchanged") {
  const TemporaryDirectory directory;
  const nn::Sequential pretrained = make_classifier(10);
  save(pretrained, directory / "model");

  nn::Sequential model = make_classifier(2);
  CHECK(load(model, directory / "model", {.strict = false}).misshapen == Names{"2.weight", "2.bias"});
  model.freeze();
  model[-1].freeze(false);
  Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{{.lr = 0.1}}};
  const data::InMemory samples{eye(3), make_labels({0, 1, 1})};
  trainer.fit(samples, {.epochs = 100, .quiet = true});
  CHECK(trainer.evaluate(samples, metrics::accuracy) == 1);
  CHECK(is_bitwise_equal(model[0].state_dict(), pretrained[0].state_dict()));
}

TEST_CASE("write_safetensors: the checksum is the standard CRC-32 of the preceding bytes") {
  const TemporaryDirectory directory;
  io::write_safetensors(directory / "file", {.tensors = {{"x", arange(5)}, {"y", full({3}, 1, u8)}}, .checksum = true});
  const std::string file = io::read_file(directory / "file");
  std::uint32_t crc = ~0U;
  for (const char byte : file.substr(0, file.size() - 4)) {
    crc ^= static_cast<std::uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 * 0xEDB88320U);
  }
  CHECK(file.ends_with(std::string_view(std::bit_cast<std::array<char, 4>>(~crc).data(), 4)));
  CHECK(io::read_safetensors(directory / "file").checksum);
  CHECK(io::read_safetensors(directory / "file").tensors.size() == 2);
}

TEST_CASE("write_file: concurrent writes are atomic and preserve the permissions") {
  const TemporaryDirectory directory;
  io::write_file(directory / "file", "");
  constexpr auto read_only = std::filesystem::perms::owner_read;
  permissions(directory / "file", read_only);
  {
    std::vector<std::jthread> writers;
    for (const char letter : {'a', 'b', 'c'}) {
      writers.emplace_back([&, letter] {
        for (int iteration = 0; iteration < 10; ++iteration) {
          io::write_file(directory / "file", std::string(100'000, letter));
          const std::string contents = io::read_file(directory / "file");
          CHECK(contents == std::string(100'000, contents.at(0)));
        }
      });
    }
  }
  CHECK(count_entries(directory.path()) == 1);
  CHECK(status(directory / "file").permissions() == read_only);
}
