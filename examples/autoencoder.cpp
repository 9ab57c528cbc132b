// Trains a variational autoencoder on Fashion-MNIST, and draws test images above their reconstructions.
#include <luge/luge.hpp>
#include <luge/models/vae.hpp>

#include "output.hpp"
#include "run.hpp"

using namespace luge;

namespace {

struct Settings {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string out = "reconstructions.png";
  Index epochs = 5;
  std::uint64_t seed = 1;
};

// Concatenates images [n, channels, height, width] along the width.
Tensor concatenate_images(const Tensor& images) { return flatten(permute(images, {1, 2, 0, 3}), 2); }

void train(const Settings& settings) {
  const Stopwatch clock;
  require_writable(settings.out);
  seed(settings.seed);
  const data::TrainAndTest sets = data::mnist(settings.data);
  models::Vae model{sets.train.image_shape().numel()};

  // The loss needs more than the model's output, so it is a function of the whole batch.
  Trainer trainer{model, [&](const Batch& batch) { return model.loss(batch.input); }, optim::Adam{{.lr = 2e-3}},
                  schedule::Cosine{}};
  trainer.fit(sets.train, {.epochs = settings.epochs, .batch_size = 128});

  const Tensor images = data::Loader{sets.test, {.batch_size = 16}}[0].input;
  io::write_png(settings.out, cat({concatenate_images(images), concatenate_images(nn::predict(model, images))}, 1));
  fmt::print(stderr, "wrote {}\n", settings.out);
  const double test_loss = trainer.evaluate(sets.test);
  fmt::print("test_loss={:.2f} seconds={:.2f}\n", test_loss, clock.get_seconds());
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app{"Trains a variational autoencoder, and draws test images above their reconstructions."};
  app.option_defaults()->always_capture_default();
  app.add_option("--data", settings.data, "The directory of the four IDX files");
  app.add_option("--out", settings.out, "The PNG file to write");
  app.add_option("--epochs", settings.epochs, "Passes over the training set");
  app.add_option("--seed", settings.seed, "The random seed, for initialization, shuffling and sampling");
  return run_example(app, argc, argv, [&] { train(settings); });
}
