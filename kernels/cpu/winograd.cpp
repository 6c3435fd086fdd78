// After Lavin and Gray, "Fast algorithms for convolutional neural networks" (2016). A thread takes a block
// of tiles at a time through all three stages, so that their points never leave its cache: transform the
// inputs, multiply the channels at each of the 36 points, and transform back.
#include "kernels/cpu/winograd.h"

#include "kernels/cpu/panels.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/winograd_tiles.h"
#include "kernels/portable/math.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

using namespace winograd;
using portable::ceil_div;

constexpr Index kFetchedPerTile = 6;

/// Dense and channels-last.
struct Image {
  explicit Image(const Array& array)
      : data(static_cast<float*>(array.data)),
        channels(array.shape[1]),
        height(array.shape[2]),
        width(array.shape[3]) {}
  float* data;
  Index channels, height, width;
};

/// The tiles that cover an output image, counted through the whole batch.
struct Tiling {
  explicit Tiling(const Array& out)
      : down(ceil_div(out.shape[2], kTile)),
        across(ceil_div(out.shape[3], kTile)),
        count(out.shape[0] * down * across) {}
  Index down, across, count;
};

/// The square of an image that belongs to a tile, which may reach outside it.
struct Patch {
  Image image;
  Index sample, top, left;

  bool has(int row, int column) const {
    return top + row >= 0 && top + row < image.height && left + column >= 0 && left + column < image.width;
  }
  float* at(int row, int column) const {
    return image.data + ((sample * image.height + top + row) * image.width + left + column) * image.channels;
  }
};

/// A block of tiles at the 36 points: [tiles, points, channels], padded for the matrix products.
struct Points {
  explicit Points(Index channels)
      : channels(channels), pitch(padded_width<float>(channels)), tile_pitch(kPoints * pitch + 16) {}

  Matrix<float> at(int point, Index tiles, Index columns) const {
    return {data + point * pitch, tiles, columns, tile_pitch};
  }

  float* data = nullptr;
  Index channels, pitch;
  Index tile_pitch;  ///< Never a multiple of a page, where rows would evict each other.
};

struct TileBlock {
  Tiling tiling;
  Index first, tiles;

  /// The rows of an image that `count` tiles from the `start`-th begin.
  Matrix<float> rows_of(const Image& image, Index start, Index count) const {
    const auto row_of = [&](Index line) {
      return line / tiling.down * image.height + std::min(line % tiling.down * kTile, image.height);
    };
    const Index top = row_of(ceil_div(std::min(start, tiling.count), tiling.across));
    const Index bottom = row_of(ceil_div(std::min(start + count, tiling.count), tiling.across));
    const Index pitch = image.width * image.channels;
    return {image.data + top * pitch, bottom - top, pitch, pitch};
  }

  /// Calls f(patch, the tile's points, Width, channel, whether the patch lies within the image).
  template <int kPatchSide, class F>
  void each_patch(const Image& image, Index top_padding, Index left_padding, const Points& points,
                  F f) const {
    vectorized([=, *this]<int kFloats>(Width<kFloats>) {
      for (Index n = 0; n < tiles; ++n) {
        const Index line = (first + n) / tiling.across;
        const Patch patch{image, line / tiling.down, line % tiling.down * kTile - top_padding,
                          (first + n) % tiling.across * kTile - left_padding};
        const auto visit = [&](auto whole) {
          each_vector<kFloats>(image.channels, [&](auto lanes, Index c) {
            f(patch, points.data + n * points.tile_pitch, lanes, c, whole);
          });
        };
        patch.has(0, 0) && patch.has(kPatchSide - 1, kPatchSide - 1) ? visit(std::true_type{})
                                                                     : visit(std::false_type{});
      }
    });
  }

  template <class Transform>
  void to_points(const Points& points, const Image& image, Index top_padding, Index left_padding) const {
    const Index pitch = points.pitch;
    each_patch<Transform::kIn>(
        image, top_padding, left_padding, points,
        [pitch]<int kLanes>(const Patch& patch, float* tile, Width<kLanes>, Index c, bool whole) {
          using Vector = VectorOf<float, kLanes>;
          transform<Transform, kLanes>(
              [&](int row, int column, auto& value) {
                value = whole || patch.has(row, column) ? Vector::at(patch.at(row, column) + c)
                                                        : typename Vector::Type{};
              },
              [&](int row, int column, const auto& value) {
                Vector::at(tile + (row * kSide + column) * pitch + c) = value;
              });
        });
  }

  /// `probe` has a lane for each channel, which stays 0 while the results are finite.
  void to_image(const Image& image, const Points& points, const float* bias, float* probe) const {
    const Index pitch = points.pitch;
    each_patch<kTile>(image, 0, 0, points,
                      [=]<int kLanes>(const Patch& patch, float* tile, Width<kLanes>, Index c, bool whole) {
                        using Vector = VectorOf<float, kLanes>;
                        const typename Vector::Type added = Vector::at(bias + c);
                        typename Vector::Type total{};
                        transform<Outputs, kLanes>(
                            [&](int row, int column, auto& value) {
                              value = Vector::at(tile + (row * kSide + column) * pitch + c);
                            },
                            [&](int row, int column, const auto& value) {
                              total += value;
                              if (whole || patch.has(row, column))
                                Vector::at(patch.at(row, column) + c) = value + added;
                            });
                        Vector::at(probe + c) += total * 0.F;
                      });
  }
};

bool all_finite(const float* values, Index count) {
  return portable::sum(Lanes(), count, [&](Index i) { return int{!portable::math::is_finite(values[i])}; }) ==
         0;
}

/// Calls work(share, block, input points, output points) for every block, with one share for each thread.
template <class Work>
void each_block(portable::Staging& staging, Index shares, const Tiling& tiling, Points in, Points out,
                Work work) {
  constexpr Index kCachedFloats = 48 * 1024;
  const Index most = std::max<Index>(kCachedFloats / (in.tile_pitch + out.tile_pitch) / 6 * 6, 24);
  const Index size = most * (in.tile_pitch + out.tile_pitch);
  float* memory = staging.scratch<float>(shares * size);
  each_share(shares, [&](Index share) {
    Points own_in = in, own_out = out;
    own_in.data = memory + share * size;
    own_out.data = own_in.data + most * in.tile_pitch;
    if (out.pitch != out.channels) std::fill_n(own_out.data, most * out.tile_pitch, 0.F);
    const Index last = tiling.count * (share + 1) / shares;
    for (Index first = tiling.count * share / shares; first < last; first += most) {
      work(share, TileBlock{tiling, first, std::min(most, last - first)}, own_in, own_out);
    }
  });
}

/// Filters between [inputs, 3, 3, outputs] and their points [36, inputs, pitch], in either direction.
template <class Transform>
void transform_filters(float* taps, float* points, Index inputs, const Points& outputs, bool flipped) {
  const Index channels = outputs.channels, pitch = outputs.pitch;
  parallel_for(inputs, 64 * channels, [&](Index first, Index last) {
    vectorized([=]<int kFloats>(Width<kFloats>) {
      for (Index i = first; i < last; ++i) {
        each_vector<kFloats>(channels, [&]<int kLanes>(Width<kLanes>, Index c) {
          using Vector = VectorOf<float, kLanes>;
          const auto place = [&](int side, int row, int column) {
            const int n = row * side + column;
            return c + (side == kSide ? points + (n * inputs + i) * pitch
                                      : taps + (i * 9 + (flipped ? 8 - n : n)) * channels);
          };
          transform<Transform, kLanes>(
              [&](int row, int column, auto& value) {
                value = Vector::at(place(Transform::kIn, row, column));
              },
              [&](int row, int column, const auto& value) {
                Vector::at(place(Transform::kOut, row, column)) = value;
              });
        });
      }
    });
  });
}

Index shares_for(const Tiling& tiling, const Points& in, const Points& out) {
  return threads_for(tiling.count / 6, kPoints * in.channels * out.pitch);
}

/// `weight` is [out's channels, in's channels, 3, 3].
bool convolve(Backend& backend, const Array& out, const Array& in, const Array& weight, const Array& bias,
              Index top_padding, Index left_padding, bool flipped) {
  portable::Staging staging(backend);
  const Tiling tiling(out);
  const Points inputs(in.shape[1]), outputs(out.shape[1]);
  const Index filter_size = inputs.channels * outputs.pitch, shares = shares_for(tiling, inputs, outputs);
  const Array filters = staging.scratch(DType::Float32, {kPoints * filter_size}),
              probes = staging.scratch(DType::Float32, {shares, outputs.pitch + 32});
  if (outputs.pitch != outputs.channels) backend.launch(Fill{filters, 0});
  backend.launch(Fill{probes, 0});
  auto *filter_points = static_cast<float*>(filters.data), *probe = static_cast<float*>(probes.data);
  transform_filters<Taps>(static_cast<float*>(staging.input(with_last(weight, 0), DType::Float32).data),
                          filter_points, inputs.channels, outputs, flipped);
  const float* added = staging.read_or<float>(bias, outputs.channels, 0);

  each_block(staging, shares, tiling, inputs, outputs,
             [&](Index share, const TileBlock& block, const Points& x, const Points& y) {
               block.to_points<Inputs>(x, Image(in), top_padding, left_padding);
               Lookahead next(kFetchedPerTile);
               next.add(block.rows_of(Image(in), block.first + block.tiles, block.tiles));
               next.add(block.rows_of(Image(out), block.first, block.tiles));
               for (int point = 0; point < kPoints; ++point) {
                 multiply<float>({y.at(point, block.tiles, y.pitch),
                                  x.at(point, block.tiles, x.channels),
                                  panels_in_place(filter_points + point * filter_size, y.pitch),
                                  {},
                                  1,
                                  1,
                                  &next});
               }
               block.to_image(Image(out), y, added, probe + share * probes.strides[0]);
             });
  return all_finite(probe, probes.numel());
}

bool weight_gradient(Backend& backend, const ConvArrays& arrays, const Dims& padding) {
  portable::Staging staging(backend);
  const Tiling tiling(arrays.out);
  const Points inputs(arrays.in.shape[1]), outputs(arrays.out.shape[1]);
  const Index filter_size = inputs.channels * outputs.pitch, shares = shares_for(tiling, inputs, outputs);
  const Array sums = staging.scratch(DType::Float32, {shares, kPoints * filter_size});
  auto* filter_points = static_cast<float*>(sums.data);

  each_block(staging, shares, tiling, inputs, outputs,
             [&](Index share, const TileBlock& block, const Points& x, const Points& y) {
               block.to_points<Inputs>(x, Image(arrays.in), padding[0], padding[1]);
               block.to_points<OutputsBack>(y, Image(arrays.out), 0, 0);
               Lookahead next(kFetchedPerTile);
               for (const Array* image : {&arrays.in, &arrays.out})
                 next.add(block.rows_of(Image(*image), block.first + block.tiles, block.tiles));
               const bool starts = block.first == tiling.count * share / shares;
               for (int point = 0; point < kPoints; ++point) {
                 const Matrix<float> sum{filter_points + (share * kPoints + point) * filter_size, x.channels,
                                         y.pitch, y.pitch};
                 multiply<float>({sum, x.at(point, block.tiles, x.channels).transposed(),
                                  panels_in_place(y.data + point * y.pitch, y.tile_pitch),
                                  starts ? Matrix<float>{} : sum, 1, 1, &next});
               }
             });
  const Array total = slice(sums, 0);
  for (Index share = 1; share < shares; ++share)
    backend.launch(Map{MapOp::Add, total, total, slice(sums, share)});
  float* taps = staging.write<float>(with_last(arrays.weight, 0));
  transform_filters<TapsBack>(taps, filter_points, inputs.channels, outputs, false);
  staging.finish();
  return all_finite(taps, arrays.weight.numel());
}

bool pays(const Array& in, const Array& out, const Array& weight, const ConvGeometry& geometry) {
  const Dims ones{1, 1};
  if (geometry.groups != 1 || geometry.stride != ones || geometry.dilation != ones) return false;
  if (weight.shape[2] != 3 || weight.shape[3] != 3) return false;
  const Index inputs = in.shape[1], outputs = out.shape[1], tiles = Tiling(out).count;
  if (std::min(inputs, outputs) < kFewestChannels) return false;
  // In multiply-adds, with rough prices for the transforms of a channel and of a filter.
  const Index pairs = inputs * padded_width<float>(outputs);
  const Index cost = tiles * (kPoints * pairs + 320 * (inputs + outputs)) + 1200 * pairs;
  return cost + 500'000 < 9 * pairs * (out.numel() / outputs);
}

}  // namespace

bool try_winograd(Backend& backend, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  if (!pays(arrays.in, arrays.out, arrays.weight, geometry)) return false;
  const Dims& padding = geometry.padding;
  switch (pass) {
    case ConvPass::Forward:
      return convolve(backend, arrays.out, arrays.in, arrays.weight, arrays.bias, padding[0], padding[1],
                      false);
    case ConvPass::BackwardData:
      return convolve(backend, arrays.in, arrays.out, permuted(arrays.weight, {1, 0, 2, 3}), {},
                      2 - padding[0], 2 - padding[1], true);
    default: return weight_gradient(backend, arrays, padding);
  }
}

}  // namespace culprit::kernels::cpu
