// Times one training step (forward, backward, Adam) of each workload in docs/performance.md, or of other sizes.
#include <map>
#include <ranges>
#include <sstream>
#include <thread>
#include <vector>

#include <luge/luge.hpp>
#include <luge/models/gpt.hpp>
#include <luge/models/lenet.hpp>
#include <luge/models/lstm.hpp>
#include <luge/models/mlp.hpp>

#include "timing.hpp"

using namespace luge;

namespace {

constexpr auto usage = R"(usage: steps [--soak] [WORKLOAD ...]
--soak runs 100,000 steps and then sleeps, to report the peak memory and the CPU time used in one idle second.
A workload is tiny, mlp, wide, lenet, cnn, lstm, gpt or pinn, or else a family with custom sizes:
  regressor:BATCH,WIDTH...  mlp:BATCH,WIDTH...  pinn:BATCH,WIDTH...
  lenet:BATCH,CHANNELS,HEIGHT,WIDTH  cnn:BATCH,CHANNELS,HEIGHT,WIDTH,STAGE_CHANNELS...
  lstm:BATCH,STEPS,FEATURES,SIZE  gpt:BATCH,TOKENS,WIDTH,HEADS,BLOCKS,VOCABULARY
WIDTH... is two widths or more. There are ten classes, so the last width of an mlp is at least 10.
)";

const std::vector<std::pair<std::string, std::string>> named_workloads{
    {"tiny", "regressor:32,8,64,64,4"}, {"mlp", "mlp:64,784,256,128,10"},  {"wide", "mlp:512,784,1024,1024,10"},
    {"lenet", "lenet:64,1,28,28"},      {"cnn", "cnn:128,1,28,28,32,64"},  {"lstm", "lstm:64,28,28,128"},
    {"gpt", "gpt:12,64,128,4,4,65"},    {"pinn", "pinn:256,1,32,32,32,1"},
};

void run_soak_test(std::string_view name, const auto& step) {
  for (int step_count = 0; step_count < 1000; ++step_count) step();
  const long initial_peak = get_peak_kilobytes();
  for (int step_count = 1000; step_count < 100'000; ++step_count) step();
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(1));
  fmt::print("{}: {} kB after 1,000 steps, {} kB after 100,000; {:.1f} ms of CPU in one idle second\n", name,
             initial_peak, get_peak_kilobytes(), 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
}

struct Workload {
  std::string name;
  bool is_soak_test = false;
  Index batch = 0;
  std::vector<Index> sizes{};

  Index operator[](std::size_t index) const { return sizes.at(index); }

  void run(const auto& step) const { is_soak_test ? run_soak_test(name, step) : report_timing(name, step); }

  void train(nn::Layer&& model, Owned<Loss> loss, const Tensor& input, const Tensor& target) const {
    Trainer trainer{model, std::move(loss), optim::Adam{{.lr = 1e-4}}};
    run([&] { trainer.step(input, target); });
  }

  void train_classifier(nn::Layer&& model, const Shape& sample) const {
    train(std::move(model), loss::CrossEntropy{}, rand(sample.inserted(0, batch)), randint(0, 10, {batch}));
  }
};

void time_regressor(const Workload& w) {
  w.train(models::mlp(w.sizes, {.activation = Activation::tanh}), loss::MSE{}, randn({w.batch, w[0]}),
          randn({w.batch, w.sizes.back()}));
}

void time_cnn(const Workload& w) {
  nn::Sequential model;
  Shape image{w[0], w[1], w[2]};
  for (const Index out : std::span(w.sizes).subspan(3)) {
    model.add(nn::Sequential{nn::Conv2d{image[0], out, {.kernel = 3, .padding = 1}}, nn::BatchNorm2d{out}, nn::ReLU{},
                             nn::MaxPool2d{}});
    image = {out, image[1] / 2, image[2] / 2};
  }
  model.add(models::mlp({image.numel(), 128, 10}));
  w.train_classifier(std::move(model), {w[0], w[1], w[2]});
}

void time_gpt(const Workload& w) {
  w.train(models::Gpt{w[4], {.context = w[0], .width = w[1], .heads = w[2], .blocks = w[3]}}, loss::CrossEntropy{},
          randint(0, w[4], {w.batch, w[0]}), randint(0, w[4], {w.batch, w[0]}));
}

void time_pinn(const Workload& w) {
  const nn::Sequential model = models::mlp(w.sizes, {.activation = Activation::tanh});
  const Parameters parameters = model.parameters();
  optim::Adam optimizer{{.lr = 1e-4}};
  const Tensor x = variable(rand({w.batch, w[0]}));
  w.run([&] {
    optimizer.step(parameters, [&] { return mse_loss(grad(sum(grad(sum(model(x)), x)), x), sin(detach(x))); });
  });
}

const std::map<std::string, void (*)(const Workload&)> families{
    {"regressor", time_regressor},
    {"mlp", [](const Workload& w) { w.train_classifier(models::mlp(w.sizes), {w[0]}); }},
    {"lenet", [](const Workload& w) { w.train_classifier(models::lenet({w[0], w[1], w[2]}, 10), {w[0], w[1], w[2]}); }},
    {"cnn", time_cnn},
    {"lstm", [](const Workload& w) { w.train_classifier(models::LstmClassifier{w[1], w[2], 10}, {w[0], w[1]}); }},
    {"gpt", time_gpt},
    {"pinn", time_pinn},
};

bool run_workload(const std::string& name, bool is_soak_test) {
  const auto match = std::ranges::find_if(named_workloads, [&](const auto& entry) { return entry.first == name; });
  std::istringstream text(match == named_workloads.end() ? name : match->second);
  Workload workload{name, is_soak_test};
  std::string family;
  std::getline(text, family, ':') >> workload.batch;
  for (Index size = 0; text.ignore() >> size;) workload.sizes.push_back(size);
  if (!families.contains(family) || workload.sizes.size() < 2) return false;
  families.at(family)(workload);
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> names(argv + 1, argv + argc);
  const bool is_soak_test = std::erase(names, "--soak") > 0;
  if (names.empty()) std::ranges::copy(named_workloads | std::views::keys, std::back_inserter(names));
  if (std::ranges::all_of(names, [&](const std::string& name) { return run_workload(name, is_soak_test); })) return 0;
  fmt::print(stderr, usage);
  return names[0] == "--help" ? 0 : 2;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n{}", error.what(), usage);
  return 2;
}
