// Images are [batch, channels, 1 to 3 spatial axes] in shape, whatever their strides. Channels-last strides
// are the fast ones. The floating arrays of one launch have one dtype.
#pragma once

#include "kernels/array.h"

namespace culprit::kernels {

/// One entry for each spatial axis.
struct ConvGeometry {
  Dims stride;
  Dims padding;  ///< Zeros before the first element. The shapes imply those after the last.
  Dims dilation;
  std::int64_t groups = 1;
};

/// `weight` is [out channels, in channels / groups, kernel...], in any layout.
struct Conv {
  Array out, in, weight;
  Array bias;  ///< Optional, [out channels].
  ConvGeometry geometry;
};

/// Conv's gradient for its input. It is also the forward of a transposed convolution, whose input is
/// `grad_out` and whose weight has this very shape; that one's gradients are Conv and
/// ConvBackwardWeights with the two images swapped.
struct ConvBackwardData {
  Array grad_in, grad_out, weight;
  Array bias;  ///< Optional, [in channels]: added to grad_in.
  ConvGeometry geometry;
};

struct ConvBackwardWeights {
  Array grad_weight;
  Array grad_bias;  ///< Optional, [out channels].
  Array grad_out, in;
  ConvGeometry geometry;
};

/// One entry for each spatial axis. The output's shape says whether ceil_mode was on.
struct PoolWindow {
  Dims size, stride, padding, dilation;
  bool adaptive = false;  ///< The windows follow from the two shapes, and the fields above are unused.
};

/// NaN wins, and the first of equals.
struct MaxPool {
  Array out;
  Array indices;  ///< Optional, out's shape: row-major places within an image plane. Int32 is the fast dtype.
  Array in;
  PoolWindow window;
};

struct MaxPoolBackward {
  Array grad_in, grad_out, indices;
  PoolWindow window;
};

/// With `backward`, `in` is the gradient of the pooled image and `out` that of the original.
struct AvgPool {
  Array out, in;
  PoolWindow window;  ///< Its dilation is unused.
  bool count_padding = true;
  std::int64_t divisor = 0;  ///< 0 divides by the window's size.
  bool backward = false;
};

enum class ResampleMode : std::uint8_t { Nearest, NearestExact, Linear, Cubic };

/// Interpolates along one axis, the only one on which the shapes differ. Bilinear, trilinear and bicubic
/// are one launch for each axis. With `backward`, `in` is the gradient of the resized array and `out` that
/// of the original.
struct Resample {
  Array out, in;
  int axis = 0;
  ResampleMode mode = ResampleMode::Nearest;
  bool align_corners = false;
  double scale_factor = 0;  ///< The user's; 0 takes the ratio of the sizes.
  bool backward = false;
};

/// Where grid_sample reads a planar image.
struct SampleGrid {
  Array points;          ///< [batch, height, width, 2]: (x, y), each from -1 to 1 across the image.
  bool nearest = false;  ///< Otherwise bilinear.
  bool border = false;   ///< Points outside the image move to its border. Otherwise there are zeros there.
  bool align_corners = false;
};

/// `out` is [batch, channels, the grid's height and width]. The planes of `in` are not empty.
struct GridSample {
  Array out, in;
  SampleGrid grid;
};

struct GridSampleBackward {
  Array grad_in, grad_points;  ///< Each is optional.
  Array grad_out, in;
  SampleGrid grid;
};

}  // namespace culprit::kernels
