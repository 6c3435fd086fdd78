// Batch norm in two passes over memory each way, where the portable kernel takes three: one for both sums of
// each channel, and one for the result.
#include "kernels/portable/batch_norm.h"

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {
namespace {

using portable::ceil_div;
using portable::Cell;

/// A channels-last image as lines of several pixels, long enough for a loop of vectors, in bands that threads
/// share.
class PixelLines : public portable::Staging {
 public:
  PixelLines(Device& device, const Array& image)
      : Staging(device.backend()),
        thread_scratch_(device.thread_scratch()),
        channels_(image.shape[1]),
        size_(image.numel()),
        pitch_(channels_ * (channels_ < kShortest ? ceil_div(kShortest, kLanes * channels_) * kLanes : 1)),
        band_(pitch_ * std::clamp<Index>(size_ / pitch_ / 64 * kParts, 32, 256)),
        bands_(ceil_div(size_, band_)) {}

  /// A value for each channel, repeated so that a term may index it by Cell::column.
  const float* by_column(const float* values) {
    if (pitch_ == channels_) return values;
    auto* line = scratch<float>(pitch_);
    for (Index first = 0; first < pitch_; first += channels_) std::copy_n(values, channels_, line + first);
    return line;
  }

  /// Sums each of the two terms over each channel.
  template <class First, class Second>
  std::vector<double> sums(First first, Second second) {
    const Index pitch = pitch_, channels = channels_, shares = threads_for(bands_, band_);
    // A thread's row has its totals, and then room for those of one band, as floats.
    const Matrix<double> totals = thread_scratch_.rows<double>(2 * channels + pitch);
    each_share(shares, [&](Index share) {
      double* total = totals.row(share);
      auto* line = reinterpret_cast<float*>(total + 2 * channels);
      std::fill_n(total, 2 * channels, 0.);
      for (Index band = bands_ * share / shares; band < bands_ * (share + 1) / shares; ++band) {
        std::fill_n(line, 2 * pitch, 0.F);
        each_column(band, [=](Index column, auto parts, auto cell) {
          float one = line[column], other = line[pitch + column];
          unrolled<parts>([&](int part) { one += first(cell(part)), other += second(cell(part)); });
          line[column] = one;
          line[pitch + column] = other;
        });
        vectorized([=](auto) {
          for (Index at = 0; at < 2 * pitch; at += channels)
            Lanes().each(channels, [&](Index c) { total[at / pitch * channels + c] += line[at + c]; });
        });
      }
    });
    std::vector<double> sums(2 * channels);
    for (Index share = 0; share < shares; ++share)
      Lanes().each(2 * channels, [&](Index c) { sums[c] += totals.row(share)[c]; });
    return sums;
  }

  /// Starts with the bands that sums() read last, which the cache still holds.
  template <class Term>
  void map(const Array& image, Term term) {
    auto* out = write<float>(with_last(image, 1));
    parallel_for(bands_, band_, [&](Index begin, Index end) {
      for (Index band = end - 1; band >= begin; --band) {
        each_column(band, [=](Index /*column*/, auto lines, auto cell) {
          float results[lines];
          unrolled<lines>([&](int line) { results[line] = term(cell(line)); });
          unrolled<lines>([&](int line) { out[cell(line).element] = results[line]; });
        });
      }
    });
    finish();
  }

 private:
  static constexpr Index kShortest = 256, kLanes = 16;
  static constexpr int kParts = 4;

  /// Calls f(column, Width<lines>, cell(line)) for a line from each part of the band at a time, so that a
  /// channel's values are loaded once for all.
  template <class F>
  void each_column(Index band, F f) const {
    vectorized([f, pitch = pitch_, begin = band * band_, end = std::min((band + 1) * band_, size_)](auto) {
      const Index part = (end - begin) / (kParts * pitch) * pitch;
      const auto visit = [&](auto lines, Index first) {
        Lanes().each(std::min(pitch, end - first), [&](Index i) {
          f(i, lines, [&](int line) { return Cell{first + line * part + i, 0, i}; });
        });
      };
      for (Index first = begin; first < begin + part; first += pitch) visit(Width<kParts>{}, first);
      for (Index first = begin + kParts * part; first < end; first += pitch) visit(Width<1>{}, first);
    });
  }

  ThreadScratch& thread_scratch_;
  Index channels_, size_, pitch_, band_, bands_;
};

/// Out of training there is one pass anyway.
bool has_two_sums(const Array& in, bool training) {
  return training && in.dtype == DType::Float32 && in.numel() > 0;
}

/// Sums the distances from one of the pixels, and their squares. That loses digits if the pixel is an
/// outlier, and the result is then false, with no running statistic changed.
bool normalize_in_two_passes(Device& device, const BatchNorm& kernel) {
  constexpr double kFurthest = 6;  // In standard deviations.
  const Index channels = kernel.in.shape[1], rows = kernel.in.numel() / channels;
  PixelLines lines(device, kernel.in);
  const auto* in = lines.read<float>(with_last(kernel.in, 1));
  // This one is seldom a corner, which padding sets apart.
  const float* origin = lines.by_column(in + rows / 3 * channels);
  const auto distance = [=](Cell cell) { return in[cell.element] - origin[cell.column]; };
  const std::vector<double> sums = lines.sums(distance, portable::CenteredSquare<float>{in, origin});

  auto *mean = lines.write<float>(kernel.mean), *spread = lines.write<float>(kernel.inverse_std);
  for (Index c = 0; c < channels; ++c) {
    const double offset = sums[c] / rows, variance = sums[channels + c] / rows - offset * offset;
    if (!std::isfinite(variance) || offset * offset > kFurthest * kFurthest * (variance + kernel.eps))
      return false;
    mean[c] = static_cast<float>(origin[c] + offset);
    spread[c] = static_cast<float>(std::max(variance, 0.));
  }
  auto* scale = lines.scratch<float>(channels);
  device.for_each(channels, 32,
                  portable::ChannelStatistics<float>{mean, spread, scale, kernel.weight, kernel.running_mean,
                                                     kernel.running_var, static_cast<float>(kernel.momentum),
                                                     static_cast<float>(kernel.eps),
                                                     static_cast<float>(rows / (rows - 1.)), true});
  lines.map(kernel.out,
            portable::BatchNormTerm<float>{in, lines.by_column(mean), lines.by_column(scale),
                                           lines.by_column(lines.read_or<float>(kernel.bias, channels, 0))});
  return true;
}

}  // namespace

void run(Device& device, const BatchNorm& kernel) {
  if (!has_two_sums(kernel.in, kernel.training) || !normalize_in_two_passes(device, kernel))
    portable::run(device, kernel);
}

void run(Device& device, const BatchNormBackward& kernel) {
  if (!has_two_sums(kernel.in, kernel.training)) return portable::run(device, kernel);
  const Index channels = kernel.in.shape[1], rows = kernel.in.numel() / channels;
  PixelLines lines(device, kernel.in);
  const auto *g = lines.read<float>(with_last(kernel.grad_out, 1)),
             *in = lines.read<float>(with_last(kernel.in, 1));
  const float* mean = lines.by_column(lines.read<float>(kernel.mean));
  const std::vector<double> sums =
      lines.sums(portable::Elements<float>{g}, portable::CenteredProduct<float>{in, g, mean});
  auto *offset = lines.scratch<float>(3 * channels), *slope = offset + channels, *scale = slope + channels;
  std::ranges::copy(sums, offset);
  device.for_each(channels, 32,
                  portable::ChannelGradients<float>{
                      offset, slope, scale, kernel.grad_weight, kernel.grad_bias, kernel.weight,
                      lines.read<float>(kernel.inverse_std), static_cast<float>(rows)});
  if (!kernel.grad_in) return;
  lines.map(kernel.grad_in,
            portable::BatchNormBackwardTerm<float>{g, in, mean, lines.by_column(offset),
                                                   lines.by_column(slope), lines.by_column(scale)});
}

}  // namespace culprit::kernels::cpu
