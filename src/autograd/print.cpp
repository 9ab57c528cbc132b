#include <fmt/format.h>

#include <algorithm>

#include <luge/autograd/tensor.hpp>

namespace luge {
namespace {

// Prints in NumPy's format. xtensor's printer has process-wide options, and prints braces instead of brackets.
class Printer {
 public:
  Printer(const Tensor& x, int decimals) : x_(x), strides_(strides_of(x.shape(), x.order())), decimals_(decimals) {}

  std::string print() {
    append(0, 0);  // measures the widest number
    text_.clear();
    append(0, 0);
    return text_;
  }

 private:
  static constexpr Index abbreviation_threshold = 1000;
  static constexpr Index edge_items = 3;

  std::string format_element(Index offset) const {
    return dispatch_any(x_.dtype(), [&]<class T>(T) {
      const T value = x_.data<T>()[offset];
      if constexpr (std::floating_point<T>) {
        return decimals_ < 0 ? fmt::format("{:.6g}", value) : fmt::format("{:.{}f}", value, decimals_);
      } else {
        return fmt::format("{}", value);
      }
    });
  }

  void append(int axis, Index offset) {
    if (axis == x_.rank()) {
      const std::string digits = format_element(offset);
      width_ = std::max(width_, digits.size());
      text_.append(width_ - digits.size(), ' ').append(digits);
      return;
    }
    const int inner_axis_count = x_.rank() - 1 - axis;
    const std::string separator =
        "," + std::string(inner_axis_count, '\n') + std::string(inner_axis_count > 0 ? axis + 1 : 1, ' ');
    const Index size = x_.shape()[axis];
    text_ += '[';
    for (Index i = 0; i < size; ++i) {
      if (i > 0) text_ += separator;
      if (i == edge_items && size > 2 * edge_items && x_.numel() > abbreviation_threshold) {
        text_ += "..." + separator;
        i = size - edge_items;
      }
      append(axis + 1, offset + i * strides_[axis]);
    }
    text_ += ']';
  }

  const Tensor& x_;
  Shape strides_;
  int decimals_;
  std::size_t width_ = 0;
  std::string text_;
};

}  // namespace

std::string to_string(const Tensor& x, int decimals) {
  if (!x.defined()) return "undefined";
  return x.numel() == 0 ? "[]" : Printer(x, decimals).print();
}

}  // namespace luge
