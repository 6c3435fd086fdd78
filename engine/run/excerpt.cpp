#include "engine/run/excerpt.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/input_error.h"
#include "engine/config/json_source.h"
#include "engine/data/safetensors.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {
namespace {

constexpr int kFormat = 1;
/// The array that holds all that is not a tensor, as JSON text. No variable can have this name.
constexpr const char* kIndex = "/index";
constexpr const char* kSaveAgain = "save the repro again from the original config, or remove \"resume\"";

class SparseColumn : public Column {
 public:
  SparseColumn(std::unique_ptr<Column> held, Rows numbers, std::int64_t length)
      : held_(std::move(held)), numbers_(std::move(numbers)), length_(length) {}

  kernels::DType dtype() const override { return held_->dtype(); }
  kernels::Dims shape() const override {
    kernels::Dims shape = held_->shape();
    shape[0] = length_;
    return shape;
  }

  void read(std::span<const std::int64_t> samples, std::byte* out) const override {
    Rows rows;
    for (const std::int64_t sample : samples) {
      const auto found = std::ranges::lower_bound(numbers_, sample);
      if (found == numbers_.end() || *found != sample) {
        throw InputError(fmt::format("sample {} was not saved with this repro", sample),
                         "keep the seed, batch_size and shuffle that it was saved with");
      }
      rows.push_back(found - numbers_.begin());
    }
    held_->read(rows, out);
  }

 private:
  std::unique_ptr<Column> held_;
  Rows numbers_;
  std::int64_t length_;
};

/// Whatever goes wrong with the file's content is bad input.
template <class Action>
auto or_refuse(Action action) {
  const auto refusal = [](const char* reason) {
    return InputError(fmt::format("the state to resume from does not fit this config: {}", reason),
                      kSaveAgain);
  };
  try {
    return action();
  } catch (const Json::exception& error) {
    throw refusal(error.what());
  } catch (const ModelError& error) {
    throw refusal(error.what());
  } catch (const InputError& error) {
    throw refusal(error.what());
  }
}

}  // namespace

Excerpt::Excerpt(Run& run) : index_(std::make_shared<Json>()) {
  const Run::Cursor& cursor = run.cursor();
  const Modes& modes = run.context().modes;
  *index_ = {{"format", kFormat},
             {"ticks", 0},
             {"epoch", cursor.moment.epoch},
             {"phase", cursor.moment.phase},
             {"stage", cursor.stage},
             {"step", cursor.moment.step},
             {"steps_in_phase", cursor.steps_in_phase},
             {"grad", modes.grad},
             {"cudnn", modes.cudnn},
             {"random", {modes.random.seed, modes.random.offset}}};
  if (cursor.moment.tick > 0 || !run.config().resume.empty()) {
    (*index_)["values"] = save_values(run, arrays_);
  }
  for (const Split& split : run.splits()) {
    (*index_)["splits"][split.config().name]["length"] = split.samples();
    // A column cannot be empty, so a split that the excerpt never loads still keeps one sample.
    samples_[split.config().name] = {run.excerpt() ? run.excerpt()->samples_of(split.config()).front() : 0};
  }
}

Excerpt::Excerpt(const std::filesystem::path& file) : arrays_(read_safetensors(file)) {
  if (!arrays_.contains(kIndex)) {
    throw InputError(fmt::format("{} holds no state of a run", file.string()),
                     "name the file that --save-repro wrote; a checkpoint belongs under \"weights\"");
  }
  or_refuse([&] {
    const HostArray& text = arrays_[kIndex];
    index_ =
        std::make_shared<Json>(*read_json({reinterpret_cast<const char*>(text.data), text.bytes()}).document);
    if (index_->at("format") != kFormat) throw InputError("another version of culprit wrote it");
    for (const auto& [name, split] : index_->at("splits").items()) split.at("samples").get_to(samples_[name]);
    ticks();
  });
}

void Excerpt::add_tick(Run& run) {
  (*index_)["ticks"] = ticks() + 1;
  if (run.cursor().stage == Run::Stage::Step) add_batch(run, run.cursor().moment);
}

void Excerpt::add_batch(Run& run, const Moment& moment) {
  const Rows rows = run.rows_at(moment);
  samples_[run.split_of(moment.phase).config().name].insert(rows.begin(), rows.end());
}

bool Excerpt::is_from_start() const { return !index_->contains("values"); }

std::int64_t Excerpt::ticks() const { return index_->at("ticks"); }

void Excerpt::write(const std::filesystem::path& file) const {
  Json index = *index_;
  for (const auto& [split, samples] : samples_) index["splits"][split]["samples"] = samples;
  const std::string text = index.dump(-1, ' ', false, Json::error_handler_t::replace);
  NamedArrays arrays = arrays_;
  arrays[kIndex] = {DType::UInt8, {std::ssize(text)}, reinterpret_cast<const std::byte*>(text.data())};
  write_safetensors(file, arrays);
}

HostArray Excerpt::read_column(const Split& split, std::size_t column) const {
  const Rows rows = samples_of(split.config());
  HostArray array{split.column(column).dtype(), split.column(column).shape()};
  array.shape[0] = std::ssize(rows);
  const auto bytes = std::make_shared<std::vector<std::byte>>(array.bytes());
  split.column(column).read(rows, bytes->data());
  array.data = bytes->data();
  array.owner = bytes;
  return array;
}

Rows Excerpt::samples_of(const SplitConfig& split) const {
  const auto found = samples_.find(split.name);
  return found != samples_.end() ? Rows(found->second.begin(), found->second.end()) : Rows();
}

std::unique_ptr<Column> Excerpt::spread(const SplitConfig& split, std::unique_ptr<Column> column) const {
  return or_refuse([&] {
    Rows numbers = samples_of(split);
    if (!column || numbers.empty() || column->shape()[0] != std::ssize(numbers)) {
      throw InputError(
          fmt::format("split `{}` does not have the {} samples that were saved", split.name, numbers.size()));
    }
    const std::int64_t length = index_->at("splits").at(split.name).at("length");
    if (numbers.front() < 0 || numbers.back() >= length) throw InputError("its sample numbers are damaged");
    return std::make_unique<SparseColumn>(std::move(column), std::move(numbers), length);
  });
}

Run::Cursor Excerpt::resume(Run& run) {
  return or_refuse([&] {
    const Json& index = *index_;
    const Run::Cursor cursor{{index.at("phase"), index.at("epoch"), index.at("step"), 0},
                             index.at("stage"),
                             index.at("steps_in_phase")};
    const auto& [phase, epoch, step, tick] = cursor.moment;
    const auto is_within = [](std::int64_t value, std::int64_t count) { return value >= 0 && value < count; };
    if (!is_within(phase, std::ssize(run.config().phases)) || !is_within(epoch, run.epochs()) ||
        !is_within(step, std::max<std::int64_t>(run.steps_in(phase), 1)) ||
        cursor.stage > Run::Stage::After) {
      throw InputError(
          fmt::format("this run has no step {} in epoch {} of phase number {}", step, epoch, phase));
    }
    if (is_from_start()) return cursor;

    Context& context = run.context();
    context.modes.grad = index.at("grad");
    context.modes.grad_set_at = &run.config().phases[phase].where;
    context.modes.cudnn = index.at("cudnn");
    context.modes.random = {index.at("random").at(0), index.at("random").at(1)};
    const Scoped site(context.site, {.where = &places_.emplace_back(locate(run.config(), "/resume")),
                                     .when = cursor.moment});
    restore_values(index.at("values"), arrays_, run, places_);
    return cursor;
  });
}

}  // namespace culprit::engine
