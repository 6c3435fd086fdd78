#include "probes/hosts/cuda/trap.h"

#include <cxxabi.h>

#include <algorithm>
#include <memory>
#include <span>

#include "kernels/device_fault.h"

namespace culprit::probes::cupti {
namespace {

constexpr std::size_t kSuspectsListed = 8;

std::string_view without_parameters(std::string_view signature) {
  if (!signature.ends_with(')')) return signature;
  int depth = 0;
  for (std::size_t i = signature.size(); i-- > 0;) {
    depth += (signature[i] == ')') - (signature[i] == '(');
    if (depth == 0) return signature.substr(0, i);
  }
  return signature;
}

}  // namespace

std::string readable_name(const std::string& mangled) {
  if (mangled.empty()) return "a CUDA graph";
  // Without the prefix a C kernel named `f` would demangle as the type float.
  if (!mangled.starts_with("_Z")) return mangled;
  const std::unique_ptr<char, decltype(&std::free)> signature(
      abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr), std::free);
  if (!signature) return mangled;
  std::string_view name = without_parameters(signature.get());
  if (name.starts_with("void ")) name.remove_prefix(5);
  return std::string(name);
}

Incident to_incident(const Trap& trap, const Site& noticed,
                     const std::function<Site(const Launch&)>& site_of) {
  const auto launch_site = [&](const Launch& launch) {
    Site site = site_of(launch);
    site.kernel = readable_name(launch.kernel);
    return site;
  };

  Incident incident{.rule = "device-assert", .cause = noticed, .symptom = noticed};
  incident.evidence = {
      {"checks", "trap"}, {"error", kernels::DeviceFault(trap.error).what()}, {"exact", trap.exact}};
  if (trap.exact) {
    incident.cause = incident.symptom = launch_site(trap.suspects.front());
    return incident;
  }
  const std::span suspects = trap.suspects;
  for (const Launch& launch : suspects.last(std::min(suspects.size(), kSuspectsListed))) {
    incident.evidence["suspects"].push_back(launch_site(launch));
  }
  return incident;
}

}  // namespace culprit::probes::cupti
