// All three passes slide one row of a filter along a run of pixels that stays in registers, for a vector of
// channels at a time. The padding is never read, so a NaN cannot spread through it.
#include "kernels/cpu/depthwise.h"

#include "kernels/cpu/image.h"
#include "kernels/cpu/lookahead.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

using portable::ceil_div;

constexpr int kRun = 8;

/// Which tap of a filter's row joins a pixel of a run with one of the other image, its source. The run is of
/// outputs, or with kBackwards of inputs, and then starts where tap 0 of some output lies.
template <int kTapCount, int kStep, bool kBackwards>
struct Slide {
  static constexpr int kTaps = kTapCount, kLead = (kTaps - 1) / kStep;

  static constexpr int sources(int run) {
    return kBackwards ? kLead + (run - 1) / kStep + 1 : (run - 1) * kStep + kTaps;
  }
  static constexpr int tap(int pixel, int source) {
    return kBackwards ? pixel - (source - kLead) * kStep : source - pixel * kStep;
  }
  static Index first_run(Index padding) { return kBackwards ? -(padding % kStep) : 0; }
  static Index first_source(Index pixel, Index padding) {
    return kBackwards ? (pixel + padding) / kStep - kLead : pixel * kStep - padding;
  }
};

/// A bit for each of the `count` columns from `first` on that the image has.
std::uint32_t columns_within(const Image& image, Index first, int count) {
  const auto below = [&](Index column) { return (1U << std::clamp<Index>(column - first, 0, count)) - 1; };
  return below(image.width) & ~below(0);
}

/// Filters as [vectors of channels, rows, columns, lanes]. The last vector may overlap the one before it.
struct Filters {
  Index vectors() const { return ceil_div(channels, lanes); }
  Index vector_size() const { return rows * columns * lanes; }
  Index channel(Index vector) const { return std::min(vector * lanes, channels - lanes); }

  /// Calls f(the taps of one vector here, the same in `weight`).
  template <class F>
  void each_part(const Array& weight, F f) const {
    // Without spare columns the rows join up.
    const Index parts = columns == weight.shape[3] ? 1 : rows, taps = rows / parts * weight.shape[3];
    for (Index vector = 0; vector < vectors(); ++vector) {
      float* stored = static_cast<float*>(weight.data) + channel(vector) * weight.strides[0];
      for (Index part = 0; part < parts; ++part) {
        f(Matrix<float>{data + vector * vector_size() + part * columns * lanes, taps, lanes, lanes},
          Matrix<float>{stored + part * taps, taps, lanes, 1, weight.strides[0]});
      }
    }
  }

  Index channels, lanes, rows, columns;
  float* data = nullptr;
};

/// The rows of the source that one row of runs meets, and the filter's row for each.
struct SourceRows {
  Index first, count;
  Index first_tap, tap_step;
};

template <int kLanes, class V, int kCount>
void load(V (&vectors)[kCount], const float* first, Index pitch) {
#pragma GCC unroll 8
  for (int n = 0; n < kCount; ++n) vectors[n] = VectorOf<float, kLanes>::at(first + n * pitch);
}

/// The work on one row of runs, for some of the channels.
struct RowOfRuns {
  Image runs, source;
  Filters filters;
  const float* bias;
  Index padding;
  Index row, first_vector, last_vector;
  SourceRows rows;
  Lookahead* next;

  /// Multiplies the row of sources at `offset` by the taps and adds that to the run's pixels, or the reverse.
  /// The loops are plain ones, since arrays that a lambda has seen do not stay in registers across branches.
  template <class Slide, int kLanes, bool kToTaps, class V, int kPixels>
  void slide(V (&pixels)[kPixels], V (&taps)[Slide::kTaps], Index offset, std::uint32_t present) const {
    constexpr int kSources = Slide::sources(kPixels);
#pragma GCC unroll 32
    for (int n = 0; n < kSources; ++n, offset += source.channels) {
      if (__builtin_expect((present >> n & 1) == 0, 0)) continue;
      const V values = VectorOf<float, kLanes>::at(source.data + offset);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int tap = Slide::tap(pixel, n);
        if (tap < 0 || tap >= Slide::kTaps) continue;
        if constexpr (kToTaps) {
          taps[tap] += values * pixels[pixel];
        } else {
          pixels[pixel] += values * taps[tap];
        }
      }
    }
  }

  /// With the filter's columns from the `first_tap`-th on. Later ones add to what the first have written.
  template <class Slide, int kLanes>
  void convolve(Index first_tap) const {
    using Vector = VectorOf<float, kLanes>;
    for (Index left = Slide::first_run(padding); left < runs.width; left += kRun) {
      const Index column = Slide::first_source(left, padding - first_tap);
      const std::uint32_t present = columns_within(source, column, Slide::sources(kRun)),
                          wanted = columns_within(runs, left, kRun);
      for (Index vector = first_vector; vector < last_vector; ++vector) {
        next->fetch();
        const Index channel = filters.channel(vector);
        typename Vector::Type sums[kRun], taps[Slide::kTaps];
        const typename Vector::Type start =
            first_tap == 0 ? Vector::at(bias + channel) : typename Vector::Type{};
#pragma GCC unroll 8
        for (int pixel = 0; pixel < kRun; ++pixel) sums[pixel] = start;
        for (Index n = 0; n < rows.count; ++n) {
          load<kLanes>(taps, filter_row(vector, n) + first_tap * kLanes, kLanes);
          slide<Slide, kLanes, false>(sums, taps, source.offset(rows.first + n, column) + channel, present);
        }
        Index offset = runs.offset(row, left) + channel;
#pragma GCC unroll 8
        for (int pixel = 0; pixel < kRun; ++pixel, offset += runs.channels) {
          if (__builtin_expect((wanted >> pixel & 1) == 0, 0)) continue;
          if (__builtin_expect(first_tap > 0, 0)) sums[pixel] += Vector::at(runs.data + offset);
          Vector::at(runs.data + offset) = sums[pixel];
        }
      }
    }
  }

  /// Adds to the filters' gradients from the `first_tap`-th column on, in ever shorter runs from `left` on.
  template <class Slide, int kLanes, int kPixels = kRun>
  void add_to_filters(Index first_tap, Index left = 0) const {
    using Vector = VectorOf<float, kLanes>;
    for (; left + kPixels <= runs.width; left += kPixels) {
      const Index column = Slide::first_source(left, padding) + first_tap;
      const std::uint32_t present = columns_within(source, column, Slide::sources(kPixels));
      for (Index vector = first_vector; vector < last_vector; ++vector) {
        next->fetch();
        const Index channel = filters.channel(vector);
        typename Vector::Type grads[kPixels];
        load<kLanes>(grads, runs.data + runs.offset(row, left) + channel, runs.channels);
        for (Index n = 0; n < rows.count; ++n) {
          typename Vector::Type sums[Slide::kTaps] = {};
          slide<Slide, kLanes, true>(grads, sums, source.offset(rows.first + n, column) + channel, present);
          float* filter = filter_row(vector, n) + first_tap * kLanes;
#pragma GCC unroll 8
          for (int tap = 0; tap < Slide::kTaps; ++tap) Vector::at(filter + tap * kLanes) += sums[tap];
        }
      }
    }
    if constexpr (kPixels > 1) add_to_filters<Slide, kLanes, kPixels / 2>(first_tap, left);
  }

  float* filter_row(Index vector, Index n) const {
    return filters.data + vector * filters.vector_size() +
           (rows.first_tap + n * rows.tap_step) * filters.columns * filters.lanes;
  }
};

template <int kTaps, int kStep>
void run_row(const RowOfRuns& work, ConvPass pass, Index tap) {
  using Forwards = Slide<kTaps, kStep, false>;
  using Backwards = Slide<kTaps, kStep, true>;
  if (pass == ConvPass::Forward) {
    vectorized([work, tap]<int kFloats>(Width<kFloats>) { work.convolve<Forwards, kFloats>(tap); });
  } else if (pass == ConvPass::BackwardData) {
    vectorized([work, tap]<int kFloats>(Width<kFloats>) { work.convolve<Backwards, kFloats>(tap); });
  } else {
    vectorized([work, tap]<int kFloats>(Width<kFloats>) { work.add_to_filters<Forwards, kFloats>(tap); });
  }
}

template <int kTaps>
void run_row(const RowOfRuns& work, ConvPass pass, Index stride, Index tap) {
  stride == 1 ? run_row<kTaps, 1>(work, pass, tap) : run_row<kTaps, 2>(work, pass, tap);
}

/// The loops take 3, 5 or 7 columns of a filter at a time. Any other number has spare ones added.
Index columns_for(Index taps) { return taps < 3 ? 3 : taps == 4 ? 5 : taps; }

void run_row(const RowOfRuns& work, ConvPass pass, Index stride) {
  for (Index tap = 0; tap < work.filters.columns;) {
    const Index left = work.filters.columns - tap;
    const auto fits = [&](Index piece) {
      return left == piece || (left > piece && columns_for(left - piece) == left - piece);
    };
    const Index piece = fits(7) ? 7 : fits(5) ? 5 : 3;
    (piece == 7 ? run_row<7> : piece == 5 ? run_row<5> : run_row<3>)(work, pass, stride, tap);
    tap += piece;
  }
}

class DepthwisePass {
 public:
  DepthwisePass(ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry)
      : pass_(pass),
        geometry_(geometry),
        samples_(arrays.in.shape[0]),
        runs_(pass == ConvPass::BackwardData ? arrays.in : arrays.out),
        source_(pass == ConvPass::BackwardData ? arrays.out : arrays.in),
        band_(std::min(ceil_div(kBandPixels, runs_.width), runs_.height)),
        bands_(ceil_div(runs_.height, band_)) {}

  Index shares(const Filters& filters) const {
    return threads_for(samples_ * bands_,
                       band_ * runs_.width * filters.vectors() * filters.rows * filters.columns);
  }

  void run(Index share, Index shares, const Filters& filters, const float* bias) const {
    // So many vectors of channels at a time that their filters stay in the first-level cache.
    const Index vectors = filters.vectors();
    const Index piece = ceil_div(vectors, ceil_div(vectors * filters.vector_size(), kCachedFloats));
    const Index tasks = samples_ * bands_;
    for (Index task = tasks * share / shares; task < tasks * (share + 1) / shares; ++task) {
      Lookahead next = task + 1 < tasks ? lookahead(task + 1, vectors) : Lookahead(0);
      for (Index first = 0; first < vectors; first += piece) {
        for (Index row = first_row(task); row < first_row(task + 1); ++row) {
          const RowOfRuns work{.runs = runs_,
                               .source = source_,
                               .filters = filters,
                               .bias = bias,
                               .padding = geometry_.padding[1],
                               .row = row,
                               .first_vector = first,
                               .last_vector = std::min(first + piece, vectors),
                               .rows = source_rows(row, filters.rows),
                               .next = &next};
          run_row(work, pass_, geometry_.stride[1]);
        }
      }
    }
  }

 private:
  static constexpr Index kBandPixels = 64, kCachedFloats = 3072;

  Index first_row(Index task) const { return task / bands_ * runs_.height + task % bands_ * band_; }

  SourceRows source_rows(Index row, Index taps) const {
    const Index top = row / runs_.height * source_.height, stride = geometry_.stride[0];
    row %= runs_.height;
    if (pass_ != ConvPass::BackwardData) {
      const Index start = row * stride - geometry_.padding[0], first = std::max<Index>(start, 0);
      return {top + first, std::min(start + taps, source_.height) - first, first - start, 1};
    }
    const Index reach = row + geometry_.padding[0];
    const Index first = ceil_div(std::max<Index>(reach - taps + 1, 0), stride);
    return {top + first, std::min(reach / stride + 1, source_.height) - first, reach - first * stride,
            -stride};
  }

  /// The processor sees no stream in runs that step through the channels, so a task's rows are fetched during
  /// the one before.
  Lookahead lookahead(Index task, Index vectors) const {
    const Index first = first_row(task), last = first_row(task + 1);
    const auto source_row = [&](Index row) {
      return std::min(row * source_.height / runs_.height + geometry_.padding[0], samples_ * source_.height);
    };
    const Matrix<float> runs = runs_.rows(first, last),
                        source = source_.rows(source_row(first), source_row(last));
    const Index lines = (runs.rows * runs.columns + source.rows * source.columns) / 16;
    Lookahead next(ceil_div(lines, band_ * ceil_div(runs_.width, kRun) * vectors));
    next.add(runs);
    next.add(source);
    return next;
  }

  ConvPass pass_;
  const ConvGeometry& geometry_;
  Index samples_;
  Image runs_, source_;
  Index band_, bands_;
};

}  // namespace

bool try_depthwise(Device& device, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  const Index channels = geometry.groups;
  if (geometry.dilation != Dims{1, 1} || geometry.stride[1] > 2 || channels < vector_width()) return false;
  if (arrays.in.shape[1] != channels || arrays.out.shape[1] != channels) return false;
  const bool for_weights = pass == ConvPass::BackwardWeights;
  Filters filters{channels, vector_width(), arrays.weight.shape[2], columns_for(arrays.weight.shape[3])};
  // A spare column's gradient is thrown away, but a spare tap of 0 would make a NaN of an infinity.
  if (!for_weights && filters.columns != arrays.weight.shape[3]) return false;
  // Later pieces would add twice where vectors overlap, and shift where a strided gradient's runs start.
  const bool has_pieces = filters.columns > 5 && filters.columns != 7;
  if (has_pieces && !for_weights &&
      (channels % filters.lanes != 0 || (pass == ConvPass::BackwardData && geometry.stride[1] > 1)))
    return false;

  portable::Staging staging(device.backend());
  const DepthwisePass work(pass, arrays, geometry);
  const Index shares = work.shares(filters), size = filters.vectors() * filters.vector_size();
  const Array copies = staging.scratch(DType::Float32, {for_weights ? shares : 1, size});
  filters.data = static_cast<float*>(copies.data);
  if (!for_weights) {
    filters.each_part(arrays.weight, [](auto packed, auto stored) { copy_matrix<float>(packed, stored); });
    const auto* bias = staging.read_or<float>(arrays.bias, channels, 0);
    each_share(shares, [&](Index share) { work.run(share, shares, filters, bias); });
    return true;
  }
  each_share(shares, [&](Index share) {
    Filters own = filters;
    own.data += share * size;
    std::fill_n(own.data, size, 0.F);
    work.run(share, shares, own, nullptr);
  });
  const Array total = slice(copies, 0);
  for (Index share = 1; share < shares; ++share)
    device.backend().launch(Map{MapOp::Add, total, total, slice(copies, share)});
  filters.each_part(arrays.weight, [](auto packed, auto stored) { copy_matrix<float>(stored, packed); });
  return true;
}

}  // namespace culprit::kernels::cpu
