#include "kernels/cpu/activations.h"
#include "kernels/cpu/blocks.h"
#include "kernels/cpu/broadcast_rows.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/map_shortcuts.h"
#include "kernels/portable/elementwise.h"

namespace culprit::kernels::cpu {
namespace {

template <class T>
void compute(const Block<T>& block) {
  if constexpr (std::is_same_v<T, float>) {
    if (compute_activation(block) || compute_by_shortcut(block)) return;
  }
  portable::with_formula(block.op, block.alpha, block.beta, [&](auto formula) {
    vectorized_for<T>([&given = block, formula](auto) {
      const Block<T> block = given;  // Which no store can alias.
      Lanes().each(block.count, [&](Index i) {
        block.out[i] = portable::evaluate<T>(formula, [&](int n) { return block.operands[n][i]; });
      });
    });
  });
}

/// For masks, which need not be widened to be combined.
void compute(const Block<std::uint8_t>& block) {
  vectorized([block](auto) {
    const std::uint8_t *a = block.operands[0], *b = block.operands[1];
    const auto each = [&](auto formula) {
      Lanes().each(block.count, [&](Index i) { block.out[i] = formula(i); });
    };
    switch (block.op) {
      case MapOp::LogicalNot: return each([&](Index i) { return a[i] == 0; });
      case MapOp::LogicalAnd: return each([&](Index i) { return (a[i] != 0) & (b[i] != 0); });
      case MapOp::LogicalOr: return each([&](Index i) { return (a[i] | b[i]) != 0; });
      default: return each([&](Index i) { return (a[i] != 0) != (b[i] != 0); });
    }
  });
}

bool combines_masks(const Map& map) {
  const auto is_mask = [](const Array& array) { return array && array.dtype == DType::Bool; };
  const bool takes_two = map.op >= MapOp::LogicalAnd && map.op <= MapOp::LogicalXor;
  return is_mask(map.out) && is_mask(map.a.array) &&
         (takes_two ? is_mask(map.b.array) : map.op == MapOp::LogicalNot);
}

template <class T>
int operand_count(MapOp op) {
  int count = 0;
  portable::with_formula(op, T(1), T(1), [&]<class Formula>(Formula) {
    count = std::is_invocable_v<Formula, T> ? 1 : std::is_invocable_v<Formula, T, T> ? 2 : 3;
  });
  return count;
}

template <class T>
void run_blocks(const Map& map) {
  const Operand* const operands[] = {&map.a, &map.b, &map.c};
  const int used = operand_count<T>(map.op);
  const Blocks<T> out(map.out);
  const Blocks<T> arrays[] = {Blocks<T>(map.a.array), Blocks<T>(map.b.array), Blocks<T>(map.c.array)};
  Index row = std::max<Index>(map.out.numel(), 1);
  for (int n = 0; n < used; ++n) {
    if (operands[n]->array) row = std::min(row, arrays[n].long_row().value_or(row));
  }
  const bool cheap = map.op <= MapOp::Div || map.op == MapOp::ReluBackward;
  parallel_for(map.out.numel(), cheap ? 1 : 4, [&](Index begin, Index end) {
    alignas(64) T buffers[4][kBlock];
    Block<T> block{map.op, portable::cast<T>(map.alpha), portable::cast<T>(map.beta)};
    block.ends_in_numbers = !map.b.array && !map.c.array;
    for (int n = 0; n < used; ++n) {
      if (!operands[n]->array)
        std::fill_n(buffers[n], std::min(kBlock, end - begin), portable::cast<T>(operands[n]->scalar));
    }
    each_block(begin, end, row, [&](Index first, Index count) {
      for (int n = 0; n < used; ++n)
        block.operands[n] = operands[n]->array ? arrays[n].read(first, count, buffers[n]) : buffers[n];
      block.out = out.place(first, buffers[3]);
      block.count = count;
      compute(block);
      out.write(first, count, block.out);
    });
  });
}

}  // namespace

void run(Device& /*device*/, const Map& kernel) {
  const Map map = portable::normalized(kernel);
  if (map_broadcast_rows(map)) return;
  if (combines_masks(map)) return run_blocks<std::uint8_t>(map);
  portable::with_number_type(portable::arithmetic_of(map), [&]<class T>(T) { run_blocks<T>(map); });
}

}  // namespace culprit::kernels::cpu
