// A watch folder has a subfolder for each `culprit watch` that used it, a launch. Every process of a launch
// appends JSON lines to a file of its own there, so nothing is locked and a killed process loses nothing.
#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "probes/core/incident.h"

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

/// The kind of record that counts only if others bear it out: where a non-finite value began before it left
/// for another process, or an error that was caught or handed on.
inline constexpr std::string_view kRemoteOrigin = "lead";

using Records = std::span<const Record>;

/// The last record of a kind, and of a probe unless that is empty. Null if there is none.
const Record* last_of(Records records, std::string_view kind, std::string_view probe = {});
std::string reason_in(const Record& record);
std::vector<std::string> command_in(const Record& launch);

double unix_time();

/// Folders come and go on a shared file system, so one that cannot be listed is empty.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

/// Gives no object for a line that cannot be read.
Json parse_record(const std::string& line);

/// Readers see the old file or the new, whole. False if it cannot be written.
bool replace_lines(const std::filesystem::path& file, const std::vector<Json>& lines);

/// A record of the supervisor's own, made now.
Record make_record(std::string launch, std::string_view kind, Json fields);

/// Appends it to the supervisor's file of its launch. False if it cannot.
bool append_record(const std::filesystem::path& folder, const Record& record);

/// Follows the files of a watch folder as they grow. What it cannot read becomes a record of kind
/// `unchecked`.
class RecordReader {
 public:
  explicit RecordReader(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// What has been added since the last call, oldest first. An unfinished line waits for its end.
  std::vector<Record> read_new();

  /// The same, for the last time, so that a file that is torn, unreadable or gone counts as damage.
  std::vector<Record> read_rest();

 private:
  void read_file(const std::filesystem::path& file, std::vector<Record>& records);

  std::filesystem::path folder_;
  std::map<std::filesystem::path, std::uintmax_t> offsets_;
};

}  // namespace culprit::probes::watch
