// Ends long work early, once the user has asked for that.
#pragma once

#include <atomic>

namespace culprit {

/// Not a std::exception, so that no handler of failures takes it for one.
struct Interrupted {};

/// Whoever points this at a flag catches Interrupted.
inline thread_local const std::atomic<bool>* interrupt_flag = nullptr;

inline bool is_interrupted() { return interrupt_flag != nullptr && *interrupt_flag; }

/// Call it in any loop whose length the user's input decides.
inline void check_interrupt() {
  if (is_interrupted()) throw Interrupted();
}

}  // namespace culprit
