#include "probes/hosts/engine/sites.h"

#include "base/utf8.h"
#include "probes/hosts/engine/config_code.h"

namespace culprit::probes {
namespace {

std::string line_of(std::string_view text, int line) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  for (int skipped = 1; skipped < line; ++skipped) text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));  // find_first_of is far slower, and a config may be one long line.
  return std::string(text.substr(0, text.find('\r')));
}

}  // namespace

Site site_in(const engine::Config& config, const Location& where) {
  const Location found = where.line > 0 ? where : engine::locate(config, where.pointer);
  return {where.pointer, config.file.string(), found.line,
          found.column,  found.end_column,     line_of(config.text, found.line)};
}

Sites::Sites(const engine::Config& config) : config_(config) {
  for (const engine::PhaseConfig& phase : config.phases) {
    std::optional<Location>& name = evaluations_.emplace_back();
    if (trains(config, phase)) continue;
    name = engine::locate(config, phase.where.pointer + "/name");
    name->pointer = phase.where.pointer;
  }
}

Sites::Meaning& Sites::meaning_of(engine::Symbol name) {
  if (name.id() >= meanings_.size()) meanings_.resize(name.id() + 1);
  return meanings_[name.id()];
}

CallSite Sites::operator()(const engine::ConfigSite& site) {
  const engine::Moment& when = site.when;
  CallSite call{.line = site.where,
                .entry = site.entry,
                .tick = when.tick,
                .step = when.step,
                .epoch = static_cast<std::int32_t>(when.epoch),
                .phase = static_cast<std::int16_t>(when.phase),
                .replica = site.replica,
                .pass = static_cast<Pass>(site.pass)};
  if (const std::string& name = site.op.text(); !name.empty()) {
    const Op*& op = meaning_of(site.op).op;
    call.op = op = op != nullptr ? op : &op_named(name);
  }
  if (const std::string& path = site.module.text(); !path.empty()) {
    Handle& model = meaning_of(site.module).model;
    call.module = &path;
    call.model = model = model != nullptr ? model : &engine::Symbol(path.substr(0, path.find('.'))).text();
  }
  if (call.pass == Pass::Update) call.marks |= kOptimizer;
  if (when.phase >= 0 && evaluations_[when.phase]) {
    call.marks |= kEvaluating;
    call.entry = &*evaluations_[when.phase];
  }
  return call;
}

Site Sites::describe(const CallSite& call) const {
  const auto* where = static_cast<const Location*>(call.line);
  Site site = where != nullptr ? site_in(config_, *where) : Site{.file = config_.file.string()};
  if (call.module != nullptr) site.module = *static_cast<const std::string*>(call.module);
  if (call.op != nullptr) site.op = call.op->name;
  if (call.replica >= 0) site.replica = call.replica;
  if (call.phase < 0) return site;
  if (!site.pointer.starts_with("/data/")) site.pass = name_of(call.pass);
  site.phase = config_.phases[call.phase].name;
  site.epoch = call.epoch;
  site.step = call.step;
  site.tick = call.tick;
  return site;
}

}  // namespace culprit::probes
