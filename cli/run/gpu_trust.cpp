#include "cli/run/gpu_trust.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "probes/watch/cache_folder.h"

namespace culprit::cli {

namespace fs = std::filesystem;

GpuTrust::GpuTrust(const kernels::GpuSurvey& survey) {
  const fs::path module = kernels::cuda_module_path();
  subject_ = fmt::format("{}, {} of {}", survey.devices.at(0).name, module.string(),
                         fs::last_write_time(module).time_since_epoch().count());
  for (const auto& [name, version] : survey.libraries) subject_ += fmt::format(", {} {}", name, version);
  if (const std::optional<fs::path> cache = probes::cache_folder()) {
    file_ = *cache / fmt::format("gpu-passed-{:016x}", std::hash<std::string>()(subject_));
  }
}

bool GpuTrust::is_earned() const {
  std::string recorded;
  return std::getline(std::ifstream(file_), recorded) && recorded == subject_;
}

void GpuTrust::record(bool passed) const {
  std::error_code ignored;
  if (!passed) {
    fs::remove(file_, ignored);
    return;
  }
  fs::create_directories(file_.parent_path(), ignored);
  std::ofstream(file_) << subject_ << '\n';
}

bool run_self_test() {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  const std::string program = fs::canonical("/proc/self/exe");
  const char* const arguments[] = {program.c_str(), "doctor", "--quick", "--require-gpu", nullptr};
  pid_t child = 0;
  const int error =
      posix_spawn(&child, program.c_str(), &actions, nullptr, const_cast<char* const*>(arguments), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  return error == 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

}  // namespace culprit::cli
