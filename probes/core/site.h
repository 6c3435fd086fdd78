#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace culprit::probes {

struct Op;

enum class Pass : std::uint8_t { Forward, Backward, Update };

constexpr const char* name_of(Pass pass) {
  return pass == Pass::Forward ? "forward" : pass == Pass::Backward ? "backward" : "update";
}

/// What a host knows of the code that made a call.
enum Mark : std::uint16_t {
  kCompiled = 1 << 0,      ///< Inside a region of torch.compile.
  kLoading = 1 << 1,       ///< Reading a checkpoint.
  kFetching = 1 << 2,      ///< Making a batch for a DataLoader.
  kConstructing = 1 << 3,  ///< Building a module.
  kAutograd = 1 << 4,      ///< Under backward().
  kEvaluating = 1 << 5,    ///< In a stretch of the run that never reaches a backward().
  kOptimizer = 1 << 6,     ///< Called directly by one of PyTorch's optimizers.
  kScaler = 1 << 7,        ///< Called directly by GradScaler.
  kDdp = 1 << 8,           ///< Called directly by DistributedDataParallel.
  kCheckpointed = 1 << 9,  ///< Inside a block whose activations backward will compute again.
  kGradcheck = 1 << 10,    ///< Inside PyTorch's own check of gradients, which undoes each of its writes.
  kDriven = 1 << 11,       ///< A batch that a library's loop fetched. Its line is the one that gave the data.
  kClipping = 1 << 12,     ///< Inside one of PyTorch's functions for clipping gradients.
  kDistribution = 1 << 13,  ///< Called directly by one of PyTorch's probability distributions.
};

/// A host's handle on one of the program's things. Rules compare these, and hand them back in questions.
using Handle = const void*;

/// Where and when something was called. It is cheap to take; Host::describe() makes a Site of it.
struct CallSite {
  Handle line = nullptr;     ///< The innermost line of the user's own code, if there is any.
  Handle library = nullptr;  ///< The innermost line beneath it in a library other than PyTorch.
  Handle entry = nullptr;    ///< The user's line that called `model`.
  Handle module = nullptr;   ///< The innermost module that was running,
  Handle model = nullptr;    ///< and the outermost.
  const Op* op = nullptr;
  std::int64_t tick = -1;  ///< Grows with each step of the run, so that sites of one step share it.
  std::int64_t step = 0;   ///< As reports count it.
  std::int32_t epoch = 0;
  std::int16_t phase = -1, replica = -1;
  std::uint16_t marks = 0;
  Pass pass = Pass::Forward;

  bool has(Mark mark) const { return (marks & mark) != 0; }
  /// The user's line, or else a library's.
  Handle place() const { return line != nullptr ? line : library; }
  /// Inside a layer with no code of the user's, as in a Sequential, whose ops all have the line of its call.
  bool has_only_callers_line() const { return module != nullptr && line == entry; }
  bool builds_in_forward() const { return has(kConstructing) && model != nullptr; }

  /// The same place at another time: a symptom surfaces now, even if its op ran earlier.
  CallSite at_time_of(const CallSite& other) const {
    CallSite site = *this;
    site.tick = other.tick;
    site.step = other.step;
    site.epoch = other.epoch;
    site.phase = other.phase;
    return site;
  }
};

/// A place in a config or a script, and a moment in its run. What is empty or unset is left out of reports.
struct Site {
  std::string pointer;  ///< JSON Pointer, in a config.
  std::string file;
  int line = 0;        ///< From 1.
  int column = 0;      ///< From 1, in characters.
  int end_column = 0;  ///< One past the end.
  std::string source;  ///< The text of the line, so that a saved report renders without the file.

  std::string module, op;
  std::string pass;  ///< "forward", "backward" or "update"
  std::string phase;
  std::optional<std::int64_t> epoch, step, replica, rank;
  std::string kernel;

  std::string label;  ///< What happened here, in a few words. A rule's wording fills it in if it is empty.
  std::int64_t tick = -1;  ///< Where to replay a config's run to. Not part of a report.
};

inline Site labelled(Site site, std::string label) {
  site.label = std::move(label);
  return site;
}

/// Whether both mark the same text, at whatever moment.
inline bool same_stretch(const Site& a, const Site& b) {
  return a.file == b.file && a.line == b.line && a.column == b.column && a.end_column == b.end_column;
}

}  // namespace culprit::probes
