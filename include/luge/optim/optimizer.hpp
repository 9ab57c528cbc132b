#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include <luge/autograd/backward.hpp>
#include <luge/autograd/parameter.hpp>
#include <luge/core/function_ref.hpp>
#include <luge/optim/describe.hpp>

namespace luge {

/// A loss and its gradients at the current weights.
struct Evaluation {
  double loss = 0;
  Gradients gradients;
};

/// Overrides options for some parameters. An unset field keeps the value of the optimizer or of an earlier group.
struct ParameterGroup {
  /// A glob pattern for the name of a parameter or of an enclosing module: `encoder`, `*.bias`.
  /// A tied parameter matches under any of its names.
  std::string match = "*";
  std::optional<Role> role{};        ///< Only parameters with this role.
  std::optional<double> lr_scale{};  ///< Multiplies the learning rate, so it follows the schedule and `set_lr`.
  std::optional<double> weight_decay{};
  std::optional<bool> frozen{};
};

/// Options common to all optimizers, passed after the rule's: `optim::AdamW{{.lr = 3e-4}, {.clip_norm = 1}}`.
struct OptimizerOptions {
  /// A group that matches no parameter is an error at the next step.
  std::vector<ParameterGroup> groups{};
  /// Scales all gradients by one factor, so that their global L2 norm is at most `clip_norm`.
  std::optional<double> clip_norm{};
  /// Then clamps each element to ±`clip_value`.
  std::optional<double> clip_value{};
};

/// Updates parameters from their gradients. This class implements the learning rate, groups, clipping, per-parameter
/// state and serialization. A derived class implements `name` and `update`.
class Optimizer {
 public:
  /// The state of one parameter, which `state_dict` saves.
  struct State {
    Tensor weight;
    Index updates = 0;
    Tensors slots{};
    std::vector<double> scalars{};
    /// The weight and the slots are known to be far from overflow: their squares are finite. Not saved.
    bool is_bounded = false;

    /// Initially zeros in the memory layout of `weight`. The first access to a higher index invalidates the reference.
    Tensor& slot(std::size_t index);
    /// The same for a scalar.
    double& scalar(std::size_t index);
  };

  /// The arguments of one parameter's update.
  struct Update {
    State& state;
    const Tensor& gradient;  ///< Clipped, and in the memory layout of the weight.
    double lr;               ///< Includes the schedule's factor and the group's `lr_scale`.
    double weight_decay;
    Index t;  ///< This parameter's update count, including this update.
    const Parameter& parameter;
    const Parameters& parameters;  ///< All parameters of the step.
  };

  /// The purpose of the next forward pass.
  enum class Phase : bool { training, evaluation };

  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  virtual std::string name() const = 0;
  /// The rule's options, which must match the checkpoint's when a run resumes.
  virtual optim::Settings settings() const { return {}; }

  /// Whether the rule assumes the same loss function in every step. `fit` then defaults to one batch of all samples.
  virtual bool needs_deterministic_loss() const { return false; }

  /// Updates each parameter that has a gradient and is not frozen, at the learning rate `lr() * factor`.
  /// Throws NonFinite, with nothing changed, if a gradient is not finite or so large that the update overflows. An
  /// update that is not finite for another reason is detected only afterward, and throws a plain Error.
  void step(const Parameters& parameters, const Gradients& gradients, double factor = 1);

  /// Computes `loss()`, differentiates it and updates `parameters`. Returns the loss before the update.
  /// Every optimizer supports this overload.
  double step(const Parameters& parameters, FunctionRef<Tensor()> loss, double factor = 1);

  /// Takes a step from `evaluation`. Rules that call `evaluate` at other weights, such as a line search, override it.
  virtual void advance(const Parameters& parameters, const Evaluation& evaluation, FunctionRef<Evaluation()> evaluate,
                       double factor);

  /// Calls `advance` with the checks of `step` before and after it. Each gradient is checked once.
  void advance_checked(const Parameters& parameters, const Evaluation& evaluation, FunctionRef<Evaluation()> evaluate,
                       double factor);

  /// For rules whose training and evaluation weights differ. Enter `training` before the forward pass of each step.
  /// A step ends in `evaluation`, so that phase must be entered explicitly only after an aborted step.
  virtual void enter(Phase /*phase*/, const Parameters& /*parameters*/) {}

  double lr() const { return lr_; }
  void set_lr(double lr);

  const OptimizerOptions& options() const { return options_; }
  /// Replaces the groups and the clipping, at any point in a run.
  void configure(OptimizerOptions options);

  /// Returns a copy of the state, keyed by the names in `parameters`: `0.weight.step`, `0.weight.slot0`, ...
  /// It includes the learning rate and no other option.
  virtual StateDict state_dict(const Parameters& parameters) const;
  /// Replaces the state, or throws and changes nothing.
  virtual void load_state_dict(const Parameters& parameters, const StateDict& state);

 protected:
  /// A parameter's state and its resolved group options.
  struct ParameterState : State {
    double lr_scale = 1;
    double weight_decay = 0;
    bool frozen = false;
    bool groups_applied = false;
    Index last_step_id = 0;  // detects a parameter that is listed twice
  };

  /// A parameter that this step updates.
  struct ParameterUpdate {
    const Parameter* parameter;
    ParameterState* state;
    const Tensor* gradient;
  };

  /// `name` appears in the error messages for invalid options.
  Optimizer(std::string_view name, double lr, double weight_decay, OptimizerOptions options);

  virtual void update(const Update& update) = 0;

  /// Whether `update` writes only through `optim::for_each_element`, which checks its results. If not, `step` does.
  virtual bool is_elementwise() const { return false; }

  /// Validates a step's arguments and returns the parameters to update. The span is valid until the next call.
  std::span<const ParameterUpdate> begin_step(const Parameters& parameters, const Gradients& gradients, double factor);

  /// Creates the state on first use, which invalidates references to the states of other parameters.
  ParameterState& get_parameter_state(const Parameter& parameter);
  std::span<ParameterState> parameter_states() { return states_; }

 private:
  std::size_t find_state(const Tensor& weight, std::size_t hint) const;
  void rebuild_state_indices();
  void apply_groups(const Parameter& parameter, ParameterState& state) const;
  void apply_updates(std::span<const ParameterUpdate> pending_updates, const Parameters& parameters, double factor);

  double lr_;
  double weight_decay_;
  OptimizerOptions options_;
  bool groups_checked_ = false;
  Index step_id_ = 0;
  std::size_t next_state_index_ = 0;
  std::vector<ParameterState> states_;
  std::unordered_map<const detail::Node*, std::size_t> state_indices_;
  std::vector<ParameterUpdate> pending_updates_;
  const Gradients* bounded_gradients_ = nullptr;  // checked by `advance_checked`, and not yet applied by `step`
};

}  // namespace luge
