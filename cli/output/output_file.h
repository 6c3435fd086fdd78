// An output replaces only an empty file or an earlier output of its own kind, so that a slip on the command
// line cannot cost a script or a data set.
#pragma once

#include <filesystem>
#include <string_view>

namespace culprit::cli {

struct OutputKind {
  std::string_view name;
  /// Whether this culprit or an earlier one wrote the content as such an output.
  bool (*recognises)(std::string_view content);
};

extern const OutputKind kJsonReport, kSarifReport, kJunitReport, kHtmlReport, kTrace, kImportedConfig,
    kImportedWeights;

/// Whether the path names a file, and that is not empty.
bool has_content(const std::filesystem::path& file);

/// Throws InputError if the file holds anything but an output of this kind.
void require_replaceable(const std::filesystem::path& file, const OutputKind& kind);

/// Throws the InputError that write_output would. Call it before the work that makes the content.
void check_output(const std::filesystem::path& file, const OutputKind& kind);

/// Writes the file whole, or standard output if the path is "-". Throws InputError.
void write_output(const std::filesystem::path& file, const OutputKind& kind, std::string_view content);

}  // namespace culprit::cli
