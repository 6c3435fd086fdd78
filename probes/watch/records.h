// A watch folder has a subfolder for each `culprit watch` that used it, a launch. Every process of a launch
// appends JSON lines to a file of its own there, so nothing is locked and a killed process loses nothing.
#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "probes/incident.h"

namespace culprit::probes::watch {

struct Record {
  std::string launch;  ///< The subfolder's name.
  std::string kind;    ///< docs/watch.md lists the kinds.
  std::string probe;   ///< "torch" or "cupti"; empty for the supervisor's own.
  std::int64_t pid = 0;
  double time = 0;  ///< Unix seconds.
  Json fields;      ///< The whole line.
  std::optional<Incident> incident;
};

using Records = std::span<const Record>;

double unix_time();

/// Adds the kind and the time, and appends the line to the supervisor's file of a launch. False if it cannot.
bool append_record(const std::filesystem::path& launch, std::string_view kind, Json fields);

/// Follows the files of a watch folder as they grow.
class RecordReader {
 public:
  explicit RecordReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// What has been added since the last call, oldest first. An unfinished line waits for its end.
  std::vector<Record> read_new();

  /// How many lines were no record.
  int damaged() const { return damaged_; }

 private:
  void read_file(const std::filesystem::path& file, std::vector<Record>& records);

  std::filesystem::path folder_;
  std::map<std::filesystem::path, std::uintmax_t> offsets_;
  int damaged_ = 0;
};

}  // namespace culprit::probes::watch
