#include "kernels/cpu/blocks.h"
#include "kernels/cpu/device.h"
#include "kernels/portable/elementwise.h"

namespace culprit::kernels::cpu {
namespace {

template <class T>
struct Block {
  MapOp op;
  T alpha, beta;
  T* out;
  const T* operands[3];
  Index count;
};

/// Only the C library reduces huge angles exactly, so a block with one is left to it.
bool compute_moderate_sines(const Block<float>& block) {
  bool moderate = false;
  vectorized([block, &moderate](auto) {
    const float* angles = block.operands[0];
    const auto is_huge = [&](Index i) {
      return int{!(std::abs(angles[i]) <= portable::math::kModerateAngle)};
    };
    moderate = portable::sum(Lanes(), block.count, is_huge) == 0;
    const double half_turns = block.op == MapOp::Cos ? 0.5 : 0;
    Lanes().each(moderate ? block.count : 0,
                 [&](Index i) { block.out[i] = portable::math::moderate_sin(angles[i], half_turns); });
  });
  return moderate;
}

template <class T>
void compute(const Block<T>& block) {
  if constexpr (std::is_same_v<T, float>) {
    if ((block.op == MapOp::Sin || block.op == MapOp::Cos) && compute_moderate_sines(block)) return;
  }
  portable::with_formula(block.op, block.alpha, block.beta, [&](auto formula) {
    vectorized_for<T>([block, formula](auto) {
      Lanes().each(block.count, [&](Index i) {
        block.out[i] = portable::evaluate<T>(formula, [&](int n) { return block.operands[n][i]; });
      });
    });
  });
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
  std::optional<Blocks<T>> arrays[3];
  for (int n = 0; n < used; ++n) {
    if (operands[n]->array) arrays[n].emplace(operands[n]->array);
  }
  const bool cheap = map.op <= MapOp::Div || map.op == MapOp::ReluBackward;
  parallel_for(map.out.numel(), cheap ? 1 : 4, [&](Index begin, Index end) {
    alignas(64) T buffers[4][kBlock];
    Block<T> block{map.op, portable::cast<T>(map.alpha), portable::cast<T>(map.beta)};
    for (int n = 0; n < used; ++n) {
      if (!arrays[n])
        std::fill_n(buffers[n], std::min(kBlock, end - begin), portable::cast<T>(operands[n]->scalar));
    }
    each_block(begin, end, [&](Index first, Index count) {
      for (int n = 0; n < used; ++n)
        block.operands[n] = arrays[n] ? arrays[n]->read(first, count, buffers[n]) : buffers[n];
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
  portable::with_number_type(portable::arithmetic_of(map), [&]<class T>(T) { run_blocks<T>(map); });
}

}  // namespace culprit::kernels::cpu
