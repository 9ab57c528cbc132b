// Checkpoint files: corruption, incompatible runs, ownership and old format versions.
#include <cmath>
#include <fstream>

#include "train/hooks.hpp"

namespace {

struct ScaledRule {
  double lr = 0.1, gamma = 1, weight_decay = 0;
  static constexpr auto name = "Scaled";

  optim::Settings settings() const { return {{"gamma", fmt::format("{}", gamma)}}; }
  template <class T>
  void update(const optim::Pass<T>& pass) const {
    pass([step_size = static_cast<T>(pass.lr * gamma)](T& w, T g) { w -= step_size * g; });
  }
};

FitOptions make_checkpoint_options(const Path& path, Index epochs, bool resume = true) {
  return {.epochs = epochs, .batch_size = 1, .checkpoint = {path, resume}, .quiet = true};
}

}  // namespace

TEST_CASE("load_checkpoint: every truncation and every single-byte change is an error that changes nothing") {
  const TemporaryDirectory directory;
  const Path path = directory / "checkpoint";
  nn::Linear model = make_scalar_linear();
  Trainer{model, loss::MSE{}, optim::Adam{}}.fit(three_points, make_checkpoint_options(path, 1));
  const std::string contents = io::read_file(path);
  nn::init::constant(model.weight, 42);
  Trainer trainer{model, loss::MSE{}, optim::Adam{}};
  const std::string path_prefix = path.string() + ": ";
  const auto is_rejected = [&] { return throws_error([&] { trainer.load_checkpoint(path); }, {path_prefix}); };

  // By default, each byte takes the values that are most likely to parse as valid JSON or a valid number.
  const bool tests_every_value = std::getenv("LUGE_TEST_EVERY_BYTE") != nullptr;
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  for (Index offset = 0; offset < std::ssize(contents); ++offset) {
    for (int xor_mask = 1; xor_mask < 256; ++xor_mask) {
      const auto changed = static_cast<char>(contents[offset] ^ xor_mask);
      if (!tests_every_value && xor_mask != 1 && xor_mask != 0x80 && changed != '\t') continue;
      file.seekp(offset).put(changed).flush();
      if (const CheckResult result = is_rejected(); !result)
        FAIL_CHECK("byte ", offset, " ^ ", xor_mask, ": ", result.failure);
    }
    file.seekp(offset).put(contents[offset]).flush();
  }
  for (std::size_t size = contents.size(); size-- > 0;) {
    resize_file(path, size);
    if (const CheckResult result = is_rejected(); !result) FAIL_CHECK("size ", size, ": ", result.failure);
  }
  CHECK_THROWS_ERROR(trainer.fit(three_points, make_checkpoint_options(path, 2)), path_prefix);
  CHECK(model.weight.item() == 42);
  CHECK(trainer.progress().step == 1);

  io::write_file(path, contents);
  trainer.load_checkpoint(path);
  CHECK(trainer.progress().step == 4);
}

TEST_CASE("resume: the error lists all differences, and nothing changes") {
  const TemporaryDirectory directory;
  const Path path = directory / "checkpoint";
  const data::InMemory six{ones({6, 2}), ones({6, 1})}, seven{ones({7, 2}), ones({7, 1})};
  nn::Sequential first{nn::Linear{2, 3}, nn::ReLU{}, nn::Linear{3, 1}};
  Trainer original{first, loss::MSE{}, optim::Adam{}};
  original.add(callbacks::EarlyStopping{{.monitor = "loss"}});
  original.add(interrupt_at(8));
  CHECK_THROWS_AS(original.fit(six, make_checkpoint_options(path, 2)), Interrupted);

  nn::Sequential other{nn::Linear{2, 4}, nn::Tanh{}, nn::Linear{4, 1}};
  other[2].freeze();
  Trainer incompatible{other, loss::MSE{}, optim::SGD{{.lr = 0.5}}};
  incompatible.add(callbacks::AverageWeights{});
  FitOptions options = make_checkpoint_options(path, 2);
  options.batch_size = 2;
  CHECK_THROWS_ERROR(incompatible.fit(seven, options), "optimizer: Adam in the checkpoint, SGD here",
                     "module \"1\": ReLU() in the checkpoint, Tanh() here", "\"0.weight\": float32 [3, 2]",
                     "[4, 2] here", "samples: 6 in the checkpoint, 7 here",
                     "unfinished epoch: 1 in the checkpoint, 2 here", "lr at the start: 0.001", "2.weight, 2.bias here",
                     "EarlyStopping: one", "AverageWeights: none");

  CHECK_THROWS_ERROR((Trainer{first, loss::MSE{}, optim::Adam{{.beta2 = 0.99, .amsgrad = true}}}.load_checkpoint(path)),
                     "beta2: 0.999 in the checkpoint, 0.99 here", "amsgrad: false");

  // This mismatch is detected during the load, after the optimizer's state has been replaced.
  nn::Sequential same{nn::Linear{2, 3}, nn::ReLU{}, nn::Linear{3, 1}};
  const StateDict before = take_snapshot(same);
  Trainer similar{same, loss::MSE{}, optim::Adam{}};
  similar.add(callbacks::EarlyStopping{});
  const StateDict optimizer_before = similar.optimizer().state_dict(same.parameters());
  CHECK_THROWS_ERROR(similar.load_checkpoint(path), "EarlyStopping", "val_loss");
  CHECK(is_bitwise_equal(same.state_dict(), before));
  CHECK(is_bitwise_equal(similar.optimizer().state_dict(same.parameters()), optimizer_before));
  CHECK(!similar.resumed_from_step());
}

TEST_CASE("load_checkpoint: rejects another L-BFGS damping") {
  const TemporaryDirectory directory;
  nn::Linear model = make_scalar_linear();
  Trainer{model, loss::MSE{}, optim::LBFGS{{.damping = 2}}}.save_checkpoint(directory / "run");
  CHECK_THROWS_ERROR((Trainer{model, loss::MSE{}, optim::LBFGS{}}.load_checkpoint(directory / "run")),
                     "damping: 2 in the checkpoint, 0 here");
}

TEST_CASE("load_checkpoint: rejects any changed option of a layer or of a custom update rule") {
  const TemporaryDirectory directory;
  int run_count = 0;
  const auto check = [&](nn::Module&& saved, nn::Module&& changed, const char* expected_text) {
    const Path path = directory / std::to_string(++run_count);
    const auto identity_loss = [](const Batch& batch) { return batch.input; };
    Trainer{saved, identity_loss, optim::SGD{}}.save_checkpoint(path);
    CHECK_THROWS_ERROR((Trainer{changed, identity_loss, optim::SGD{}}.load_checkpoint(path)), expected_text);
  };
  const auto prepend_linear = [](auto layer) { return nn::Sequential{nn::Linear{1, 1}, std::move(layer)}; };
  check(prepend_linear(nn::ELU{}), prepend_linear(nn::ELU{2}), "ELU(2) here");
  check(prepend_linear(nn::LeakyReLU{}), prepend_linear(nn::LeakyReLU{0.2}), "LeakyReLU(0.2) here");
  check(nn::BatchNorm1d{2}, nn::BatchNorm1d{2, {.eps = 0.1, .momentum = 0.5}}, "eps 0.1, momentum 0.5");
  check(nn::LayerNorm{2}, nn::LayerNorm{2, {.eps = 0.1}}, "eps 0.1");
  check(nn::GroupNorm{1, 2}, nn::GroupNorm{1, 2, {.eps = 0.1}}, "eps 0.1");
  check(nn::RNN{2, 2, {.layers = 2}}, nn::RNN{2, 2, {.layers = 2, .dropout = 0.5, .relu = true}}, "dropout 0.5, relu");
  check(nn::TransformerBlock{2, 1}, nn::TransformerBlock{2, 1, {.dropout = 0.5}}, "dropout 0.5");
  check(nn::TransformerBlock{2, 1}, nn::TransformerBlock{2, 1, {.causal = true, .norm_first = false, .relu = true}},
        "causal, norm last, relu");
  check(nn::ConvTranspose2d{1, 1, {.stride = 2}}, nn::ConvTranspose2d{1, 1, {.stride = 2, .output_padding = 1}},
        "output padding 1");

  nn::Linear model = make_scalar_linear();
  Trainer{model, loss::MSE{}, optim::Elementwise<ScaledRule>{}}.save_checkpoint(directory / "rule");
  CHECK_THROWS_ERROR(
      (Trainer{model, loss::MSE{}, optim::Elementwise<ScaledRule>{{.gamma = 9}}}.load_checkpoint(directory / "rule")),
      "gamma: 1 in the checkpoint, 9 here");
}

TEST_CASE("fit: never overwrites another run's checkpoint") {
  const TemporaryDirectory directory;
  const Path path = directory / "new/checkpoint";
  nn::Linear a = make_scalar_linear(), b = make_scalar_linear();
  Trainer first{a, loss::MSE{}, optim::SGD{}}, second{b, loss::MSE{}, optim::SGD{}};
  first.add(AfterStep{[&](Trainer&, Index) {
    CHECK_THROWS_ERROR(second.fit(three_points, make_checkpoint_options(path, 9)), "another run is using");
  }});
  first.fit(three_points, make_checkpoint_options(path, 1, false));
  first.fit(three_points, make_checkpoint_options(directory / "new/../new/checkpoint", 2, false));
  const std::string written = io::read_file(path);
  CHECK_THROWS_ERROR(second.fit(three_points, make_checkpoint_options(path, 9, false)), "another run has written",
                     "Resume");
  CHECK_THROWS_ERROR(second.save_checkpoint(path), "another run has written");
  CHECK(second.progress().step == 1);
  CHECK(io::read_file(path) == written);

  // Once one run has resumed from a shared checkpoint, the other no longer owns it.
  second.fit(three_points, make_checkpoint_options(path, 3));
  CHECK_THROWS_ERROR(first.save_checkpoint(path), "another run has written");
}

TEST_CASE("fit: detects an unwritable checkpoint path before training; non-finite weights are not saved") {
  const TemporaryDirectory directory;
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  io::write_file(directory / "file", "");
  CHECK_THROWS_ERROR(trainer.fit(three_points, make_checkpoint_options(directory / "file/checkpoint", 1)), "file",
                     "cannot create");
  CHECK_THROWS_ERROR(trainer.fit(three_points, make_checkpoint_options("", 1)), "no path");
  CHECK(trainer.progress().step == 1);

  trainer.save_checkpoint(directory / "checkpoint");
  trainer.step(ones({1, 1}, f64), full({1}, 10, f64));
  nn::init::constant(model.weight, INFINITY);
  CHECK_THROWS_ERROR(trainer.save_checkpoint(directory / "checkpoint"), "step 1", "\"weight\" is not finite");
  trainer.load_checkpoint(directory / "checkpoint");
  CHECK(model.weight.item() == 0);
}

TEST_CASE("load_checkpoint: rejects a negative or overflowing count despite a valid checksum") {
  const TemporaryDirectory directory;
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::Adam{}};
  trainer.add(callbacks::EarlyStopping{{.monitor = "loss"}});
  trainer.add(callbacks::AverageWeights{});
  trainer.fit(three_points, make_checkpoint_options(directory / "valid", 1));
  const auto load_with = [&](std::string_view name, Index count) {
    io::Safetensors file = io::read_safetensors(directory / "valid");
    *Tensor(lookup(file.tensors, name)).mutable_data<Index>() = count;
    io::write_safetensors(directory / "changed", file);
    trainer.load_checkpoint(directory / "changed");
  };
  for (const char* name : {"callback.EarlyStopping.waited", "callback.AverageWeights.count.weight",
                           "optimizer.weight.step", "run.next_step"}) {
    for (const Index count : {Index{-1}, std::numeric_limits<Index>::max()})
      CHECK_THROWS_ERROR(load_with(name, count), "not a count");
  }
  CHECK_THROWS_ERROR(load_with("run.epoch.steps", Index{1} << 61), "the unfinished epoch has");
}

TEST_CASE("load_checkpoint: rejects a weights file, and a newer format version") {
  const TemporaryDirectory directory;
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  save(model, directory / "file");
  CHECK_THROWS_ERROR(trainer.load_checkpoint(directory / "file"), "not a checkpoint", "load()");
  io::write_safetensors(directory / "file", {.tensors = {}, .metadata = {{"luge_checkpoint", "3"}}, .checksum = true});
  CHECK_THROWS_ERROR(trainer.load_checkpoint(directory / "file"), "version 3");
}

// The file was written by Run(path, 5) after seed(1). A later format gets a file of its own: this one never changes.
TEST_CASE("resume: a checkpoint of format version 1 continues as the uninterrupted run does") {
  struct Run {
    nn::Sequential model{make_scalar_linear(), RunningMean{}, nn::Dropout{0.25}};
    Trainer trainer{model, loss::MSE{}, optim::Adam{{.lr = 0.1}}, schedule::Exponential{{.gamma = 0.5}}};

    explicit Run(const Path& path, Index interrupted_step = 0) {
      trainer.add(callbacks::Validation{three_points});
      trainer.add(callbacks::AverageWeights{{.beta = 0.5}});
      trainer.add(callbacks::ReduceOnPlateau{{.patience = 1, .min_delta = 10}});
      trainer.add(callbacks::EarlyStopping{});
      trainer.add(interrupt_at(interrupted_step));
      trainer.fit(three_points, make_checkpoint_options(path, 4));
    }
  };
  const TemporaryDirectory directory;
  copy_file(get_fixture_path("checkpoint_v1.safetensors"), directory / "old");
  seed(2);
  const Run resumed(directory / "old");
  seed(1);
  const Run uninterrupted(directory / "new");

  CHECK(resumed.trainer.resumed_from_step() == 5);
  for (const auto& [name, value] : uninterrupted.model.state_dict())
    CHECK(is_close(lookup(resumed.model.state_dict(), name), value));
  REQUIRE(resumed.trainer.history().size() == 4);
  for (const EpochRecord& expected : uninterrupted.trainer.history()) {
    for (const char* column : {"step", "loss", "lr", "val_loss"})
      CHECK(resumed.trainer.history()[expected.epoch - 1].at(column) == doctest::Approx(expected.at(column)));
  }
}
