// The C++ side of exchange.py.
// usage: exchange train|run NETWORK DIRECTORY, or exchange log DIRECTORY
#include <luge/luge.hpp>

using namespace luge;

namespace {

struct Tied : nn::Layer {
  nn::Linear encode{6, 6}, decode{6, 6};

  Tied() { decode.weight = encode.weight; }
  Tensor forward(const Tensor& x) const override { return decode(tanh(encode(x))); }
  void visit(nn::Visitor& visitor) override {
    visitor.child("encode", encode);
    visitor.child("decode", decode);
  }
};

struct SequenceModel : nn::Layer {
  nn::Embedding embed{11, 8};
  nn::TransformerBlock block{8, 2};
  nn::LSTM lstm{8, 5, {.layers = 2, .bidirectional = true}};

  Tensor forward(const Tensor& x) const override { return lstm(block(embed(x))).output; }
  void visit(nn::Visitor& visitor) override {
    visitor.child("embed", embed);
    visitor.child("block", block);
    visitor.child("lstm", lstm);
  }
};

Owned<nn::Layer> make_network(std::string_view name) {
  if (name == "tied") return Tied{};
  if (name == "sequence") return SequenceModel{};
  if (name == "cnn") {
    return nn::Sequential{
        nn::Conv2d{3, 8, {.padding = 1}}, nn::BatchNorm2d{8}, nn::ReLU{},       nn::MaxPool2d{{.kernel = 2}},
        nn::Conv2d{8, 4, {.groups = 2}},  nn::Flatten{},      nn::Linear{24, 5}};
  }
  return nn::Sequential{nn::Linear{6, 33}, nn::ReLU{}, nn::Dropout{0.5},
                        nn::Sequential{nn::Linear{33, 7, {.bias = false}}, nn::Tanh{}}, nn::Linear{7, 3}};
}

// `train` writes luge's weights and a checkpoint; `run` loads PyTorch's weights. Both write the model's output.
void exchange_weights(bool should_train, nn::Layer& model, const Path& directory) {
  const Tensor input = lookup(io::read_safetensors(directory / "input.safetensors").tensors, "x");
  if (should_train) {
    Trainer trainer{model, loss::MSE{}, optim::Adam{{.lr = 0.01}}};
    const data::InMemory samples{input, randn(predict(model, input).shape())};
    trainer.fit(samples, {.epochs = 5, .checkpoint = {directory / "checkpoint.safetensors"}, .quiet = true});
    save(model, directory / "luge.safetensors");
  } else {
    load(model, directory / "torch.safetensors");
  }
  io::write_safetensors(directory / "output.safetensors", {{{"y", predict(model, input)}}});
}

// Logs a run of 6 epochs that fails in the last, two epochs after its checkpoint, and is resumed.
void write_logs(const Path& directory) {
  struct FailureInjector : Callback {
    explicit FailureInjector(bool fails) : should_fail(fails) {}
    void measure(Trainer& trainer, Scores& scores) override {
      require(!should_fail || trainer.progress().epoch < 5, "injected failure");
      scores["=précision, \"<b>\""] = static_cast<double>(trainer.progress().epoch) / 8;
    }
    bool should_fail;
  };
  for (const bool should_fail : {true, false}) {
    seed(1);
    nn::Linear model{2, 1};
    Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.1}}, schedule::Exponential{}};
    trainer.add(FailureInjector{should_fail});
    trainer.add(callbacks::CsvLog{directory / "history.csv"});
    trainer.add(callbacks::TensorBoard{directory, {.every_steps = 3}});
    try {
      trainer.fit(data::InMemory{randn({8, 2}), randn({8, 1})},
                  {.epochs = 6,
                   .batch_size = 2,
                   .checkpoint = {.path = directory / "checkpoint", .resume = true, .every_epochs = 3},
                   .quiet = true});
    } catch (const Error&) {
      if (!should_fail) throw;
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string_view> arguments(argv, argv + argc);
  if (arguments.at(1) == "log") {
    write_logs(Path(arguments.at(2)));
  } else {
    exchange_weights(arguments[1] == "train", *make_network(arguments.at(2)), arguments.at(3));
  }
}
