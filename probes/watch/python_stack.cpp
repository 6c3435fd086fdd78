#include "probes/watch/python_stack.h"

#include <sys/uio.h>

#include <algorithm>
#include <cstring>

#include "base/utf8.h"

namespace culprit::probes::watch {
namespace {

using Address = std::uint64_t;

/// A process that is running changes its frames meanwhile, so nothing that is read is trusted.
constexpr int kMostFrames = 256;
constexpr std::int64_t kLongestText = 4096, kLongestTable = 1 << 20;

/// From Python 3.11 on, as Objects/locations.md describes it.
int line_in_locations(std::string_view table, int line, std::int64_t offset) {
  constexpr int kUnitBytes = 2, kFirstOneLine = 10, kNoColumns = 13, kLong = 14;
  for (std::size_t entry = 0; entry < table.size() && offset >= 0; ++entry) {
    if ((table[entry] & 0x80) == 0) continue;
    const int form = table[entry] >> 3 & 15;
    offset -= static_cast<std::int64_t>((table[entry] & 7) + 1) * kUnitBytes;
    if (form >= kFirstOneLine && form < kNoColumns) line += form - kFirstOneLine;
    if (form != kNoColumns && form != kLong) continue;
    int change = 0;
    for (std::size_t i = entry + 1, shift = 0; i < table.size() && shift < 24; ++i, shift += 6) {
      change |= (table[i] & 63) << shift;
      if ((table[i] & 64) == 0) break;
    }
    line += (change & 1) != 0 ? -(change >> 1) : change >> 1;
  }
  return line;
}

/// Before that, as Objects/lnotab_notes.txt does. In 3.10 a pair covers the bytes after its change of line,
/// and earlier the bytes before it.
int line_in_pairs(std::string_view table, int line, std::int64_t offset, bool changes_first) {
  constexpr std::int8_t kNoLine = -128;
  for (std::size_t i = 0; i + 1 < table.size() && offset >= 0; i += 2) {
    offset -= static_cast<std::uint8_t>(table[i]);
    const auto change = static_cast<std::int8_t>(table[i + 1]);
    if (changes_first ? change != kNoLine : offset >= 0) line += change;
  }
  return line;
}

class Interpreter {
 public:
  Interpreter(pid_t pid, const CulpritPythonLayout& layout) : pid_(pid), at_(layout) {}

  std::vector<PythonFrame> stack() const {
    std::vector<PythonFrame> frames;
    const Address holder = at_.thread_cframe < 0 ? at_.thread : read<Address>(at_.thread + at_.thread_cframe);
    auto frame = read<Address>(holder + at_.innermost_frame);
    for (int depth = 0; frame != 0 && depth < kMostFrames;
         ++depth, frame = read<Address>(frame + at_.frame_caller)) {
      const Address code = read<Address>(frame + at_.frame_code) & ~Address{3};  // 3.14 tags its references.
      if (read<Address>(code + at_.object_type) != at_.code_type) continue;
      PythonFrame found{text(code + at_.code_file), text(code + at_.code_name), line_of(frame, code)};
      if (found.file != "<shim>") frames.push_back(std::move(found));
    }
    std::ranges::reverse(frames);
    return frames;
  }

 private:
  /// Zeros where there is no memory.
  std::string bytes(Address address, std::size_t count) const {
    std::string copy(count, '\0');
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is another process's.
    const iovec here{copy.data(), count}, there{reinterpret_cast<void*>(address), count};
    process_vm_readv(pid_, &here, 1, &there, 1, 0);
    return copy;
  }

  template <class T>
  T read(Address address) const {
    T value{};
    std::memcpy(&value, bytes(address, sizeof value).data(), sizeof value);
    return value;
  }

  std::string text(Address field) const {
    const auto object = read<Address>(field);
    const auto state = read<std::uint8_t>(object + at_.text_state);
    const std::size_t width = std::clamp(state >> 2 & 7, 1, 4);
    const std::size_t length =
        std::clamp<std::int64_t>(read<std::int64_t>(object + at_.text_length), 0, kLongestText);
    const std::string units =
        bytes(object + ((state & 0x40) != 0 ? at_.ascii_data : at_.unicode_data), length * width);
    std::string utf8;
    for (std::size_t i = 0; i < units.size(); i += width) {
      char32_t character = 0;
      std::memcpy(&character, &units[i], width);
      utf8 += encode_utf8(character);
    }
    return utf8;
  }

  int line_of(Address frame, Address code) const {
    const auto object = read<Address>(code + at_.code_lines);
    const std::string table =
        bytes(object + at_.bytes_data,
              std::clamp<std::int64_t>(read<std::int64_t>(object + at_.object_size), 0, kLongestTable));
    const int first = read<std::int32_t>(code + at_.code_first_line);
    if (at_.minor >= 11) {
      const Address offset = read<Address>(frame + at_.frame_instruction) - code - at_.code_instructions;
      return line_in_locations(table, first, static_cast<std::int64_t>(offset));
    }
    const std::int64_t instruction = read<std::int32_t>(frame + at_.frame_instruction);
    return line_in_pairs(table, first, at_.minor == 10 ? 2 * instruction : instruction, at_.minor == 10);
  }

  pid_t pid_;
  CulpritPythonLayout at_;
};

}  // namespace

std::vector<PythonFrame> python_stack(pid_t pid, const CulpritPythonLayout& layout) {
  return Interpreter(pid, layout).stack();
}

}  // namespace culprit::probes::watch
