// Trains a classifier on Fashion-MNIST, or on any dataset in MNIST's format.
// Under mpirun, each rank takes a shard of every batch.
#include <functional>
#include <map>

#include <luge/luge.hpp>
#include <luge/models/cnn.hpp>
#include <luge/models/lenet.hpp>
#include <luge/models/lstm.hpp>
#include <luge/models/mlp.hpp>

#include "output.hpp"
#include "run.hpp"

using namespace luge;

namespace {

struct Settings {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string model = "mlp";
  std::optional<std::string> optimizer;
  std::string schedule = "cosine";
  std::optional<double> lr;
  std::optional<Index> epochs;
  Index batch_size = 128;
  std::uint64_t seed = 1;
  bool flip = true;
  std::string output_directory;
  bool resume = false;
  std::optional<Index> checkpoint_steps;
};

// A model and its default hyperparameters.
struct ModelConfig {
  std::function<Owned<nn::Layer>(const Shape& image, Index classes)> make_model;
  std::string optimizer = "adam";
  Index epochs = 15;
  bool is_regularized = false;  // by horizontal flips, label smoothing and weight decay
};

const std::map<std::string, ModelConfig> model_configs{
    {"mlp", {[](auto image, auto classes) { return models::mlp({image.numel(), 256, 128, classes}); }}},
    {"lenet", {models::lenet}},
    {"cnn", {[](auto image, auto classes) { return models::cnn(image[0], classes); }, "muon", 10, true}},
    {"lstm", {[](auto image, auto classes) { return models::LstmClassifier{image[2], 128, classes}; }, "adam", 10}},
};

void train(const Settings& settings) {
  const Stopwatch clock;
  seed(settings.seed);
  const auto [train_set, test_set] = data::mnist(settings.data);
  const ModelConfig& config = model_configs.at(settings.model);
  const Owned<nn::Layer> model = config.make_model(train_set.image_shape(), train_set.classes());
  if (mpi::rank() == 0) fmt::print(stderr, "{}\n", *model);

  const std::string optimizer = settings.optimizer.value_or(config.optimizer);
  // Optimizers that add weight decay to the gradient (L2) would need a far smaller value.
  const auto weight_decay = config.is_regularized && optimizer == config.optimizer ? std::optional(0.05) : std::nullopt;
  const data::Transformed augmented{train_set, {data::random_flip()}};
  const Dataset& samples = config.is_regularized && settings.flip ? static_cast<const Dataset&>(augmented) : train_set;
  Trainer trainer{*model, loss::CrossEntropy{{.label_smoothing = config.is_regularized ? 0.1 : 0}},
                  optim::make(optimizer, {.lr = settings.lr, .weight_decay = weight_decay}),
                  schedule::make(settings.schedule)};
  const Path out = settings.output_directory;
  if (!out.empty()) {
    // A checkpoint is written before the model, and the Trainer checks that it belongs to this run.
    if (!exists(out / checkpoint_name)) require_new(out / model_name);
    trainer.add(callbacks::Validation{test_set, {{"accuracy", metrics::accuracy}}, "test_"});
    trainer.add(callbacks::CsvLog{out / "history.csv"});
    if (callbacks::TensorBoard::available()) trainer.add(callbacks::TensorBoard{out, {.every_steps = 50}});
  }
  trainer.fit(samples, {.epochs = settings.epochs.value_or(config.epochs),
                        .batch_size = settings.batch_size,
                        .checkpoint = {.path = out.empty() ? Path{} : out / checkpoint_name,
                                       .resume = settings.resume,
                                       .every_steps = settings.checkpoint_steps},
                        .interruptible = true});
  if (!out.empty()) {
    save(*model, out / model_name);
    write_report(trainer.history(), out / "report.html",
                 {.title = fmt::format("{} with {}", settings.model, optimizer),
                  .confusion = trainer.confusion_matrix(test_set)});
  }

  const double accuracy = trainer.evaluate(test_set, metrics::accuracy);
  fmt::print("test_accuracy={:.4f} seconds={:.2f} ranks={}{}\n", accuracy, clock.get_seconds(), mpi::size(),
             settings.resume ? fmt::format(" resumed_from_step={}", trainer.resumed_from_step().value_or(0)) : "");
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app{"Trains a classifier on Fashion-MNIST, or on any dataset in MNIST's format."};
  app.option_defaults()->always_capture_default();
  app.add_option("--data", settings.data, "The directory of the four IDX files");
  app.add_option("--model", settings.model, "The model architecture")->check(CLI::IsMember(model_configs));
  app.add_option("--optimizer", settings.optimizer, "The optimizer; adam by default, or muon for cnn")
      ->check(CLI::IsMember(optim::names()));
  app.add_option("--schedule", settings.schedule, "The learning rate schedule")
      ->check(CLI::IsMember(schedule::names()));
  app.add_option("--lr", settings.lr, "The learning rate; each optimizer has its own default");
  app.add_option("--epochs", settings.epochs, "Passes over the training set; 15 by default, or 10 for cnn and lstm");
  app.add_flag("!--no-mirror", settings.flip, "Disable the horizontal flips of cnn, for digits");
  app.add_option("--batch-size", settings.batch_size, "Samples per step");
  app.add_option("--seed", settings.seed, "The random seed, for initialization and shuffling");
  auto* out = app.add_option("--out", settings.output_directory,
                             "The output directory for the checkpoint, model, report and logs");
  app.add_flag("--resume", settings.resume, "Resume from the checkpoint in --out, if there is one")->needs(out);
  app.add_option("--checkpoint-steps", settings.checkpoint_steps, "Also save a checkpoint at this interval of steps")
      ->needs(out);
  std::optional<mpi::World> world;  // outlives `run_example`, so that only rank 0 prints the result line
  return run_example(app, argc, argv, [&] {
    world.emplace();
    train(settings);
  });
}
