#include "engine/config/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "base/input_error.h"
#include "base/mapped_file.h"
#include "engine/config/json_source.h"
#include "engine/config/standard_loop.h"
#include "engine/syntax/lexer.h"
#include "engine/syntax/parser.h"

namespace culprit::engine {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxConfigBytes = std::size_t{16} << 20;
constexpr int kMaxImageSide = 16384;

/// The members of an object that may be absent.
std::vector<JsonEntry> members_of(const JsonEntry& parent, std::string_view key) {
  const auto entry = parent.find(key);
  return entry ? entry->members() : std::vector<JsonEntry>();
}

/// The strings of a list that may be absent.
std::vector<CodeLine> lines_of(const std::optional<JsonEntry>& list) {
  std::vector<CodeLine> lines;
  if (!list) return lines;
  for (const JsonEntry& item : list->items()) lines.push_back(item.code());
  return lines;
}

/// A key that code refers to.
Symbol name_of(const JsonEntry& entry) {
  if (is_name(entry.key())) return entry.key();
  throw InputError(fmt::format("`{}` cannot be used as a name in code", entry.key()),
                   "use letters, digits and underscores, and no Python keyword", entry.where_key());
}

std::vector<ast::Parameter> read_parameters(const std::optional<JsonEntry>& list, bool has_self) {
  const std::vector<CodeLine> lines = lines_of(list);
  std::vector<ast::Parameter> parameters = parse_parameters(lines);
  for (std::size_t i = 0; has_self && i < lines.size(); ++i) {
    if (parameters[i].name != Symbol("self")) continue;
    throw InputError("`self` is passed without being listed", "remove it",
                     lines[i].locate(0, lines[i].size()));
  }
  return parameters;
}

FunctionConfig read_function(const JsonEntry& entry, bool has_self) {
  entry.allow_keys({"inputs", "body"});
  return {name_of(entry), read_parameters(entry.find("inputs"), has_self),
          parse_block(lines_of(entry.require("body")), {.by_return = true})};
}

ModuleConfig read_module(const JsonEntry& entry) {
  entry.allow_keys({"params", "layers", "init", "inputs", "forward", "methods"});
  ModuleConfig module{name_of(entry), entry.where(), read_parameters(entry.find("params"), true)};
  for (const JsonEntry& layer : members_of(entry, "layers")) {
    if (layer.key().empty() || layer.key().find('.') != std::string::npos) {
      throw InputError("a layer's name cannot be empty or hold a dot", {}, layer.where_key());
    }
    module.layers.push_back({layer.key(), parse_expression(layer.code())});
  }
  module.init = parse_block(lines_of(entry.find("init")), {});
  const auto inputs = entry.find("inputs");
  module.forward = {"forward", inputs ? read_parameters(inputs, true) : std::vector<ast::Parameter>{{"x"}},
                    parse_block(lines_of(entry.require("forward")), {.by_return = true})};
  for (const JsonEntry& method : members_of(entry, "methods")) {
    if (method.key() == "forward") {
      throw InputError("`forward` is a key of the module, not one of its methods", {}, method.where_key());
    }
    module.methods.push_back(read_function(method, true));
  }
  return module;
}

/// Objects, modules and functions share one set of names.
void refuse_shared_names(const JsonEntry& root) {
  std::unordered_map<std::string, const char*> section_of;
  for (const char* section : {"modules", "functions", "objects"}) {
    for (const JsonEntry& entry : members_of(root, section)) {
      const auto [first, is_new] = section_of.emplace(entry.key(), section);
      if (is_new) continue;
      throw InputError(fmt::format("`{}` is also the name of one of the {}", entry.key(), first->second),
                       "rename one of them", entry.where_key());
    }
  }
}

/// The index of `wanted` among the keys of `section`.
std::size_t index_in(const JsonEntry& section, const std::string& wanted, const Location& where) {
  std::vector<std::string> keys;
  for (const JsonEntry& member : section.members()) keys.push_back(member.key());
  if (const auto found = std::ranges::find(keys, wanted); found != keys.end()) return found - keys.begin();
  throw InputError(fmt::format("there is no `{}` in \"{}\"", wanted, section.key()),
                   suggest_or_list(wanted, keys), where);
}

const std::string& path_in(const JsonEntry& entry) {
  const std::string& text = entry.string();
  if (text.empty() || text.find('\0') != std::string::npos) entry.refuse("a path");
  return text;
}

/// Splits "file#key" at the first `#` that follows an existing file, since either part may hold one.
void read_source(const JsonEntry& entry, const fs::path& folder, ColumnConfig& column) {
  const std::string& text = path_in(entry);
  std::error_code ignored;
  const auto exists_up_to = [&](std::size_t end) {
    return fs::exists(folder / text.substr(0, end), ignored);
  };
  std::size_t mark = text.find('#');
  while (mark != std::string::npos && (mark == 0 || !exists_up_to(mark))) mark = text.find('#', mark + 1);
  if (mark == std::string::npos && !exists_up_to(mark)) mark = text.find('#');
  column.file = folder / text.substr(0, mark);
  if (mark != std::string::npos) column.key = text.substr(mark + 1);
}

std::pair<int, int> read_size(const JsonEntry& entry) {
  const std::vector<JsonEntry> sides = entry.items();
  if (sides.size() != 2) throw InputError("`resize` takes two numbers: [height, width]", {}, entry.where());
  return {sides[0].integer(1, kMaxImageSide), sides[1].integer(1, kMaxImageSide)};
}

FolderConfig read_folder(const JsonEntry& entry, FolderConfig::Content content) {
  FolderConfig folder{content};
  if (const auto size = entry.find("resize")) folder.resize = read_size(*size);
  if (const auto suffix = entry.find("suffix")) folder.suffix = suffix->string();
  if (const auto channels = entry.find("channels")) {
    folder.channels = static_cast<int>(channels->integer(1, 3));
    if (folder.channels == 2) channels->refuse("1 for gray or 3 for color");
  }
  return folder;
}

ColumnConfig read_column(const JsonEntry& entry, const fs::path& folder) {
  using enum FolderConfig::Content;
  ColumnConfig column{name_of(entry), entry.where()};
  const auto takes_folder = [&](FolderConfig::Content content, const std::vector<std::string>& keys) {
    const auto path = entry.find(keys[0]);
    if (!path) return false;
    entry.allow_keys(keys);
    column.file = folder / path_in(*path);
    column.folder = read_folder(entry, content);
    return true;
  };
  if (!entry.is_object()) {
    read_source(entry, folder, column);
  } else if (const auto generate = entry.find("generate")) {
    entry.allow_keys({"generate"});
    column.generate = parse_expression(generate->code());
  } else if (!takes_folder(Images, {"images", "resize", "channels", "suffix"}) &&
             !takes_folder(Masks, {"masks", "resize", "suffix"}) && !takes_folder(Classes, {"classes"})) {
    entry.allow_keys({"generate", "images", "masks", "classes", "resize", "channels", "suffix"});
    throw InputError(fmt::format("the column `{}` has no source", entry.key()),
                     "give it `generate`, `images`, `masks` or `classes`", entry.where());
  }
  return column;
}

SplitConfig read_split(const JsonEntry& entry, const fs::path& folder) {
  entry.allow_keys({"columns", "batch_size", "shuffle", "drop_last"});
  SplitConfig split{entry.key(), entry.where()};
  const JsonEntry columns = entry.require("columns");
  for (const JsonEntry& column : columns.members()) split.columns.push_back(read_column(column, folder));
  if (split.columns.empty()) throw InputError("a split needs at least one column", {}, columns.where());
  split.batch_size = entry.require("batch_size").integer(1);
  if (const auto shuffle = entry.find("shuffle")) split.shuffle = shuffle->boolean();
  if (const auto drop_last = entry.find("drop_last")) split.drop_last = drop_last->boolean();
  return split;
}

PhaseConfig read_phase(const JsonEntry& entry, const JsonEntry& data) {
  entry.allow_keys({"name", "data", "grad", "steps", "before", "step", "after"});
  const JsonEntry split = entry.require("data");
  PhaseConfig phase{entry.require("name").string(), entry.where(),
                    index_in(data, split.string(), split.where())};
  if (const auto grad = entry.find("grad")) phase.grad = grad->boolean();
  if (const auto steps = entry.find("steps")) phase.steps = steps->integer(0);
  phase.before = parse_block(lines_of(entry.find("before")), {});
  phase.step = parse_block(lines_of(entry.find("step")), {.by_break = true});
  phase.after = parse_block(lines_of(entry.find("after")), {});
  return phase;
}

std::vector<PhaseConfig> read_phases(const JsonEntry& list, const JsonEntry& data) {
  std::vector<PhaseConfig> phases;
  for (const JsonEntry& entry : list.items()) {
    PhaseConfig phase = read_phase(entry, data);
    if (std::ranges::count(phases, phase.name, &PhaseConfig::name) != 0) {
      throw InputError(fmt::format("two phases are named `{}`", phase.name),
                       "rename one, so that reports can tell them apart", entry.require("name").where());
    }
    phases.push_back(std::move(phase));
  }
  if (phases.empty())
    throw InputError("`phases` is empty", "leave it out to run the standard loop", list.where());
  return phases;
}

IgnoreConfig read_ignore(const JsonEntry& entry) {
  entry.allow_keys({"rule", "pointer", "fingerprint", "reason"});
  const auto text = [&](std::string_view key) { return entry.find(key) ? entry.require(key).string() : ""; };
  IgnoreConfig ignore{text("rule"), text("pointer"), text("fingerprint"), entry.require("reason").string()};
  if (ignore.reason.find_first_not_of(" \t") == std::string::npos) {
    entry.require("reason").refuse("a few words on why the finding is harmless");
  }
  if (ignore.rule.empty() == ignore.fingerprint.empty() || (ignore.rule.empty() && !ignore.pointer.empty())) {
    throw InputError("an entry of `ignore` takes a `rule`, with or without a `pointer`, or a `fingerprint`",
                     {}, entry.where());
  }
  if (!ignore.pointer.empty() && !ignore.pointer.starts_with('/')) {
    entry.require("pointer").refuse("a JSON Pointer, such as \"/phases/0/step/2\"");
  }
  return ignore;
}

/// Takes what `torch.__version__` prints, such as "2.4.1+cu121".
std::pair<int, int> read_release(const JsonEntry& entry) {
  const std::string& text = entry.string();
  const char* const end = text.data() + text.size();
  std::pair<int, int> release;
  const auto [dot, error] = std::from_chars(text.data(), end, release.first);
  if (error != std::errc() || *dot != '.' ||
      std::from_chars(dot + 1, end, release.second).ec != std::errc()) {
    entry.refuse("a PyTorch release, such as \"2.4\"");
  }
  return release;
}

void read_code(const JsonEntry& root, Config& config) {
  refuse_shared_names(root);
  for (const JsonEntry& entry : members_of(root, "modules")) config.modules.push_back(read_module(entry));
  for (const JsonEntry& entry : members_of(root, "functions"))
    config.functions.push_back(read_function(entry, false));
  for (const JsonEntry& entry : root.require("objects").members()) {
    config.objects.push_back({name_of(entry), parse_expression(entry.code())});
  }
}

void read_files(const JsonEntry& root, Config& config) {
  const fs::path folder = config.file.parent_path();
  for (const JsonEntry& entry : members_of(root, "weights")) {
    const std::size_t object = index_in(root.require("objects"), entry.key(), entry.where_key());
    config.weights.push_back({config.objects[object].name, entry.where(), folder / path_in(entry)});
  }
  if (const auto resume = root.find("resume")) config.resume = folder / path_in(*resume);
  const JsonEntry data = root.require("data");
  for (const JsonEntry& entry : data.members()) config.data.push_back(read_split(entry, folder));
  if (config.data.empty())
    throw InputError("`data` needs at least one split", "name it \"train\"", data.where());
}

void read_run(const JsonEntry& root, Config& config) {
  const auto phases = root.find("phases");
  config.standard_loop = !phases;
  config.phases = phases ? read_phases(*phases, root.require("data")) : standard_loop(config);
  if (const auto ignore = root.find("ignore")) {
    for (const JsonEntry& entry : ignore->items()) config.ignore.push_back(read_ignore(entry));
  }
  if (const auto epochs = root.find("epochs")) config.epochs = epochs->integer(1);
  if (const auto seed = root.find("seed")) config.seed = seed->integer(0);
  if (const auto torch = root.find("torch")) config.torch = read_release(*torch);
}

}  // namespace

Config load_config(const fs::path& file) {
  if (file.extension() == ".py") {
    throw InputError(
        fmt::format("{} is a Python script, not a config", file.string()),
        "diagnose a script with `culprit watch`, or make a config of its model with `culprit import`");
  }
  const SharedBytes content = map_file(file);
  if (content.view.size() > kMaxConfigBytes) {
    throw InputError(
        fmt::format("{} is larger than {} MiB, so it is no config", file.string(), kMaxConfigBytes >> 20),
        "name the JSON file that describes the run; data and weights go in files of their own");
  }
  return parse_config(std::string(content.view), file);
}

Config parse_config(std::string text, const fs::path& file) {
  const JsonSource source = read_json(text);
  Config config{file, std::move(text), source.document, source.spans};
  const JsonEntry root(config.text, *config.document, *config.spans);
  root.allow_keys({"objects", "modules", "functions", "weights", "data", "phases", "epochs", "seed", "torch",
                   "ignore", "resume", "$schema"});
  read_code(root, config);
  read_files(root, config);
  read_run(root, config);
  return config;
}

Location locate(const Config& config, std::string_view pointer) {
  return JsonEntry(config.text, *config.document, *config.spans).nearest(pointer).where();
}

}  // namespace culprit::engine
