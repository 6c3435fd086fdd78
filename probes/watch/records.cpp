#include "probes/watch/records.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "probes/watch/private_umask.h"

namespace culprit::probes::watch {
namespace {

namespace fs = std::filesystem;

Record record_of(Json fields, std::string launch) {
  Record record{std::move(launch), fields.at("record"), fields.value("probe", ""), fields.value("pid", 0),
                fields.value("time", 0.0)};
  if (fields.contains("incident")) record.incident = fields["incident"].get<Incident>();
  record.fields = std::move(fields);
  return record;
}

Record damage_to(const fs::path& launch, const std::string& reason) {
  return make_record(launch.filename(), "unchecked", {{"reason", "records were lost: " + reason}});
}

}  // namespace

const Record* last_of(Records records, std::string_view kind, std::string_view probe) {
  const Record* found = nullptr;
  for (const Record& record : records) {
    if (record.kind == kind && (probe.empty() || record.probe == probe)) found = &record;
  }
  return found;
}

std::string reason_in(const Record& record) {
  return record.fields.value("reason", "no reason was recorded");
}

std::vector<std::string> command_in(const Record& launch) {
  return launch.fields.value("command", std::vector<std::string>());
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

Json parse_record(const std::string& line) {
  // Records are shallow, and copying a deep document would overflow the stack.
  return Json::parse(
      line, [](int depth, Json::parse_event_t, const Json&) { return depth < 16; }, false);
}

bool replace_lines(const fs::path& file, const std::vector<Json>& lines) {
  const PrivateUmask private_umask;
  const fs::path draft = fs::path(file).replace_extension(".new");
  std::ofstream stream(draft);
  for (const Json& line : lines) stream << line.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
  stream.close();
  return stream.good() && std::rename(draft.c_str(), file.c_str()) == 0;
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Record make_record(std::string launch, std::string_view kind, Json fields) {
  fields["record"] = kind;
  fields["time"] = unix_time();
  return record_of(std::move(fields), std::move(launch));
}

bool append_record(const fs::path& folder, const Record& record) {
  const PrivateUmask private_umask;
  std::ofstream file(folder / record.launch / "supervisor.jsonl", std::ios::app);
  file << record.fields.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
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

std::vector<Record> RecordReader::read_rest() {
  std::vector<Record> records = read_new();
  for (const auto& [file, offset] : offsets_) {
    std::error_code error;
    if (fs::file_size(file, error) == offset) continue;
    records.push_back(damage_to(file.parent_path(), file.string() + (error ? " is gone" : " is cut short")));
  }
  for (const fs::path& launch : entries_of(folder_)) {
    if (launch.filename() != "lost+found" && access((launch / ".").c_str(), R_OK) != 0 && errno == EACCES)
      records.push_back(damage_to(launch, launch.string() + " is private to another user"));
  }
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
      records.push_back(record_of(parse_record(line), file.parent_path().filename()));
    } catch (const Json::exception&) {
      records.push_back(damage_to(file.parent_path(), file.string() + " has a line that cannot be read"));
    }
  }
}

}  // namespace culprit::probes::watch
