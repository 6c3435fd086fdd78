#include "base/temporary_folder.h"

#include <fmt/core.h>

#include <cstdlib>
#include <cstring>

#include "base/input_error.h"

namespace culprit {

std::vector<std::filesystem::path> temporary_places() {
  std::vector<std::filesystem::path> places{"/tmp", "/var/tmp", "/dev/shm"};
  std::error_code unusable;
  const std::filesystem::path chosen = std::filesystem::temp_directory_path(unusable);
  if (!unusable) places.insert(places.begin(), absolute(chosen));
  return places;
}

TemporaryFolder::TemporaryFolder() {
  for (const std::filesystem::path& place : temporary_places()) {
    std::string name = place / "culprit-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) continue;
    folder_ = name;
    return;
  }
  throw InputError(fmt::format("cannot make a temporary folder: {}", std::strerror(errno)),
                   "set TMPDIR to a folder that you can write to");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace culprit
