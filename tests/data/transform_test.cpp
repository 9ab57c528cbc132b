#include <cmath>
#include <set>

#include "support/support.hpp"

namespace {

// Returns the window of a zero-padded image at (`y_offset`, `x_offset`) from the image's top left corner.
std::vector<float> crop_window(const Tensor& image, Index y_offset, Index x_offset) {
  const std::vector<float> pixels = image.to_vector<float>();
  const Index height = image.size(1);
  const Index width = image.size(2);
  std::vector<float> result(pixels.size());
  for (Index index = 0; index < image.numel(); ++index) {
    const Index y = index / width % height + y_offset;
    const Index x = index % width + x_offset;
    if (y >= 0 && y < height && x >= 0 && x < width) result[index] = pixels[index + y_offset * width + x_offset];
  }
  return result;
}

}  // namespace

TEST_CASE("random_flip: flips all channels of about half the images") {
  const Tensor image = reshape(arange(12.0), {1, 2, 2, 3});
  const Tensor mirrored = tensor<float>({2, 2, 3}, {2, 1, 0, 5, 4, 3, 8, 7, 6, 11, 10, 9});
  const Tensor result = data::random_flip().apply(broadcast_to(image, {400, 2, 2, 3}), {1});
  int flipped_count = 0;
  for (Index row = 0; row < 400; ++row) {
    const bool is_mirrored = static_cast<bool>(is_bitwise_equal(select(result, 0, row), mirrored));
    flipped_count += is_mirrored;
    CHECK((is_mirrored || is_bitwise_equal(select(result, 0, row), select(image, 0, 0))));
  }
  CHECK(std::abs(flipped_count - 200) < 40);  // four standard deviations
}

TEST_CASE("random_crop: returns a window of the padded image, and samples every window") {
  const Tensor image = reshape(arange(1.0, 25.0), {2, 3, 4});
  const Tensor result = data::random_crop(2).apply(broadcast_to(image, {400, 2, 3, 4}), {1});
  std::set<std::vector<float>> expected;
  std::set<std::vector<float>> actual;
  for (Index shift = 0; shift < 25; ++shift) expected.insert(crop_window(image, shift / 5 - 2, shift % 5 - 2));
  for (Index row = 0; row < 400; ++row) actual.insert(select(result, 0, row).to_vector<float>());
  CHECK(actual == expected);
  CHECK_THROWS_ERROR(data::random_crop(3).apply(result, {}), "padding of 3");
  CHECK_THROWS_ERROR(data::random_crop(1).apply(image, {}), "[2, 3, 4]");
}

TEST_CASE("normalize: uses each channel's statistics, in any memory layout") {
  const Tensor inputs = make_doubles({2, 3, 2}, {1, 3, 7, 7, 1e9, 1e9, 1, 3, 7, 7, 1e9 + 4, 1e9 + 4});
  const data::ChannelStatistics statistics = data::channel_statistics(data::InMemory{inputs});
  CHECK(statistics.mean == std::vector<double>{2, 7, 1e9 + 2});
  CHECK(statistics.deviation == std::vector<double>{1, 1, 2});
  const Tensor expected = make_doubles({2, 3, 2}, {-1, 1, 0, 0, -1, -1, -1, 1, 0, 0, 1, 1});
  const data::Transform normalize = data::normalize(statistics);
  CHECK(is_close(normalize.apply(inputs, {}), expected));
  CHECK(is_close(normalize.apply(transpose(contiguous(transpose(inputs))), {}), expected));
  CHECK_THROWS_ERROR(normalize.apply(zeros({2, 4}), {}), "3 means", "[2, 4]");
  CHECK_THROWS_ERROR(data::normalize({{0.5}, {0}}), "deviation");
}

TEST_CASE("Transformed: augmentation is skipped in evaluation, and resumes exactly at any thread count") {
  const Tensor images = rand({192, 3, 16, 16});
  const data::Transformed dataset{data::InMemory{images, arange(192)},
                                  {data::random_flip(), data::random_crop(2), data::normalize({{1}, {2}})}};
  CHECK(is_close(data::Loader(dataset, {.batch_size = data::full_batch})[0].input, (images - 1) / 2));

  const data::LoaderOptions options{.batch_size = 64, .random = RandomStream{3}};
  Tensors uninterrupted;
  run_with_threads(1, [&] {
    for (const Batch& batch : data::Loader(dataset, options)) uninterrupted.push_back(batch.input);
  });
  const data::Loader resumed(dataset, options);
  CHECK_FALSE(is_close(uninterrupted[0], (index_select(images, 0, resumed[0].target) - 1) / 2));
  Tensors resumed_inputs{uninterrupted[0]};
  run_with_threads(3, [&] {
    for (const Batch& batch : resumed.from(1)) resumed_inputs.push_back(batch.input);
  });
  CHECK(is_bitwise_equal(cat(resumed_inputs), cat(uninterrupted)));
}

TEST_CASE("Transformed: a geometric transform moves per-pixel targets, weights and extras with the image") {
  const Tensor pixels = reshape(arange(1, 1 + 16 * 12), {16, 3, 4}), images = unsqueeze(cast(pixels, f32), 1);
  const std::vector<data::Transform> transforms{data::random_flip(), data::random_crop(1),
                                                data::normalize({{0}, {0.5}})};
  const auto read_batch = [&](const Batch& samples) {
    const data::Transformed dataset{data::InMemory{samples}, transforms};
    return dataset.training_batch(arange(16).to_vector<Index>(), RandomStream{4});
  };
  const Batch batch = read_batch({images, pixels, images, {images > 0, arange(16)}});
  CHECK_FALSE(is_bitwise_equal(batch.target, pixels));
  CHECK(is_bitwise_equal(batch.target, cast(squeeze(batch.input / 2, 1), i64)));
  CHECK(is_bitwise_equal(batch.weight, batch.input / 2));
  CHECK(is_bitwise_equal(batch.extras[0], batch.input > 0));
  CHECK(is_bitwise_equal(batch.extras[1], arange(16)));
  CHECK_THROWS_ERROR(read_batch({images, zeros({16, 1, 6, 8})}), "[16, 1, 6, 8]", "training_batch");
}
