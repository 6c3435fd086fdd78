#include "probes/repair/repro.h"

#include <algorithm>

#include "base/input_error.h"
#include "base/write_file.h"
#include "engine/config/edit.h"
#include "engine/data/safetensors.h"
#include "engine/run/excerpt.h"
#include "probes/hosts/engine/replayer.h"
#include "probes/hosts/engine/sample_search.h"

namespace culprit::probes {
namespace {

namespace fs = std::filesystem;
using engine::Excerpt;
using engine::Run;

constexpr const char* kConfig = "config.json";
constexpr const char* kState = "state.safetensors";
constexpr const char* kBatches = "batches.safetensors";

std::string file_of(const engine::WeightsConfig& weights) {
  return "weights-" + weights.object.text() + ".safetensors";
}

/// The files of a repro, in a folder in which none of their names was taken. They go again unless kept.
class Files {
 public:
  Files(const fs::path& wanted, const engine::Config& config) : folder_(wanted) {
    for (const engine::WeightsConfig& weights : config.weights) names_.push_back(file_of(weights));
    const auto is_taken = [&](const std::string& name) {
      return fs::exists(fs::symlink_status(folder_ / name));
    };
    if (std::ranges::any_of(names_, is_taken)) {
      int number = 2;
      while (is_taken(fmt::format("repro-{}", number))) ++number;
      folder_ /= fmt::format("repro-{}", number);
    }
    fs::create_directories(folder_);
  }
  Files(const Files&) = delete;
  Files& operator=(const Files&) = delete;
  ~Files() { clear(); }

  const fs::path& folder() const { return folder_; }
  void keep() { names_.clear(); }
  void clear() const {
    std::error_code ignored;
    for (const std::string& name : names_) fs::remove(folder_ / name, ignored);
  }

 private:
  fs::path folder_;
  std::vector<std::string> names_{kConfig, kState, kBatches};
};

/// From the tick `first` to the one in which the report's first finding is certain.
Excerpt record(Replayer& replayer, std::int64_t first, const Report& report) {
  const Finding& finding = report.findings.front();
  Run& run = replayer.run;
  replayer.rewind_to(first);
  Excerpt excerpt(run);
  for (; run.cursor().moment.tick < finding.symptom.tick; run.advance()) excerpt.add_tick(run);
  excerpt.add_tick(run);
  // The repro's own search for a spoiling sample needs it.
  if (const auto stand_in = stand_in_batch(run, run.cursor().moment)) excerpt.add_batch(run, *stand_in);

  // A spoiled gradient that is accumulated becomes an error only in the step that applies it.
  const auto steps_held = [&] {
    return run.cursor().steps_completed + (run.cursor().stage == Run::Stage::Step ? 1 : 0);
  };
  while (is_error(finding) && steps_held() < report.steps_completed) {
    run.advance();
    excerpt.add_tick(run);
  }
  return excerpt;
}

void write_repro(Run& run, const Excerpt& excerpt, const fs::path& folder) {
  const engine::Config& config = run.config();
  Json patch = Json::array();
  const auto set = [&](const std::string& pointer, const Json& value) {
    patch.push_back({{"op", "add"}, {"path", pointer}, {"value", value}});
  };
  engine::NamedArrays batches;
  for (const engine::Split& split : run.splits()) {
    for (std::size_t i = 0; i < split.config().columns.size(); ++i) {
      const engine::ColumnConfig& column = split.config().columns[i];
      const std::string key = split.config().name + "." + column.name.text();
      batches[key] = excerpt.read_column(split, i);
      set(column.where.pointer, fmt::format("{}#{}", kBatches, key));
    }
  }
  if (excerpt.is_from_start()) {
    for (const engine::WeightsConfig& weights : config.weights) {
      engine::write_safetensors(folder / file_of(weights), engine::read_safetensors(weights.file));
      set(weights.where.pointer, file_of(weights));
    }
  } else if (config.document->contains("weights")) {
    patch.push_back({{"op", "remove"}, {"path", "/weights"}});
  }
  if (run.seed() != config.seed) set("/seed", run.seed());
  if (run.epochs() != config.epochs) set("/epochs", run.epochs());
  set("/resume", kState);

  engine::write_safetensors(folder / kBatches, batches);
  excerpt.write(folder / kState);
  write_file(folder / kConfig, engine::apply_patch_to_text(config, patch));
}

bool is_repeated_by(const Finding& original, const Finding& again) {
  const auto facts = [](const Finding& finding) {
    const auto& [rule, cause, symptom, chain, evidence] = static_cast<const Incident&>(finding);
    Json known = {
        rule,          finding.severity,          cause.pointer,           cause.op, symptom.pointer,
        symptom.phase, symptom.epoch.value_or(0), symptom.step.value_or(0)};
    for (const char* key : {"origin", "intent", "sample", "position"})
      known.push_back(evidence.value(key, Json()));
    return known;
  };
  return facts(original) == facts(again);
}

bool shows(const Report& report, const Finding& finding) {
  return std::ranges::any_of(report.findings,
                             [&](const Finding& found) { return is_repeated_by(finding, found); });
}

/// The ticks to start from, latest first. A graph that is carried between steps cannot be saved, nor can what
/// a probe remembers, so a repro may have to start some way before the cause.
std::vector<std::int64_t> starts_for(const Finding& finding, std::int64_t first) {
  // Where a mode was set is part of the saved state, however long ago that was.
  const bool is_in_state = finding.cause.tick < 0 || finding.rule == "eval-rnn-backward";
  const std::int64_t cause =
      is_in_state ? finding.symptom.tick : std::min(finding.cause.tick, finding.symptom.tick);
  std::vector<std::int64_t> starts;
  // Tick 1 is the first step, for which the config's own start is as good and simpler.
  for (std::int64_t back = 0; cause - back > std::max<std::int64_t>(first, 1);
       back = std::max<std::int64_t>(back * 8, 1))
    starts.push_back(cause - back);
  if (first <= finding.symptom.tick || first == 0) starts.push_back(first);
  return starts;
}

/// Returns the report of the repro's own run, if one shows the first finding and no rule that is new.
std::optional<Report> search(Replayer& replayer, const Diagnose& diagnose, const DiagnosisOptions& options,
                             const Report& original, const Files& files,
                             std::span<const std::int64_t> starts) {
  const Finding& finding = original.findings.front();
  for (const std::int64_t start : starts) {
    files.clear();
    write_repro(replayer.run, record(replayer, start, original), files.folder());
    Report report = run_repro(engine::load_config(files.folder() / kConfig), diagnose, options);
    if (report.status == Status::Interrupted) break;
    const auto is_known = [&](const Finding& found) {
      return std::ranges::count(original.findings, found.rule, &Finding::rule) > 0;
    };
    if (shows(report, finding) && std::ranges::all_of(report.findings, is_known)) return report;
  }
  return std::nullopt;
}

}  // namespace

void require_repro_folder(const fs::path& folder) {
  fs::path nearest = fs::absolute(folder);
  std::error_code ignored;
  while (!fs::exists(nearest, ignored) && nearest.has_relative_path()) nearest = nearest.parent_path();
  if (!fs::is_directory(nearest, ignored)) {
    throw InputError(
        fmt::format("cannot save a repro in {}: {} is not a folder", folder.string(), nearest.string()));
  }
  require_writable(nearest / ".repro");
}

void save_repro(Replayer& replayer, const Diagnose& diagnose, const DiagnosisOptions& options,
                Report& report) {
  if (report.findings.empty()) return;
  std::string obstacle = "none showed this finding again";
  try {
    Files files(options.repro_folder, replayer.run.config());
    const std::vector<std::int64_t> starts = starts_for(report.findings.front(), replayer.first_tick());
    if (const std::optional<Report> again = search(replayer, diagnose, options, report, files, starts)) {
      files.keep();
      for (Finding& finding : report.findings) {
        if (!shows(*again, finding)) continue;
        finding.evidence["repro"] = files.folder().string();
        finding.notes = describe(finding).notes;
      }
      return;
    }
  } catch (const std::runtime_error& error) {
    // The finding may have taken hours, and must outlive a full disk.
    obstacle = error.what();
  }
  report.findings.front().notes.push_back("no repro was saved: " + obstacle);
}

std::unique_ptr<TemporaryRepro> make_temporary_repro(Replayer& replayer, const Diagnose& diagnose,
                                                     const DiagnosisOptions& options, const Report& report) {
  const Finding& finding = report.findings.front();
  const std::int64_t start = std::min(finding.cause.tick, finding.symptom.tick);
  if (start < replayer.first_tick()) return nullptr;
  try {
    auto repro = std::make_unique<TemporaryRepro>();
    Files files(repro->files.folder(), replayer.run.config());
    if (!search(replayer, diagnose, options, report, files, {&start, 1})) return nullptr;
    files.keep();
    repro->config = engine::load_config(files.folder() / kConfig);
    return repro;
  } catch (const std::runtime_error&) {
    return nullptr;  // It would only have saved time.
  }
}

Report run_repro(const engine::Config& repro, const Diagnose& diagnose, const DiagnosisOptions& options) {
  DiagnosisOptions plain = options.for_rerun();
  plain.epochs = plain.steps = plain.seed = std::nullopt;
  return diagnose(repro, plain);
}

}  // namespace culprit::probes
