#pragma once

#include <luge/nn/module.hpp>

namespace luge::nn {

/// `Visitor::walk` for a const model. `actions` must not modify it.
inline void walk_const(const Module& model, const Visitor::Actions& actions) {
  Visitor::walk(const_cast<Module&>(model), actions);
}

}  // namespace luge::nn
