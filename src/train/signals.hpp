#pragma once

namespace luge {

/// While an instance exists, SIGINT and SIGTERM are recorded instead of having their usual effect. So is SIGUSR1, if it
/// has its default action. A second signal, a second or more after the first, terminates the process. A forked child
/// gets the original handlers.
class SignalHandlerScope {
 public:
  SignalHandlerScope();
  SignalHandlerScope(const SignalHandlerScope&) = delete;
  SignalHandlerScope& operator=(const SignalHandlerScope&) = delete;
  ~SignalHandlerScope();

  static bool is_signaled();

 private:
  int process_id_;
};

}  // namespace luge
