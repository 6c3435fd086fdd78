#include "probes/run/ledger.h"

#include <algorithm>
#include <cmath>

#include "base/utf8.h"

namespace culprit::probes {
namespace {

std::string line_of(std::string_view text, int line) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  for (int skipped = 1; skipped < line; ++skipped) text.remove_prefix(text.find('\n') + 1);
  return std::string(text.substr(0, text.find_first_of("\r\n")));
}

}  // namespace

Site site_in(const engine::Config& config, const Location& where) {
  const Location found = where.line > 0 ? where : engine::locate(config, where.pointer);
  return {where.pointer, config.file.string(), found.line,
          found.column,  found.end_column,     line_of(config.text, found.line)};
}

Site site_in(const engine::Config& config, const engine::Site& site) {
  constexpr const char* kPasses[] = {"forward", "backward", "update"};
  Site result = site.where ? site_in(config, *site.where) : Site{.file = config.file.string()};
  result.module = site.module.text();
  result.op = site.op.text();
  if (site.replica >= 0) result.replica = site.replica;
  if (site.when.phase < 0) return result;
  result.pass = kPasses[static_cast<int>(site.pass)];
  result.phase = config.phases[site.when.phase].name;
  result.epoch = site.when.epoch;
  result.step = site.when.step;
  result.tick = site.when.tick;
  return result;
}

Site Ledger::surfacing(engine::Site site) const {
  site.when = run.context().site.when;
  return this->site(site);
}

void Ledger::add(Incident incident) {
  if (!wants(incident.rule)) return;
  Finding finding = describe(std::move(incident));
  const auto same_cause = [&](const Finding& known) {
    return known.rule == finding.rule && known.severity == finding.severity &&
           known.cause.pointer == finding.cause.pointer && known.cause.column == finding.cause.column;
  };
  if (std::ranges::any_of(findings_, same_cause)) return;
  const auto milder =
      std::ranges::find_if(findings_, [&](auto& known) { return known.severity < finding.severity; });
  findings_.insert(milder, std::move(finding));
}

bool Ledger::has_error() const { return !findings_.empty() && findings_.front().severity == Severity::Error; }

Json json_dims(const engine::Dims& dims) { return std::vector(dims.begin(), dims.end()); }

Json json_value(double value) {
  const bool is_whole = value == std::trunc(value) && std::abs(value) <= 0x1p53;
  return is_whole ? Json(static_cast<std::int64_t>(value)) : json_number(value);
}

}  // namespace culprit::probes
