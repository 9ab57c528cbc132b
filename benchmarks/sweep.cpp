// luge's side of the sweep, which peers/sweep.py drives: see docs/performance.md.
// usage: sweep                              lists the entries
//        sweep DIRECTORY SECONDS WINDOWS    times the jobs on standard input
#include <functional>
#include <iostream>
#include <sstream>
#include <thread>

#include <luge/io/idx.hpp>
#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

#include "timing.hpp"

using namespace luge;

namespace {

using Timer = FunctionRef<void(FunctionRef<Tensor()>)>;

struct Entry {
  std::string name;
  /// For each input, one letter per axis, which the driver maps to a size. Values are standard normal unless marked:
  /// `+` is uniform in (0, 1), `=` the same but without a gradient, `?` a mask, and `<C` after the axes integers in [0,
  /// C).
  std::string inputs;
  /// Runs the untimed setup, and passes the timed call to `time`.
  std::function<void(const Tensors& x, const Path& file, Timer time)> run;
  bool backward = true;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are statements
#define SETUP [=]([[maybe_unused]] const Tensors& x, [[maybe_unused]] const Path& file, Timer time)
#define OP(...)                        \
  SETUP {                              \
    time([&] { return __VA_ARGS__; }); \
  }
#define FORWARD(...)                                                \
  SETUP {                                                           \
    time([&] { return static_cast<void>(__VA_ARGS__), Tensor{}; }); \
  }                                                                 \
  , false
#define LAYER(kind, ...)                                      \
  SETUP {                                                     \
    auto layer = convert_module(nn::kind{__VA_ARGS__}, x[0]); \
    time([&] { return get_output(layer(x.back())); });        \
  }
// NOLINTEND(bugprone-macro-parentheses)

template <class Module>
Module convert_module(Module module, const Tensor& like) {
  module.to(like.dtype());
  return module;
}

Tensor get_output(const Tensor& output) { return output; }
Tensor get_output(const RecurrentResult& result) { return result.output; }

Entry make_optimizer_entry(const std::string& name) {
  const auto run = SETUP {
    const Parameters parameters{{"a", variable(x[0])}, {"b", variable(x[1])}};
    Gradients gradients;
    for (const auto& parameter : parameters)
      gradients.add(parameter.value, randn(parameter.value.shape(), x[0].dtype()));
    const Owned<Optimizer> optimizer = optim::make(name, {.lr = 1e-4});
    time([&] {
      optimizer->enter(Optimizer::Phase::training, parameters);
      if (name == "lbfgs") {
        optimizer->step(parameters, [&] { return sum(cos(parameters[0].value)) + sum(cos(parameters[1].value)); });
      } else {
        optimizer->step(parameters, gradients);
      }
      return Tensor{};
    });
  };
  return {"optim." + name, name == "muon" ? "MK KN" : "RC CR", run, false};
}

Entry make_trainer_entry(const std::string& name, void (*call)(Trainer&, const Dataset&, Index epoch)) {
  const auto run = SETUP {
    nn::Sequential model = convert_module(models::mlp({x[0].size(1), 64, 10}), x[0]);
    Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{}};
    const data::InMemory samples(x[0], x[1]);
    Index epochs = 0;
    time([&] { return call(trainer, samples, ++epochs), Tensor{}; });
  };
  return {name, "MK M<X", run, false};
}

std::vector<Entry> make_entries() {
  std::vector<Entry> table{
      {"add", "RC RC", OP(x[0] + x[1])},
      {"add.row", "RC C", OP(x[0] + x[1])},
      {"add.transposed", "RC CR", OP(x[0] + transpose(x[1]))},
      {"sub", "RC RC", OP(x[0] - x[1])},
      {"sub.column", "RC R1", OP(x[0] - x[1])},
      {"mul", "RC RC", OP(x[0] * x[1])},
      {"mul.number", "RC", OP(x[0] * 1.5)},
      {"mul.short_row", "LS S", OP(x[0] * x[1])},
      {"mul.short_column", "LS L1", OP(x[0] * x[1])},
      {"div", "RC +RC", OP(x[0] / x[1])},
      {"neg", "RC", OP(-x[0])},
      {"pow", "+RC RC", OP(pow(x[0], x[1]))},
      {"pow.number", "+RC", OP(pow(x[0], 1.7))},
      {"pow.cube", "RC", OP(pow(x[0], 3))},
      {"minimum", "RC RC", OP(minimum(x[0], x[1]))},
      {"maximum", "RC RC", OP(maximum(x[0], x[1]))},
      {"clamp", "RC", OP(clamp(x[0], -1, 1))},
      {"where", "RC RC ?RC", OP(where(x[2], x[0], x[1]))},
      {"equal", "RC RC", FORWARD(x[0] == x[1])},
      {"less", "RC", FORWARD(x[0] < 0.5)},
      {"and", "?RC ?RC", FORWARD(x[0] & x[1])},
      {"or", "?RC ?RC", FORWARD(x[0] | x[1])},
      {"not", "?RC", FORWARD(~x[0])},

      {"square", "RC", OP(square(x[0]))},
      {"sqrt", "+RC", OP(sqrt(x[0]))},
      {"exp", "RC", OP(exp(x[0]))},
      {"expm1", "RC", OP(expm1(x[0]))},
      {"log", "+RC", OP(log(x[0]))},
      {"sin", "RC", OP(sin(x[0]))},
      {"cos", "RC", OP(cos(x[0]))},
      {"abs", "RC", OP(abs(x[0]))},
      {"sign", "RC", FORWARD(sign(x[0]))},
      {"all_finite", "RC", FORWARD(all_finite(x[0]))},
      {"relu", "RC", OP(relu(x[0]))},
      {"tanh", "RC", OP(tanh(x[0]))},
      {"sigmoid", "RC", OP(sigmoid(x[0]))},
      {"softplus", "RC", OP(softplus(x[0]))},
      {"gelu", "RC", OP(gelu(x[0]))},
      {"silu", "RC", OP(silu(x[0]))},
      {"elu", "RC", OP(elu(x[0]))},
      {"leaky_relu", "RC", OP(leaky_relu(x[0]))},
      {"dropout", "RC", OP(dropout(x[0], 0.3))},
      {"softmax", "RC", OP(softmax(x[0]))},
      {"softmax.axis0", "RC", OP(softmax(x[0], 0))},
      {"softmax.short", "LS", OP(softmax(x[0]))},
      {"log_softmax", "RC", OP(log_softmax(x[0]))},
      {"log_softmax.channels", "BIHW", OP(log_softmax(x[0], 1))},

      {"sum", "RC", OP(sum(x[0]))},
      {"sum.axis0", "RC", OP(sum(x[0], 0))},
      {"sum.short", "LS", OP(sum(x[0], 1))},
      {"sum.long", "LS", OP(sum(x[0], 0))},
      {"sum_to", "RC =C", OP(sum_to(x[0], x[1].shape()))},
      {"mean", "RC", OP(mean(x[0], 1))},
      {"mean.channels", "BIHW", OP(mean(x[0], {0, 2, 3}))},
      {"var", "RC", OP(var(x[0], 1))},
      {"max", "RC", OP(max(x[0], 1))},
      {"min", "RC", OP(min(x[0], 0))},
      {"argmax", "RC", FORWARD(argmax(x[0], 1))},
      {"argmax.short", "LS", FORWARD(argmax(x[0], 1))},
      {"argmin", "RC", FORWARD(argmin(x[0], 0))},
      {"logsumexp", "RC", OP(logsumexp(x[0], 1))},
      {"norm", "RC", OP(norm(x[0]))},
      {"norm.rows", "RC", OP(norm(x[0], 1))},
      {"norm.p1", "RC", OP(norm(x[0], 1, {.p = 1}))},

      {"reshape", "RC", FORWARD(reshape(x[0], {-1}))},
      {"reshape.transposed", "RC", OP(reshape(transpose(x[0]), {-1}))},
      {"transpose", "RC", OP(contiguous(transpose(x[0])))},
      {"permute", "BIHW", OP(contiguous(permute(x[0], {0, 2, 3, 1})))},
      {"broadcast_to", "C =RC", OP(broadcast_to(x[0], x[1].shape()))},
      {"clone", "RC", OP(clone(x[0]))},
      {"cast", "RC", OP(cast(x[0], x[0].dtype() == f32 ? f64 : f32))},
      {"cast.integer", "RC", FORWARD(cast(x[0], i64))},
      {"slice", "RC", OP(slice(x[0], 1, 1))},
      {"slice.step", "RC", OP(slice(x[0], 1, 0, x[0].size(1), 2))},
      {"select", "LS", OP(select(x[0], 1, 1))},
      {"chunk", "BTE", OP(chunk(x[0], 4, 2)[1])},
      {"cat", "RC RC", OP(cat(x, 1))},
      {"stack", "RC RC", OP(stack(x, -1))},
      {"gather", "RC RC<C", OP(gather(x[0], 1, x[1]))},
      {"gather.axis0", "RC RC<R", OP(gather(x[0], 0, x[1]))},
      {"index_select", "RC C<C", OP(index_select(x[0], 1, x[1]))},
      {"one_hot", "RC R<C", FORWARD(one_hot(x[1], x[0].size(1), x[0].dtype()))},

      {"full", "RC", FORWARD(full_like(x[0], 2))},
      {"eye", "RC", FORWARD(eye(std::min(x[0].size(0), x[0].size(1)), x[0].dtype()))},
      {"arange", "RC", FORWARD(arange(x[0].numel(), x[0].dtype()))},
      {"linspace", "RC", FORWARD(linspace(0, 1, x[0].numel(), x[0].dtype()))},
      {"rand", "RC", FORWARD(rand(x[0].shape(), x[0].dtype()))},
      {"randn", "RC", FORWARD(randn(x[0].shape(), x[0].dtype()))},
      {"randint", "RC", FORWARD(randint(0, 1000, x[0].shape()))},
      {"randperm", "L", FORWARD(randperm(x[0].numel()))},
      {"Categorical.sample", "LS", FORWARD(Categorical(x[0]).sample())},
      {"Categorical.log_prob", "RC R<C", OP(Categorical(x[0]).log_prob(x[1]))},
      {"Categorical.entropy", "RC", OP(Categorical(x[0]).entropy())},
      {"Normal.rsample", "RC +RC", OP(Normal(x[0], x[1]).rsample())},
      {"Normal.log_prob", "RC +RC =RC", OP(Normal(x[0], x[1]).log_prob(x[2]))},
      {"kl_divergence", "RC +RC", OP(kl_divergence(Normal(x[0], x[1]), Normal(x[1], x[1])))},
      {"hessian", "S", FORWARD([v = variable(x[0])] { return hessian(logsumexp(v), v); }())},

      {"mse_loss", "RC =RC", OP(mse_loss(x[0], x[1]))},
      {"l1_loss", "RC =RC", OP(l1_loss(x[0], x[1]))},
      {"huber_loss", "RC =RC", OP(huber_loss(x[0], x[1]))},
      {"kl_div", "RC =RC", OP(kl_div(x[0], x[1]))},
      {"binary_cross_entropy", "RC =RC", OP(binary_cross_entropy_with_logits(x[0], x[1]))},
      {"cross_entropy", "RC R<C", OP(cross_entropy(x[0], x[1]))},
      {"cross_entropy.smoothed", "RC R<C", OP(cross_entropy(x[0], x[1], {.label_smoothing = 0.1}))},
      {"cross_entropy.soft", "RC =RC", OP(cross_entropy(x[0], x[1]))},
      {"nll_loss", "RC R<C", OP(nll_loss(x[0], x[1]))},

      {"matmul", "MK KN", OP(matmul(x[0], x[1]))},
      {"matmul.vector", "RC C", OP(matmul(x[0], x[1]))},
      {"matmul.batched", "BTD BDT", OP(matmul(x[0], x[1]))},
      {"attention", "B4TD B4TD B4TD", OP(scaled_dot_product_attention(x[0], x[1], x[2], {.causal = true}))},

      // The first input, a constant, determines a layer's dtype and output size.
      {"Linear", "=N MK", LAYER(Linear, x[1].size(1), x[0].size(0))},
      {"Embedding", "=RC R<R", LAYER(Embedding, x[0].size(0), x[0].size(1))},
      {"Conv1d", "=O BIT", LAYER(Conv1d, x[1].size(1), x[0].size(0))},
      {"Conv2d", "=O BIHW", LAYER(Conv2d, x[1].size(1), x[0].size(0), {.padding = 1})},
      {"Conv2d.strided", "=O BIHW", LAYER(Conv2d, x[1].size(1), x[0].size(0), {.kernel = 5, .stride = 2})},
      {"Conv2d.depthwise", "BIHW", LAYER(Conv2d, x[0].size(1), x[0].size(1), {.groups = x[0].size(1)})},
      {"ConvTranspose2d", "=O BIHW", LAYER(ConvTranspose2d, x[1].size(1), x[0].size(0), {.stride = 2})},
      {"MaxPool1d", "BIT", LAYER(MaxPool1d)},
      {"MaxPool2d", "BIHW", LAYER(MaxPool2d)},
      {"AvgPool1d", "BIT", LAYER(AvgPool1d)},
      {"AvgPool2d", "BIHW", LAYER(AvgPool2d)},
      {"AdaptiveAvgPool2d", "BIHW", LAYER(AdaptiveAvgPool2d, 1)},
      {"AdaptiveMaxPool2d", "BIHW", LAYER(AdaptiveMaxPool2d, 3)},
      {"BatchNorm1d", "RC", LAYER(BatchNorm1d, x[0].size(1))},
      {"BatchNorm2d", "BIHW", LAYER(BatchNorm2d, x[0].size(1))},
      {"LayerNorm", "RC", LAYER(LayerNorm, x[0].size(1))},
      {"RMSNorm", "RC", LAYER(RMSNorm, x[0].size(1))},
      {"GroupNorm", "BEHW", LAYER(GroupNorm, 4, x[0].size(1))},
      {"RNN", "BTD", LAYER(RNN, x[0].size(2), x[0].size(2))},
      {"GRU", "BTD", LAYER(GRU, x[0].size(2), x[0].size(2))},
      {"LSTM", "BTD", LAYER(LSTM, x[0].size(2), x[0].size(2))},
      {"MultiheadAttention", "BTE", LAYER(MultiheadAttention, x[0].size(2), 4)},
      {"TransformerBlock", "BTE", LAYER(TransformerBlock, x[0].size(2), 4)},

      // The peer has written the file.
      {"read.npy", "RC", FORWARD(io::read_npy(file))},
      {"read.npz", "RC", FORWARD(io::read_npz(file))},
      {"read.safetensors", "RC", FORWARD(io::read_safetensors(file))},
      {"read.idx", "RC", FORWARD(io::read_idx(file))},
      {"read.csv", "MK", FORWARD(io::read_table(file))},

      make_trainer_entry("fit",
                         [](Trainer& trainer, const Dataset& dataset, Index epoch) {
                           trainer.fit(dataset, {.epochs = epoch, .batch_size = 64, .quiet = true});
                         }),
      make_trainer_entry("evaluate",
                         [](Trainer& trainer, const Dataset& dataset, Index) { trainer.evaluate(dataset); }),
      make_trainer_entry("predict", [](Trainer& trainer, const Dataset& dataset, Index) { trainer.predict(dataset); }),
  };
  for (const std::string& name : optim::names()) table.push_back(make_optimizer_entry(name));
  return table;
}

// Parses `kind,bound,size,size,...`.
Tensor make_input(const std::string& text, DType dtype, bool requires_grad) {
  std::istringstream fields(text);
  char kind = 0, comma = 0;
  Index bound = 0;
  fields >> kind >> comma >> bound;
  Shape shape;
  for (Index size = 0; fields >> comma >> size;) shape.push_back(size);
  if (bound > 0) return randint(0, bound, shape);
  if (kind == '?') return rand(shape) < 0.5;
  const Tensor values = kind == 'n' ? randn(shape, dtype) : 0.01 + 0.98 * rand(shape, dtype);
  return requires_grad && kind != '=' ? variable(values) : values;
}

double time_passes(FunctionRef<Tensor()> forward, bool with_backward, double seconds, int windows) {
  if (!with_backward) return measure_microseconds(forward, seconds, windows);
  // Backpropagates a dense gradient, as PyTorch's `backward(gradient)` does.
  const Tensor gradient = ones_like(forward()), loss = zeros({});
  const auto passes = [&] {
    backward(record({"loss", Keep::nothing}, loss, {forward()}, [&](Pullback& p) { p.give(0, gradient); }));
  };
  return measure_microseconds(passes, seconds, windows);
}

// Each line is `job name dtype passes input...`.
void time_jobs(const Path& directory, double seconds, int windows) {
  const std::vector<Entry> table = make_entries();
  std::this_thread::sleep_for(std::chrono::milliseconds(300));  // OpenBLAS's threads spin for a while once it is loaded
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string job, name, dtype, passes;
    words >> job >> name >> dtype >> passes;
    const auto entry = std::ranges::find(table, name, &Entry::name);
    require(entry != table.end(), "sweep: unknown entry \"{}\"", name);
    const bool with_backward = passes == "backward";
    Tensors inputs;
    for (std::string text; words >> text;)
      inputs.push_back(make_input(text, dtype == "float64" ? f64 : f32, with_backward));
    std::optional<NoGrad> guard;
    if (entry->backward && !with_backward) guard.emplace();
    entry->run(inputs, directory / job, [&](FunctionRef<Tensor()> call) {
      fmt::print("{{\"job\": {}, \"us\": {}}}\n", job, time_passes(call, with_backward, seconds, windows));
    });
  }
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 1 || argc == 4, "usage: sweep [DIRECTORY SECONDS WINDOWS], normally run by peers/sweep.py");
  if (argc == 4) {
    time_jobs(argv[1], std::stod(argv[2]), std::stoi(argv[3]));
    return 0;
  }
  for (const Entry& entry : make_entries())
    fmt::print(R"({{"name": "{}", "inputs": "{}", "backward": {}}})"
               "\n",
               entry.name, entry.inputs, entry.backward);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
