#include "probes/repair/script/propose.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "base/mapped_file.h"
#include "base/spawn.h"
#include "base/temporary_folder.h"
#include "probes/repair/fix_list.h"
#include "probes/repair/script/change_json.h"
#include "probes/report/text_edits.h"

namespace culprit::probes {
namespace {

namespace fs = std::filesystem;

constexpr std::pair<const char*, std::string_view> kEditorSources[] = {
#include "script_editor_sources.inc"
};
constexpr int kEditorMilliseconds = 10'000;

/// These files last for a moment, so they need none of write_file()'s care.
void put(const fs::path& file, std::string_view bytes) { std::ofstream(file, std::ios::binary) << bytes; }

/// Source files may have any encoding, so they travel as files in `folder`, and the JSON names them.
Json request_for(const fs::path& folder, std::span<const Finding> findings, const Fix& applied,
                 const std::vector<std::string>& command) {
  Json request{{"command", command}, {"texts", Json::object()}, {"findings", Json::array()}};
  for (const auto& [path, text] : applied.files) {
    const std::string name = "applied-" + std::to_string(request["texts"].size());
    put(folder / name, text.after);
    request["texts"][path] = name;
  }
  for (const Finding& finding : findings) {
    Json entry = static_cast<const Incident&>(finding);
    entry["related"] = finding.related;
    entry["remedies"] = Json::array();
    for (const Remedy& remedy : finding.remedies) {
      Json changes = Json::array();
      for (const change::Any& each : remedy.changes) changes.push_back(change_to_json(each));
      entry["remedies"].push_back(std::move(changes));
    }
    request["findings"].push_back(std::move(entry));
  }
  return request;
}

/// Waits until the command ends, or kills it when its time is up.
void run_briefly(const std::vector<std::string>& command) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return;
  const int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
  sigset_t all;
  sigfillset(&all);
  const pid_t pid =
      spawn(command, {}, {{STDIN_FILENO, nowhere}, {STDOUT_FILENO, ends[1]}, {STDERR_FILENO, nowhere}}, all);
  close(nowhere);
  close(ends[1]);
  if (pid > 0) {
    // Asking for no event leaves only the hang-up, which comes when it exits.
    pollfd output{ends[0], 0, 0};
    poll(&output, 1, kEditorMilliseconds);
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
  close(ends[0]);
}

Json ask_editor(const std::string& python, const fs::path& folder, const Json& request) {
  fs::create_directory(folder / "culprit_edit");
  for (const auto& [name, text] : kEditorSources) put(folder / "culprit_edit" / name, text);
  put(folder / "__main__.py", "from culprit_edit.command import main\nmain()\n");
  put(folder / "request.json", request.dump(-1, ' ', true, Json::error_handler_t::replace));
  run_briefly({python, "-I", "-S", "-B", folder});
  return Json::parse(map_file(folder / "reply.json").view);
}

Fix fix_of(const Json& offer, const fs::path& folder, const Fix& applied) {
  Fix fix{.description = offer.at("description"), .files = applied.files};
  for (const auto& file : offer.at("files").items()) {
    const auto text = [&](const char* key) {
      return std::string(map_file(folder / file.value().at(key).get<std::string>()).view);
    };
    fix.files.try_emplace(file.key(), Rewritten{text("before"), ""}).first->second.after = text("after");
  }
  std::erase_if(fix.files, [](const auto& file) { return file.second.before == file.second.after; });
  for (const auto& [path, text] : fix.files) {
    for (TextEdit& edit : edits_between(text.before, text.after)) {
      edit.file = path;
      fix.edits.push_back(std::move(edit));
    }
  }
  return fix;
}

bool has_changes(const Finding& finding) {
  return std::ranges::any_of(finding.remedies, [](const Remedy& remedy) { return !remedy.changes.empty(); });
}

}  // namespace

void propose_script_fixes(const std::string& python, std::span<Finding> findings, const Fix* applied,
                          const std::vector<std::string>& command) {
  findings = findings.first(std::min(findings.size(), kMostEdited));
  if (python.empty() || std::ranges::none_of(findings, has_changes)) return;
  const Fix earlier = applied != nullptr ? *applied : Fix();
  try {
    const TemporaryFolder work;
    const Json reply =
        ask_editor(python, work.folder(), request_for(work.folder(), findings, earlier, command));
    for (std::size_t i = 0; i < findings.size(); ++i) {
      if (!has_changes(findings[i])) continue;
      findings[i].fixes = list_fixes(findings[i].remedies, [&](std::size_t remedy) {
        std::vector<Fix> fixes;
        for (const Json& offer : reply.at(i).at(remedy))
          fixes.push_back(fix_of(offer, work.folder(), earlier));
        std::erase_if(fixes, [](const Fix& fix) { return fix.files.empty(); });
        return fixes;
      });
      findings[i].remedies.clear();
    }
  } catch (const std::exception&) {
    // The findings keep the advice that they came with.
  }
}

}  // namespace culprit::probes
