#pragma once

#include <luge/core/function_ref.hpp>

namespace luge::detail {

/// Calls `function` under NoGrad. Returns false if it needed the tape, because it called `grad`, `backward`, `jacobian`
/// or `hessian` on a tensor that was not recorded: the caller must then discard its results and call it again while
/// recording. That holds even if `function` wraps or catches the error, or gets it in another thread. Other exceptions
/// propagate. A failed `grad` in an unrelated thread can also cause false, which only costs the second call.
[[nodiscard]] bool try_without_tape(FunctionRef<void()> function);

}  // namespace luge::detail
