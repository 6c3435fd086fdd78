#include "base/write_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>

#include "base/input_error.h"

namespace culprit {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

[[noreturn]] void refuse_to_write(const fs::path& file, int error) {
  throw InputError(fmt::format("cannot write {}: {}", file.string(), std::generic_category().message(error)),
                   error == ENOENT ? "create its folder first" : "");
}

/// The file that links lead to, even if it is yet to be made.
fs::path link_target(const fs::path& file) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(file, error);
  if (error) refuse_to_write(file, error.value());
  return fs::is_symlink(target, error) ? link_target(target.parent_path() / fs::read_symlink(target))
                                       : target;
}

bool put(const File& out, std::string_view content) {
  return out && std::fwrite(content.data(), 1, content.size(), out.get()) == content.size() &&
         std::fflush(out.get()) == 0;
}

/// A new file beside the target, which either takes the target's place or is removed.
class Draft {
 public:
  explicit Draft(const fs::path& file) : named_(file), target_(link_target(file)) {
    std::error_code ignored;
    if (fs::is_directory(target_, ignored)) refuse_to_write(file, EISDIR);
    if (fs::is_block_file(target_, ignored)) refuse_to_write(file, EPERM);
    if (access(target_.c_str(), W_OK) != 0 && errno != ENOENT) refuse_to_write(file, errno);
    path_ = target_.parent_path() / fmt::format(".culprit-{:08x}.tmp", std::random_device()());
    out_.reset(std::fopen(path_.c_str(), "wxe"));
    if (!out_) refuse_to_write(file, errno);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(path_.c_str()); }

  void commit(std::string_view content) {
    const bool can_replace = take_attributes();
    if (!put(out_, content) || fsync(fileno(out_.get())) != 0) refuse_to_write(named_, errno);
    if (can_replace && std::rename(path_.c_str(), target_.c_str()) == 0) return;
    // A file that is mounted on its own, as in a container, is busy.
    if ((can_replace && errno != EBUSY) || !overwrite(content)) refuse_to_write(named_, errno);
  }

 private:
  /// Takes the target's owner, group and mode. False if the draft still could not stand in for it.
  bool take_attributes() const {
    struct stat old {};
    if (stat(target_.c_str(), &old) != 0) return true;
    const int draft = fileno(out_.get());
    const bool has_owner = fchown(draft, old.st_uid, old.st_gid) == 0;
    const bool has_mode = fchmod(draft, old.st_mode & ALLPERMS) == 0;
    const bool has_acl = getxattr(target_.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
    return has_owner && has_mode && !has_acl && old.st_nlink == 1;
  }

  /// Writes into the target itself. The room is claimed first, so that a full disk leaves the old content.
  bool overwrite(std::string_view content) const {
    const File target(std::fopen(target_.c_str(), "r+e"), std::fclose);
    if (!target) return false;
    const int descriptor = fileno(target.get());
    const auto size = static_cast<off_t>(content.size());
    errno = size == 0 ? 0 : posix_fallocate(descriptor, 0, size);
    return errno == 0 && put(target, content) && ftruncate(descriptor, size) == 0 && fsync(descriptor) == 0;
  }

  fs::path named_, target_, path_;
  File out_{nullptr, std::fclose};
};

}  // namespace

bool is_stream(const fs::path& file) {
  // These may lead to an ordinary file, but one that somebody holds open.
  for (const char* prefix : {"/dev/std", "/dev/fd/", "/proc/self/fd/"}) {
    if (file.native().starts_with(prefix)) return true;
  }
  std::error_code ignored;
  return fs::is_other(file, ignored) && !fs::is_block_file(file, ignored);
}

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

}  // namespace culprit
