#include <luge/core/settings.hpp>
#include <luge/nn/layers.hpp>

namespace luge::nn {

Dropout::Dropout(double p) : p_(p) { CheckSettings("Dropout").fraction("p", p); }

}  // namespace luge::nn
