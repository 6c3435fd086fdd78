// These formulas are so cheap that copying a broadcast operand into a block would double their time. So the
// rows are read where they lie.
#include "kernels/cpu/broadcast_rows.h"

#include <vector>

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector.h"
#include "kernels/portable/formulas.h"
#include "kernels/portable/view.h"

namespace culprit::kernels::cpu {
namespace {

constexpr Index kLeastWidth = 16, kLeastRows = 32;

/// An array as rows of `width` elements, which divides its last axis.
struct Rows {
  Rows(Array array, Index width) : repeats(array.strides.back() == 0) {
    array.shape.back() /= width;
    array.strides.back() *= width;
    array = coalesced(array);
    starts = array;
    height = array.shape.back();
    pitch = array.strides.back();
  }

  bool repeats;
  portable::View starts;
  Index height, pitch;  ///< So many rows at a time lie evenly, this far apart.
};

/// Gives row r of an operand, as a function of the column.
template <bool kRepeats>
struct RowReader {
  const float* first;
  Index pitch;

  auto operator[](Index r) const {
    const float* row = first + r * pitch;
    return [row, value = *row](Index i) { return kRepeats ? value : row[i]; };
  }
};

/// Calls `visit` with a reader for each of kCount operands, from row `top` on.
template <int kCount, class Visit, class... Readers>
void with_readers(const Rows* rows, Index top, Visit visit, Readers... readers) {
  if constexpr (kCount == 0) {
    visit(readers...);
  } else {
    const auto* first = rows->starts.address<float>(top);
    if (rows->repeats)
      return with_readers<kCount - 1>(rows + 1, top, visit, readers..., RowReader<true>{first, rows->pitch});
    with_readers<kCount - 1>(rows + 1, top, visit, readers..., RowReader<false>{first, rows->pitch});
  }
}

template <int kCount, class Formula>
bool map_rows(const Map& map, Formula formula) {
  const Operand* const operands[] = {&map.a, &map.b, &map.c};
  Array arrays[1 + kCount] = {coalesced(map.out)};
  float numbers[kCount];
  for (int n = 0; n < kCount; ++n) {
    numbers[n] = portable::cast<float>(operands[n]->scalar);
    const Array number{numbers + n, DType::Float32, {map.out.numel()}, {0}};
    arrays[1 + n] = operands[n]->array ? coalesced(operands[n]->array) : number;
  }
  Index width = map.out.numel();
  for (const Array& array : arrays) {
    if (array.dtype != DType::Float32 || array.strides.back() > 1) return false;
    width = std::min(width, array.shape.back());
  }
  const Index count = map.out.numel() / width;
  if (width < kLeastWidth || count < kLeastRows) return false;

  std::vector<Rows> rows;
  Index height = count;
  for (const Array& array : arrays) height = std::min(height, rows.emplace_back(array, width).height);
  parallel_for(count, width, [&](Index begin, Index end) {
    each_block(begin, end, height, [&](Index top, Index taken) {
      auto* first = rows[0].starts.address<float>(top);
      with_readers<kCount>(&rows[1], top, [&](auto... readers) {
        vectorized([first, pitch = rows[0].pitch, taken, width, formula, readers...](auto) {
          const auto map_row = [&](float* out, auto... values) {
            Lanes().each(width, [&](Index i) { out[i] = formula(values(i)...); });
          };
          for (Index r = 0; r < taken; ++r) map_row(first + r * pitch, readers[r]...);
        });
      });
    });
  });
  return true;
}

}  // namespace

bool map_broadcast_rows(const Map& map) {
  if (map.out.numel() < kLeastWidth * kLeastRows) return false;
  const auto alpha = portable::cast<float>(map.alpha);
  switch (map.op) {
    case MapOp::Add: return map_rows<2>(map, [alpha](float a, float b) { return a + alpha * b; });
    case MapOp::Sub: return map_rows<2>(map, [alpha](float a, float b) { return a - alpha * b; });
    case MapOp::Mul: return map_rows<2>(map, [](float a, float b) { return a * b; });
    case MapOp::Div: return map_rows<2>(map, [](float a, float b) { return a / b; });
    case MapOp::AddCMul:
      return map_rows<3>(map, [alpha](float a, float b, float c) { return a + alpha * b * c; });
    case MapOp::Prelu:
      return map_rows<3>(map, [](float a, float x, float c) { return portable::prelu(a, x, c); });
    default: return false;
  }
}

}  // namespace culprit::kernels::cpu
