#pragma once

#include <functional>

#include "kernels/portable/body.h"

namespace culprit::testing::simulator {

/// A block of three threads. Each runs alone until its next fold, last one first, so a body gives a wrong
/// result if a member reads what another wrote with no fold between.
class Team {
 public:
  using Index = kernels::portable::Index;
  static constexpr int kMembers = 3;

  /// Calls `work` once for each member.
  static void run(const std::function<void(Team&)>& work);

  template <class F>
  void each(Index n, F f) const {
    for (Index i = member_; i < n; i += kMembers) f(i);
  }

  template <class T, class F, class Combine>
  T fold(Index n, T identity, F f, Combine combine) const {
    // Two sets in turn, since one member goes on to the next fold before the others have read this one.
    static T sets[2][kMembers];
    T* shares = sets[folds_++ % 2];
    each(n, [&](Index i) { identity = combine(identity, f(i)); });
    shares[member_] = identity;
    barrier();
    T total = shares[0];
    for (int other = 1; other < kMembers; ++other) total = combine(total, shares[other]);
    return total;
  }

  void barrier() const;
  bool leads() const { return member_ == 0; }

 private:
  explicit Team(int member) : member_(member) {}
  static void start(int member);

  int member_;
  mutable unsigned folds_ = 0;
};

}  // namespace culprit::testing::simulator
