#include "mpi/mpi_support.hpp"

TEST_CASE("Trainer::measure: streamed and whole-dataset metrics match one rank's, with the default batch size") {
  for (const Index sample_count : {2, 9, 700}) {
    check_matches_single_process(
        [&] {
          nn::Sequential model{nn::Linear{5, 1}, nn::Sigmoid{}};
          const data::InMemory dataset{randn({sample_count, 5}), cast(arange(sample_count) < 2, f32)};
          const auto error_rate = [](const Tensor& a, const Tensor& b) { return 1 - metrics::accuracy(a, b); };
          Trainer trainer{model, loss::MSE{}, optim::SGD{}};
          StateDict result{{"outputs", trainer.predict(dataset)}, {"confusion", trainer.confusion_matrix(dataset)}};
          for (const auto& [name, score] :
               trainer.measure(dataset, {{"f1", metrics::f1}, {"r2", metrics::r2}, {"error", error_rate}}))
            result.push_back({name, make_doubles({}, {score})});
          return result;
        },
        1e-12);
  }
}
