// Times the Trainer's overhead, single-sample inference, and saving and loading. See docs/performance.md.
// usage: trainer [fit | predict | files]
#include <unistd.h>

#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

#include "timing.hpp"

using namespace luge;

namespace {

double measure_seconds(const auto& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Each epoch alternates with the same number of steps on one batch, so that both run under the same machine load.
void time_fit(std::string_view name, const Dataset& dataset) {
  nn::Sequential model = models::mlp({784, 256, 128, 10});
  Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{{.lr = 1e-4}}};
  const data::Loader batches(dataset, {.batch_size = 64});
  const Batch batch = batches[0];
  std::array<double, 9> ratios{};
  Index epochs = 0;
  for (double& ratio : ratios) {
    ratio = measure_seconds([&] { trainer.fit(dataset, {.epochs = ++epochs, .batch_size = 64}); });
    ratio /= measure_seconds([&] {
      for (Index step = 0; step < batches.size(); ++step) trainer.step(batch);
    });
  }
  std::ranges::sort(ratios);
  fmt::print(R"({{"workload": "{}", "epoch_over_bare_steps": {:.3f}}})"
             "\n",
             name, ratios[ratios.size() / 2]);
}

void time_predict(std::string_view name, const std::vector<Index>& sizes, Activation activation) {
  const nn::Sequential model = models::mlp(sizes, {.activation = activation});
  const std::vector<float> input = randn({sizes.front()}).to_vector<float>();
  std::vector<float> output(sizes.back());
  report_timing(name, [&] { predict(model, {1, input.size()}, input, output); });
}

void time_files() {
  nn::Sequential model = models::mlp({784, 1024, 1024, 10});
  Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{}};
  trainer.step(rand({8, 784}), randint(0, 10, {8}));
  const Path path = std::filesystem::temp_directory_path() / fmt::format("luge-benchmark-{}", getpid());
  report_timing("save_checkpoint_wide", [&] { trainer.save_checkpoint(path); });
  report_timing("load_checkpoint_wide", [&] { trainer.load_checkpoint(path); });
  report_timing("save_wide", [&] { save(model, path); });
  report_timing("load_wide", [&] { load(model, path); });
  remove(path);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view selected = argc > 1 ? argv[1] : "";
  if (argc > 2 || (!selected.empty() && selected != "fit" && selected != "predict" && selected != "files")) {
    fmt::print(stderr, "usage: trainer [fit | predict | files]\n");
    return selected == "--help" ? 0 : 2;
  }
  if (selected.empty() || selected == "fit") {
    const Tensor pixels = cast(rand({60'000, 1, 28, 28}) * 255, u8), labels = randint(0, 10, {60'000});
    time_fit("fit_mlp_bytes", data::Images{pixels, labels});
    time_fit("fit_mlp_floats", data::InMemory{cast(pixels, f32) / 255, labels});
  }
  if (selected.empty() || selected == "predict") {
    time_predict("predict_tiny", {8, 64, 64, 4}, Activation::tanh);
    time_predict("predict_mlp", {784, 256, 128, 10}, Activation::relu);
  }
  if (selected.empty() || selected == "files") time_files();
}
