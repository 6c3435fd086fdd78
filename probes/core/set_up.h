// A fault inside a library is mended at the line of the user's that built or set up what is wrong.
#pragma once

#include "probes/core/evidence.h"
#include "probes/core/libraries.h"
#include "probes/core/wording.h"

namespace culprit::probes {

constexpr Names names_of(Topic /*topic*/) {
  return {"classes", "tokens",        "positions", "layer-size", "ignored-labels", "float16",
          "rate",    "checkpointing", "frozen",    "eval-mode",  "inference-mode"};
}

/// The way from a cause to its symptom.
struct Path {
  CallSite cause, symptom;
  std::vector<Link> chain;
  std::string kernel;  ///< At the symptom.
  /// If a rule leaves it unset, the cause's op and the evidence may still tell it.
  std::optional<Topic> topic;
};

struct LibraryEvidence {
  std::string library;
  std::optional<Topic> topic;

  void fields(auto&& field) {
    field("library", library, "Under `watch`: the package in whose terms the first advice is given");
    field("topic", topic, "What that advice is about");
  }
};

/// Moves the cause of `found` to the user's line, if there is a better one, and notes whose advice applies.
void blame_set_up(Host& host, const History& history, const Path& path, Incident& found);

}  // namespace culprit::probes
