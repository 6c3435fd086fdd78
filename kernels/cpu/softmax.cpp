#include "kernels/portable/softmax.h"

#include "kernels/cpu/device.h"
#include "kernels/cpu/matrix.h"
#include "kernels/portable/cross_entropy.h"

namespace culprit::kernels::cpu {
namespace {

/// A short row wastes lanes and waits on its folds. So a block of them is transposed, and each lane takes
/// one.
struct LaneForEachRow {
  static constexpr Index kLongest = 48, kRows = 64;

  template <class T, class Log>
  static void launch(Device& device, Index rows, const portable::SoftmaxBody<T, Log>& body) {
    if constexpr (std::is_same_v<T, float>) {
      if (body.n <= kLongest && rows >= 16) {
        return parallel_for(portable::ceil_div(rows, kRows), 4 * kRows * body.n,
                            [&](Index first, Index last) {
                              for (Index top = first * kRows; top < last * kRows; top += kRows)
                                run_block(body, top, std::min(kRows, rows - top));
                            });
      }
    }
    portable::RowByRow::launch(device, rows, body);
  }

  template <class Body>
  static void run_block(const Body& body, Index top, Index rows) {
    alignas(64) float storage[kLongest * kRows];
    const Matrix<float> block{storage, rows, body.n, 1, kRows};
    if (rows < kRows) std::fill_n(storage, body.n * kRows, 0.F);
    copy_matrix<float>(block, {body.in + top * body.n, rows, body.n, body.n});
    vectorized([=](auto) {
      float peaks[kRows], totals[kRows] = {};
      const auto each = [&](auto f) {
        for (Index i = 0; i < body.n; ++i)
          Lanes().each(kRows, [&](Index row) { f(block.data[i * kRows + row], row); });
      };
      std::fill_n(peaks, kRows, -portable::kInfinity<float>);
      each([&](float x, Index row) { peaks[row] = portable::greatest(peaks[row], x); });
      Lanes().each(kRows, [&](Index row) { peaks[row] = body.settled(peaks[row]); });
      each([&](float& x, Index row) {
        const float term = Body::term(x, peaks[row]);
        totals[row] += term;
        if (!Body::kLog) x = term;
      });
      Lanes().each(kRows, [&](Index row) { totals[row] = Body::normalizer(totals[row]); });
      each([&](float& x, Index row) { x = Body::result(x, peaks[row], totals[row]); });
    });
    copy_matrix<float>({body.out + top * body.n, rows, body.n, body.n}, block);
  }
};

}  // namespace

void run(Device& device, const Softmax& kernel) { portable::run<LaneForEachRow>(device, kernel); }
void run(Device& device, const SoftmaxBackward& kernel) { portable::run(device, kernel); }
void run(Device& device, const CrossEntropy& kernel) { portable::run(device, kernel); }
void run(Device& device, const CrossEntropyBackward& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
