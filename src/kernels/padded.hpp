#pragma once

#include <algorithm>

#include <luge/core/memory.hpp>
#include <luge/core/threads.hpp>

#include "kernels/conv.hpp"

namespace luge::kernels {

/// Zero-padded images with `channels` values per pixel. They are copied only if there is padding.
template <class T>
class PaddedImages {
 public:
  PaddedImages(const T* images, Index count, const WindowAxis& y, const WindowAxis& x, Index channels)
      : copy_(y.padding + x.padding > 0 ? count * y.get_padded_size() * x.get_padded_size() * channels : 0),
        data_(images) {
    if (copy_.data() == nullptr) return;
    data_ = copy_.data();
    const Index length = x.in * channels, row_size = x.get_padded_size() * channels;
    parallel_for(count * y.get_padded_size(), grain_for(row_size), [&](Index begin, Index end) {
      T* written_end = &copy_[begin * row_size];
      for (Index index = begin, image = begin / y.get_padded_size(); index < end; ++index) {
        if (index == (image + 1) * y.get_padded_size()) ++image;
        const Index row = index - image * y.get_padded_size() - y.padding;
        if (row < 0 || row >= y.in) continue;
        T* start = &copy_[index * row_size + x.padding * channels];
        std::fill(written_end, start, 0);
        written_end = std::copy_n(images + (image * y.in + row) * length, length, start);
      }
      std::fill(written_end, copy_.data() + end * row_size, 0);
    });
  }

  const T* data() const { return data_; }

 private:
  Scratch<T> copy_;
  const T* data_;
};

}  // namespace luge::kernels
