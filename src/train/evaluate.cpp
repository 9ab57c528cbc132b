// Evaluation and prediction.
#include <numeric>

#include <luge/data/loader.hpp>
#include <luge/nn/predict.hpp>
#include <luge/ops/arithmetic.hpp>

#include "autograd/result_sizes.hpp"
#include "mpi/collectives.hpp"
#include "ops/probability_scope.hpp"
#include "train/class_labels.hpp"
#include "train/data_parallel.hpp"
#include "train/metric_scope.hpp"
#include "train/row_buffer.hpp"
#include "train/trainer_impl.hpp"
#include "train/zero_weights.hpp"

namespace luge {
namespace {

// Larger batches are no faster, and neither are ones whose tensors exceed the byte limit.
constexpr Index max_default_batch_size = 256;
constexpr Index max_tensor_bytes = Index{8} << 20;
constexpr Index untrained_batch_size = 8;

// The default size of the batches after a first one of `sample_count` samples, which is as large as training's.
// It depends on shapes only, so a resumed run evaluates the same batches.
Index choose_batch_size(Index sample_count, const ResultSizeScope& sizes) {
  // Without a tape, a few tensors are alive at a time.
  const Index byte_count = std::max({sizes.largest_bytes, sizes.recorded_bytes / 4, Index{1}});
  return std::max(sample_count, std::min(max_tensor_bytes * sample_count / byte_count, max_default_batch_size));
}

// Calls `visit` with each rank's tensor, in rank order. `local_tensor` may be undefined.
void for_each_rank(const Tensor& local_tensor, const auto& visit) {
  for (int rank = 0; rank < mpi::size(); ++rank) {
    Tensor part = local_tensor;
    mpi::synchronize_ranks("gather the results of an evaluation");
    mpi::broadcast(part, rank);
    if (part.defined()) visit(part);
  }
}

struct EvaluationRequest {
  bool needs_loss = false;
  bool needs_outputs = false;
  bool needs_confusion_matrix = false;
  Metrics metrics{};
};

struct EvaluationResult {
  WeightedMean loss{};
  Tensor outputs{}, confusion_matrix{};
  Scores scores{};
};

// One pass over a data set. Each rank evaluates consecutive whole batches, so the outputs match a single process's.
class EvaluationPass {
 public:
  EvaluationPass(Trainer::Impl& impl, const Dataset& dataset, EvaluationRequest request)
      : impl_(impl),
        request_(std::move(request)),
        needs_targets_(request_.needs_confusion_matrix || !request_.metrics.empty()),
        keeps_targets_(std::ranges::any_of(request_.metrics,
                                           [](const auto& entry) { return entry.second.get_streaming() == nullptr; })),
        // A prediction needs no labels, so it accepts samples of unknown classes.
        dataset_(dataset, request_.needs_outputs && !impl.objective.sees_whole_batch() ? std::vector<std::string>{}
                                                                                       : impl.state.class_names) {}

  EvaluationResult compute_result() && {
    if (mpi::size() == 1) {
      evaluate_shard();
    } else {
      result_.loss = run_with_rank_rng([&] {
                       evaluate_shard();
                       return std::pair(std::string("sum the losses of an evaluation"), LossAccumulator{result_.loss});
                     }).loss;
      merge_ranks();
    }
    result_.outputs = outputs_.get_tensor();
    const Tensor targets = targets_.get_tensor();
    const metrics::TargetScope target_scope(impl_.objective.get_loss(), targets);
    for (const auto& [name, metric] : request_.metrics) {
      const metrics::Streaming* streaming = metric.get_streaming();
      if (streaming == nullptr) track_probabilities(result_.outputs);
      result_.scores[name] = streaming != nullptr ? streaming->finish(summaries_[name])
                                                  : metric(result_.outputs, targets, weights_.get_tensor());
    }
    return std::move(result_);
  }

 private:
  bool keeps_outputs() const { return request_.needs_outputs || keeps_targets_; }

  data::Loader make_loader(Index first_row, Index end_row, Index batch_size) const {
    std::vector<Index> rows(std::max<Index>(0, end_row - first_row));
    std::ranges::iota(rows, first_row);
    return data::Loader(dataset_, {.batch_size = batch_size, .order = std::move(rows)});
  }

  void evaluate_shard() {
    std::optional<ModeRestorer> modes;
    if (impl_.objective.sees_whole_batch()) {  // it may call `grad`, which nn::Inference would prevent
      modes.emplace(impl_.model);
      impl_.model.eval();
    }
    const Index sample_count = dataset_.size();
    const std::string purpose =
        fmt::format("evaluate {} samples in batches of {}", sample_count,
                    impl_.evaluation_batch_size.transform([](Index size) { return std::to_string(size); })
                        .value_or("the default size"));
    mpi::synchronize_ranks(purpose);
    const auto [first_row, batch_size] =
        impl_.evaluation_batch_size ? std::pair(Index{0}, *impl_.evaluation_batch_size) : measure_first_batch();
    if (first_row > 0 && first_row == sample_count) return;
    const data::Loader batches = make_loader(first_row, sample_count, batch_size);
    const auto [first, last] = data::Share{mpi::rank(), mpi::size()}.of(batches.size());
    for (auto next = batches.from(first).begin(); next.position < last; ++next) {
      const Batch batch = *next;
      add_batch(batch, run_batch(batch));
    }
  }

  // Rank 0 evaluates a batch of training's size. Returns the first row that remains, and the batch size from there on.
  std::pair<Index, Index> measure_first_batch() {
    const Index sample_count = dataset_.size(), training_batch_size = impl_.state.forward_batch_size;
    Index first_row = 0, batch_size = training_batch_size > 0 ? training_batch_size : untrained_batch_size;
    if (mpi::rank() == 0 && batch_size < std::min(sample_count, max_default_batch_size)) {
      const Batch batch = make_loader(0, batch_size, batch_size)[0];
      const ResultSizeScope sizes;
      ResultSizeScope::add_result(batch.input);
      const Outcome outcome = run_batch(batch);
      batch_size = choose_batch_size(batch.size(), sizes);
      // A set that pads each batch to its longest sample has outputs of one shape only as a single batch.
      if (!keeps_outputs() || batch_size < sample_count) {
        add_batch(batch, outcome);
        first_row = batch.size();
      }
    }
    const mpi::SyncPayload chosen = mpi::synchronize_ranks(
        "choose the evaluation batch size", {static_cast<double>(first_row), static_cast<double>(batch_size)})[0];
    return {static_cast<Index>(chosen[0]), static_cast<Index>(chosen[1])};
  }

  Outcome run_batch(const Batch& batch) const {
    require(!needs_targets_ || batch.target.defined(), "the data set has no targets");
    const bool sees_whole_batch = impl_.objective.sees_whole_batch();
    Outcome outcome;
    if (request_.needs_loss || sees_whole_batch) outcome = impl_.objective.evaluate_for_inference(impl_.layer, batch);
    if (outcome.output.defined() || !(needs_targets_ || request_.needs_outputs)) return outcome;
    require(
        impl_.layer != nullptr,
        "the model is not a nn::Layer, so the loss function must provide the output: return Outcome{{loss, output}}");
    require(batch.extras.empty() || !sees_whole_batch,
            "the batch has extras, so the loss function must provide the output: return Outcome{{loss, output}}");
    const nn::Inference inference;
    outcome.output =
        (*impl_.layer)(needs_targets_ ? ZeroWeightMask(batch.weight).clean_input(batch.input) : batch.input);
    return outcome;
  }

  void add_batch(const Batch& batch, const Outcome& outcome) {
    if (request_.needs_loss) result_.loss.add(outcome.loss.item(), *outcome.weight);
    if (!outcome.output.defined()) return;
    const Tensor output = detach(outcome.output);
    is_probability_ = ProbabilityScope::find_source(output) != nullptr;
    const auto append = [&](RowBuffer& buffer, const char* name, const Tensor& part) {
      const bool is_per_sample = part.rank() > 0 && part.size(0) == batch.size();
      buffer.append(name, part, is_per_sample ? ceil_div(dataset_.size(), mpi::size()) : 0);
    };
    if (keeps_outputs()) append(outputs_, "outputs", output);
    if (keeps_targets_) {
      append(targets_, "targets", batch.target);
      if (batch.weight.defined()) append(weights_, "weights", batch.weight);
    }
    const metrics::TargetScope target_scope(impl_.objective.get_loss(), batch.target);
    if (request_.needs_confusion_matrix)
      metrics::add_to_confusion_matrix(result_.confusion_matrix, output, batch.target, batch.weight);
    for (const auto& [name, metric] : request_.metrics) {
      track_probabilities(output);
      if (const metrics::Streaming* streaming = metric.get_streaming())
        merge_summary(name, streaming->summarize(output, batch.target, batch.weight));
    }
  }

  // Before each metric, since a user-defined one may compute a sigmoid of its own.
  void track_probabilities(const Tensor& output) const {
    if (is_probability_) ProbabilityScope::track_result("Sigmoid", output);
  }

  void merge_summary(const std::string& name, const Tensor& summary) {
    require(summary.defined(), "metrics::Streaming: `summarize` returned an undefined tensor");
    Tensor& total = summaries_[name];
    total = total.defined() ? request_.metrics.at(name).get_streaming()->merge(total, detach(summary))
                            : clone(detach(summary));
  }

  // All-gathers the results, and merges them in rank order so that they are bitwise identical on every rank.
  void merge_ranks() {
    mpi::synchronize_ranks(fmt::format("merge {} metrics", request_.metrics.size()));
    mpi::broadcast(is_probability_);
    for (RowBuffer* buffer : {&outputs_, &targets_, &weights_}) {
      if (!keeps_outputs()) break;
      for_each_rank(std::exchange(*buffer, {}).get_tensor(), [&](const Tensor& part) {
        buffer->append("outputs and targets", part, std::min(dataset_.size(), part.size(0) * mpi::size()));
      });
    }
    if (Tensor& matrix = result_.confusion_matrix; request_.needs_confusion_matrix) {
      for_each_rank(std::exchange(matrix, {}),
                    [&](const Tensor& part) { matrix = matrix.defined() ? matrix + part : part; });
    }
    for (const auto& [name, metric] : request_.metrics)
      for_each_rank(std::exchange(summaries_[name], {}), [&](const Tensor& part) { merge_summary(name, part); });
  }

  Trainer::Impl& impl_;
  EvaluationRequest request_;
  bool needs_targets_;
  bool keeps_targets_;  // for a metric of the whole set
  RelabeledDataset dataset_;
  ProbabilityScope probability_scope_;  // the metrics consult it
  bool is_probability_ = false;         // of the model's outputs
  RowBuffer outputs_, targets_, weights_;
  std::map<std::string, Tensor> summaries_;
  EvaluationResult result_;
};

// Between two steps of `fit`, a callback must find the same weights in the model whether or not it has evaluated.
auto run_in_evaluation_phase(Trainer& trainer, const auto& function) {
  Trainer::Impl& impl = get_impl(trainer);
  const Phase previous = impl.state.phase;
  impl.set_phase(trainer, Phase::evaluation);
  auto result = function();
  if (impl.fit_options != nullptr && !impl.count_custom_step) impl.set_phase(trainer, previous);
  return result;
}

EvaluationResult evaluate_dataset(Trainer& trainer, Trainer::Impl& impl, const Dataset& dataset,
                                  EvaluationRequest request) {
  EvaluationResult result;
  mpi::run_collective("end an evaluation", [&] {
    impl.require_model();
    impl.broadcast_model_state(trainer, true);
    result = run_in_evaluation_phase(
        trainer, [&] { return EvaluationPass(impl, dataset, std::move(request)).compute_result(); });
  });
  return result;
}

// The outputs for consecutive slices of `input`, or nothing if the model does not treat its first axis as samples.
std::optional<Tensor> predict_in_batches(const nn::Layer& model, const Tensor& input, Index batch_size, bool may_grow) {
  RowBuffer outputs;
  for (Index first_row = 0; first_row < input.size(0);) {
    const Tensor batch = slice(input, 0, first_row, first_row + batch_size);
    const ResultSizeScope sizes;
    Tensor output;
    try {
      output = nn::predict(model, batch);
    } catch (const Error&) {
      // Perhaps the model needs all rows. If not, the caller gets the error with the shape that it passed.
      if (first_row > 0) throw;
    }
    if (output.rank() == 0 || output.size(0) != batch.size(0)) return {};
    if (first_row == 0 && may_grow) batch_size = choose_batch_size(batch_size, sizes);
    outputs.append("outputs", output, input.size(0));
    first_row += batch.size(0);
  }
  return outputs.get_tensor();
}

}  // namespace

void Trainer::set_evaluation_batch_size(Index size) {
  require(size > 0, "set_evaluation_batch_size: size must be positive, got {}", size);
  impl_->evaluation_batch_size = size;
}

Tensor Trainer::predict(const Tensor& input) {
  require(impl_->layer != nullptr,
          "predict: the model is not a nn::Layer; call it under nn::Inference, or pass a data set");
  impl_->require_model();
  const Index training_batch_size = impl_->state.forward_batch_size;
  const Index batch_size =
      impl_->evaluation_batch_size.value_or(training_batch_size > 0 ? training_batch_size : max_default_batch_size);
  return run_in_evaluation_phase(*this, [&] {
    // An input of rank 1 may be a single sample.
    if (input.rank() > 1 && input.size(0) > batch_size && !is_tracing()) {
      if (auto output = predict_in_batches(*impl_->layer, detach(input), batch_size, !impl_->evaluation_batch_size))
        return *output;
    }
    return nn::predict(*impl_->layer, input);
  });
}

Tensor Trainer::predict(const Dataset& dataset) {
  return evaluate_dataset(*this, *impl_, dataset, {.needs_outputs = true}).outputs;
}

double Trainer::evaluate(const Dataset& dataset) {
  return evaluate_dataset(*this, *impl_, dataset, {.needs_loss = true}).loss.value();
}

double Trainer::evaluate(const Dataset& dataset, const Metric& metric) {
  return evaluate_dataset(*this, *impl_, dataset, {.metrics = {{"metric", metric}}}).scores.at("metric");
}

Scores Trainer::measure(const Dataset& dataset, const Metrics& metrics) {
  require(!metrics.contains("loss"), "measure: the metric name \"loss\" is reserved");
  EvaluationResult result = evaluate_dataset(*this, *impl_, dataset, {.needs_loss = true, .metrics = metrics});
  result.scores["loss"] = result.loss.value();
  return result.scores;
}

Tensor Trainer::confusion_matrix(const Dataset& dataset) {
  Tensor matrix = evaluate_dataset(*this, *impl_, dataset, {.needs_confusion_matrix = true}).confusion_matrix;
  metrics::require_weight("confusion_matrix", sum(matrix).item());
  return matrix;
}

}  // namespace luge
