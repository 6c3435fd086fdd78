#include "kernels/portable/softmax.h"

#include "kernels/cpu/device.h"
#include "kernels/cpu/matrix.h"
#include "kernels/portable/cross_entropy.h"

namespace culprit::kernels::cpu {
namespace {

constexpr Index kMostColumns = 64;

/// Takes each of `count` neighbouring columns as one of the body's rows, a lane for each.
template <class Body, class Count>
void run_down_columns(const Body& body, Index pitch, Count count) {
  vectorized([=](auto) {
    float peaks[kMostColumns], totals[kMostColumns] = {};
    const auto each_column = [&](auto f) { Lanes().each(count, f); };
    const auto each = [&](auto f) {
      for (Index top = 0; top < body.n * pitch; top += pitch)
        each_column([&](Index column) { f(body.out[top + column], body.in[top + column], column); });
    };
    std::fill_n(peaks, kMostColumns, -portable::kInfinity<float>);
    each([&](float& /*y*/, float x, Index column) { peaks[column] = portable::greatest(peaks[column], x); });
    each_column([&](Index column) { peaks[column] = body.settled(peaks[column]); });
    each([&](float& y, float x, Index column) {
      const float term = Body::term(x, peaks[column]);
      totals[column] += term;
      if (!Body::kLog) y = term;
    });
    each_column([&](Index column) { totals[column] = Body::normalizer(totals[column]); });
    each([&](float& y, float x, Index column) {
      y = Body::result(Body::kLog ? x : y, peaks[column], totals[column]);
    });
  });
}

/// A short row wastes lanes and waits on its folds. So a block of them is transposed, and each lane takes
/// one.
struct LaneForEachRow {
  static constexpr Index kLongest = 48, kRows = kMostColumns;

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
    run_down_columns(Body{storage, storage, body.n, body.zero_masked_rows}, kRows, Width<kRows>());
    copy_matrix<float>({body.out + top * body.n, rows, body.n, body.n}, block);
  }
};

/// Takes an axis that has many floats after it, as the channels of images have, which spares transposing
/// them.
bool softmax_of_columns(const Softmax& softmax) {
  // A lane adds its terms one by one, and would round a long sum too much.
  constexpr Index kLongest = 1024;
  const Array &in = softmax.in, &out = softmax.out;
  const Index length = in.shape[softmax.axis], width = extent(in.shape, softmax.axis + 1, in.rank());
  const auto is_plain = [](const Array& array) {
    return array.dtype == DType::Float32 && is_contiguous(array);
  };
  if (!is_plain(in) || !is_plain(out) || width < 16 || length == 0 || length > kLongest) return false;
  const Index strips = portable::ceil_div(width, kMostColumns);
  const auto run_strip = [&]<class Log>(Log, Index strip) {
    const Index left = strip % strips * kMostColumns, first = strip / strips * length * width + left;
    const portable::SoftmaxBody<float, Log> body{static_cast<float*>(out.data) + first,
                                                 static_cast<const float*>(in.data) + first, length,
                                                 softmax.zero_masked_rows && !Log::value};
    run_down_columns(body, width, std::min(kMostColumns, width - left));
  };
  parallel_for(in.numel() / (length * width) * strips, 4 * kMostColumns * length,
               [&](Index begin, Index end) {
                 for (Index strip = begin; strip < end; ++strip)
                   softmax.log ? run_strip(std::true_type(), strip) : run_strip(std::false_type(), strip);
               });
  return true;
}

}  // namespace

void run(Device& device, const Softmax& kernel) {
  if (!softmax_of_columns(kernel)) portable::run<LaneForEachRow>(device, kernel);
}

void run(Device& device, const SoftmaxBackward& kernel) { portable::run(device, kernel); }
void run(Device& device, const CrossEntropy& kernel) { portable::run(device, kernel); }
void run(Device& device, const CrossEntropyBackward& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
