// Plots the behaviour of the optimizers and learning rate schedules, one SVG file per figure.
#include <algorithm>

#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

#include "optimizers_claims.hpp"
#include "run.hpp"

using namespace claims;
using io::Plot;
using Panels = std::vector<Plot>;

namespace {

struct Settings {
  Path output_directory = "figures";
  std::string data = "/usr/share/datasets/fashion-mnist";
  Index epochs = 2;
  std::uint64_t seed = 1;
};

Values make_indices(const Values& values) { return arange(values.size(), f64).to_vector<double>(); }

/// A chart of two weights, over the contours of their loss.
Plot make_contour_plot(std::string title, io::PlotAxis x, io::PlotAxis y, const auto& loss) {
  Plot plot{{.title = std::move(title), .x = std::move(x), .y = std::move(y), .width = 420, .height = 320}};
  return plot.contours([&](double a, double b) { return loss(make_point(a, b)).item(); });
}

Plot make_chart(std::string title, io::PlotAxis x, io::PlotAxis y) {
  return Plot{{.title = std::move(title), .x = std::move(x), .y = std::move(y), .width = 420, .height = 320}};
}

Panels plot_trajectories(const Regression& problem, const std::vector<std::pair<std::string, Trajectory>>& runs) {
  Plot trajectories =
      make_contour_plot("Trajectories to the minimum", {"first weight", false, -3.4, 1.4},
                        {"second weight", false, -1.2, 2.4}, [&](const Tensor& w) { return problem.loss(w); });
  Plot distances = make_chart("Distance from the minimum", {"step"}, {.log = true, .min = 1e-3});
  for (const auto& [label, trajectory] : runs) {
    Values distance;
    std::ranges::transform(trajectory.x, trajectory.y, std::back_inserter(distance),
                           [](double x, double y) { return std::hypot(x, y); });
    trajectories.line(trajectory.x, trajectory.y, {.width = 1.2});
    distances.line(make_indices(distance), distance, {.label = label, .width = 1.2});
  }
  return {trajectories, distances};
}

Panels plot_batch_sizes() {
  const Regression problem;
  return plot_trajectories(problem, {{"stochastic (1)", problem.run(1, 300)},
                                     {"mini-batch (16)", problem.run(16, 300)},
                                     {"batch (256)", problem.run(256, 300)}});
}

Panels plot_decay() {
  const Regression problem;
  return plot_trajectories(problem, {{"constant learning rate", problem.run(4, 1000)},
                                     {"cosine decay", problem.run(4, 1000, schedule::Cosine{})}});
}

Panels plot_averages() {
  const DailyTemperatures year;
  const Values days = year.days.to_vector<double>();
  Plot betas = make_chart("Larger β: smoother, but with more lag", {"day"}, {"temperature"});
  Plot start = make_chart("The start, with β = 0.98", {.label = "day", .max = 150}, {"temperature"});
  for (Plot* plot : {&betas, &start}) plot->points(days, year.measured.to_vector<double>(), {.color = "#bbb"});
  for (const double beta : {0.5, 0.9, 0.98})
    betas.line(days, year.compute_moving_average({.beta = beta}), {.label = fmt::format("β = {}", beta)});
  start.line(days, year.compute_moving_average({.beta = 0.98, .bias_correction = false}),
             {.label = "uncorrected", .color = "#9467bd"});
  start.line(days, year.compute_moving_average({.beta = 0.98}), {.label = "corrected", .color = "#2ca02c"});
  return {betas, start};
}

Panels plot_valley() {
  const auto compute_loss = [](const Tensor& w) { return valley_loss(w); };
  Plot trajectories = make_contour_plot("100 steps at learning rate 0.075", {"along", false, -4.5, 1},
                                        {"across", false, -1.2, 1.2}, compute_loss);
  Plot final_losses =
      make_chart("The loss after 100 steps", {"learning rate", true}, {.log = true, .min = 1e-8, .max = 1e3});
  for (const char* name : {"sgd", "momentum", "rmsprop", "adam"}) {
    const auto run = [&](double lr) {
      return minimize(std::move(*optim::make(name, {lr})), make_point(-4, 1), 100, valley_loss);
    };
    const Trajectory trajectory = run(0.075);
    trajectories.line(trajectory.x, trajectory.y, {.width = 1.3});
    const Values learning_rates = pow(10, linspace(-2.5, 0.5, 91, f64)).to_vector<double>();
    Values losses;
    for (const double lr : learning_rates) {
      const Trajectory end = run(lr);
      losses.push_back(valley_loss(make_point(end.x.back(), end.y.back())).item());
    }
    final_losses.line(learning_rates, losses, {.label = name});
  }
  return {trajectories, final_losses};
}

Panels plot_saddle() {
  const auto compute_loss = [](const Tensor& w) { return saddle_loss(w); };
  Plot trajectories = make_contour_plot("Escaping a saddle at learning rate 0.01", {"x", false, -0.6, 1.2},
                                        {"y", false, -0.3, 1}, compute_loss);
  Plot escape = make_chart("Distance from the saddle", {"step"}, {.label = "y", .log = true, .max = 1});
  const auto add = [&](const char* label, Optimizer&& optimizer) {
    const Trajectory trajectory = minimize(std::move(optimizer), make_point(1, 1e-4), 1100, saddle_loss);
    trajectories.line(trajectory.x, trajectory.y);
    escape.line(make_indices(trajectory.y), trajectory.y, {.label = label});
  };
  add("SGD", optim::SGD{{.lr = 0.01}});
  add("Momentum, accumulating", optim::Momentum{{.lr = 0.01, .accumulate = true}});
  add("RMSprop", optim::RMSprop{{.lr = 0.01}});
  add("Adam", optim::Adam{{.lr = 0.01}});
  add("Momentum, averaging", optim::Momentum{{.lr = 0.01}});
  return {trajectories, escape};
}

Panels plot_sparse_features() {
  const SparseFeatures problem;
  Plot sizes = make_chart("Step size per unit of gradient", {"feature frequency", true}, {.log = true});
  Plot errors = make_chart("Error of the weights", {"step"}, {.log = true});
  const auto add = [&](std::string_view name, const std::string& color, const SparseFeatures::Run& run) {
    const std::string label = fmt::format("{} {:.2g}", name, run.lr);
    sizes.points(problem.frequency.to_vector<double>(), run.step_size, {.color = color, .width = 2.5});
    errors.line(make_indices(run.rare_error), run.rare_error, {.label = label + ", rare", .color = color});
    errors.line(make_indices(run.common_error), run.common_error,
                {.label = label + ", common", .color = color, .width = 1, .opacity = 0.5});
  };
  add("SGD", "#1f77b4", problem.find_best_run<optim::SGD>());
  add("Adagrad", "#ff7f0e", problem.find_best_run<optim::Adagrad>());
  return {sizes, errors};
}

Panels plot_moons() {
  const Tensor angle = linspace(0, std::numbers::pi, 150);
  const Tensors classes{stack({cos(angle), sin(angle)}, 1) + 0.2 * randn({150, 2}),
                        stack({1 - cos(angle), 0.5 - sin(angle)}, 1) + 0.2 * randn({150, 2})};
  const data::InMemory set{cat(classes), cat({zeros({150}), ones({150})})};
  const RandomState start = random_state();
  Panels panels;
  const auto add = [&](std::string_view label, Owned<Optimizer> optimizer, Index epochs, Index batch_size) {
    set_random_state(start);
    nn::Sequential model = models::mlp({2, 8, 8, 1}, {.activation = Activation::tanh});
    Trainer trainer{model, loss::BinaryCrossEntropy{}, std::move(optimizer)};
    trainer.fit(set, {.epochs = epochs, .batch_size = batch_size, .quiet = true});
    Plot plot = make_chart(fmt::format("{}: {:.1f}% accuracy", label, 100 * trainer.evaluate(set, metrics::accuracy)),
                           {.min = -1.7, .max = 2.7}, {.min = -1.2, .max = 1.7});
    for (const Tensor& points : classes)
      plot.points(select(points, 1, 0).to_vector<double>(), select(points, 1, 1).to_vector<double>(), {.width = 2.2});
    const auto logit = [&](double x, double y) {
      return trainer.predict(cast(unsqueeze(make_point(x, y), 0), f32)).item();
    };
    panels.push_back(plot.contours(logit, {0}, {.color = "#000"}));
  };
  add("SGD, 1000 epochs", optim::SGD{{.lr = 2e-3}}, 1000, 64);
  add("Momentum, 1000 epochs", optim::Momentum{{.lr = 2e-3}}, 1000, 64);
  add("Adam, 1000 epochs", optim::Adam{{.lr = 2e-3}}, 1000, 64);
  add("L-BFGS, 5 epochs", optim::LBFGS{{.weight_decay = 1e-3}}, 5, 300);
  return panels;
}

Panels plot_schedules() {
  constexpr Index epochs = 20, steps_per_epoch = 20;
  Panels panels;
  const auto add = [&](const std::string& title, const LRSchedule& lr_schedule) {
    Values x, factors;
    for (Index step = 0; step < epochs * steps_per_epoch; ++step) {
      x.push_back(static_cast<double>(step) / steps_per_epoch);
      factors.push_back(lr_schedule.factor({step + 1, step / steps_per_epoch, epochs * steps_per_epoch, epochs}));
    }
    Plot plot{{.title = title, .x = {"epoch"}, .y = {"factor", false, 0, 1.05}, .width = 260, .height = 190}};
    panels.push_back(plot.line(x, factors));
  };
  for (const std::string& name : schedule::names()) add(name, *schedule::make(name));
  add("Manual", schedule::Manual{{10, 0.3}, {15, 0.1}});
  add("Join of Warmup and Linear", schedule::Join{schedule::Warmup{}, 15, schedule::Linear{}});
  return panels;
}

nn::Sequential make_classifier(const data::Images& set) {
  return models::mlp({set.image_shape().numel(), 256, 128, set.classes()});
}

/// Each optimizer as `mnist` runs it, from the same weights and on the same batches. Evaluation is not timed.
Panels plot_convergence(const data::Images& train, const data::Images& test, const Settings& settings) {
  const io::PlotAxis error{.label = "test error, %", .log = true, .max = 30};
  Plot by_step{{.title = "By step", .x = {"step"}, .y = error, .width = 760, .height = 440}};
  Plot by_second{{.title = "By second", .x = {"seconds of training", true}, .y = error, .width = 760, .height = 440}};
  constexpr Index batch_size = 128, evaluation_count = 20;
  const Index steps = settings.epochs * ceil_div(train.size(), batch_size);
  for (const std::string& name : optim::names()) {
    seed(settings.seed);
    nn::Sequential model = make_classifier(train);
    Trainer trainer{model, loss::CrossEntropy{}, optim::make(name), schedule::Cosine{{.length = steps}}};
    Values x, seconds, errors;
    double elapsed = 0;
    for (Index epoch = 0, step = 0; epoch < settings.epochs; ++epoch) {
      for (const Batch& batch : data::Loader{train, {.batch_size = batch_size, .random = next_random_stream()}}) {
        const Stopwatch clock;
        trainer.step(batch.input, batch.target);
        elapsed += clock.get_seconds();
        if ((steps - ++step) % ceil_div(steps, evaluation_count) != 0) continue;
        x.push_back(static_cast<double>(step));
        seconds.push_back(elapsed);
        errors.push_back(100 * (1 - trainer.evaluate(test, metrics::accuracy)));
      }
    }
    fmt::print(stderr, "{:14} {:5.2f}% error after {:.2f} s\n", name, errors.back(), elapsed);
    const io::SeriesOptions style{.label = fmt::format("{} {:.1f}", name, errors.back())};
    by_step.line(x, errors, style);
    by_second.line(seconds, errors, style);
  }
  return {by_step, by_second};
}

void write_figures(const Settings& settings) {
  const Stopwatch clock;
  std::filesystem::create_directories(settings.output_directory);
  int figure_count = 0;
  const auto save = [&](const std::string& name, const Panels& panels, int columns = 2) {
    io::write_file(settings.output_directory / (name + ".svg"), io::svg(panels, columns));
    ++figure_count;
    seed(settings.seed);
  };
  seed(settings.seed);
  save("batch-sizes", plot_batch_sizes());
  save("averages", plot_averages());
  save("valley", plot_valley());
  save("decay", plot_decay());
  save("saddle", plot_saddle());
  save("sparse", plot_sparse_features());
  save("moons", plot_moons());
  save("schedules", plot_schedules(), 4);

  const auto [train, test] = data::mnist(settings.data);
  nn::Sequential model = make_classifier(train);
  save("range-test", {range_test(model, loss::CrossEntropy{}, optim::Adam{}, train, {.batch_size = 128}).plot()});
  const Panels runs = plot_convergence(train, test, settings);
  save("race-by-step", {runs[0]});
  save("race-by-second", {runs[1]});
  fmt::print("figures={} seconds={:.2f}\n", figure_count, clock.get_seconds());
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app{"Plots the behaviour of the optimizers and learning rate schedules, one SVG file per figure."};
  app.option_defaults()->always_capture_default();
  app.add_option("--out", settings.output_directory, "The output directory for the figures");
  app.add_option("--data", settings.data, "The directory of Fashion-MNIST's four IDX files");
  app.add_option("--epochs", settings.epochs, "Epochs of the optimizer comparison")->check(CLI::PositiveNumber);
  app.add_option("--seed", settings.seed, "The random seed, for the synthetic data and initialization");
  return run_example(app, argc, argv, [&] { write_figures(settings); });
}
