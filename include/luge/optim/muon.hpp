#pragma once

#include <functional>

#include <luge/optim/optimizer.hpp>

namespace luge::optim {

struct MuonOptions {
  double lr = 1e-3;
  double beta = 0.95;
  double weight_decay = 0;  ///< Decoupled.
  bool nesterov = true;
  Index iterations = 5;  ///< Newton-Schulz iterations.
  /// Scales the update by 0.2 * sqrt(max(rows, columns)), to about the magnitude of AdamW's, so that one learning rate
  /// suits both. If false, by sqrt(max(1, rows / columns)), PyTorch's default.
  bool match_adamw = true;
  /// With `nesterov`, AdamW uses Nesterov momentum too, and both of its terms are bias-corrected, as in optax.
  bool bias_correction = false;
  /// AdamW's options. `eps` is also added to the norm of the momentum.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  /// Selects the parameters of rank 2 or more that are orthogonalized. By default all except embeddings, biases, norms
  /// and the output layer: the last one with `Role::matrix`, tied or not. Called once per parameter.
  std::function<bool(const Parameter&)> hidden{};
};

/// Approximately orthogonalized momentum for hidden matrices and convolution kernels; AdamW for the other parameters.
/// A kernel is treated as a matrix with one row per output channel.
class Muon final : public Optimizer {
 public:
  explicit Muon(MuonOptions rule = {}, OptimizerOptions options = {});

  std::string name() const override { return "Muon"; }
  Settings settings() const override { return describe(rule_); }

 private:
  void update(const Update& update) override;
  bool is_hidden(const Update& update);

  MuonOptions rule_;
  const Parameter* output_layer_ = nullptr;
  Index output_layer_step_id_ = 0;  // the step for which `output_layer_` is valid
};

}  // namespace luge::optim
