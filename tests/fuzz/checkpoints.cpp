// The input is a line with an optimizer's name, a line with a schedule's name, and a checkpoint from which training
// resumes. The checksum is recomputed, since it would otherwise reject every mutation.
#include <algorithm>
#include <cmath>

#include "fuzz.hpp"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t max_size);

namespace {

struct TrainingFixture {
  TrainingFixture(std::string_view optimizer, std::string_view schedule)
      : trainer(model, loss::MSE{}, optim::make(optimizer), schedule::make(schedule)) {
    trainer.add(callbacks::EarlyStopping{{.monitor = "loss"}});
    trainer.add(callbacks::AverageWeights{});
  }

  void fit(Index epochs) {
    const data::InMemory points{tensor<float>({3, 1}, {1, 2, 3}), tensor<float>({3, 2}, {1, 0, 4, 1, 9, 0})};
    trainer.fit(points, {.epochs = epochs, .batch_size = 2, .quiet = true});
  }

  std::string serialize_checkpoint() {
    const Path path = "checkpoint";
    remove(path);
    trainer.save_checkpoint(path);
    return io::read_file(path);
  }

  nn::Linear model = (seed(1), nn::Linear{1, 2, {.bias = false}});
  Trainer trainer;
};

Path rewrite_checksum(std::string_view file, bool checksum) {
  io::Safetensors contents = io::read_safetensors(write_input_file(file));
  contents.checksum = checksum;
  io::write_safetensors("output", contents);
  return "output";
}

std::string_view consume_line(std::string_view& input) {
  const std::string_view line = input.substr(0, input.find('\n'));
  input.remove_prefix(std::min(line.size() + 1, input.size()));
  return line;
}

void mutate(std::string& text) {
  const std::size_t size = text.size();
  text.resize(size + 8);
  text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
}

void mutate_one_entry(std::string& names, io::Safetensors& file, RandomStream random) {
  Index draws = 0;
  const auto choose_element = [&](auto& choices) {
    require(!choices.empty(), "there is no entry to mutate");
    return std::next(choices.begin(), random.below(++draws, std::ssize(choices)));
  };
  constexpr std::array<Index, 8> integer_values{0,         1,        2, -1, Index{1} << 32, (Index{1} << 62) - 1,
                                                INT64_MAX, INT64_MIN};
  constexpr std::array<double, 8> real_values{0, 1, -1, 0.5, 1e-320, 1e300, INFINITY, NAN};
  const auto entry = choose_element(file.tensors);
  Tensor& value = entry->value;
  const Index mutation = random.below(0, 16);
  if (mutation == 0) return mutate(names);
  if (mutation == 1) return mutate(choose_element(file.metadata)->second);
  if (mutation == 2) return mutate(entry->name);
  if (mutation == 3) {
    file.tensors.erase(entry);
  } else if (mutation < 7) {
    value = choose_element(file.tensors)->value;
  } else if (value.dtype() == i64) {
    for (Index i = 0; i < value.numel(); ++i) value.mutable_data<Index>()[i] = *choose_element(integer_values);
  } else {
    value = value * *choose_element(real_values) + *choose_element(real_values);
  }
}

}  // namespace

std::vector<std::string> make_seeds() {
  std::vector<std::string> inputs;
  const std::vector<std::string> schedules = schedule::names();
  for (const std::string& optimizer : optim::names()) {
    const std::string& schedule = schedules[inputs.size() % schedules.size()];
    TrainingFixture training(optimizer, schedule);
    training.fit(1);
    inputs.push_back(fmt::format("{}\n{}\n{}", optimizer, schedule,
                                 io::read_file(rewrite_checksum(training.serialize_checkpoint(), false))));
  }
  return inputs;
}

void read_input(std::string_view input) {
  const std::string_view optimizer = consume_line(input), schedule = consume_line(input);
  TrainingFixture training(optimizer, schedule);
  const Path path = rewrite_checksum(input, true);
  const std::string before = training.serialize_checkpoint();
  try {
    training.trainer.load_checkpoint(path);
  } catch (const Error&) {
    check_invariant(training.serialize_checkpoint() == before, "a rejected checkpoint does not change the state");
    throw;
  }
  training.fit(2);
  training.serialize_checkpoint();
}

// Most byte-level mutations invalidate a safetensors file, and weights.cpp covers those. This mutates parsed entries.
extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t max_size, unsigned key) {
  std::string_view file(data, size);
  consume_line(file);
  consume_line(file);
  std::string input(data, size - file.size());
  const bool is_mutated = try_run([&] {
    io::Safetensors contents = io::read_safetensors(write_input_file(file));
    mutate_one_entry(input, contents, {key});
    input += capture_file_bytes([&](const Path& path) { io::write_safetensors(path, contents); });
  });
  return is_mutated && input.size() <= max_size ? input.copy(data, max_size) : size;
}
