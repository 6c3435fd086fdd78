#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/data/column.h"

namespace culprit::engine {

/// Opens the columns that read folders. Within a split it pairs their files by name, and across splits it
/// checks that the classes are the same. Throws InputError.
class ImageFolders {
 public:
  void begin_split() { samples_.reset(); }
  std::unique_ptr<Column> open(const ColumnConfig& column);

  struct Listing {
    std::filesystem::path folder;
    std::string suffix;
    std::vector<std::filesystem::path> files;  ///< Relative to `folder`, in the order of the samples.
  };

 private:
  struct Classes {
    Symbol column;
    std::filesystem::path folder;
    std::vector<std::string> names;
  };
  void check_against_other_splits(const Classes& classes);

  std::optional<Listing> samples_;  ///< Of the split's first folder.
  std::vector<Classes> classes_;
};

}  // namespace culprit::engine
