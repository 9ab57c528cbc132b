#pragma once

namespace luge {

/// Calls `action` at the end of the scope.
template <class Action>
struct ScopeExit {
  Action action;
  ~ScopeExit() { action(); }
};

}  // namespace luge
