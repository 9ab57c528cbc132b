#include <luge/data/dataset.hpp>
#include <luge/ops/index.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/elementwise.hpp"
#include "autograd/tensor_internal.hpp"

const std::vector<std::string>& luge::Dataset::class_names() const {
  static const std::vector<std::string> no_names;
  return no_names;
}

namespace luge::data {

Samples::Samples(Index count, std::function<Batch(Index)> get_sample)
    : count_(count), get_sample_(std::move(get_sample)) {
  require(count >= 0 && get_sample_, "Samples: expected count >= 0 and a non-empty function, got count {}", count);
}

Batch Samples::batch(std::span<const Index> rows) const {
  require(!rows.empty(), "Samples: a batch needs at least one row");
  Batch first_sample;
  std::vector<Tensors> fields;
  for (const Index row : rows) {
    require(row >= 0 && row < count_, "Samples: row {} is out of range [0, {})", row, count_);
    const Batch sample = get_sample_(row);
    if (fields.empty()) first_sample = sample;
    require(sample.input.defined() && sample.target.defined() == first_sample.target.defined() &&
                sample.weight.defined() == first_sample.weight.defined() &&
                sample.extras.size() == first_sample.extras.size(),
            "Samples: row {} has no input, or a different set of tensors than row {}", row, rows[0]);
    std::size_t field_index = 0;
    sample.map([&](const Tensor& x) {
      if (field_index == fields.size()) fields.emplace_back();
      Tensors& field_values = fields[field_index++];
      field_values.push_back(internal::is_uniquely_owned(x) ? x : clone(x));  // the function may reuse its buffer
      require(x.shape() == field_values[0].shape() && x.dtype() == field_values[0].dtype(),
              "Samples: row {} has {} {} where row {} has {} {}", row, x.dtype(), x.shape(), rows[0],
              field_values[0].dtype(), field_values[0].shape());
      return x;
    });
  }
  std::size_t field_index = 0;
  return first_sample.map([&](const Tensor&) { return stack(fields[field_index++]); });
}

InMemory::InMemory(const Batch& samples)
    : samples_(samples.map([](const Tensor& x) { return internal::ensure_layout(x); })) {
  require(samples.input.rank() > 0, "InMemory: the inputs need a first axis that indexes the samples, got a scalar");
  samples.map([&](const Tensor& x) {
    require(x.rank() > 0 && x.size(0) == size(),
            "InMemory: inputs of shape {} and a target, weight or extra of shape {} differ in their number of samples",
            samples.input.shape(), x.shape());
    return x;
  });
}

Batch InMemory::batch(std::span<const Index> rows) const {
  const Tensor indices = tensor({rows.size()}, rows);
  return samples_.map([&](const Tensor& x) { return index_select(x, 0, indices); });
}

Images::Images(const Tensor& pixels, const Tensor& labels)
    : bytes_(pixels, labels), labels_(labels), image_shape_(pixels.shape().erased(0)) {
  require(pixels.dtype() == u8 && pixels.rank() == 4, "Images: expected uint8 [n, channels, height, width], got {} {}",
          pixels.dtype(), pixels.shape());
  require(labels.dtype() == i64 && labels.rank() == 1, "Images: expected int64 labels [n], got {} {}", labels.dtype(),
          labels.shape());
  if (labels.numel() > 0) classes_ = static_cast<Index>(max(labels).item()) + 1;
}

Batch Images::batch(std::span<const Index> rows) const {
  Batch samples = bytes_.batch(rows);
  samples.input = internal::map<std::uint8_t>(
      "Images", [](std::uint8_t pixel) { return static_cast<float>(pixel) / 255; }, samples.input);
  return samples;
}

}  // namespace luge::data
