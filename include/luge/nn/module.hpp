#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <luge/autograd/parameter.hpp>
#include <luge/autograd/record.hpp>
#include <luge/core/function_ref.hpp>
#include <luge/core/owned.hpp>
#include <luge/ops/activation.hpp>

namespace luge::nn {

class Module;

/// Receives a module's children, parameters and buffers. Names are joined with dots, as in PyTorch. Undefined tensors
/// are skipped.
class Visitor {
 public:
  struct Actions {
    FunctionRef<void(const std::string& path, Module& module)> module{};
    FunctionRef<void(const std::string& path, Tensor& value, Role role)> parameter{};
    FunctionRef<void(const std::string& path, Tensor& value)> buffer{};
  };

  /// Visits `root` and all its descendants in pre-order.
  static void walk(Module& root, const Actions& actions);

  void child(std::string_view name, Module& module);
  /// Registers a trainable tensor. `value` must have been created by `variable`.
  void parameter(std::string_view name, Tensor& value, Role role = Role::unspecified);
  /// Registers a tensor that is saved but not trained.
  void buffer(std::string_view name, Tensor& value);

 private:
  Visitor(const Actions& actions, std::string path) : actions_(actions), path_(std::move(path)) {}
  std::string make_path(std::string_view name) const;

  const Actions& actions_;
  std::string path_;
};

struct LoadOptions {
  /// If false, matching tensors are loaded, and the others are left unchanged and reported.
  bool strict = true;
  /// Maps a name in the state dict to the model's name. An empty result skips that tensor.
  std::function<std::string(const std::string&)> rename{};
};

/// The names that a non-strict load skipped.
struct LoadReport {
  std::vector<std::string> missing;     ///< Only in the model.
  std::vector<std::string> unexpected;  ///< Only in the state dict.
  std::vector<std::string> misshapen;   ///< In both, but with another shape, or floating-point in only one.
};

/// A liveness flag, by which holders of a reference detect that an object was destroyed or moved from.
class Presence {
 public:
  Presence() = default;
  Presence(Presence&& other) noexcept { other.set_alive(false); }
  Presence& operator=(Presence&& other) noexcept {
    other.set_alive(false);
    set_alive(true);
    return *this;
  }
  ~Presence() { set_alive(false); }

  std::shared_ptr<const bool> watch() { return is_alive_ ? is_alive_ : is_alive_ = std::make_shared<bool>(true); }

 private:
  void set_alive(bool is_alive) {
    if (is_alive_) *is_alive_ = is_alive;
  }

  std::shared_ptr<bool> is_alive_;
};

/// A tree of parameters and buffers. Move-only, so that no copy ties weights by accident.
class Module {
 public:
  Module() = default;
  Module(Module&&) = default;
  Module& operator=(Module&&) = default;
  virtual ~Module() = default;

  /// Registers children, parameters and buffers. Must have no other effect: it is also called on const modules, and
  /// concurrently.
  virtual void visit(Visitor& /*visitor*/) {}
  /// The text that the summary shows in parentheses after the class name.
  virtual std::string settings() const { return {}; }

  /// A tied parameter is listed once, under its first name.
  Parameters parameters() const;
  StateDict buffers() const;
  /// Parameters and buffers under all their names. They share memory with the model.
  StateDict state_dict() const;
  /// Copies `state` into the model, converting between float32 and float64. A tied tensor needs only one of its names.
  /// If any name is missing, unexpected or has another shape, the error lists them all and the model is unchanged.
  LoadReport load_state_dict(const StateDict& state, const LoadOptions& options = {});
  Index parameter_count() const;

  /// A new module is in training mode.
  void train(bool mode = true);
  void eval() { train(false); }
  bool is_training() const;

  /// Converts floating-point parameters and buffers. They become new tensors, so their optimizer state is reset.
  void to(DType dtype);
  /// Frozen parameters get no gradient and no update.
  void freeze(bool frozen = true);

  /// True until this module is destroyed or moved from.
  std::shared_ptr<const bool> presence() { return presence_.watch(); }

 private:
  bool training_ = true;
  Presence presence_;
};

/// Within its scope, this thread records no tape and runs every module in evaluation mode.
/// No module is modified, so other threads can use the same model concurrently.
class [[nodiscard]] Inference {
 public:
  Inference();
  ~Inference();

 private:
  NoGrad no_grad_;
  bool was_inferring_;
};

class Layer;

/// The layers after the current one in a `Sequential`.
using Following = std::span<const Owned<Layer>>;

/// A module that maps one tensor to another.
class Layer : public Module {
 public:
  /// Calls `forward`, and adds the failing layer's path to any error.
  Tensor operator()(const Tensor& x) const;
  /// Calls `forward_fused`, and adds the failing layer's path to any error.
  Tensor operator()(const Tensor& x, Following& following) const;

  virtual Tensor forward(const Tensor& x) const = 0;

  /// May fuse a prefix of `following` into this layer, and then removes that prefix from the span.
  virtual Tensor forward_fused(const Tensor& x, Following& /*following*/) const { return forward(x); }

  /// The activation that this layer computes, if the preceding layer can fuse it. Otherwise `Activation::none`.
  virtual Activation as_activation() const { return Activation::none; }

 protected:
  /// If `following` starts with a fusible activation, removes and returns it.
  static Activation take_activation(Following& following);
};

/// Returns a table of the modules and their parameter counts. `fmt::print("{}", model)` prints the same.
std::string to_string(const Module& model);

}  // namespace luge::nn

template <std::derived_from<luge::nn::Module> Model>
struct fmt::formatter<Model> {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  static auto format(const luge::nn::Module& model, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", luge::nn::to_string(model));
  }
};
