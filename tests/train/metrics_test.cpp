#include <cmath>

#include "support/support.hpp"

namespace {

using doctest::Approx;

// Class 3 never occurs.
const Tensor true_labels = make_labels({0, 0, 0, 1, 1, 2});
const Tensor logits = one_hot(make_labels({0, 0, 1, 1, 0, 1}), 4);

}  // namespace

TEST_CASE("metrics: classification scores match a known confusion matrix") {
  const Tensor matrix = metrics::confusion_matrix(logits, true_labels);
  CHECK(is_bitwise_equal(matrix, make_doubles({4, 4}, {2, 1, 0, 0, 1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0})));
  CHECK(metrics::accuracy(logits, true_labels) == 0.5);
  CHECK(metrics::precision(logits, true_labels) == Approx((2.0 / 3 + 1.0 / 3 + 0) / 3));
  CHECK(metrics::recall(logits, true_labels) == Approx((2.0 / 3 + 0.5 + 0) / 3));
  CHECK(metrics::f1(logits, true_labels) == Approx((2.0 / 3 + 0.4 + 0) / 3));
  CHECK(metrics::class_scores(matrix)[1].f1 == Approx(0.4));
  CHECK(metrics::class_scores(matrix)[1].support == 2);

  const Tensor scores = make_doubles({5, 1}, {2, 1, 3, -1, 0}), binary = make_doubles({5}, {1, 0, 0, 1, 0});
  CHECK(metrics::precision(scores, binary) == Approx(1.0 / 3));
  CHECK(metrics::recall(scores, binary) == 0.5);
  CHECK(metrics::f1(scores, binary) == Approx(0.4));
  CHECK(metrics::recall(scores, binary > 0) == 0.5);
}

TEST_CASE("metrics::top_k: ties go to the lowest index, and top-1 equals accuracy") {
  CHECK(metrics::top_k(2)(zeros({4, 4}), make_labels({0, 1, 2, 3})) == 0.5);
  CHECK(metrics::top_k(2)(make_doubles({2, 3}, {1, 3, 2, 1, 3, 2}), make_labels({0, 2})) == 0.5);
  CHECK(metrics::top_k(9)(logits, true_labels) == 1);
  seed(1);
  const Tensor sequences = cast(randint(0, 3, {7, 5, 6}), f32), targets = randint(0, 5, {7, 6});
  CHECK(metrics::top_k(1)(sequences, targets) == metrics::accuracy(sequences, targets));
  CHECK_THROWS_ERROR(metrics::top_k(0), "k must");
}

TEST_CASE("metrics: mae, rmse and r2 match known values") {
  const Tensor output = make_doubles({4, 1}, {2.5, 0, 2, 8}), target = make_doubles({4}, {3, -0.5, 2, 7});
  CHECK(metrics::mae(output, target) == 0.5);
  CHECK(metrics::rmse(output, target) == Approx(std::sqrt(1.5 / 4)));
  CHECK(metrics::r2(output, target) == Approx(1 - 1.5 / 29.1875));
  CHECK(metrics::r2(output + 1e9, target + 1e9) == Approx(1 - 1.5 / 29.1875));
  CHECK(metrics::r2(make_doubles({2, 2}, {0, 5, 2, 5}), make_doubles({2, 2}, {0, 0, 2, 10})) == 0.5);
  CHECK(metrics::r2(full({3}, 0.1), full({3}, 0.1)) == 1);
  CHECK(metrics::r2(full({3}, 0.2), full({3}, 0.1)) == 0);
  CHECK(std::isnan(metrics::r2(full({3}, NAN), full({3}, 0.1))));
}

TEST_CASE("metrics: a sample of weight 2 counts as two samples") {
  seed(4);
  const Tensor output = randn({5, 3, 4}), classes = randint(0, 3, {5, 4}), numbers = randn({5, 3, 4});
  const Tensor weights = make_doubles({5}, {0, 2, 1, 3, 1}), rows = make_labels({1, 1, 2, 3, 3, 3, 4});
  const auto check = [&](const Metric& metric, const Tensor& target) {
    CHECK(metric(output, target, weights) ==
          Approx(metric(index_select(output, 0, rows), index_select(target, 0, rows))).epsilon(1e-12));
  };
  for (const Metric& metric : std::initializer_list<Metric>{metrics::accuracy, metrics::top_k(2), metrics::precision,
                                                            metrics::recall, metrics::f1})
    check(metric, classes);
  for (const auto metric : {metrics::mae, metrics::rmse, metrics::r2}) check(metric, numbers);
  CHECK(sum(metrics::confusion_matrix(output, classes, weights)).item() == 28);
}

TEST_CASE("Trainer::evaluate: passes sample weights to a metric, and rejects one that takes none") {
  nn::Sequential model{nn::Flatten{}};
  Trainer trainer{model, loss::CrossEntropy{}, optim::SGD{}};
  trainer.set_evaluation_batch_size(4);
  const data::InMemory weighted{Batch{logits, true_labels, make_doubles({6}, {5, 1, 1, 1, 1, 1})}};
  CHECK(trainer.evaluate(weighted, metrics::accuracy) == Approx(0.7));
  CHECK(sum(trainer.confusion_matrix(weighted)).item() == 10);
  const auto count_rows = [](const Tensor& output, const Tensor&) { return output.size(0); };
  CHECK(trainer.evaluate(data::InMemory{logits, true_labels}, count_rows) == 6);
  CHECK_THROWS_ERROR(trainer.evaluate(weighted, count_rows), "weights");
}

TEST_CASE("metrics: reject invalid inputs, except for ignored labels") {
  const Tensor padded = make_labels({0, -100, 0, 1, -100, -100});
  CHECK(metrics::ignoring(-100, metrics::accuracy)(logits, padded) == Approx(2.0 / 3));
  CHECK_THROWS_ERROR(metrics::accuracy(logits, padded), "label -100", "[0, 4)");
  CHECK_THROWS_ERROR(metrics::f1(logits * NAN, true_labels), "f1", "NaN");
  CHECK_THROWS_ERROR(metrics::recall(logits, true_labels + 0.5), "integers");
  CHECK_THROWS_ERROR(metrics::accuracy(logits, true_labels, zeros({6})), "weight 0");
  CHECK_THROWS_ERROR(metrics::accuracy(logits, true_labels, ones({5})), "[5]", "[6]");
  CHECK_THROWS_ERROR(metrics::mae(zeros({2, 3}), zeros({3, 2})), "[2, 3]", "[3, 2]");
}
