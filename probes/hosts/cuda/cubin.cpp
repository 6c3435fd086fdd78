#include "probes/hosts/cuda/cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>

namespace culprit::probes::cupti {
namespace {

constexpr std::string_view kAssertHandler = "__assertfail";
constexpr std::string_view kKernelInfoPrefix = ".nv.info.";

/// A kernel's info section is a run of these. One with a payload is followed by `value` bytes.
struct InfoRecord {
  std::uint8_t format, attribute;
  std::uint16_t value;
};
constexpr std::uint8_t kFormatWithPayload = 4;
constexpr std::uint8_t kAttributeExternals = 0x0f;

// Each reader throws std::out_of_range rather than leave the image.

std::string_view slice(std::string_view bytes, std::size_t offset, std::size_t size) {
  const std::string_view part = bytes.substr(offset, size);
  if (part.size() != size) throw std::out_of_range("truncated cubin");
  return part;
}

template <class T>
T read(std::string_view bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, slice(bytes, offset, sizeof value).data(), sizeof value);
  return value;
}

std::string_view read_name(std::string_view table, std::size_t offset) {
  const std::string_view rest = table.substr(offset);
  return rest.substr(0, rest.find('\0'));
}

struct Elf {
  explicit Elf(std::string_view bytes) : image(bytes) {
    const auto header = read<Elf64_Ehdr>(image, 0);
    // A module with very many sections keeps these two numbers in its first section.
    const auto first = read<Elf64_Shdr>(image, header.e_shoff);
    const std::size_t count = header.e_shnum != 0 ? header.e_shnum : first.sh_size;
    for (std::size_t i = 0; i < count; ++i) {
      sections.push_back(read<Elf64_Shdr>(image, header.e_shoff + i * sizeof(Elf64_Shdr)));
    }
    section_names = content(sections.at(header.e_shstrndx != SHN_XINDEX ? header.e_shstrndx : first.sh_link));
  }

  std::string_view content(const Elf64_Shdr& section) const {
    return slice(image, section.sh_offset, section.sh_size);
  }

  std::optional<std::uint32_t> find_symbol(std::string_view name) const {
    const auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
    if (table == sections.end()) throw std::out_of_range("a cubin without symbols");
    const std::string_view symbols = content(*table);
    const std::string_view names = content(sections.at(table->sh_link));
    for (std::uint32_t i = 0; i < symbols.size() / sizeof(Elf64_Sym); ++i) {
      if (read_name(names, read<Elf64_Sym>(symbols, i * sizeof(Elf64_Sym)).st_name) == name) return i;
    }
    return std::nullopt;
  }

  std::string_view image, section_names;
  std::vector<Elf64_Shdr> sections;
};

bool calls_external(std::string_view info, std::uint32_t symbol) {
  for (std::size_t offset = 0; offset < info.size();) {
    const auto record = read<InfoRecord>(info, offset);
    offset += sizeof record;
    if (record.format != kFormatWithPayload) continue;
    const std::string_view payload = slice(info, offset, record.value);
    offset += payload.size();
    if (record.attribute != kAttributeExternals) continue;
    for (std::size_t at = 0; at < payload.size(); at += sizeof symbol) {
      if (read<std::uint32_t>(payload, at) == symbol) return true;
    }
  }
  return false;
}

std::vector<CubinKernel> read_kernels(const Elf& elf) {
  const std::optional<std::uint32_t> handler = elf.find_symbol(kAssertHandler);
  std::vector<CubinKernel> kernels;
  for (const Elf64_Shdr& section : elf.sections) {
    const std::string_view name = read_name(elf.section_names, section.sh_name);
    if (!name.starts_with(kKernelInfoPrefix)) continue;
    kernels.push_back({.name = name.substr(kKernelInfoPrefix.size()),
                       .can_assert = handler && calls_external(elf.content(section), *handler)});
  }
  // Something in the module asserts. If no kernel owns up, the records have changed their meaning.
  if (handler && std::ranges::none_of(kernels, &CubinKernel::can_assert)) {
    for (CubinKernel& kernel : kernels) kernel.can_assert = true;
  }
  return kernels;
}

}  // namespace

std::vector<CubinKernel> read_cubin(std::string_view image) {
  if (!image.starts_with(ELFMAG "\2")) return {};
  try {
    return read_kernels(Elf(image));
  } catch (const std::out_of_range&) {
    return {};
  }
}

}  // namespace culprit::probes::cupti
