#include <luge/nn/module.hpp>

#include "nn/walk.hpp"

namespace luge::nn {
namespace {

// Stores the layer that threw, so that each enclosing layer can rethrow with a longer path to it.
// `Base` is the type of the original error, which callers may catch.
template <class Base>
struct LayerError : Base {
  LayerError(const Layer& source, std::string_view path, std::string reason)
      : Base(fmt::format(fmt::runtime(path.empty() ? "{0}: {2}" : "{0} \"{1}\": {2}"), short_name(typeid(source)), path,
                         reason)),
        layer(&source),
        cause(std::move(reason)) {}

  const Layer* layer;
  std::string cause;
};

template <class Base>
[[noreturn]] void rethrow_with_path(const Layer& layer, const Base& error) {
  if (const auto* inner = dynamic_cast<const LayerError<Base>*>(&error)) {
    walk_const(layer, {.module = [&](const std::string& path, const Module& module) {
                 if (&module == inner->layer) throw LayerError<Base>(*inner->layer, path, inner->cause);
               }});
  }
  throw LayerError<Base>(layer, "", error.what());
}

Tensor add_error_context(const Layer& layer, const auto& compute) {
  try {
    return compute();
  } catch (const NonFinite& error) {
    rethrow_with_path(layer, error);
  } catch (const Error& error) {
    rethrow_with_path(layer, error);
  }
}

}  // namespace

Tensor Layer::operator()(const Tensor& x) const {
  return add_error_context(*this, [&] { return forward(x); });
}

Tensor Layer::operator()(const Tensor& x, Following& following) const {
  return add_error_context(*this, [&] { return forward_fused(x, following); });
}

Activation Layer::take_activation(Following& following) {
  const Activation activation = following.empty() ? Activation::none : following[0]->as_activation();
  if (activation != Activation::none) following = following.subspan(1);
  return activation;
}

}  // namespace luge::nn
