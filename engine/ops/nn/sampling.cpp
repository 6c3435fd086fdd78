// Reads images at computed places, as a spatial transformer does. A grid holds (x, y) pairs in [-1, 1].
#include "engine/autograd/tape.h"
#include "engine/ops/concat.h"
#include "engine/ops/creation.h"
#include "engine/ops/matmul.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/views.h"
#include "engine/tensor/launch.h"

namespace culprit::engine::ops {
namespace {

Tensor grid_sample(const Tensor& input, const Tensor& grid, const std::string& mode,
                   const std::string& padding_mode, bool align_corners) {
  if (input.dim() == 5 || mode == "bicubic" || padding_mode == "reflection")
    unsupported("grid_sample on volumes, in bicubic mode or with reflection");
  if (mode != "bilinear" && mode != "nearest")
    refuse("expected mode to be 'bilinear', 'nearest' or 'bicubic', but got: '{}'", mode);
  if (padding_mode != "zeros" && padding_mode != "border") {
    refuse("expected padding_mode to be 'zeros', 'border', or 'reflection', but got: '{}'", padding_mode);
  }
  if (input.dim() != 4 || grid.dim() != 4 || grid.size(0) != input.size(0) || grid.size(3) != 2) {
    refuse("grid_sampler(): expected input [N, C, H, W] and grid [N, H_out, W_out, 2], but got {} and {}",
           input.shape(), grid.shape());
  }
  check_floating(input, "grid_sampler_2d");
  check_dtype(grid, input.dtype());
  if (input.size(2) == 0 || input.size(3) == 0) {
    refuse("grid_sampler(): expected input to have non-empty spatial dimensions, but input has sizes {}",
           input.shape());
  }
  const auto read_grid = [align_corners, nearest = mode == "nearest",
                          border = padding_mode == "border"](const Tensor& points) {
    return kernels::SampleGrid{read(points), nearest, border, align_corners};
  };
  Tensor result = Tensor::empty({input.size(0), input.size(1), grid.size(1), grid.size(2)}, input.dtype());
  launch(kernels::GridSample{write(result), read(input), read_grid(grid)});
  if (Tape tape{input, grid}) {
    tape.record(result, [read_grid, images = tape.save(input), points = tape.save(grid)](Backward& back) {
      const auto blank = [&](int of) {
        return back.needs(of) ? Tensor::empty(back.input_shape(of), back.input_dtype(of)) : Tensor();
      };
      const Tensor of_images = blank(0), of_points = blank(1);
      launch(kernels::GridSampleBackward{write(of_images), write(of_points), read(back.grad()),
                                         read(back[images]), read_grid(back[points])});
      back.give(0, of_images);
      back.give(1, of_points);
    });
  }
  return result;
}

/// (x, y, 1) for each pixel of a plane, in rows.
Tensor pixel_centres(const Dims& plane, bool align_corners, DType dtype) {
  const auto along = [&](std::int64_t count) {
    const double step = 2.0 / (align_corners && count > 1 ? count - 1 : count);
    return arange(count, dtype, -step * (count - 1) / 2, step);
  };
  const Tensor x = expand(along(plane[1]), plane), y = expand(unsqueeze(along(plane[0]), 1), plane);
  return flatten(stack({x, y, Tensor::full(plane, 1, dtype)}, 2), 0, 1);
}

Tensor affine_grid(const Tensor& theta, const Dims& size, bool align_corners) {
  if (size.size() == 5) unsupported("affine_grid for volumes");
  if (size.size() != 4 || theta.shape() != Dims{size[0], 2, 3}) {
    refuse("Expected a batch of 2D affine matrices of shape Nx2x3 for size {}. Got {}.", size, theta.shape());
  }
  check_floating(theta, "affine_grid");
  const Dims plane = spatial(size);
  const Tensor places =
      matrix_product(pixel_centres(plane, align_corners, theta.dtype()), transpose(theta.detach(), 1, 2));
  Tensor grid = reshape(places, {size[0], plane[0], plane[1], 2}).detach();
  if (Tape tape{theta}) {
    tape.record(grid, [=](Backward& back) {
      back.give(0, matrix_product(transpose(flatten(back.grad(), 1, 2), 1, 2),
                                  pixel_centres(plane, align_corners, back.input_dtype(0))));
    });
  }
  return grid;
}

}  // namespace

void declare_sampling(OpList& ops) {
  ops.push_back(
      {.function = {"grid_sample(input, grid, mode='bilinear', padding_mode='zeros', align_corners=None)",
                    grid_sample},
       .spellings = kFunctional,
       .examples = {"F.grid_sample(x_2x2x3x4, y_2x2x3x2 * 0.75)",
                    "F.grid_sample(x_1x2x3x4, y_1x3x2x2, padding_mode='border', align_corners=True)",
                    "F.grid_sample(x_1x2x3x4, c_1x3x2x2, 'nearest')"},
       .saves = "input, grid",
       .autocast = Autocast::Widest,
       .drops_nan = "only some pixels are read"});
  ops.push_back(
      {.function = {"affine_grid(theta, size, align_corners=None)", affine_grid},
       .spellings = kFunctional,
       .examples = {"F.affine_grid(x_2x2x3, (2, 1, 3, 4))", "F.affine_grid(x_1x2x3, (1, 1, 2, 3), True)"},
       .autocast = Autocast::Half});
}

}  // namespace culprit::engine::ops
