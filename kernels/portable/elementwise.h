#pragma once

#include "kernels/portable/formulas.h"
#include "kernels/portable/packet.h"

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

struct CopyPackets {
  PacketView out, in;
  CULPRIT_BODY void operator()(Index i) const { out.set(i, in.get(i)); }
};

template <class Device>
void run(Device& device, const Copy& kernel) {
  const Copy copy = normalized(kernel);
  if constexpr (ManyThreads<Device>) {
    const CopyPackets body{copy.out, copy.in};
    if (is_computed_in_float(copy.in.dtype) && body.out.divides() && body.in.divides())
      return device.for_each(copy.out.numel() / kPacket, 32, body);
  }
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
CULPRIT_BODY T apply(MapOp op, T alpha, T beta, T a, T b, T c) {
  T result = 0;
  with_formula(op, alpha, beta, [&](auto formula) {
    result = evaluate<T>(formula, [&](int n) { return n == 0 ? a : n == 1 ? b : c; });
  });
  return result;
}

template <class T>
struct MapBody {
  MapOp op;
  View out;
  View arrays[3];
  T scalars[3];
  T alpha, beta;

  CULPRIT_BODY void operator()(Index i) const {
    const auto operand = [&](int n) { return arrays[n].get_or(i, scalars[n]); };
    out.set(i, apply(op, alpha, beta, operand(0), operand(1), operand(2)));
  }
};

/// A packet repeats its formula for each lane, so only these ops have one.
template <MapOp... kOps>
struct MapPackets {
  MapOp op;
  PacketView out;
  PacketView arrays[3];
  float scalars[3];
  float alpha, beta;

  static bool has(MapOp wanted) { return ((wanted == kOps) || ...); }
  bool divides() const { return out.divides() && std::ranges::all_of(arrays, &PacketView::divides); }

  template <MapOp kOp>
  CULPRIT_BODY Floats compute(Floats a, Floats b, Floats c) const {
    return Floats::of([&](int n) { return apply(kOp, alpha, beta, a.lanes[n], b.lanes[n], c.lanes[n]); });
  }

  CULPRIT_BODY void operator()(Index i) const {
    Floats a = arrays[0].get(i, scalars[0]);
    const Floats b = arrays[1].get(i, scalars[1]), c = arrays[2].get(i, scalars[2]);
    if (((op == kOps && (a = compute<kOps>(a, b, c), true)) || ...)) out.set(i, a);
  }
};

using CommonMapPackets =
    MapPackets<MapOp::Add, MapOp::Relu, MapOp::ReluBackward, MapOp::Mul, MapOp::Sub, MapOp::Div, MapOp::Gelu,
               MapOp::GeluBackward, MapOp::GeluTanh, MapOp::GeluTanhBackward, MapOp::Silu,
               MapOp::SiluBackward, MapOp::LeakyRelu, MapOp::LeakyReluBackward, MapOp::Sigmoid,
               MapOp::SigmoidBackward, MapOp::Tanh, MapOp::TanhBackward, MapOp::Square, MapOp::Where,
               MapOp::AddCMul>;

template <class Body, class T>
Body body_of(const Map& map) {
  return {map.op,
          map.out,
          {map.a.array, map.b.array, map.c.array},
          {cast<T>(map.a.scalar), cast<T>(map.b.scalar), cast<T>(map.c.scalar)},
          cast<T>(map.alpha),
          cast<T>(map.beta)};
}

template <class Device>
void run(Device& device, const Map& kernel) {
  const Map map = normalized(kernel);
  const DType arithmetic = arithmetic_of(map);
  if constexpr (ManyThreads<Device>) {
    if (is_computed_in_float(arithmetic) && CommonMapPackets::has(map.op)) {
      const auto body = body_of<CommonMapPackets, float>(map);
      if (body.divides()) return device.for_each(map.out.numel() / kPacket, 128, body);
    }
  }
  with_number_type(arithmetic,
                   [&]<class T>(T) { device.for_each(map.out.numel(), 32, body_of<MapBody<T>, T>(map)); });
}

}  // namespace culprit::kernels::portable
