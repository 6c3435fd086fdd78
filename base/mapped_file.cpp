#include "base/mapped_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <vector>

#include "base/input_error.h"

namespace culprit {
namespace {

namespace fs = std::filesystem;

std::string nearest_file(const fs::path& file) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry :
       fs::directory_iterator(file.has_parent_path() ? file.parent_path() : ".", ignored)) {
    names.push_back(entry.path().filename());
  }
  return suggest_spelling(file.filename().string(), names);
}

[[noreturn]] void refuse_to_read(const fs::path& file, int error) {
  throw InputError(fmt::format("cannot read {}: {}", file.string(), std::generic_category().message(error)),
                   error == ENOENT ? nearest_file(file) : "");
}

}  // namespace

SharedBytes map_file(const fs::path& file) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse_to_read(file, errno);
  const std::unique_ptr<int, void (*)(int*)> closer(&descriptor, [](int* open) { close(*open); });

  struct stat status {};
  if (fstat(descriptor, &status) != 0) refuse_to_read(file, errno);
  if (S_ISDIR(status.st_mode)) refuse_to_read(file, EISDIR);
  if (!S_ISREG(status.st_mode)) {
    throw InputError(fmt::format("cannot read {}: it is a pipe or a device", file.string()),
                     "save it to a file");
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {""};
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) refuse_to_read(file, errno);
  return {{static_cast<const char*>(start), size}, {start, [size](void* mapped) { munmap(mapped, size); }}};
}

}  // namespace culprit
