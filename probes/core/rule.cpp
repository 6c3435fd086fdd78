#include "probes/core/rule.h"

namespace culprit::probes {
namespace {

constexpr int kMostPlainLinks = 3;

std::vector<Link> with_library_frames(const Path& path) {
  std::vector<Link> links;
  const auto add_frame = [&](CallSite site, const char* label) {
    if (site.line == nullptr || site.library == nullptr) return;
    site.line = std::exchange(site.library, nullptr);
    if (links.empty() || links.front().site.line != site.line) links.push_back({site, label});
  };
  add_frame(path.cause, "the cause, inside a library");
  if (path.symptom.pass == Pass::Forward) add_frame(path.symptom, "the symptom, inside a library");
  links.insert(links.end(), path.chain.begin(), path.chain.end());
  return links;
}

}  // namespace

std::optional<WriteId> Detector::gradient_of(Handle parameter) {
  const std::optional<ParameterState> state = host.parameter(parameter);
  return state ? state->gradient : std::nullopt;
}

std::vector<std::string> Detector::parameter_names(std::span<const Handle> parameters) {
  std::vector<std::string> names;
  for (const Handle parameter : parameters) {
    const std::optional<ParameterState> state = host.parameter(parameter);
    if (std::string name = state ? host.tensor_name(state->storage) : ""; !name.empty())
      names.push_back(std::move(name));
  }
  return names;
}

Incident Detector::incident(const Path& path, Json evidence) {
  Incident found{std::string(rule_.name), host.describe(path.cause), host.describe(path.symptom)};
  found.symptom.kernel = path.kernel;
  found.evidence = std::move(evidence);
  blame_set_up(host, history, path, found);
  debugger_.errors_found += rule_.severity(found) == Severity::Error;

  const auto line_of = [](const Site& site) { return std::tuple(site.pointer, site.file, site.line); };
  std::set lines_shown{line_of(found.cause), line_of(found.symptom)};
  std::vector<Site> sites;
  for (const auto& [site, label] : with_library_frames(path)) {
    sites.push_back(labelled(host.describe(site), label));
    if (!label.empty()) lines_shown.insert(line_of(sites.back()));
  }
  // A site where something happened stays. Of the others, the first lines after the cause say most.
  int plain = 0;
  for (Site& site : sites) {
    if (site.line == 0) continue;
    if (!site.label.empty() ||
        (site.op != "backward" && lines_shown.insert(line_of(site)).second && plain++ < kMostPlainLinks)) {
      found.chain.push_back(std::move(site));
    }
  }
  return found;
}

}  // namespace culprit::probes
