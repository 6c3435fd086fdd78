#include "engine/config/write_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>

#include "engine/config/input_error.h"

namespace culprit::engine {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void refuse_to_write(const fs::path& file, int error) {
  throw InputError(fmt::format("cannot write {}: {}", file.string(), std::generic_category().message(error)),
                   error == ENOENT ? "create its folder first" : "");
}

/// /dev/stdout may lead to an ordinary file, but one that somebody holds open.
bool is_stream(const fs::path& file) {
  std::error_code ignored;
  return fs::is_other(file, ignored) || file.native().starts_with("/dev/std") ||
         file.native().starts_with("/dev/fd/");
}

bool put(const File& out, std::string_view content) {
  return out && std::fwrite(content.data(), 1, content.size(), out.get()) == content.size() &&
         std::fflush(out.get()) == 0;
}

/// A new file beside the target, which either takes the target's place or is removed.
class Draft {
 public:
  explicit Draft(const fs::path& file) : named_(file) {
    std::error_code error;
    target_ = fs::weakly_canonical(file, error);
    if (error) refuse_to_write(file, error.value());
    if (fs::is_directory(target_, error)) refuse_to_write(file, EISDIR);
    if (access(target_.c_str(), W_OK) != 0 && errno != ENOENT) refuse_to_write(file, errno);
    path_ = target_.parent_path() / fmt::format(".culprit-{:08x}.tmp", std::random_device()());
    out_.reset(std::fopen(path_.c_str(), "wxe"));
    if (!out_) refuse_to_write(file, errno);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(path_.c_str()); }

  void commit(std::string_view content) {
    std::error_code error;
    if (const fs::file_status old = fs::status(target_, error); !error)
      fs::permissions(path_, old.permissions(), error);
    if (!put(out_, content) || fsync(fileno(out_.get())) != 0 ||
        std::rename(path_.c_str(), target_.c_str()) != 0) {
      refuse_to_write(named_, errno);
    }
  }

 private:
  fs::path named_, target_, path_;
  File out_{nullptr, std::fclose};
};

}  // namespace

void write_file(const fs::path& file, std::string_view content) {
  if (!is_stream(file)) return Draft(file).commit(content);
  const File out(std::fopen(file.c_str(), "ae"), std::fclose);
  if (!put(out, content)) refuse_to_write(file, errno);
}

void require_writable(const fs::path& file) {
  if (!is_stream(file)) {
    const Draft trial(file);
  } else if (access(file.c_str(), W_OK) != 0) {
    refuse_to_write(file, errno);
  }
}

}  // namespace culprit::engine
