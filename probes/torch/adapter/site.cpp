#include "site.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <set>

#include "frames.h"

namespace culprit::adapter {
namespace {

enum class Author : std::uint8_t { User, Library, Framework };

/// What is known of one code object. We hold no reference to it, so `identity` tells when its address is
/// reused.
struct Code {
  std::array<const void*, 3> identity{};
  int first_line = 0;
  std::u32string file;
  Author author = Author::User;
  bool calls_module = false, enters_compiler = false;
  std::uint16_t marks = 0;
  ska::flat_hash_map<int, const Line*> lines;
};

struct Sources {
  std::vector<std::u32string> framework, libraries;
  ska::flat_hash_map<const PyCodeObject*, Code> codes;
  std::set<Line> lines;
};

Sources& sources = *new Sources;

constexpr std::uint16_t kOnlyIfInnermost = kOptimizer | kScaler | kDdp;

constexpr std::pair<std::u32string_view, Mark> kMarkedFiles[] = {
    {U"/torch/_inductor/", kCompiled},
    {U"/torch/_functorch/_aot_autograd/", kCompiled},
    {U"/torch/serialization.py", kLoading},
    {U"/safetensors/", kLoading},
    {U"/torch/utils/data/_utils/fetch.py", kFetching},
    {U"/torch/optim/", kOptimizer},
    {U"/amp/grad_scaler.py", kScaler},
    {U"/torch/nn/parallel/distributed.py", kDdp},
};

constexpr std::pair<std::u32string_view, Mark> kMarkedFunctions[] = {
    {U"load_state_dict", kLoading},
    {U"_load_from_state_dict", kLoading},
    {U"__init__", kConstructing},
    {U"_engine_run_backward", kEngine},
};

std::u32string text_of(PyObject* string) {
  std::u32string text(PyUnicode_GET_LENGTH(string), U' ');
  for (std::size_t i = 0; i < text.size(); ++i) text[i] = PyUnicode_READ_CHAR(string, i);
  return text;
}

Author author_of(const std::u32string& file) {
  const auto holds = [&](const std::u32string& folder) { return file.starts_with(folder); };
  if (std::ranges::any_of(sources.framework, holds)) return Author::Framework;
  if (file.starts_with(U"<frozen") || file.starts_with(U"<eval_with_key>")) return Author::Framework;
  return std::ranges::any_of(sources.libraries, holds) ? Author::Library : Author::User;
}

Code& code_of(PyCodeObject* object) {
#if PY_VERSION_HEX >= 0x030a0000
  const std::array<const void*, 3> identity{object->co_filename, object->co_name, object->co_linetable};
#else
  const std::array<const void*, 3> identity{object->co_filename, object->co_name, object->co_lnotab};
#endif
  Code& code = sources.codes[object];
  if (code.identity == identity && code.first_line == object->co_firstlineno) return code;

  code = {identity, object->co_firstlineno, text_of(object->co_filename)};
  code.author = author_of(code.file);
  const std::u32string function = text_of(object->co_name);
  code.calls_module = function == U"_wrapped_call_impl";
  code.enters_compiler = code.file.ends_with(U"/torch/_dynamo/eval_frame.py");
  for (const auto& [part, mark] : kMarkedFiles) {
    if (code.author != Author::User && code.file.find(part) != std::u32string::npos) code.marks |= mark;
  }
  for (const auto& [name, mark] : kMarkedFunctions) {
    if (function == name) code.marks |= mark;
  }
  return code;
}

const Line* line_of(const CulpritFrame& frame, Code& code) {
  const Line*& known = code.lines[frame.offset];
  if (known != nullptr) return known;
  Line line{code.file, PyCode_Addr2Line(frame.code, frame.offset)};
#if PY_VERSION_HEX >= 0x030b0000
  int last_line = 0;
  PyCode_Addr2Location(frame.code, frame.offset, &line.number, &line.begin, &last_line, &line.end);
  if (last_line != line.number) line.end = -1;
#endif
  return known = &*sources.lines.insert(std::move(line)).first;
}

}  // namespace

void set_folders(std::vector<std::u32string> framework, std::vector<std::u32string> libraries) {
  sources.framework = std::move(framework);
  sources.libraries = std::move(libraries);
}

Site site_in(const Traceback& traceback) {
  Site site{.step = steps_completed};
  for (const auto& [file, number] : traceback) {
    if (author_of(file) == Author::User) site.line = &*sources.lines.insert({file, number}).first;
  }
  return site;
}

Site current_site() {
  Site site{.step = steps_completed};
  std::uint16_t wanted = 0xffff;
  for (const void* next = culprit_innermost_frame(); next != nullptr && !site.has(kEngine);) {
    const CulpritFrame frame = culprit_read_frame(next);
    next = frame.caller;
    if (frame.code == nullptr) continue;
    Code& code = code_of(frame.code);
    site.marks |= code.marks & wanted;
    wanted &= ~kOnlyIfInnermost;
    if (code.calls_module) {
      site.outermost = frame.self;
      if (site.module == nullptr) site.module = frame.self;
    } else if ((code.marks & kCompiled) != 0 || (code.enters_compiler && site.has(kCompiled))) {
      site.line = site.library = nullptr;  // What lay beneath was generated code.
      site.module = site.outermost = nullptr;
    } else if (site.line == nullptr && code.author == Author::User) {
      site.line = line_of(frame, code);
      wanted &= ~kConstructing;
    } else if (site.line == nullptr && site.library == nullptr && code.author == Author::Library) {
      site.library = line_of(frame, code);
    }
  }
  return site;
}

}  // namespace culprit::adapter
