#include "engine/data/safetensors.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <system_error>

#include "base/input_error.h"
#include "engine/data/stored_array.h"

namespace culprit::engine {
namespace {

using Header = nlohmann::json;
using TypeName = std::pair<std::string_view, std::string_view>;

constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr TypeName kTypeNames[] = {
    {"BOOL", "bool"},     {"U8", "uint8"},    {"I8", "int8"},    {"U16", "uint16"}, {"I16", "int16"},
    {"U32", "uint32"},    {"I32", "int32"},   {"U64", "uint64"}, {"I64", "int64"},  {"F16", "float16"},
    {"BF16", "bfloat16"}, {"F32", "float32"}, {"F64", "float64"}};

/// Splits off the header, and leaves `rest` at the values.
Header read_header(const std::string& name, std::string_view& rest) {
  if (rest.starts_with("PK\3\4") || rest.starts_with("\x80\2\x8a")) {
    throw InputError(
        fmt::format("{} was written by torch.save, and is no safetensors file", name),
        "write it with safetensors.torch.save_file, or convert it with `culprit import --weights`");
  }
  std::uint64_t length = 0;
  if (rest.size() <= sizeof length || rest[sizeof length] != '{')
    refuse_file(name, "is not a safetensors file");
  std::memcpy(&length, rest.data(), sizeof length);
  rest.remove_prefix(sizeof length);
  if (length > std::min(rest.size(), kMaxHeaderBytes)) {
    refuse_file(name, fmt::format("is cut short or damaged: it announces a header of {} bytes, and {} follow",
                                  length, rest.size()));
  }
  Header header = Header::parse(rest.substr(0, length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse_file(name, "is damaged: its header is not valid JSON");
  rest.remove_prefix(length);
  return header;
}

std::vector<std::int64_t> read_sizes(const std::string& name, const Header& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_size = [](const Header& item) {
    return item.is_number_integer() && item.get<std::int64_t>() >= 0;
  };
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
    refuse_file(name, fmt::format("is damaged: its header has no valid `{}`", key));
  }
  return *list;
}

std::string_view read_type(const std::string& name, const Header& entry) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string())
    refuse_file(name, "is damaged: its header has no `dtype`");
  const std::string_view code = entry["dtype"].get_ref<const std::string&>();
  const TypeName* known = std::ranges::find(kTypeNames, code, &TypeName::first);
  return known != std::end(kTypeNames) ? known->second : code;
}

}  // namespace

std::map<std::string, HostArray> read_safetensors(const std::filesystem::path& file) {
  return read_safetensors(file.string(), map_file(file));
}

std::map<std::string, HostArray> read_safetensors(const std::string& name, SharedBytes file) {
  Header header = read_header(name, file.view);
  header.erase("__metadata__");
  std::map<std::string, HostArray> arrays;
  std::map<std::int64_t, std::int64_t> end_of_range;
  for (const auto& [key, entry] : header.get_ref<const Header::object_t&>()) {
    const std::string part = fmt::format("{}#{}", name, key);
    const StoredArray stored(part, read_type(part, entry), read_sizes(part, entry, "shape"));
    const std::vector<std::int64_t> range = read_sizes(part, entry, "data_offsets");
    if (range.size() != 2 || range[0] > range[1])
      refuse_file(part, "is damaged: its `data_offsets` are no range");
    const std::size_t begin = std::min<std::size_t>(range[0], file.view.size());
    arrays.emplace(key, stored.decode({file.view.substr(begin, range[1] - range[0]), file.owner}));
    if (range[0] < range[1] && !end_of_range.emplace(range[0], range[1]).second)
      refuse_file(part, "is damaged: it overlaps another tensor");
  }
  const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
  if (std::ranges::adjacent_find(end_of_range, overlap) != end_of_range.end())
    refuse_file(name, "is damaged: two of its tensors overlap");
  return arrays;
}

void write_safetensors(const std::filesystem::path& file, const std::map<std::string, HostArray>& arrays) {
  Header header = Header::object();
  std::size_t offset = 0;
  for (const auto& [key, array] : arrays) {
    Header& entry = header[key];
    entry["dtype"] = std::ranges::find(kTypeNames, kernels::name_of(array.dtype), &TypeName::second)->first;
    entry["shape"] = std::vector(array.shape.begin(), array.shape.end());
    entry["data_offsets"] = Header::array({offset, offset + array.bytes()});
    offset += array.bytes();
  }
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');  // So that the values start on a word.
  const std::uint64_t length = text.size();

  std::ofstream out(file, std::ios::binary);
  out.write(reinterpret_cast<const char*>(&length), sizeof length) << text;
  for (const auto& [key, array] : arrays) {
    out.write(reinterpret_cast<const char*>(array.data), static_cast<std::streamsize>(array.bytes()));
  }
  out.close();
  if (!out)
    throw InputError(
        fmt::format("cannot write {}: {}", file.string(), std::generic_category().message(errno)));
}

}  // namespace culprit::engine
