#include "engine/config/temporary_folder.h"

#include <fmt/core.h>

#include <cstdlib>
#include <cstring>

#include "engine/config/input_error.h"

namespace culprit::engine {

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::absolute(std::filesystem::temp_directory_path() / "culprit-XXXXXX");
  if (mkdtemp(name.data()) == nullptr) {
    throw InputError(fmt::format("cannot make the folder {}: {}", name, std::strerror(errno)),
                     "set TMPDIR to a folder that you can write to");
  }
  folder_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

}  // namespace culprit::engine
