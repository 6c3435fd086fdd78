// How one body serves both a CPU, which wants few long tasks with vector loops inside them, and a GPU, which
// wants a thread for each result.
#pragma once

#include "kernels/portable/body.h"

namespace culprit::kernels::portable {

template <class Device>
concept ManyThreads = Device::kManyThreads;

/// About what the largest GPUs run at once. It is the same for all, so that they sum in the same order.
inline constexpr Index kBusyThreads = 1 << 18;

/// Into how many pieces to cut each of `tasks` runs of `length` steps, so as to keep the device busy.
template <class Device>
constexpr Index pieces_for(Index tasks, Index length, Index shortest_piece) {
  if (!ManyThreads<Device>) return 1;
  return greatest<Index>(1,
                         least(ceil_div(kBusyThreads, greatest<Index>(tasks, 1)), length / shortest_piece));
}

/// A member of a team that never folds, and so need not share a block with the others.
struct Member {
  Index place, members;

  template <class F>
  CULPRIT_BODY void each(Index n, F f) const {
    for (Index i = place; i < n; i += members) f(i);
  }
};

template <class Body>
struct Spread {
  Body body;
  Index width;

  CULPRIT_BODY void operator()(Index item) const {
    Member member{item % width, width};
    body(item / width, member);
  }
};

/// As for_each_row, for a body that calls only each(), over at most `width` elements. A GPU gives each of
/// them a thread. `cost` is that of a whole row.
template <class Device, class Body>
void spread_rows(Device& device, Index rows, Index width, Index cost, const Body& body) {
  if constexpr (ManyThreads<Device>) {
    if (width > 0) device.for_each(rows * width, cost / width, Spread<Body>{body, width});
  } else {
    device.for_each_row(rows, cost, body);
  }
}

/// Takes totals[0, n) through a series of steps. `each_step(step)` calls step(count, update) for each, which
/// sets totals[i] = update(totals[i], i) for i below count. One thread has the steps outside, so that the
/// inner loop is a vector's. One of many has them inside, and keeps its total in a register.
template <class Team, class T, class EachStep>
CULPRIT_BODY void accumulate(Team& team, T* totals, Index n, EachStep each_step) {
  if constexpr (OneThread<Team>) {
    each_step([&](Index count, auto update) {
      team.each(count, [&](Index i) { totals[i] = update(totals[i], i); });
    });
  } else {
    team.each(n, [&](Index i) {
      T total = totals[i];
      each_step([&](Index count, auto update) {
        if (i < count) total = update(total, i);
      });
      totals[i] = total;
    });
  }
}

}  // namespace culprit::kernels::portable
