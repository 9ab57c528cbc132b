// Trains a small GPT on the bytes of a text file, and prints a sample of generated text.
#include <algorithm>

#include <luge/luge.hpp>
#include <luge/models/gpt.hpp>

#include "run.hpp"

using namespace luge;

namespace {

struct Settings {
  std::string file;
  Index steps = 2000;
  Index batch_size = 12;
  double lr = 3e-3;
  Index sample_length = 400;
  std::uint64_t seed = 1;
};

// Windows of `length` tokens that start at `starts`. The target of each token is the next one.
data::InMemory make_windows(const Tensor& tokens, const Tensor& starts, Index length) {
  const Tensor indices = unsqueeze(starts, 1) + arange(length);
  return data::InMemory{index_select(tokens, 0, indices), index_select(tokens, 0, indices + 1)};
}

// The mean loss of every token after the first, in non-overlapping windows.
double compute_mean_loss(Trainer& trainer, const Tensor& tokens, Index length) {
  const Index count = tokens.numel() - 1, remainder = count % length, remainder_start = count - remainder;
  double total = trainer.evaluate(make_windows(tokens, arange(0, remainder_start, length), length)) * remainder_start;
  if (remainder > 0)
    total += trainer.evaluate(make_windows(tokens, full({1}, remainder_start, i64), remainder)) * remainder;
  return total / count;
}

void train(const Settings& settings) {
  const Stopwatch clock;
  seed(settings.seed);
  const std::string text = io::read_file(settings.file);
  const Index context = models::GptOptions{}.context;
  require(std::ssize(text) > 10 * (context + 1), "{}: expected more than {} bytes of text", settings.file,
          10 * (context + 1));

  std::string vocabulary;
  Tensor tokens = Tensor::empty({text.size()}, i64);
  std::ranges::transform(text, tokens.edit<Index>().begin(), [&](char byte) {
    if (!vocabulary.contains(byte)) vocabulary += byte;
    return vocabulary.find(byte);
  });
  const Index train_size = tokens.numel() * 9 / 10;

  models::Gpt model{std::ssize(vocabulary)};
  Trainer trainer{model, loss::CrossEntropy{}, optim::Muon{{.lr = settings.lr, .weight_decay = 0.01}},
                  schedule::Warmup{schedule::Linear{}}};
  trainer.fit(make_windows(tokens, randint(0, train_size - context, {settings.steps * settings.batch_size}), context),
              {.batch_size = settings.batch_size});

  for (const Index token :
       model.generate(reshape(slice(tokens, 0, 0, 1), {1, 1}), settings.sample_length, 0.8).to_vector<Index>())
    std::putchar(vocabulary[token]);
  const double validation_loss = compute_mean_loss(trainer, slice(tokens, 0, train_size), context);
  fmt::print("\n\nval_loss={:.4f} seconds={:.1f}\n", validation_loss, clock.get_seconds());
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app{"Trains a small GPT on the first nine tenths of a text file, and validates it on the rest."};
  app.option_defaults()->always_capture_default();
  app.add_option("file", settings.file, "The text file")->required();
  app.add_option("--steps", settings.steps, "Training steps")->check(CLI::Range(1, 10'000'000));
  app.add_option("--batch-size", settings.batch_size, "Text windows per step")->check(CLI::Range(1, 100'000));
  app.add_option("--lr", settings.lr, "The peak learning rate");
  app.add_option("--sample", settings.sample_length, "Bytes to generate after training");
  app.add_option("--seed", settings.seed, "The random seed, for initialization, batches and generation");
  return run_example(app, argc, argv, [&] { train(settings); });
}
