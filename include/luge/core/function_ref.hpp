#pragma once

#include <type_traits>
#include <utility>

namespace luge {

template <class Signature>
class FunctionRef;

/// A non-owning reference to a callable, which never allocates. For parameters: it must not outlive the callable.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  FunctionRef() = default;

  template <class F>
    requires(std::is_invocable_r_v<Result, const F&, Args...> && std::is_object_v<F>)
  FunctionRef(const F& callable)
      : callable_(&callable), call_([](const void* erased, Args&&... arguments) -> Result {
          return (*static_cast<const F*>(erased))(std::forward<Args>(arguments)...);
        }) {}

  Result operator()(Args... arguments) const { return call_(callable_, std::forward<Args>(arguments)...); }
  explicit operator bool() const { return call_ != nullptr; }

 private:
  const void* callable_ = nullptr;
  Result (*call_)(const void*, Args&&...) = nullptr;
};

}  // namespace luge
