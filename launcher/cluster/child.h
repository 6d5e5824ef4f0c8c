#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>

#include "launcher/cluster/words.h"

namespace troupe::launcher {

using Seconds = std::chrono::duration<double>;

/// A process in a session of its own, with no input, which does not outlive this object or this
/// process. Only `signal` reaches it: it starts with SIGTERM blocked, as mpirun answers that by
/// killing its ranks before they have saved.
class Child {
 public:
  enum class Output : std::uint8_t { kShown, kKept };

  /// Throws InputError if the program cannot be started.
  Child(const Invocation& invocation, Output output);
  /// Kills whatever is left in the session.
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// Waits at most `patience` for its exit code, which is 128 plus a signal that ended it.
  [[nodiscard]] std::optional<int> wait(Seconds patience) const;
  void signal(int number) const;

  /// With kKept: what it has written so far, less the white space at the end.
  [[nodiscard]] std::string out() const;
  [[nodiscard]] std::string err() const;

 private:
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  File out_;
  File err_;
  pid_t pid_ = 0;
};

}  // namespace troupe::launcher
