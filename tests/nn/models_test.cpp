#include <luge/models/cnn.hpp>
#include <luge/models/gpt.hpp>
#include <luge/models/lenet.hpp>
#include <luge/models/lstm.hpp>
#include <luge/models/mlp.hpp>
#include <luge/models/resnet.hpp>
#include <luge/models/vae.hpp>

#include "support/support.hpp"

namespace {

double overfit_batch(nn::Layer&& model, const Tensor& x, const Tensor& y) {
  Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{{.lr = 5e-3}}};
  for (int step = 0; step < 120; ++step) trainer.step(x, y);
  return trainer.evaluate(data::InMemory{x, y});
}

}  // namespace

TEST_CASE("models: each classifier overfits one batch") {
  seed(1);
  const Tensor x = randn({6, 2, 13, 15}), y = make_labels({0, 1, 2, 0, 1, 2});
  CHECK(overfit_batch(models::mlp({390, 16, 3}), x, y) < 0.1);
  CHECK(overfit_batch(models::lenet({2, 13, 15}, 3), x, y) < 0.1);
  CHECK(overfit_batch(models::cnn(2, 3, {.width = 4}), x, y) < 0.1);
  CHECK(overfit_batch(models::ResNet{3, {.blocks = {1, 1, 1, 1}, .channels = 2, .width = 4}}, x, y) < 0.1);
  CHECK(overfit_batch(models::LstmClassifier{15, 16, 3}, x, y) < 0.1);
}

TEST_CASE("lenet, ResNet: parameter counts match the published values") {
  CHECK(models::lenet({1, 28, 28}, 10).parameter_count() == 61'706);
  const models::ResNet resnet;
  CHECK(resnet.parameter_count() == 11'689'512);
  CHECK(resnet.parameters().at(21).name == "layer2.0.downsample.0.weight");
}

TEST_CASE("Gpt: is causal, and generates a learned sequence beyond its context length") {
  seed(2);
  models::Gpt gpt{5, {.context = 4, .width = 16, .heads = 2, .blocks = 2}};
  const auto compute_prefix_logits = [&](Index last_token) {
    return slice(gpt(tensor<Index>({1, 4}, {1, 2, 3, last_token})), 2, 0, 3);
  };
  CHECK(is_bitwise_equal(compute_prefix_logits(0), compute_prefix_logits(4)));

  const Tensor cycles = index_select(make_labels({0, 1, 2, 3, 4, 0, 1, 2, 3}), 0, unsqueeze(arange(5), 1) + arange(5));
  Trainer trainer{gpt, loss::CrossEntropy{}, optim::Adam{{.lr = 5e-3}}};
  for (int step = 0; step < 100; ++step) trainer.step(slice(cycles, 1, 0, 4), slice(cycles, 1, 1));
  CHECK(is_bitwise_equal(flatten(gpt.generate(tensor<Index>({1, 1}, {3}), 7, 0.1)),
                         make_labels({3, 4, 0, 1, 2, 3, 4, 0})));
}

TEST_CASE("Vae: learns to reconstruct four patterns") {
  seed(3);
  const Tensor x = cast(rand({4, 1, 8, 8}) < 0.5, f32);
  const models::Vae vae{64, {.hidden = 32, .code = 4}};
  optim::Adam optimizer{{.lr = 5e-3}};
  for (int step = 0; step < 600; ++step) optimizer.step(vae.parameters(), [&] { return vae.loss(x); });
  CHECK(mean(abs(vae(x) - x)).item() < 0.05);
}
