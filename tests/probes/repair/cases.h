// The faults in testdata/fixes. Each entry is a few changes to one small healthy config:
//   config   merged into it, as a JSON Merge Patch
//   before, step, or loss (the lines between zero_grad and backward)   a loop in place of the standard one
//   rule     of the finding
//   fixed    text that the config holds, without white space between its tokens, after the best verified fix;
//            if there is none, no patch may be offered
//   never    text that no patch may add
#pragma once

#include <fstream>

#include "kernels/backend.h"
#include "probes/diagnosis.h"

namespace culprit::testing {

using probes::Json;

inline Json config_of(const Json& entry) {
  Json config = Json::parse(R"json({
    "objects": {
      "model": "Sequential(Linear(6, 8), ReLU(), Linear(8, 4))",
      "criterion": "CrossEntropyLoss()",
      "optimizer": "SGD(model.parameters(), lr=0.05)"
    },
    "data": {"train": {
      "columns": {"x": {"generate": "torch.randn(32, 6)"}, "y": {"generate": "torch.arange(32) % 4"}},
      "batch_size": 8
    }}
  })json");
  config.merge_patch(entry.value("config", Json::object()));
  Json step = entry.value("step", Json());
  if (entry.contains("loss")) {
    step = entry["loss"];
    step.insert(step.begin(), "optimizer.zero_grad()");
    step.insert(step.end(), {"loss.backward()", "optimizer.step()"});
  }
  if (step.is_null()) return config;
  config["phases"] = {{{"name", "train"}, {"data", "train"}, {"step", step}}};
  if (entry.contains("before")) config["phases"][0]["before"] = entry["before"];
  return config;
}

inline Json cases_in(const std::string& family) {
  return Json::parse(std::ifstream(CULPRIT_SOURCE_DIR "/testdata/fixes/" + family + ".json"));
}

inline const std::vector<std::string> kFamilies{"in_place",   "graphs", "modes", "training",
                                                "non_finite", "ranges", "shapes"};

inline probes::Report diagnose(const engine::Config& config, const probes::DiagnosisOptions& options = {}) {
  static const auto backend = kernels::make_cpu_backend(1);
  return probes::diagnose(config, *backend, options);
}

/// For a failed test to show.
inline std::string summary(const probes::Report& report) {
  std::string text = report.failure ? report.failure->message + "\n" : "";
  for (const probes::Finding& finding : report.findings) {
    text += finding.rule + " at " + finding.cause.pointer + ": " + finding.message + "\n";
    for (const std::string& note : finding.notes) text += "  note: " + note + "\n";
    for (const probes::Fix& fix : finding.fixes) {
      text += (fix.verified ? "  verified: " : "  help: ") + fix.description + " " + fix.patch.dump() + "\n";
    }
  }
  return text;
}

}  // namespace culprit::testing
