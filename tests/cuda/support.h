#pragma once

#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

namespace culprit::testing {

/// CTest counts a test that prints this as skipped.
inline void skip_for_lack_of_gpu(const std::string& reason) {
  std::printf("skipped, no usable GPU: %s\n", reason.c_str());
}

/// Found from the running executable, so that the tests can be carried to another machine.
inline std::filesystem::path beside_tests(const std::string& name) {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / name;
}

inline std::string read_bytes(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

struct Finished {
  int status;
  std::string output;
};

/// Runs a shell command, and gives its standard output.
inline Finished run_command(const std::string& command) {
  std::FILE* pipe = popen(command.c_str(), "r");
  std::string output;
  for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

inline std::string shell_word(const std::filesystem::path& path) { return "'" + path.string() + "'"; }

/// How a fixture program says that there is no GPU.
inline constexpr int kExitNoGpu = 77;

}  // namespace culprit::testing
