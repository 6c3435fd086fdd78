#include "curves.h"

#include "probes/core/thinning.h"
#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// A record costs a small step several percent. So after these first points, they are recorded together,
constexpr std::int64_t kRecordedAlone = 64;
/// and a process that is killed loses none that is older than this.
constexpr std::chrono::milliseconds kLongestUnrecorded{250};

bool is_number(const at::Tensor& tensor) {
  return is_plain(tensor) && is_real(tensor) && tensor.numel() == 1;
}

}  // namespace

void Curves::read(const at::Tensor& scalar, const Receiver& receiver) {
  if (scalar.is_cpu()) return receiver(*open_, number_in(scalar));
  if (host_.has_lost_device()) return receiver(*open_, NAN);
  ++open_->in_flight;
  host_.readback.fetch(scalar, [point = open_, receiver](const at::Tensor& on_host) {
    receiver(*point, number_in(on_host));
    --point->in_flight;
  });
}

void Curves::note_scaler_call(const Call& call) {
  open_->is_unscaled |= call.op().has(kUnscales);
  const bool scales = call.op().has(kMultiplies) && call.operands.size() == 2 &&
                      call.operands[0].tensor.requires_grad() && is_number(call.operands[1].tensor);
  if (!scales || std::exchange(open_->has_scale, true)) return;
  read(call.operands[1].tensor, [](Point& point, double scale) { point.scale = scale; });
}

void Curves::note_losses(at::TensorList roots) {
  // An optimizer that calls its closure many times, as LBFGS does, tries other weights in all but the first.
  if (Optimizers::Step::current() != nullptr && std::exchange(open_->has_run_closure, true)) return;
  if (std::exchange(open_->are_gradients_gone, false)) {
    open_->loss = 0;
    ++open_->losses_dropped;
  }
  for (const at::Tensor& root : roots) {
    if (!is_number(root)) continue;
    open_->has_loss = true;
    read(root, [dropped = open_->losses_dropped](Point& point, double loss) {
      if (point.losses_dropped == dropped) point.loss += loss;
    });
  }
}

void Curves::note_gradients(std::span<const Handle> parameters) {
  if (!parameters.empty()) reached_ = {parameters.front(), parameters.back()};
}

void Curves::note_zero_grad() {
  open_->are_gradients_gone =
      open_->has_loss && std::ranges::all_of(reached_, [&](Handle parameter) {
        const std::optional<ParameterState> state = host_.parameters.state_of(parameter);
        const Write* write = state && state->gradient ? host_.history().at(*state->gradient) : nullptr;
        return state &&
               (!state->gradient || (write != nullptr && write->has(kOverwrites) && write->sources == 0));
      });
}

void Curves::note_clipping(const at::Tensor& norm, double limit, WriteId since) {
  if (!is_number(norm)) return;
  open_->clipped_since = since;
  read(norm, [limit, is_scaled = !open_->is_unscaled](Point& point, double value) {
    point.unclipped.add(value, is_scaled);
    if (value > limit) point.clipped_by = limit / value;
  });
}

void Curves::add_gradients(const Update& update) {
  for (const at::Tensor& parameter : update.parameters) {
    Storages::Entry* entry =
        is_plain(parameter.grad()) ? host_.storages.find(storage_of(parameter.grad())) : nullptr;
    if (entry == nullptr) continue;
    device_ = parameter.device();
    open_->was_read_unclipped |=
        entry->gradient.write < open_->clipped_since && entry->last_write >= open_->clipped_since;
    // Taken, since gradients may share their memory.
    if (const auto norm = std::exchange(entry->gradient.norm, std::nullopt))
      open_->gradients.add(*norm, update.unscales || !entry->gradient.is_unscaled);
  }
}

void Curves::end_step(const Update& update) {
  add_gradients(update);
  const std::shared_ptr<Point> point = std::exchange(open_, std::make_shared<Point>());
  if (point->has_scale) last_scaled_ = point;
  // Several optimizers may share one backward().
  if (!point->has_loss) point->scaled_with = last_scaled_;
  if (point->has_loss && !point->has_scale) last_scaled_.reset();
  const auto [series, is_new] = series_.try_emplace(update.made_at, Series{series_made_});
  series_made_ += is_new ? 1 : 0;
  point->series = series->second.number;
  point->step = series->second.steps++;
  point->rate = update.rate;
  if (is_kept(point->step)) unrecorded_.push_back(point);
  if (recorded_ < kRecordedAlone || std::chrono::steady_clock::now() - recorded_at_ > kLongestUnrecorded)
    flush();
}

void Curves::flush() {
  using Value = std::optional<double>;
  std::vector<std::tuple<std::int64_t, std::int64_t, std::vector<Value>>> points;
  for (; !unrecorded_.empty() && unrecorded_.front()->in_flight == 0; unrecorded_.pop_front()) {
    const Point& point = *unrecorded_.front();
    const double scale = point.scaled_with ? point.scaled_with->scale : point.scale;
    Value norm = point.gradients.at(scale);
    if (norm && point.was_read_unclipped) *norm *= point.clipped_by;
    points.emplace_back(
        point.series, point.step,
        std::vector{point.has_loss ? Value(point.loss / scale) : Value(), norm, point.unclipped.at(scale),
                    std::isnan(point.rate) ? Value() : Value(point.rate)});
  }
  if (points.empty()) return;
  recorded_ += std::ssize(points);
  recorded_at_ = std::chrono::steady_clock::now();
  host_.program.ask<void>("curves.write", points, device_.str());
}

void Curves::start_afresh() {
  open_ = std::make_shared<Point>();
  last_scaled_.reset();
  unrecorded_.clear();
  series_.clear();
}

}  // namespace culprit::probes::adapter
