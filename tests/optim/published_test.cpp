// The losses printed by deeplearning.ai's "Optimization methods" exercise, reproduced through the Trainer.
#include <nlohmann/json.hpp>

#include <bit>
#include <fstream>
#include <numeric>
#include <random>

#include "support/support.hpp"

namespace {

constexpr Index sample_count = 300;

// NumPy's RandomState(11 + epoch).permutation(300).
std::vector<Index> make_numpy_permutation(Index epoch) {
  std::mt19937 generator(11 + epoch);
  std::vector<Index> order(sample_count);
  std::iota(order.begin(), order.end(), 0);
  for (unsigned i = sample_count - 1; i > 0; --i) {
    unsigned swap_index = 0;
    do {
      swap_index = generator() & (std::bit_ceil(i + 1) - 1);
    } while (swap_index > i);
    std::swap(order[i], order[swap_index]);
  }
  return order;
}

data::InMemory load_moons() {
  std::ifstream file(get_fixture_path("moons/points.csv"));
  std::string header;
  std::getline(file, header);
  std::vector<double> values(3 * sample_count);
  for (double& value : values) (file >> value).ignore();
  const Tensor table = tensor({sample_count, 3}, values);
  return data::InMemory{slice(table, 1, 0, 2), slice(table, 1, 2)};
}

nn::Sequential make_network() {
  nn::Sequential model{nn::Linear{2, 5}, nn::ReLU{}, nn::Linear{5, 2}, nn::ReLU{}, nn::Linear{2, 1}};
  model.to(f64);
  const auto weights = nlohmann::json::parse(io::read_file(get_fixture_path("moons/initial_weights.json")));
  for (auto& [name, value] : model.parameters()) {
    std::vector<double> values(value.numel());
    if (name.ends_with("weight")) {
      auto next = values.begin();
      for (const auto& row : weights.at(name)) next = std::copy(row.begin(), row.end(), next);
    }
    value.assign(tensor(value.shape(), values));
  }
  return model;
}

// The exercise decays the learning rate one epoch late.
schedule::Manual delay_one_epoch(const schedule::InverseTime& decay) {
  return schedule::Manual{
      [decay](const Progress& progress) { return decay.factor({.epoch = std::max<Index>(progress.epoch - 1, 0)}); }};
}

void check_run(Owned<Optimizer> optimizer, Owned<LRSchedule> decay, std::array<double, 3> expected_losses,
               double expected_accuracy) {
  const data::InMemory dataset = load_moons();
  nn::Sequential model = make_network();
  Trainer trainer{model, loss::BinaryCrossEntropy{}, std::move(optimizer), std::move(decay)};
  const History history =
      trainer.fit(dataset, {.epochs = 5000, .batch_size = 64, .order = make_numpy_permutation, .quiet = true});
  CHECK(std::abs(history[0].loss - expected_losses[0]) < 2e-6);
  CHECK(std::abs(history[1000].loss - expected_losses[1]) < 2e-6);
  CHECK(std::abs(history[4000].loss - expected_losses[2]) < 2e-6);
  CHECK(std::abs(trainer.evaluate(dataset, metrics::accuracy) - expected_accuracy) < 1e-4);
}

}  // namespace

TEST_CASE("SGD, Momentum, Adam: reproduce the published losses on the moons dataset") {
  const std::vector<Index> order = make_numpy_permutation(0);
  REQUIRE(std::vector(order.begin(), order.begin() + 6) == std::vector<Index>{174, 113, 86, 239, 12, 252});

  const schedule::InverseTime staircase_decay{{.interval = 1000}};
  check_run(optim::SGD{{.lr = 7e-4}}, schedule::Constant{}, {.702405, .668101, .573367}, .7167);
  check_run(optim::Momentum{{.lr = 7e-4}}, schedule::Constant{}, {.702413, .668167, .573444}, .7167);
  check_run(optim::Adam{{.lr = 7e-4}}, schedule::Constant{}, {.702166, .167845, .136066}, .9433);
  check_run(optim::SGD{{.lr = 0.1}}, delay_one_epoch(schedule::InverseTime{}), {.701091, .661884, .655486}, .6533);
  check_run(optim::SGD{{.lr = 0.1}}, delay_one_epoch(staircase_decay), {.701091, .127161, .117512}, .9433);
  check_run(optim::Momentum{{.lr = 0.1}}, delay_one_epoch(staircase_decay), {.702226, .128974, .123218}, .9533);
  check_run(optim::Adam{{.lr = 0.01}}, delay_one_epoch(staircase_decay), {.699346, .130074, .128361}, .9400);
}

TEST_CASE("Adam: eps_inside_root changes the loss on the moons dataset") {
  nn::Sequential model = make_network();
  Trainer trainer{model, loss::BinaryCrossEntropy{}, optim::Adam{{.lr = 7e-4, .eps_inside_root = true}}};
  const History history =
      trainer.fit(load_moons(), {.epochs = 1001, .batch_size = 64, .order = make_numpy_permutation, .quiet = true});
  CHECK(std::abs(history[1000].loss - .167966) < 2e-6);
}
