// Data-parallel training matches single-process training.
#include "mpi/mpi_support.hpp"

namespace {

// Runs `fit`, and returns the final weights and each epoch's loss.
StateDict fit_and_snapshot(nn::Module& model, Objective loss, Owned<Optimizer> optimizer, const Batch& data,
                           FitOptions options) {
  Trainer trainer{model, std::move(loss), std::move(optimizer)};
  options.quiet = true;
  const History history = trainer.fit(data::InMemory{data}, options);
  StateDict result = take_snapshot(model);
  for (const EpochRecord& record : history)
    result.push_back({fmt::format("epoch {}", record.epoch), make_doubles({2}, {record.loss, 1.0 * record.step})});
  return result;
}

// 50 steps. The last batch of each epoch has one row, which leaves the other ranks with none.
const FitOptions fifty_steps{.epochs = 10, .batch_size = 7};
constexpr Index row_count = 29;

}  // namespace

TEST_CASE("Trainer::fit: 50 steps match one rank, with each optimizer and with gradient clipping") {
  for (const std::string name : {"sgd", "momentum", "adam", "adamw"}) {
    CAPTURE(name);
    check_matches_single_process([&] {
      nn::Sequential model = make_network();
      return fit_and_snapshot(model, loss::CrossEntropy{}, optim::make(name, {.lr = 0.01}), make_batch(row_count),
                              fifty_steps);
    });
  }
  check_matches_single_process([] {
    nn::Sequential model = make_network();
    return fit_and_snapshot(model, loss::CrossEntropy{}, optim::SGD{{.lr = 0.5}, {.clip_norm = 0.1}},
                            make_batch(row_count), fifty_steps);
  });
}

TEST_CASE("all-reduce: convolution weights, which are not row-major, match one rank") {
  check_matches_single_process([] {
    nn::Sequential model{nn::Conv2d{2, 4, {.kernel = 3}}, nn::Tanh{}, nn::Flatten{}, nn::Linear{36, 3}};
    const Batch data{randn({row_count, 2, 5, 5}), randint(0, 3, {row_count})};
    return fit_and_snapshot(model, loss::CrossEntropy{}, optim::SGD{{.lr = 0.1}}, data, fifty_steps);
  });
}

TEST_CASE("all-reduce: a multi-message gradient matches one rank") {
  check_matches_single_process([] {
    nn::Sequential model{nn::Linear{5, 331}, nn::Tanh{}, nn::Linear{331, 307}, nn::Tanh{}, nn::Linear{307, 3}};
    return fit_and_snapshot(model, loss::CrossEntropy{}, optim::SGD{{.lr = 0.1}}, make_batch(row_count),
                            {.batch_size = 7});
  });
}

TEST_CASE("Trainer::fit: class weights, ignored labels, sample weights and gradient accumulation match one rank") {
  for (const Index accumulate : {1, 3}) {
    for (const bool weighted : {false, true}) {
      CAPTURE(accumulate);
      CAPTURE(weighted);
      check_matches_single_process([&] {
        nn::Sequential model = make_network();
        Batch data = make_batch(row_count);
        if (weighted) data.weight = rand({row_count});
        // A third of the labels are ignored, so some shards and some entire batches have zero weight.
        const loss::CrossEntropy loss{{.weight = tensor<float>({3}, {0.2, 1, 5}), .ignore_index = 1}};
        return fit_and_snapshot(model, loss, optim::Momentum{{.lr = 0.1}}, data,
                                {.epochs = 10, .batch_size = 4, .accumulate = accumulate});
      });
    }
  }
}

TEST_CASE("all-reduce: a parameter unused on some ranks is averaged, and one unused on all ranks is unchanged") {
  for (const Index accumulate : {1, 2}) {
    check_matches_single_process([&] {
      nn::Sequential experts{nn::Linear{5, 1}, nn::Linear{5, 1}, nn::Linear{5, 1}, nn::Linear{5, 1}};
      const auto compute_routed_loss = [&](const Batch& batch) {
        Tensors losses;
        for (Index row = 0; row < batch.size(); ++row) {
          const auto expert = static_cast<Index>(select(batch.target, 0, row).item());
          losses.push_back(sum(square(experts[expert](slice(batch.input, 0, row, row + 1)) - 1)));
        }
        return stack(losses);
      };
      // Weight decay would change a parameter that received a zero gradient.
      return fit_and_snapshot(experts, compute_routed_loss, optim::Momentum{{.lr = 0.05, .weight_decay = 0.1}},
                              make_batch(row_count), {.epochs = 5, .batch_size = 4, .accumulate = accumulate});
    });
  }
}

TEST_CASE("LBFGS: the line search evaluates the global batch") {
  check_matches_single_process(
      [] {
        nn::Sequential model = make_network();
        model.to(f64);
        Batch data = make_batch(row_count);
        data.input = cast(data.input, f64);
        return fit_and_snapshot(model, loss::CrossEntropy{}, optim::LBFGS{{.iterations = 4}}, data, {.epochs = 3});
      },
      1e-9);
}

TEST_CASE("Trainer::step: a custom loop may pass global batches or shards, and may freeze and replace layers") {
  for (const bool use_shards : {false, true}) {
    check_matches_single_process([&] {
      nn::Sequential model = make_network();
      const data::InMemory dataset{make_batch(row_count)};
      Trainer trainer{model, loss::CrossEntropy{}, optim::SGD{{.lr = 0.1}}};
      const data::Share shard = use_shards ? data::Share{mpi::rank(), mpi::size()} : data::Share{};
      for (int epoch = 0; epoch < 10; ++epoch) {
        model[0].freeze(epoch == 3);
        if (epoch == 6) {
          const RandomState shared_state = random_state();
          seed(mpi::rank());
          dynamic_cast<nn::Linear&>(model[4]) = nn::Linear{8, 3};
          set_random_state(shared_state);
        }
        for (const Batch& batch :
             data::Loader{dataset, {.batch_size = 7, .random = next_random_stream(), .share = shard}})
          use_shards ? trainer.step_on_share(batch) : trainer.step(batch);
      }
      return take_snapshot(model);
    });
  }
}

TEST_CASE("Trainer::fit: ranks with different seeds use the weights and shuffle order of rank 0") {
  check_matches_single_process([] {
    const Batch data = make_batch(row_count);
    seed(100 + mpi::rank());
    nn::Sequential model = make_network();
    return fit_and_snapshot(model, loss::CrossEntropy{}, optim::SGD{{.lr = 0.1}}, data, fifty_steps);
  });
}

TEST_CASE("AverageWeights: predict on one rank does not leave the others training on averaged weights") {
  for (const int predicting_rank : {0, 1}) {
    check_matches_single_process([&] {
      nn::Sequential model = make_network();
      const Batch data = make_batch(row_count);
      Trainer trainer{model, loss::CrossEntropy{}, optim::SGD{{.lr = 0.1}}};
      trainer.add(callbacks::AverageWeights{{.beta = 0.5}});
      for (int step = 0; step < 5; ++step) trainer.step(data);
      if (mpi::rank() == predicting_rank) trainer.predict(data.input);
      trainer.fit(data::InMemory{data}, {.batch_size = 7, .quiet = true});
      return take_snapshot(model);
    });
  }
}

TEST_CASE("Trainer::fit: each rank reads only its own shard") {
  Index read_count = 0;
  const data::Samples counting_dataset{120, [&](Index) {
                                         ++read_count;
                                         return Batch{ones({1}, f64), ones({1}, f64)};
                                       }};
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  trainer.fit(counting_dataset, {.batch_size = 30, .quiet = true});
  trainer.set_evaluation_batch_size(4);
  trainer.evaluate(counting_dataset);
  CHECK(read_count == 2 * 120 / mpi::size());
}

TEST_CASE("Dropout: masks differ between ranks and steps, and the shared RNG state stays synchronized") {
  nn::Linear model = make_scalar_linear();
  Tensors masks;
  const auto compute_loss_with_dropout = [&](const Batch& batch) {
    masks.push_back(nn::Dropout{0.5}(ones({256})));
    return mean(model(batch.input));
  };
  Trainer trainer{model, compute_loss_with_dropout, optim::SGD{}};
  for (const Index sample_count : {6, 6, 1}) trainer.step(Batch{ones({sample_count, 1}, f64)});
  CHECK_FALSE(is_bitwise_equal(masks[0], masks[1]));
  for (int source_rank = 0; source_rank < mpi::size(); ++source_rank) {
    Tensor source_mask = masks[0];
    mpi::broadcast(source_mask, source_rank);
    CHECK(static_cast<bool>(is_bitwise_equal(masks[0], source_mask)) == (source_rank == mpi::rank()));
  }
  CHECK(is_equal_across_ranks({{"next", rand({4})}}));
}

TEST_CASE("mpi::Alone: sampling inside its scope leaves the shared RNG state unchanged") {
  seed(1);
  const Tensor expected = randperm(20);
  seed(1);
  if (is_last_rank()) {
    const mpi::Alone alone;
    randn({3});
  }
  CHECK(is_bitwise_equal(randperm(20), expected));
}

TEST_CASE("BatchNorm1d: running statistics cover the global batch, and are identical on all ranks") {
  seed(1);
  nn::Sequential model{nn::BatchNorm1d{5}, nn::Linear{5, 3}};
  Trainer trainer{model, loss::CrossEntropy{}, optim::SGD{}};
  const Batch batch = make_batch(2 * mpi::size() + 1);
  trainer.step(batch);
  CHECK(is_close(lookup(model.buffers(), "0.running_mean"), 0.1 * mean(batch.input, 0)));
  trainer.step(make_batch(1));
  CHECK(lookup(model.buffers(), "0.num_batches_tracked").item() == 2);
  CHECK(is_equal_across_ranks(take_snapshot(model)));
}

TEST_CASE("Trainer::measure: scores and predictions on every rank match one rank") {
  for (const Index sample_count : {3, 29}) {
    check_matches_single_process(
        [&] {
          nn::Sequential model = make_network();
          Batch data = make_batch(sample_count);
          data.weight = rand({sample_count});
          const data::InMemory dataset{data};
          Trainer trainer{model, loss::CrossEntropy{}, optim::SGD{}};
          trainer.set_evaluation_batch_size(4);
          StateDict result{{"outputs", trainer.predict(dataset)}, {"confusion", trainer.confusion_matrix(dataset)}};
          for (const auto& [name, score] : trainer.measure(dataset, {{"f1", metrics::f1}}))
            result.push_back({name, make_doubles({}, {score})});
          return result;
        },
        1e-14);
  }
}
