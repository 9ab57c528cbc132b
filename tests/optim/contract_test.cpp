// The contract that every optimizer must satisfy.
#include <algorithm>
#include <cstdlib>

#include "support/support.hpp"

namespace {

using Phase = Optimizer::Phase;

void for_each_optimizer(FunctionRef<void(const std::string&)> body) {
  for (const std::string& name : optim::names()) {
    INFO(name);
    body(name);
  }
}

/// Trains a small network, one of whose weights is not row-major.
struct TrainingRun {
  explicit TrainingRun(const std::string& name, optim::MakeOptions settings = {}, OptimizerOptions options = {},
                       Index width = 6)
      : optimizer(optim::make(name, settings, std::move(options))) {
    seed(1);
    parameters = {{"body.weight", variable(transpose(randn({width, 4}))), Role::matrix},
                  {"body.bias", variable(randn({width})), Role::bias},
                  {"head.weight", variable(randn({width, 2}) / width), Role::matrix}};
  }

  Tensor compute_loss(Index batch) const {
    const Tensor x = sin(reshape(square(arange(20.0)), {5, 4}) + batch);
    const Tensor hidden = tanh(matmul(x, parameters[0].value) + parameters[1].value);
    return mse_loss(matmul(hidden, parameters[2].value), slice(x, 1, 2));
  }

  TrainingRun& train(Index first, Index end) {
    for (Index batch = first; batch < end; ++batch) optimizer->step(parameters, [&] { return compute_loss(batch); });
    return *this;
  }

  StateDict copy_weights() const {
    StateDict copies = parameters;
    for (Parameter& copy : copies) copy.value = clone(detach(copy.value));
    return copies;
  }

  void save(const Path& stem) const {
    io::write_safetensors(stem.string() + ".weights", {copy_weights()});
    io::write_safetensors(stem.string() + ".state", {optimizer->state_dict(parameters)});
  }

  TrainingRun& load(const Path& stem) {
    for (const auto& [name, value] : io::read_safetensors(stem.string() + ".weights").tensors)
      std::ranges::find(parameters, name, &Parameter::name)->value.assign(value);
    optimizer->load_state_dict(parameters, io::read_safetensors(stem.string() + ".state").tensors);
    return *this;
  }

  Owned<Optimizer> optimizer;
  Parameters parameters;
};

/// Minimizes `loss`, whose minimum is at 1, and returns the maximum absolute error of the weights.
double compute_final_error(const std::string& name, double lr, Index steps, const Tensor& start,
                           Tensor (*loss)(const Tensor&)) {
  // `optim::make` configures L-BFGS for mini-batches.
  const Owned<Optimizer> optimizer = name == "lbfgs" ? optim::LBFGS{} : optim::make(name, {lr, 0});
  if (name == "lbfgs") steps = 5;
  const Parameters parameters{{"w", variable(start)}};
  const Tensor& w = parameters[0].value;
  const schedule::Cosine decay{{.length = steps}};
  for (Index step = 1; step <= steps; ++step)
    optimizer->step(parameters, [&] { return loss(w); }, decay.factor({step}));
  return max(abs(w - 1)).item();
}

struct LearningRates {
  double quadratic, rosenbrock;
};

const std::map<std::string, LearningRates> learning_rates{
    {"sgd", {0.1, 0.0018}},  {"momentum", {0.3, 0.01}},     {"nesterov", {0.3, 0.005}}, {"rmsprop", {0.05, 0.01}},
    {"adam", {0.1, 0.1}},    {"adagrad", {1, 1}},           {"adamw", {0.1, 0.1}},      {"nadam", {0.1, 0.1}},
    {"radam", {0.3, 0.002}}, {"adamax", {0.1, 0.3}},        {"adadelta", {30, 3}},      {"lion", {0.03, 0.01}},
    {"muon", {0.1, 0.03}},   {"schedule-free", {0.5, 0.3}}, {"lbfgs", {1, 1}},
};

}  // namespace

TEST_CASE("Optimizer: each rule minimizes a quadratic") {
  for_each_optimizer([](const std::string& name) {
    const auto quadratic = [](const Tensor& w) { return sum(make_doubles({2, 2}, {0.5, 1, 2, 4}) * square(w - 1)); };
    CHECK(compute_final_error(name, learning_rates.at(name).quadratic, 1000, make_doubles({2, 2}, {-1, 2, 0, 3}),
                              quadratic) < 1e-3);
  });
}

TEST_CASE("Optimizer: each rule minimizes the Rosenbrock function") {
  for_each_optimizer([](const std::string& name) {
    const auto rosenbrock = [](const Tensor& w) {
      const Tensor x = select(w, 1, 0), y = select(w, 1, 1);
      return sum(square(1 - x) + 100 * square(y - square(x)));
    };
    CHECK(compute_final_error(name, learning_rates.at(name).rosenbrock, 20000, make_doubles({1, 2}, {-1.2, 1}),
                              rosenbrock) < 1e-2);
  });
}

TEST_CASE("Optimizer: each rule resumes bitwise identically in a new process") {
  if (const char* directory = std::getenv("LUGE_TEST_RESUME")) {
    for_each_optimizer([&](const std::string& name) {
      for (const std::string& stem : {name, name + "-entered"})
        TrainingRun(name).load(Path(directory) / stem).train(5, 10).save(Path(directory) / stem);
    });
    return;
  }
  const TemporaryDirectory directory;
  for_each_optimizer([&](const std::string& name) {
    TrainingRun run(name);
    run.train(0, 5).save(directory / name);
    run.optimizer->enter(Phase::training, run.parameters);
    run.save(directory / (name + "-entered"));
  });
  const std::string command =
      fmt::format("LUGE_TEST_RESUME='{}' '{}' -tc='*in a new process' >/dev/null", directory.path().string(),
                  std::filesystem::canonical("/proc/self/exe").string());
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed, apart from a temporary path
  REQUIRE(std::system(command.c_str()) == 0);
  for_each_optimizer([&](const std::string& name) {
    const StateDict uninterrupted = TrainingRun(name).train(0, 10).copy_weights();
    CHECK_FALSE(is_bitwise_equal(TrainingRun(name).train(0, 5).copy_weights(), uninterrupted));
    CHECK(is_bitwise_equal(TrainingRun(name).load(directory / name).copy_weights(), uninterrupted));
    CHECK(is_bitwise_equal(TrainingRun(name).load(directory / (name + "-entered")).copy_weights(), uninterrupted));
  });
}

TEST_CASE("Optimizer::state_dict: returns a copy, and loading it rolls the optimizer back") {
  for_each_optimizer([](const std::string& name) {
    TrainingRun run(name);
    const StateDict weights = run.train(0, 3).copy_weights(), state = run.optimizer->state_dict(run.parameters);
    const StateDict uninterrupted = run.train(3, 9).copy_weights();
    for (int repetition = 0; repetition < 2; ++repetition) {
      run.optimizer->set_lr(0);
      run.optimizer->load_state_dict(run.parameters, state);
      for (std::size_t i = 0; i < weights.size(); ++i) run.parameters[i].value.assign(weights[i].value);
      CHECK(is_bitwise_equal(run.train(3, 9).copy_weights(), uninterrupted));
    }
  });
}

TEST_CASE("Optimizer: results are bitwise independent of phase changes, failed steps and the thread count") {
  for_each_optimizer([](const std::string& name) {
    constexpr Index width = 9000;
    StateDict uninterrupted;
    run_with_threads(
        1, [&] { uninterrupted = TrainingRun(name, {}, {.clip_norm = 0.1}, width).train(0, 4).copy_weights(); });
    run_with_threads(3, [&] {
      TrainingRun run(name, {}, {.clip_norm = 0.1}, width);
      for (Index batch = 0; batch < 4; ++batch) {
        const StateDict before = run.copy_weights();
        for (const Phase phase : {Phase::training, Phase::training, Phase::evaluation, Phase::evaluation})
          run.optimizer->enter(phase, run.parameters);
        CHECK_THROWS_ERROR(run.optimizer->step(run.parameters, []() -> Tensor { fail("no data"); }), "no data");
        CHECK(is_bitwise_equal(run.copy_weights(), before));
        run.train(batch, batch + 1);
      }
      CHECK(is_bitwise_equal(run.copy_weights(), uninterrupted));
    });
  });
}

TEST_CASE("Optimizer: momentum and weight decay do not change parameters that are frozen or have no gradient") {
  for_each_optimizer([](const std::string& name) {
    TrainingRun run(name, {.weight_decay = 0.01});
    const Tensor unused = variable(ones({2, 2}));
    run.parameters.push_back({"unused", unused});
    for (Index batch = 0; batch < 3; ++batch)
      run.optimizer->step(run.parameters, [&] { return run.compute_loss(batch) + sum(square(unused)); });
    run.parameters[0].value.set_requires_grad(false);
    run.optimizer->configure({.groups = {{.match = "*.bias", .frozen = true}}});
    const StateDict before = run.copy_weights(), after = run.train(3, 6).copy_weights();
    for (const int index : {0, 1, 3}) CHECK(is_bitwise_equal(after[index].value, before[index].value));
    CHECK_FALSE(is_bitwise_equal(after[2].value, before[2].value));
  });
}

TEST_CASE("Optimizer: each rule applies groups and clipping") {
  for_each_optimizer([](const std::string& name) {
    const auto train_with = [&](optim::MakeOptions settings, OptimizerOptions options) {
      return TrainingRun(name, settings, std::move(options)).train(0, 8).copy_weights();
    };
    const StateDict baseline = train_with({.weight_decay = 0}, {}), decayed = train_with({.weight_decay = 0.01}, {});
    CHECK_FALSE(is_bitwise_equal(decayed, baseline));
    CHECK(is_bitwise_equal(train_with({.weight_decay = 0}, {.groups = {{.weight_decay = 0.01}}}), decayed));
    const StateDict zero_lr_scale = train_with({}, {.groups = {{.match = "head", .lr_scale = 0}}});
    CHECK(is_bitwise_equal(zero_lr_scale[2].value, TrainingRun(name).copy_weights()[2].value));
    CHECK_FALSE(
        is_bitwise_equal(train_with({.weight_decay = 0}, {.groups = {{.match = "head", .lr_scale = 0.5}}}), baseline));
    CHECK(is_bitwise_equal(train_with({.weight_decay = 0}, {.clip_norm = 1e6, .clip_value = 1e6}), baseline));
    CHECK_FALSE(is_bitwise_equal(train_with({.weight_decay = 0}, {.clip_norm = 1e-3}), baseline));
    CHECK_FALSE(is_bitwise_equal(train_with({.weight_decay = 0}, {.clip_value = 1e-3}), baseline));
  });
}

TEST_CASE("Optimizer: each rule stays finite on zero gradients and accepts empty parameters") {
  for_each_optimizer([](const std::string& name) {
    const Parameters parameters{{"w", variable(ones({2, 3}))}, {"none", variable(ones({0, 3}))}};
    const Owned<Optimizer> optimizer = optim::make(name, {.weight_decay = 0}, {.clip_norm = 1});
    for (int step = 0; step < 8; ++step)
      optimizer->step(parameters, [&] { return 0 * sum(parameters[0].value) + sum(parameters[1].value); }, step % 2);
    CHECK(is_bitwise_equal(detach(parameters[0].value), ones({2, 3})));
  });
}

TEST_CASE("Optimizer::load_state_dict: rejects a mismatched state and changes nothing") {
  for_each_optimizer([](const std::string& name) {
    TrainingRun run(name), other(name == "adam" ? "adamw" : "adam"), wider(name, {}, {}, 7);
    const StateDict state = run.train(0, 3).optimizer->state_dict(run.parameters);
    const auto load = [&](const StateDict& source) { run.optimizer->load_state_dict(run.parameters, source); };
    CHECK_THROWS_ERROR(load(other.train(0, 1).optimizer->state_dict(other.parameters)), "another optimizer", "Adam");
    CHECK_THROWS_ERROR(load(run.copy_weights()), "not an optimizer's state");
    StateDict extended_state = state;
    extended_state.push_back({"tail.step", make_labels({1})});
    CHECK_THROWS_ERROR(load(extended_state), "tail.step");
    if (name != "sgd")
      CHECK_THROWS_ERROR(load(wider.train(0, 3).optimizer->state_dict(wider.parameters)), "[4, 7]", "[4, 6]");
    CHECK(is_bitwise_equal(run.optimizer->state_dict(run.parameters), state));
  });
}

TEST_CASE("Optimizer: releases the state of a destroyed parameter, and keeps the state of another model") {
  for_each_optimizer([](const std::string& name) {
    TrainingRun run(name), other(name);
    run.optimizer->step(other.parameters, [&] { return other.compute_loss(0); });
    const StateDict other_state = run.optimizer->state_dict(other.parameters);
    constexpr Index size = 100000;
    Tensor large_parameter = variable(zeros({size}));
    run.optimizer->step({{"large", large_parameter}}, [&] { return sum(square(large_parameter - 1)); });
    run.train(0, 1);
    release_memory();
    run.train(1, 2);
    CHECK(memory_stats().idle_bytes < size);
    large_parameter = {};
    run.train(2, 3);
    CHECK(memory_stats().idle_bytes >= size * sizeof(float));
    CHECK(is_bitwise_equal(run.optimizer->state_dict(other.parameters), other_state));
  });
}

TEST_CASE("Optimizer: errors for invalid hyperparameters name the optimizer and the option") {
  for_each_optimizer([](const std::string& name) {
    const std::string optimizer_name = optim::make(name)->name();
    for (const double invalid : {-1.0, std::nan(""), HUGE_VAL}) {
      CHECK_THROWS_ERROR(optim::make(name, {.lr = invalid}), optimizer_name, "lr");
      CHECK_THROWS_ERROR(optim::make(name)->set_lr(invalid), optimizer_name, "lr");
      CHECK_THROWS_ERROR(optim::make(name, {.weight_decay = invalid}), optimizer_name, "weight_decay");
      CHECK_THROWS_ERROR(optim::make(name, {}, {.clip_norm = invalid}), optimizer_name, "clip_norm");
      CHECK_THROWS_ERROR(optim::make(name, {}, {.clip_value = invalid}), optimizer_name, "clip_value");
      CHECK_THROWS_ERROR(optim::make(name, {}, {.groups = {{.lr_scale = invalid}}}), optimizer_name, "lr_scale");
      CHECK_THROWS_ERROR(optim::make(name, {}, {.groups = {{.weight_decay = invalid}}}), optimizer_name,
                         "weight_decay");
      TrainingRun run(name);
      CHECK_THROWS_ERROR(
          run.optimizer->step(run.parameters, [&] { return run.compute_loss(0); }, invalid), "schedule", "factor");
    }
    CHECK_THROWS_ERROR(TrainingRun(name, {}, {.groups = {{.match = "boddy"}}}).train(0, 1), optimizer_name, "boddy");
  });
  CHECK_THROWS_ERROR(optim::make("adamm"), "adamm", "schedule-free");

#define CHECK_LIMIT(OptimizerType, option, first_invalid)                  \
  for (const double invalid : {-1.0, std::nan(""), double{first_invalid}}) \
  CHECK_THROWS_ERROR(optim::OptimizerType({.option = invalid}), #OptimizerType ": " #option " ")
#define CHECK_ADAM_LIMITS(OptimizerType) \
  CHECK_LIMIT(OptimizerType, beta1, 1);  \
  CHECK_LIMIT(OptimizerType, beta2, 1);  \
  CHECK_LIMIT(OptimizerType, eps, 0)
  CHECK_ADAM_LIMITS(Adam);
  CHECK_ADAM_LIMITS(AdamW);
  CHECK_ADAM_LIMITS(NAdam);
  CHECK_ADAM_LIMITS(RAdam);
  CHECK_ADAM_LIMITS(Adamax);
  CHECK_ADAM_LIMITS(ScheduleFree);
  CHECK_ADAM_LIMITS(Muon);
  CHECK_LIMIT(Momentum, beta, 1);
  CHECK_LIMIT(RMSprop, beta, 1);
  CHECK_LIMIT(RMSprop, eps, 0);
  CHECK_LIMIT(RMSprop, momentum, 1);
  CHECK_LIMIT(Adagrad, eps, 0);
  CHECK_LIMIT(Adagrad, initial_accumulator, HUGE_VAL);
  CHECK_LIMIT(NAdam, momentum_decay, HUGE_VAL);
  CHECK_LIMIT(Adadelta, beta, 1);
  CHECK_LIMIT(Adadelta, eps, 0);
  CHECK_LIMIT(Lion, beta1, 1);
  CHECK_LIMIT(Lion, beta2, 1);
  CHECK_LIMIT(Muon, beta, 1);
  CHECK_LIMIT(LBFGS, damping, HUGE_VAL);
  CHECK_LIMIT(LBFGS, gradient_tolerance, HUGE_VAL);
  CHECK_LIMIT(LBFGS, change_tolerance, HUGE_VAL);
  CHECK_THROWS_ERROR(optim::Muon({.iterations = 0}), "Muon: iterations");
  CHECK_THROWS_ERROR(optim::ScheduleFree({.warmup_steps = -1}), "ScheduleFree: warmup_steps");
  CHECK_THROWS_ERROR(optim::LBFGS({.history = 0}), "LBFGS: history");
  CHECK_THROWS_ERROR(optim::LBFGS({.iterations = 0}), "LBFGS: iterations");
}
