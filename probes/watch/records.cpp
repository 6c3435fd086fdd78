#include "probes/watch/records.h"

#include <algorithm>
#include <chrono>
#include <fstream>

namespace culprit::probes::watch {
namespace {

namespace fs = std::filesystem;

/// Folders come and go on a shared file system, so one that cannot be listed is empty.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

Record parse_record(const std::string& line, std::string launch) {
  // Records are shallow, and copying a deep document would overflow the stack.
  Json fields = Json::parse(line, [](int depth, Json::parse_event_t, const Json&) { return depth < 16; });
  Record record{std::move(launch), fields.at("record"), fields.value("probe", ""), fields.value("pid", 0),
                fields.value("time", 0.0)};
  if (fields.contains("incident")) record.incident = fields["incident"].get<Incident>();
  record.fields = std::move(fields);
  return record;
}

}  // namespace

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

bool append_record(const fs::path& launch, std::string_view kind, Json fields) {
  fields["record"] = kind;
  fields["time"] = unix_time();
  std::ofstream file(launch / "supervisor.jsonl", std::ios::app);
  file << fields.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  return file.good();
}

std::vector<Record> RecordReader::read_new() {
  std::vector<Record> records;
  for (const fs::path& launch : entries_of(folder_)) {
    for (const fs::path& file : entries_of(launch)) {
      if (file.extension() == ".jsonl") read_file(file, records);
    }
  }
  std::ranges::stable_sort(records, {}, &Record::time);
  return records;
}

void RecordReader::read_file(const fs::path& file, std::vector<Record>& records) {
  std::uintmax_t& offset = offsets_[file];
  std::error_code error;
  if (fs::file_size(file, error) <= offset || error) return;
  std::ifstream stream(file, std::ios::binary);
  stream.seekg(static_cast<std::streamoff>(offset));
  for (std::string line; std::getline(stream, line) && !stream.eof();) {
    offset += line.size() + 1;
    try {
      records.push_back(parse_record(line, file.parent_path().filename()));
    } catch (const Json::exception&) {
      ++damaged_;
    }
  }
}

}  // namespace culprit::probes::watch
