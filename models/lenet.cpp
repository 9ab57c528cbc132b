#include <luge/luge.hpp>
#include <luge/models/lenet.hpp>

namespace luge::models {

nn::Sequential lenet(const Shape& image, Index classes) {
  require(image.rank() == 3 && image[1] >= 12 && image[2] >= 12,
          "lenet: expected image [channels, height >= 12, width >= 12], got {}", image);
  const auto compute_feature_size = [](Index image_size) { return (image_size / 2 - 4) / 2; };
  return nn::Sequential{
      nn::Conv2d{image[0], 6, {.kernel = 5, .padding = 2}},
      nn::ReLU{},
      nn::MaxPool2d{},
      nn::Conv2d{6, 16, {.kernel = 5}},
      nn::ReLU{},
      nn::MaxPool2d{},
      nn::Flatten{},
      nn::Linear{16 * compute_feature_size(image[1]) * compute_feature_size(image[2]), 120},
      nn::ReLU{},
      nn::Linear{120, 84},
      nn::ReLU{},
      nn::Linear{84, classes},
  };
}

}  // namespace luge::models
