// Along an axis, input = output * stride + tap - padding. Each pass fixes one of the three, and sums the
// products of the other two over a rectangle. The padding is never read, so a NaN cannot spread through it.
#include "kernels/cpu/depthwise.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/vector.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

constexpr int kChannelUnit = 8;

/// Where the terms of one result start in the two factors, and how many there are.
struct Terms {
  Index a, b, count;
};

/// The terms of each result along one axis. Places and steps count pixels.
struct AxisTerms {
  std::vector<Terms> of;
  Index a_step, b_step;
};

struct ConvAxis {
  ConvAxis(const ConvArrays& arrays, const ConvGeometry& geometry, int axis)
      : inputs(arrays.in.shape[2 + axis]),
        outputs(arrays.out.shape[2 + axis]),
        taps(arrays.weight.shape[2 + axis]),
        stride(geometry.stride[axis]),
        padding(geometry.padding[axis]) {}

  /// Inputs times taps.
  AxisTerms for_outputs() const { return gather(outputs, &Link::output, &Link::input, &Link::tap, 1, 1); }
  /// Outputs times taps.
  AxisTerms for_inputs() const { return gather(inputs, &Link::input, &Link::output, &Link::tap, 1, -stride); }
  /// Outputs times inputs.
  AxisTerms for_taps() const { return gather(taps, &Link::tap, &Link::output, &Link::input, 1, stride); }

  Index inputs, outputs, taps, stride, padding;

 private:
  struct Link {
    Index input, output, tap;
  };
  using Role = Index Link::*;

  AxisTerms gather(Index results, Role result, Role a, Role b, Index a_step, Index b_step) const {
    AxisTerms terms{std::vector<Terms>(results), a_step, b_step};
    for (Index output = 0; output < outputs; ++output) {
      for (Index tap = 0; tap < taps; ++tap) {
        const Link link{output * stride + tap - padding, output, tap};
        if (link.input < 0 || link.input >= inputs) continue;
        Terms& own = terms.of[link.*result];
        if (own.count++ == 0) own = {link.*a, link.*b, 1};
      }
    }
    return terms;
  }
};

/// One row of results, with channels last: out = addend + the sum of a * b.
struct RowOfSums {
  float* out;
  const float *addend, *a, *b;
  Index addend_across;  ///< 0 where all results share a bias.
  Index rows, a_down, b_down;
  const AxisTerms* columns;
  Index channels;

  /// kVectors of the channels from `first` on, summed in registers.
  template <int kLanes, int kVectors>
  void compute(Index first) const {
    using Vector = VectorOf<float, kLanes>;
    const Index a_across = columns->a_step * channels, b_across = columns->b_step * channels;
    for (Index result = 0; result < std::ssize(columns->of); ++result) {
      const Terms terms = columns->of[result];
      typename Vector::Type sums[kVectors] = {};
      for (Index row = 0; row < rows; ++row) {
        const float* x = a + row * a_down + terms.a * channels + first;
        const float* y = b + row * b_down + terms.b * channels + first;
        for (Index n = 0; n < terms.count; ++n) {
          unrolled<kVectors>([&](int v) {
            sums[v] += Vector::at(x + n * a_across + v * kLanes) * Vector::at(y + n * b_across + v * kLanes);
          });
        }
      }
      unrolled<kVectors>([&](int v) {
        const Index c = first + v * kLanes;
        Vector::at(out + result * channels + c) = sums[v] + Vector::at(addend + result * addend_across + c);
      });
    }
  }

  template <int kLanes, int kVectors>
  void compute_from(Index first) const {
    for (; first + kLanes * kVectors <= channels; first += kLanes * kVectors)
      compute<kLanes, kVectors>(first);
    if constexpr (kVectors > 1) {
      compute_from<kLanes, kVectors / 2>(first);
    } else if constexpr (kLanes > kChannelUnit) {
      compute_from<kLanes / 2, 1>(first);
    }
  }

  void compute() const {
    vectorized([*this]<int kFloats>(Width<kFloats>) { compute_from<kFloats, 8>(0); });
  }
};

float* row_of(const Array& image, Index sample, Index row) {
  return static_cast<float*>(image.data) + (sample * image.shape[2] + row) * image.shape[3] * image.shape[1];
}

void slide_filters(portable::Staging& staging, const Array& out, const Array& in, const ConvArrays& arrays,
                   const AxisTerms& rows, const AxisTerms& columns) {
  const Index channels = out.shape[1], height = out.shape[2], tap_row = arrays.weight.shape[3] * channels;
  const float* taps = staging.read<float>(with_last(arrays.weight, 0));
  const float* bias = staging.read_or<float>(arrays.bias, channels, 0);
  parallel_for(out.shape[0] * height, out.shape[3] * tap_row, [&](Index first, Index last) {
    for (Index line = first; line < last; ++line) {
      const Terms terms = rows.of[line % height];
      RowOfSums{.out = row_of(out, 0, line),
                .addend = bias,
                .a = row_of(in, line / height, terms.a),
                .b = taps + terms.b * tap_row,
                .addend_across = 0,
                .rows = terms.count,
                .a_down = rows.a_step * in.shape[3] * channels,
                .b_down = rows.b_step * tap_row,
                .columns = &columns,
                .channels = channels}
          .compute();
    }
  });
}

/// Each thread adds up bands of output rows, which are short enough to stay in its cache for all the taps.
void sum_filter_gradient(Backend& backend, const ConvArrays& arrays, const AxisTerms& rows,
                         const AxisTerms& columns) {
  constexpr Index kBandPixels = 64;
  const Array &in = arrays.in, &out = arrays.out;
  const Index channels = in.shape[1], tap_row = std::ssize(columns.of) * channels;
  const Index band = portable::ceil_div(kBandPixels, out.shape[3]);
  const Index bands = portable::ceil_div(out.shape[2], band), tasks = out.shape[0] * bands;
  const Index shares = threads_for(tasks, kBandPixels * tap_row);
  portable::Staging staging(backend);
  const Array sums =
      staging.scratch(DType::Float32, {shares, std::ssize(rows.of), std::ssize(columns.of), channels});
  backend.launch(Fill{sums, 0});
  each_share(shares, [&](Index share) {
    for (Index task = tasks * share / shares; task < tasks * (share + 1) / shares; ++task) {
      const Index sample = task / bands, top = task % bands * band;
      float* sum = static_cast<float*>(sums.data) + share * sums.strides[0];
      for (const Terms& terms : rows.of) {
        const Index first = std::max(top, terms.a), last = std::min(top + band, terms.a + terms.count);
        if (first < last) {
          RowOfSums{.out = sum,
                    .addend = sum,
                    .a = row_of(out, sample, first),
                    .b = row_of(in, sample, terms.b + (first - terms.a) * rows.b_step),
                    .addend_across = channels,
                    .rows = last - first,
                    .a_down = out.shape[3] * channels,
                    .b_down = rows.b_step * in.shape[3] * channels,
                    .columns = &columns,
                    .channels = channels}
              .compute();
        }
        sum += tap_row;
      }
    }
  });
  backend.launch(Reduce{ReduceOp::Sum, with_last(arrays.weight, 0), sums});
}

}  // namespace

bool try_depthwise(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  const Index channels = geometry.groups;
  if (arrays.in.shape[1] != channels || arrays.out.shape[1] != channels) return false;
  if (channels % kChannelUnit != 0 || geometry.dilation != Dims{1, 1}) return false;
  const ConvAxis down(arrays, geometry, 0), across(arrays, geometry, 1);
  portable::Staging staging(backend);
  if (pass == ConvPass::Forward) {
    slide_filters(staging, arrays.out, arrays.in, arrays, down.for_outputs(), across.for_outputs());
  } else if (pass == ConvPass::BackwardData) {
    slide_filters(staging, arrays.in, arrays.out, arrays, down.for_inputs(), across.for_inputs());
  } else {
    sum_filter_gradient(backend, arrays, down.for_taps(), across.for_taps());
  }
  return true;
}

}  // namespace culprit::kernels::cpu
