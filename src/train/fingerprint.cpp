#include "train/fingerprint.hpp"

#include <algorithm>
#include <cmath>

#include "autograd/tensor_internal.hpp"
#include "core/scope_exit.hpp"

namespace luge {
namespace {

using Projection = DataFingerprint::Projection;

constexpr std::array projection_names{"inputs", "targets", "sample weights", "rows that the option order selects"};

void add_value(Projection& projection, double value, double coefficient) {
  if (!(std::abs(value) < 1e30)) value = std::isnan(value) ? 0.618 : std::copysign(1.618, value);
  projection.value += value * coefficient;
  projection.sum_of_squares += value * value;
}

// Returns the row's size in bytes.
Index add_row(DataFingerprint& fingerprint, const Dataset& dataset, Index row) {
  set_random_state({.seed = static_cast<std::uint64_t>(row)});
  const Batch batch = dataset.batch({&row, 1});
  const RandomStream coefficients = RandomStream{}.fork(row);
  Index index = 0;
  const auto add_tensor = [&](const Tensor& x, Projection& projection) {
    if (!x.defined()) return;
    for (const double value : x.to_vector<double>())
      add_value(projection, value, 0.5 + coefficients.uniform<double>(index++));
  };
  add_tensor(batch.input, fingerprint.projections[0]);
  for (const Tensor& extra : batch.extras) add_tensor(extra, fingerprint.projections[0]);
  add_tensor(batch.target, fingerprint.projections[1]);
  add_tensor(batch.weight, fingerprint.projections[2]);
  return 4 * index;
}

}  // namespace

std::string DataFingerprint::list_differences(const DataFingerprint& current) const {
  if (sample_count == 0 || current.sample_count == 0) return "";
  if (sample_count != current.sample_count)
    return fmt::format("\n  the number of samples: {} in the checkpoint, {} here", sample_count, current.sample_count);
  std::string lines;
  for (std::size_t i = 0; i < projections.size(); ++i) {
    const Projection &saved = projections[i], &actual = current.projections[i];
    if (std::abs(saved.value - actual.value) > 2e-6 * std::sqrt(std::max(saved.sum_of_squares, actual.sum_of_squares)))
      lines += fmt::format("\n  the data set: its {} differ", projection_names[i]);
  }
  return lines;
}

DataFingerprint compute_fingerprint(const Dataset& dataset, const std::function<std::vector<Index>(Index)>& order) {
  const ScopeExit restore_random_state{[previous = random_state()] { set_random_state(previous); }};
  const Index size = dataset.size();
  DataFingerprint zero{.sample_count = static_cast<double>(size)};
  zero.projections.fill({.value = 0, .sum_of_squares = 0});

  std::vector<Index> visited_rows;
  const auto project = [&](Index row_count) {
    DataFingerprint fingerprint = zero;
    if (order) {
      set_random_state({});
      visited_rows = order(0);
      std::erase_if(visited_rows, [&](Index row) { return row < 0 || row >= size; });  // the Loader reports these
      std::ranges::sort(visited_rows);
      for (const Index row : visited_rows)
        add_value(fingerprint.projections[3], 1, RandomStream{}.uniform<double>(row));
    }
    const Index total = order ? std::ssize(visited_rows) : size, count = std::min(row_count, total);
    Index byte_count = 1;
    for (Index i = 0; i < count; ++i) {
      // The offset avoids sampling one phase of data that repeat, such as interleaved classes.
      const Index stride = total / count, index = i * total / count + RandomStream{}.below(i, stride);
      byte_count += add_row(fingerprint, dataset, order ? visited_rows[index] : index);
    }
    return std::pair(fingerprint, byte_count);
  };

  const DataFingerprint unknown{.sample_count = zero.sample_count};
  try {
    const auto [first, byte_count] = project(2);
    if (!first.list_differences(project(2).first).empty()) return unknown;
    // A data set that prefetches is slow to read.
    return project(dataset.prefetch() > 0 ? 16 : std::clamp<Index>((Index{8} << 20) / byte_count, 16, 1024)).first;
  } catch (const Error&) {
    return unknown;  // the batch that holds the invalid row reports it
  }
}

DataFingerprint compute_fingerprint(const Parameters& parameters) {
  DataFingerprint fingerprint{.sample_count = 1};
  Projection& projection = fingerprint.projections[0] = {.value = 0, .sum_of_squares = 0};
  Index index = 0;
  for (const auto& [name, value] : parameters) {
    for (const double element : internal::make_view(value, {std::min<Index>(value.numel(), 64)}).to_vector<double>())
      add_value(projection, element, 0.5 + RandomStream{}.uniform<double>(index++));
  }
  return fingerprint;
}

Index hash_weights(const Parameters& parameters) {
  RandomStream hash;
  for (const auto& [name, value] : parameters)
    hash = hash.fork(std::hash<std::string_view>{}(internal::get_byte_view(value)));
  return static_cast<Index>(hash.key >> 2);
}

}  // namespace luge
