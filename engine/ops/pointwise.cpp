#include "engine/ops/pointwise.h"

#include <array>

#include "engine/autograd/tape.h"
#include "engine/ops/creation.h"

namespace culprit::engine::ops {
namespace {

/// An operand as a node remembers it.
struct Remembered {
  Saved tensor;
  std::optional<double> number;
  Tensor (*formula)(const Terms&) = nullptr;

  Operand operand(const Backward& back) const { return number ? Operand(*number) : Operand(back[tensor]); }
};

}  // namespace

const Partial kUnchanged{0, [](const Terms& t) { return t.grad; }};
const Partial kFlat{0, [](const Terms& t) { return full_like(t.grad, 0); }};

Tensor pointwise(MapOp op, std::initializer_list<Operand> operands, std::initializer_list<Partial> partials,
                 const MapOptions& options) {
  Tensor result = map(op, operands, options);
  const int count = static_cast<int>(operands.size());
  std::array<Tensor, 3> inputs;
  for (int i = 0; i < count; ++i) {
    if (operands.begin()[i].is_tensor()) inputs[i] = operands.begin()[i].tensor();
  }
  Tape tape(std::span<const Tensor>(inputs.data(), count));
  if (!tape) return result;

  int reads = 0, always = kResult;
  for (int i = 0; i < count; ++i) {
    reads |= partials.begin()[i].reads & (tape.needs(i) ? ~0 : always);
    always |= partials.begin()[i].reads;
  }
  std::array<Remembered, 3> kept;
  for (int i = 0; i < count; ++i) {
    kept[i].formula = partials.begin()[i].formula;
    if (!inputs[i]) {
      kept[i].number = operands.begin()[i].number();
      if ((reads & kNumbers) != 0) tape.save_number();
    } else if ((reads & kA << i) != 0) {
      kept[i].tensor = tape.save(inputs[i]);
    }
  }
  const Saved output = (reads & kResult) != 0 ? tape.save(result) : Saved();
  tape.record(result, [kept, output, count, alpha = options.alpha](Backward& back) {
    const Terms terms{back.grad(),           kept[0].operand(back), kept[1].operand(back),
                      kept[2].operand(back), back[output],          alpha};
    for (int i = 0; i < count; ++i) {
      if (back.needs(i) && kept[i].formula != nullptr) back.give(i, kept[i].formula(terms));
    }
  });
  return result;
}

}  // namespace culprit::engine::ops
