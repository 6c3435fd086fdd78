// Every way into the adapter goes through here: one thread at a time, and no exception gets out.
#pragma once

#include <exception>

namespace culprit::adapter {

/// Holds the adapter's one lock. It lets go of the GIL while it waits, since the holder may need it to
/// report.
class Turn {
 public:
  Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  /// Whether this thread is inside the adapter already, and so the ops that it calls are our own.
  static bool is_taken();
};

/// Tells the supervisor, once, that something went unchecked through a fault of ours. What a signal handler
/// raised while our Python was running belongs to the program, which gets it at its next instruction.
void confess(const std::exception& error) noexcept;

template <class Work>
void guarded(const Work& work) noexcept {
  if (Turn::is_taken()) return;
  const Turn turn;
  try {
    work();
  } catch (const std::exception& error) {
    confess(error);
  }
}

}  // namespace culprit::adapter
