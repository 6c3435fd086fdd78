// After Lavin and Gray, "Fast algorithms for convolutional neural networks" (2016). A thread takes a block
// of tiles at a time through all three stages, so that their points never leave its cache: transform the
// inputs, multiply the channels at each of the 36 points, and transform back. Deep layers have more
// filters than tiles, so there a thread takes a block of filters at a time instead.
#include "kernels/cpu/winograd.h"

#include "kernels/cpu/finite.h"
#include "kernels/cpu/image.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/winograd_tiles.h"
#include "kernels/portable/staging.h"

namespace culprit::kernels::cpu {
namespace {

using namespace winograd;
using portable::ceil_div;

constexpr Index kFetchedPerTile = 6;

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
    return image.data + image.offset(sample * image.height + top + row, left + column);
  }
};

/// A block of tiles at the 36 points: [tiles, points, channels], padded for the matrix products.
struct Points {
  explicit Points(Index channels)
      : channels(channels), pitch(padded_width<float>(channels)), tile_pitch(kPoints * pitch + 16) {}

  Matrix<float> at(int point, Index tiles, Index columns) const {
    return {data + point * pitch, tiles, columns, tile_pitch};
  }

  Points from(Index tile) const {
    Points rest = *this;
    rest.data += tile * tile_pitch;
    return rest;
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
    return image.rows(top, bottom);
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

/// Calls work(share, block, input points, output points) for every block, with one share for each thread.
template <class Work>
void each_block(ThreadScratch& scratch, Index shares, const Tiling& tiling, Points in, Points out,
                Work work) {
  constexpr Index kCachedFloats = 48 * 1024;
  // Filters that no cache near the core can hold are read again for each block, so there blocks are longer.
  const Index least = in.channels * out.channels > 8192 ? 96 : 24;
  const Index most = std::max<Index>(kCachedFloats / (in.tile_pitch + out.tile_pitch) / 6 * 6, least);
  const Matrix<float> memory = scratch.rows<float>(most * (in.tile_pitch + out.tile_pitch));
  each_share(shares, [&](Index share) {
    Points own_in = in, own_out = out;
    own_in.data = memory.row(share);
    own_out.data = own_in.data + most * in.tile_pitch;
    if (out.pitch != out.channels) std::fill_n(own_out.data, most * out.tile_pitch, 0.F);
    const Index last = tiling.count * (share + 1) / shares;
    for (Index first = tiling.count * share / shares; first < last; first += most) {
      work(share, TileBlock{tiling, first, std::min(most, last - first)}, own_in, own_out);
    }
  });
}

/// Filters at the 36 points: [points, inputs, outputs], padded as Points are.
struct FilterPoints {
  FilterPoints(Index inputs, Index outputs)
      : inputs(inputs), pitch(padded_width<float>(outputs)), point_pitch(inputs * pitch + 16) {}

  Index size() const { return kPoints * point_pitch; }
  Matrix<float> at(int point) const { return {data + point * point_pitch, inputs, pitch, pitch}; }

  float* data = nullptr;
  Index inputs, pitch, point_pitch;
};

/// Between a weight [outputs, inputs, 3, 3] and its points, in either direction. The taps pass through a
/// piece [inputs, 9, outputs] that stays in the first-level cache.
template <class Transform>
void transform_filters(const Array& weight, const FilterPoints& points, bool flipped) {
  constexpr Index kInputs = 8, kOutputs = 64;
  constexpr bool kToPoints = Transform::kOut == kSide;
  // Where the taps of one input run on into the next one's, a piece is a single transposition.
  const Index joined = weight.strides[1] == 9 * weight.strides[3] ? kInputs : 1;
  const auto copy_piece = [&](float* taps, Index top, Index inputs, Index left, Index outputs) {
    for (Index i = 0; i < inputs; i += joined) {
      const Matrix<float> stored{
          static_cast<float*>(weight.data) + (top + i) * weight.strides[1] + left * weight.strides[0],
          9 * std::min(joined, inputs - i), outputs, weight.strides[3], weight.strides[0]};
      const Matrix<float> piece{taps + 9 * i * kOutputs, stored.rows, outputs, kOutputs};
      kToPoints ? copy_matrix<float>(piece, stored) : copy_matrix<float>(stored, piece);
    }
  };
  parallel_for(ceil_div(points.inputs, kInputs), 64 * kInputs * points.pitch, [&](Index first, Index last) {
    alignas(64) float memory[kInputs * 9 * kOutputs];
    float* taps = memory;
    if (points.pitch != weight.shape[0]) std::ranges::fill(memory, 0.F);
    for (Index top = first * kInputs; top < last * kInputs; top += kInputs) {
      for (Index left = 0; left < points.pitch; left += kOutputs) {
        const Index inputs = std::min(kInputs, points.inputs - top);
        const Index outputs = std::min(kOutputs, weight.shape[0] - left);
        if (kToPoints) copy_piece(taps, top, inputs, left, outputs);
        vectorized([=]<int kFloats>(Width<kFloats>) {
          using Vector = VectorOf<float, kFloats>;
          for (Index i = 0; i < inputs; ++i) {
            for (Index c = 0; c < outputs; c += kFloats) {
              const auto place = [&](int side, int row, int column) {
                const int n = row * side + column;
                return c + (side == kSide ? points.at(n).data + (top + i) * points.pitch + left
                                          : taps + (9 * i + (flipped ? 8 - n : n)) * kOutputs);
              };
              transform<Transform, kFloats>(
                  [&](int row, int column, auto& value) {
                    value = Vector::at(place(Transform::kIn, row, column));
                  },
                  [&](int row, int column, const auto& value) {
                    Vector::at(place(Transform::kOut, row, column)) = value;
                  });
            }
          }
        });
        if (!kToPoints) copy_piece(taps, top, inputs, left, outputs);
      }
    }
  });
}

/// Some inputs by some outputs of a weight, with room for their points.
struct FilterBlock {
  /// Fetches the block's taps, which lie in many short runs, during `products` tiles of a matrix product.
  Lookahead lookahead(Index products) const {
    Lookahead next(ceil_div(weight.numel(), 16 * products));
    const Array runs = coalesced(permuted(weight, memory_order(weight)));
    if (runs.rank() == 2) {
      next.add(Matrix<float>{static_cast<float*>(runs.data), runs.shape[0], runs.shape[1], runs.strides[0],
                             runs.strides[1]});
    }
    return next;
  }

  Index top, left;  ///< The first input and the first output.
  Array weight;
  FilterPoints points;
};

/// One pass, under the names of a forward one. `weight` is [out's channels, in's channels, 3, 3].
class WinogradPass {
 public:
  WinogradPass(Device& device, const ConvArrays& arrays, Dims padding, bool flipped = false)
      : backend_(device.backend()),
        scratch_(device.thread_scratch()),
        staging_(backend_),
        in_(arrays.in),
        out_(arrays.out),
        weight_(arrays.weight),
        bias_(staging_.read_or<float>(arrays.bias, out_.channels, 0)),
        padding_(padding),
        flipped_(flipped),
        tiling_(arrays.out),
        x_(in_.channels),
        y_(out_.channels),
        shares_(threads_for(has_few_tiles() ? y_.pitch / panel_width<float>() : tiling_.count / 6,
                            kPoints * x_.channels * y_.pitch)) {}

  /// Both return whether the result is finite.
  bool convolve() {
    const Array probes = staging_.scratch(DType::Float32, {shares_, y_.pitch + 32});
    backend_.launch(Fill{probes, 0});
    const auto finish = [&](Index share, const TileBlock& block, const Points& y) {
      block.to_image(out_, y, bias_, static_cast<float*>(slice(probes, share).data));
    };
    has_few_tiles() ? convolve_by_filters(finish) : convolve_by_blocks(finish);
    return all_finite(probes);
  }

  bool sum_weight_gradient() {
    has_few_tiles() ? sum_by_filters() : sum_by_blocks();
    return all_finite(weight_);
  }

 private:
  bool has_few_tiles() const {
    return tiling_.count * (x_.channels + y_.channels) <= x_.channels * y_.channels;
  }

  void transform_inputs(const TileBlock& block, const Points& x) const {
    block.to_points<Inputs>(x, in_, padding_[0], padding_[1]);
  }

  template <class Finish>
  void convolve_by_blocks(Finish finish) {
    FilterPoints filters(x_.channels, y_.channels);
    filters.data = staging_.scratch<float>(filters.size());
    transform_filters<Taps>(weight_, filters, flipped_);
    each_block(scratch_, shares_, tiling_, x_, y_,
               [&](Index share, const TileBlock& block, const Points& x, const Points& y) {
                 transform_inputs(block, x);
                 Lookahead next(kFetchedPerTile);
                 next.add(block.rows_of(in_, block.first + block.tiles, block.tiles));
                 next.add(block.rows_of(out_, block.first, block.tiles));
                 for (int point = 0; point < kPoints; ++point) {
                   multiply<float>({.out = y.at(point, block.tiles, y.pitch),
                                    .a = x.at(point, block.tiles, x.channels),
                                    .b = panels_in_place(filters.at(point).data, filters.pitch),
                                    .lookahead = &next});
                 }
                 finish(share, block, y);
               });
  }

  void sum_by_blocks() {
    FilterPoints filters(x_.channels, y_.channels);
    const Array sums = staging_.scratch(DType::Float32, {shares_, filters.size()});
    filters.data = static_cast<float*>(sums.data);
    each_block(scratch_, shares_, tiling_, x_, y_,
               [&](Index share, const TileBlock& block, const Points& x, const Points& y) {
                 transform_inputs(block, x);
                 block.to_points<OutputsBack>(y, out_, 0, 0);
                 Lookahead next(kFetchedPerTile);
                 for (const Image& image : {in_, out_})
                   next.add(block.rows_of(image, block.first + block.tiles, block.tiles));
                 const bool starts = block.first == tiling_.count * share / shares_;
                 for (int point = 0; point < kPoints; ++point) {
                   Matrix<float> sum = filters.at(point);
                   sum.data += share * filters.size();
                   multiply<float>({sum, x.at(point, block.tiles, x.channels).transposed(),
                                    panels_in_place(y.data + point * y.pitch, y.tile_pitch),
                                    starts ? Matrix<float>{} : sum, 1, 1, &next});
                 }
               });
    const Array total = slice(sums, 0);
    for (Index share = 1; share < shares_; ++share)
      backend_.launch(Map{MapOp::Add, total, total, slice(sums, share)});
    transform_filters<TapsBack>(weight_, filters, false);
  }

  /// Makes room for the points of all tiles.
  void hold_all_tiles() {
    for (Points* points : {&x_, &y_})
      points->data = staging_.scratch<float>(tiling_.count * points->tile_pitch);
    if (y_.pitch != y_.channels) std::fill_n(y_.data, tiling_.count * y_.tile_pitch, 0.F);
  }

  /// Calls work(share, its tiles).
  template <class Work>
  void share_tiles(Work work) const {
    each_share(shares_, [&](Index share) {
      const Index first = tiling_.count * share / shares_;
      work(share, TileBlock{tiling_, first, tiling_.count * (share + 1) / shares_ - first});
    });
  }

  /// Calls work(block, the next one) for blocks of the weight whose points stay in the cache. A thread takes
  /// whole panels of outputs, and all their inputs in order.
  template <class Work>
  void each_filter_block(Work work) {
    constexpr Index kInputs = 128, kOutputs = 64;
    const Index down = ceil_div(x_.channels, kInputs);
    const Index panel = panel_width<float>(), panels = ceil_div(y_.channels, panel);
    const Matrix<float> memory = scratch_.rows<float>(FilterPoints(kInputs, kOutputs).size());
    each_share(shares_, [&](Index share) {
      const Index begin = panels * share / shares_ * panel;
      const Index end = std::min(panels * (share + 1) / shares_ * panel, y_.channels);
      const auto block = [&](Index n) {
        const Index top = n % down * kInputs, left = begin + n / down * kOutputs;
        const Index inputs = std::min(kInputs, x_.channels - top), outputs = std::min(kOutputs, end - left);
        FilterPoints points(inputs, outputs);
        points.data = memory.row(share);
        return FilterBlock{top, left, narrowed(narrowed(weight_, 0, left, outputs), 1, top, inputs), points};
      };
      const Index blocks = ceil_div(end - begin, kOutputs) * down;
      for (Index n = 0; n < blocks; ++n) work(block(n), block(std::min(n + 1, blocks - 1)));
    });
  }

  /// How many tiles a block's matrix products have, if each has so many rows.
  static Index products_in(const FilterBlock& block, Index rows) {
    return kPoints * ceil_div(rows, 6) * ceil_div(block.points.pitch, panel_width<float>());
  }

  template <class Finish>
  void convolve_by_filters(Finish finish) {
    hold_all_tiles();
    share_tiles([&](Index, const TileBlock& block) { transform_inputs(block, x_.from(block.first)); });
    const Index tiles = tiling_.count;
    each_filter_block([&](const FilterBlock& block, const FilterBlock& following) {
      const FilterPoints& filters = block.points;
      transform_filters<Taps>(block.weight, filters, flipped_);
      Lookahead next = following.lookahead(products_in(block, tiles));
      for (int point = 0; point < kPoints; ++point) {
        const Matrix<float> y = y_.at(point, tiles, y_.pitch).block(0, tiles, block.left, filters.pitch);
        multiply<float>({.out = y,
                         .a = x_.at(point, tiles, x_.channels).block(0, tiles, block.top, filters.inputs),
                         .b = panels_in_place(filters.at(point).data, filters.pitch),
                         .addend = block.top == 0 ? Matrix<float>{} : y,
                         .lookahead = &next,
                         .far_a = true,
                         .far_out = true});
      }
    });
    share_tiles([&](Index share, const TileBlock& block) { finish(share, block, y_.from(block.first)); });
  }

  void sum_by_filters() {
    hold_all_tiles();
    share_tiles([&](Index, const TileBlock& block) {
      transform_inputs(block, x_.from(block.first));
      block.to_points<OutputsBack>(y_.from(block.first), out_, 0, 0);
    });
    const Index tiles = tiling_.count;
    each_filter_block([&](const FilterBlock& block, const FilterBlock& /*following*/) {
      const FilterPoints& filters = block.points;
      Lookahead next = block.lookahead(products_in(block, filters.inputs));
      for (int point = 0; point < kPoints; ++point) {
        multiply<float>(
            {.out = filters.at(point),
             .a = x_.at(point, tiles, x_.channels).block(0, tiles, block.top, filters.inputs).transposed(),
             .b = panels_in_place(y_.data + point * y_.pitch + block.left, y_.tile_pitch),
             .lookahead = &next});
      }
      transform_filters<TapsBack>(block.weight, filters, false);
    });
  }

  Backend& backend_;
  ThreadScratch& scratch_;
  portable::Staging staging_;
  Image in_, out_;
  Array weight_;
  const float* bias_;
  Dims padding_;
  bool flipped_;
  Tiling tiling_;
  Points x_, y_;
  Index shares_;
};

bool pays(const Array& in, const Array& out, const Array& weight, const ConvGeometry& geometry) {
  const Dims ones{1, 1};
  if (geometry.groups != 1 || geometry.stride != ones || geometry.dilation != ones) return false;
  if (weight.shape[2] != 3 || weight.shape[3] != 3) return false;
  const Index inputs = in.shape[1], outputs = out.shape[1];
  if (std::min(inputs, outputs) < kFewestChannels) return false;
  return winograd_cost(inputs, out) < 9 * inputs * padded_width<float>(outputs) * (out.numel() / outputs);
}

}  // namespace

Index winograd_cost(Index inputs, const Array& out) {
  // With rough prices for the transforms of a channel and of a filter, and for the start.
  const Index outputs = out.shape[1], pairs = inputs * padded_width<float>(outputs);
  return Tiling(out).count * (kPoints * pairs + 320 * (inputs + outputs)) + 1200 * pairs + 500'000;
}

bool try_winograd(Device& device, ConvPass pass, const ConvArrays& arrays, const ConvGeometry& geometry) {
  if (!pays(arrays.in, arrays.out, arrays.weight, geometry)) return false;
  const Dims& padding = geometry.padding;
  if (pass == ConvPass::Forward) return WinogradPass(device, arrays, padding).convolve();
  if (pass == ConvPass::BackwardWeights) return WinogradPass(device, arrays, padding).sum_weight_gradient();
  const ConvArrays reversed{
      .in = arrays.out, .out = arrays.in, .weight = permuted(arrays.weight, {1, 0, 2, 3})};
  return WinogradPass(device, reversed, {2 - padding[0], 2 - padding[1]}, true).convolve();
}

}  // namespace culprit::kernels::cpu
