#include "engine/run/run.h"

#include <algorithm>

#include "base/input_error.h"
#include "engine/run/excerpt.h"
#include "engine/run/names.h"
#include "engine/run/objects.h"
#include "engine/run/unreached.h"
#include "engine/run/weights.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"
#include "engine/tensor/observer.h"

namespace culprit::engine {
namespace {

constexpr std::int64_t kShapesOnlyEpochs = 2;
constexpr std::int64_t kMostShapesOnlyEpochs = 20;
constexpr std::int64_t kShapesOnlyFirstSteps = 3;

}  // namespace

Run::Run(const Config& config, kernels::Backend& backend, const RunOptions& options)
    : config_(config),
      all_epochs_(config.phases.empty() ? 0 : options.epochs.value_or(config.epochs)),
      epochs_(options.shapes_only ? std::min(all_epochs_, kShapesOnlyEpochs) : all_epochs_),
      seed_(options.seed.value_or(config.seed)),
      context_{.backend = &backend, .shapes_only = options.shapes_only, .torch = config.torch},
      runs_all_steps_(config.phases.size(), false) {
  abandon_launch();
  try {
    set_up();
  } catch (const ModelError& error) {
    const auto* refusal = dynamic_cast<const OpError*>(&error);
    throw InputError(error.what(), refusal ? refusal->hint : "",
                     error.site.where ? std::optional(*error.site.where) : std::nullopt);
  }
}

void Run::set_up() {
  check_names(config_);
  auto columns = open_columns(config_.data);
  if (!config_.resume.empty()) open_excerpt(columns);
  build_objects(config_, interpreter_, seed_);
  inventory_.take(interpreter_);
  for (const WeightsConfig& weights : config_.weights)
    load_weights(weights, *interpreter_.find(weights.object));
  for (std::size_t i = 0; i < columns.size(); ++i) {
    splits_.emplace_back(config_.data[i], std::move(columns[i]), interpreter_, seed_);
  }
  context_.modes.random = {derive_seed(seed_, "/phases")};
  if (!excerpt_) return;
  cursor_ = excerpt_->resume(*this);
  end_tick_ = excerpt_->ticks();
}

void Run::open_excerpt(std::vector<std::vector<std::unique_ptr<Column>>>& columns) {
  if (context_.shapes_only) {
    throw InputError("a repro holds only a stretch of a run, so it cannot be checked",
                     "use `culprit run`, or check the original config", locate(config_, "/resume"));
  }
  excerpt_ = std::make_shared<Excerpt>(config_.resume);
  for (std::size_t i = 0; i < columns.size(); ++i) {
    for (auto& column : columns[i]) column = excerpt_->spread(config_.data[i], std::move(column));
  }
}

std::int64_t Run::steps_in(int phase) const {
  const PhaseConfig& config = config_.phases[phase];
  const std::int64_t batches = splits_[config.split].batches();
  return std::min(batches, config.steps.value_or(batches));
}

Rows Run::rows_at(const Moment& moment) {
  const auto included = included_steps_.find({moment.phase, moment.step});
  if (included != included_steps_.end() && moment.epoch == 0) return included->second;
  constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;  // Keeps the orders of neighbouring seeds apart.
  const std::uint64_t pass = moment.epoch * config_.phases.size() + moment.phase;
  return split_of(moment.phase).batch(moment.step, seed_ * kOdd + pass);
}

void Run::advance(const Rows* rows) {
  static const Symbol epoch("epoch");
  const Moment& moment = cursor_.moment;
  const PhaseConfig& phase = config_.phases[moment.phase];
  context_.site = {.where = &phase.where, .when = moment};
  abandon_launch();
  const Stage stage = cursor_.stage;
  bool breaks = false;
  switch (stage) {
    case Stage::Before:
      context_.modes.grad = phase.grad;
      context_.modes.grad_set_at = &phase.where;
      interpreter_.set(epoch, moment.epoch);
      interpreter_.run(phase.before);
      if (!phase.before.empty()) inventory_.take(interpreter_);
      break;
    case Stage::Step:
      breaks = run_step(phase, rows ? *rows : rows_at(moment)) == Interpreter::Flow::Break;
      break;
    case Stage::After: interpreter_.run(phase.after); break;
  }
  end_tick(breaks);
  // A GPU is still busy with this step, and nothing has waited for it yet.
  if (stage == Stage::Step && cursor_.stage == Stage::Step && !context_.backend->is_host() && rows == nullptr)
    split_of(moment.phase).load_ahead(rows_at(moment));
}

void Run::end_tick(bool breaks) {
  Moment& moment = cursor_.moment;
  switch (cursor_.stage) {
    case Stage::Before: cursor_.stage = steps_in(moment.phase) > 0 ? Stage::Step : Stage::After; break;
    case Stage::Step:
      ++cursor_.steps_in_phase;
      ++cursor_.steps_completed;
      if (breaks || moment.step + 1 == steps_in(moment.phase)) {
        cursor_.stage = Stage::After;
      } else {
        moment.step = step_after(moment);
      }
      break;
    case Stage::After:
      cursor_.stage = Stage::Before;
      cursor_.steps_in_phase = moment.step = 0;
      moment.phase = (moment.phase + 1) % static_cast<int>(config_.phases.size());
      moment.epoch += moment.phase == 0 ? 1 : 0;
      if (moment.epoch == epochs_ && needs_another_epoch()) ++epochs_;
      break;
  }
  ++moment.tick;
}

Interpreter::Flow Run::run_step(const PhaseConfig& phase, const Rows& rows) {
  static const Symbol step("step");
  // Without a gap even where steps are left out, so that `if step % 4 == 0` keeps its rhythm.
  interpreter_.set(step, cursor_.steps_in_phase);
  Split& split = splits_[phase.split];
  for (std::size_t i = 0; i < split.config().columns.size(); ++i) {
    const ColumnConfig& column = split.config().columns[i];
    const At at(column.where);
    try {
      const Tensor batch = split.take(i, rows);
      interpreter_.set(column.name, batch);
      context_.notify(&Observer::on_batch, i, batch);
    } catch (InputError& error) {
      if (!error.where) error.where = column.where;
      throw;
    }
  }
  return interpreter_.run(phase.step);
}

std::int64_t Run::step_after(const Moment& moment) const {
  const std::int64_t next = moment.step + 1;
  const bool first_epoch = moment.epoch == 0;
  if (!context_.shapes_only || next < kShapesOnlyFirstSteps ||
      (first_epoch && runs_all_steps_[moment.phase])) {
    return next;
  }
  const auto included = included_steps_.lower_bound({moment.phase, next});
  const bool any = first_epoch && included != included_steps_.end() && included->first.first == moment.phase;
  return any ? included->first.second : steps_in(moment.phase) - 1;
}

bool Run::needs_another_epoch() const {
  return epochs_ < std::min(all_epochs_, kMostShapesOnlyEpochs) &&
         std::ranges::any_of(find_unreached(config_, interpreter_), &Unreached::waits_for_epoch);
}

std::vector<const Location*> Run::unreached() const {
  std::vector<const Location*> starts;
  if (!context_.shapes_only) return starts;
  for (const Unreached& code : find_unreached(config_, interpreter_)) starts.push_back(code.start);
  return starts;
}

void Run::include_step(int phase, std::int64_t step, Rows rows) {
  included_steps_[{phase, step}] = std::move(rows);
}

void Run::include_all_steps(int phase) { runs_all_steps_[phase] = true; }

std::shared_ptr<const Run::Checkpoint> Run::checkpoint() {
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->cursor = cursor_;
  checkpoint->state.keep(context_.modes);
  interpreter_.keep(checkpoint->state);
  inventory_.keep(checkpoint->state);
  return checkpoint;
}

void Run::restore(const Checkpoint& checkpoint) {
  cursor_ = checkpoint.cursor;
  checkpoint.state.restore();
}

}  // namespace culprit::engine
