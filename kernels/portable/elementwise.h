#pragma once

#include "kernels/portable/formulas.h"
#include "kernels/portable/view.h"

namespace culprit::kernels::portable {

/// The dtype whose arithmetic a Map uses.
DType arithmetic_of(const Map& map);

/// The same work with the operands broadcast, all axes in the order of out's memory, and common powers
/// turned into cheaper ops.
Map normalized(const Map& map);
Copy normalized(const Copy& copy);

template <class T>
struct CopyBody {
  View out, in;
  CULPRIT_BODY void operator()(Index i) const { out.set(i, in.get<T>(i)); }
};

template <class Device>
void run(Device& device, const Copy& kernel) {
  const Copy copy = normalized(kernel);
  with_number_type(copy.in.dtype, [&]<class T>(T) {
    device.for_each(copy.out.numel(), 8, CopyBody<T>{copy.out, copy.in});
  });
}

struct ArangeBody {
  View out;
  double start, step;
  CULPRIT_BODY void operator()(Index i) const { out.set(i, step == 0 ? start : start + step * i); }
};

template <class Device>
void run(Device& device, const Arange& kernel) {
  device.for_each(kernel.out.numel(), 8, ArangeBody{kernel.out, kernel.start, kernel.step});
}

template <class Device>
void run(Device& device, const Fill& kernel) {
  portable::run(device, Arange{permuted(kernel.out, memory_order(kernel.out)), kernel.value, 0});
}

template <class T>
struct MapBody {
  MapOp op;
  View out;
  View arrays[3];
  T scalars[3];
  T alpha, beta;

  CULPRIT_BODY void operator()(Index i) const {
    T operands[3], result = 0;
    for (int n = 0; n < 3; ++n) operands[n] = arrays[n].get_or(i, scalars[n]);
    with_formula(op, alpha, beta,
                 [&](auto formula) { result = evaluate<T>(formula, [&](int n) { return operands[n]; }); });
    out.set(i, result);
  }
};

template <class Device>
void run(Device& device, const Map& kernel) {
  const Map map = normalized(kernel);
  with_number_type(arithmetic_of(map), [&]<class T>(T) {
    device.for_each(map.out.numel(), 32,
                    MapBody<T>{map.op,
                               map.out,
                               {map.a.array, map.b.array, map.c.array},
                               {cast<T>(map.a.scalar), cast<T>(map.b.scalar), cast<T>(map.c.scalar)},
                               cast<T>(map.alpha),
                               cast<T>(map.beta)});
  });
}

}  // namespace culprit::kernels::portable
