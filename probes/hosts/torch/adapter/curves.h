// The loss, the gradient norm and the learning rate of each step. Nothing here waits for a device: a point
// is recorded once its numbers have landed.
#pragma once

#include <chrono>
#include <deque>
#include <functional>

#include "call.h"

namespace culprit::probes::adapter {

class Curves {
 public:
  /// The update that ends a step.
  struct Update {
    Handle made_at = nullptr;  ///< The line that made its optimizer. Each such line has a series of points.
    at::TensorList parameters;
    double rate = NAN;
    bool unscales = false;  ///< It divides by a GradScaler's scale itself, as a fused optimizer does.
  };

  explicit Curves(TorchHost& host) : host_(host) {}

  /// An op of a GradScaler's has run.
  void note_scaler_call(const Call& call);
  /// A step's loss is the sum of the numbers that its calls of backward() have started from.
  void note_losses(at::TensorList roots);
  /// Of the backward() that has just ended.
  void note_gradients(std::span<const Handle> parameters);
  /// A loss whose gradients are thrown away, as those for an adversarial example are, is no part of the
  /// step's.
  void note_zero_grad();
  /// Gradients of that norm have been scaled down to the limit, by the writes from `since` on.
  void note_clipping(const at::Tensor& norm, double limit, WriteId since);
  void end_step(const Update& update);
  bool is_scaled() const { return open_->has_scale || last_scaled_; }
  bool has_loss() const { return open_->has_loss; }

  /// Records the points that have landed.
  void flush();
  /// Begins new series, and drops what has not been recorded.
  void start_afresh();

 private:
  /// Of several tensors, some of which may still carry a GradScaler's scale.
  struct Norm {
    double squares = 0, scaled_squares = 0;
    bool is_known = false;

    void add(double norm, bool is_scaled) {
      (is_scaled ? scaled_squares : squares) += norm * norm;
      is_known = true;
    }
    std::optional<double> at(double scale) const {
      return is_known ? std::optional(std::sqrt(squares + scaled_squares / (scale * scale))) : std::nullopt;
    }
  };
  struct Point {
    std::int64_t series = 0, step = 0;
    double loss = 0, scale = 1, rate = NAN;
    Norm gradients, unclipped;
    /// Inside a closure, as under Lightning, gradients are clipped after they have been read.
    WriteId clipped_since = kNoWrite;
    double clipped_by = 1;
    bool was_read_unclipped = false;
    std::shared_ptr<const Point> scaled_with;  ///< The one whose backward() it shares.
    int losses_dropped = 0;
    bool are_gradients_gone = false;
    int in_flight = 0;  ///< Its numbers that have yet to land.
    bool has_loss = false, has_scale = false, is_unscaled = false, has_run_closure = false;
  };
  struct Series {
    std::int64_t number, steps = 0;
  };
  using Receiver = std::function<void(Point&, double)>;

  void read(const at::Tensor& scalar, const Receiver& receiver);
  void add_gradients(const Update& update);

  TorchHost& host_;
  std::shared_ptr<Point> open_ = std::make_shared<Point>(), last_scaled_;
  std::deque<std::shared_ptr<Point>> unrecorded_;
  std::array<Handle, 2> reached_{};  ///< The first and the last parameter of the last backward().
  std::map<Handle, Series> series_;
  std::int64_t series_made_ = 0, recorded_ = 0;
  std::chrono::steady_clock::time_point recorded_at_;
  c10::Device device_{c10::kCPU};
};

}  // namespace culprit::probes::adapter
