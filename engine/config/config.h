// A model config, parsed and validated. docs/config.md describes the format.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/syntax/ast.h"

namespace culprit::engine {

using Json = nlohmann::ordered_json;

struct JsonSpan;

struct NamedExpr {
  Symbol name;
  ast::ExprPtr value;
};

struct FunctionConfig {
  Symbol name;
  std::vector<ast::Parameter> inputs;  ///< Without `self`.
  ast::Block body;
};

struct ModuleConfig {
  Symbol name;
  Location where;
  std::vector<ast::Parameter> params;
  std::vector<NamedExpr> layers;
  ast::Block init;
  FunctionConfig forward;
  std::vector<FunctionConfig> methods;
};

struct WeightsConfig {
  Symbol object;
  Location where;
  std::filesystem::path file;  ///< Already joined to the config's folder.
};

/// How a column reads a folder of PNG and JPEG files.
struct FolderConfig {
  enum class Content : std::uint8_t { Images, Masks, Classes };
  Content content = Content::Images;
  std::optional<std::pair<int, int>> resize;  ///< Height and width.
  int channels = 3;                           ///< Of images.
  std::string suffix;  ///< Ends each file's name, and is left out when pairing by name.
};

struct ColumnConfig {
  Symbol name;
  Location where;
  ast::ExprPtr generate;               ///< If set, there is no file.
  std::filesystem::path file;          ///< Already joined to the config's folder.
  std::string key;                     ///< What follows `#`.
  std::optional<FolderConfig> folder;  ///< If set, `file` is a folder.
};

struct SplitConfig {
  std::string name;
  Location where;
  std::vector<ColumnConfig> columns;
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
};

struct PhaseConfig {
  std::string name;
  Location where;
  std::size_t split = 0;  ///< Index into Config::data.
  bool grad = true;
  std::optional<std::int64_t> steps;
  ast::Block before, step, after;
};

/// Silences findings: those of `rule` (whose cause is at or under `pointer`), or one `fingerprint`.
struct IgnoreConfig {
  std::string rule, pointer, fingerprint, reason;
};

struct Config {
  std::filesystem::path file;             ///< As the user named it.
  std::string text;                       ///< The file's content.
  std::shared_ptr<const Json> document;   ///< The same as JSON, for patches.
  std::shared_ptr<const JsonSpan> spans;  ///< Where each part of `document` is in `text`.

  std::vector<NamedExpr> objects;
  std::vector<ModuleConfig> modules;
  std::vector<FunctionConfig> functions;
  std::vector<WeightsConfig> weights;
  std::vector<SplitConfig> data;
  /// Holds the standard loop if the file has no `phases`. Each of its lines is located at the entry
  /// of the object that it calls: /objects/model, /objects/criterion or /objects/optimizer.
  std::vector<PhaseConfig> phases;
  bool standard_loop = false;
  std::vector<IgnoreConfig> ignore;
  std::filesystem::path resume;  ///< The excerpt of a run that this one repeats, if any.
  std::int64_t epochs = 1;
  std::uint64_t seed = 0;
  std::optional<std::pair<int, int>> torch;  ///< Major and minor release; the newest if unset.
};

/// Throws InputError.
Config load_config(const std::filesystem::path& file);

/// As if `text` were the content of `file`, which need not exist.
Config parse_config(std::string text, const std::filesystem::path& file);

/// The place of the entry at this JSON Pointer or, if there is none, of the nearest one that would hold it.
/// That is a string's content, another scalar, or a container's key.
Location locate(const Config& config, std::string_view pointer);

/// The standard loop for these splits, written out as the value of `phases`.
Json standard_phases(const std::vector<SplitConfig>& data);

}  // namespace culprit::engine
