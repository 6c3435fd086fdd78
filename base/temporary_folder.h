#pragma once

#include <filesystem>
#include <vector>

namespace culprit {

/// Where temporary files may go, best first: TMPDIR and then the system's folders. They may not exist.
std::vector<std::filesystem::path> temporary_places();

/// A new private folder that goes away with this object. Throws InputError if it cannot be made.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
};

}  // namespace culprit
