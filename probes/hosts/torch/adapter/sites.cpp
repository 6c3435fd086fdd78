#include "sites.h"

#include <algorithm>

namespace culprit::probes::adapter {
namespace {

constexpr std::uint16_t kOnlyIfInnermost = kOptimizer | kScaler | kDdp | kDistribution;

constexpr std::pair<std::u32string_view, Mark> kMarkedFiles[] = {
    {U"/torch/_inductor/", kCompiled},
    {U"/torch/_functorch/_aot_autograd/", kCompiled},
    {U"/torch/serialization.py", kLoading},
    {U"/safetensors/", kLoading},
    {U"/torch/jit/_trace.py", kConstructing},
    {U"/torch/utils/data/_utils/fetch.py", kFetching},
    {U"/torch/optim/", kOptimizer},
    {U"/amp/grad_scaler.py", kScaler},
    {U"/torch/nn/parallel/distributed.py", kDdp},
    {U"/torch/utils/checkpoint.py", kCheckpointed},
    {U"/torch/autograd/gradcheck.py", kGradcheck},
    {U"/torch/nn/utils/clip_grad.py", kClipping},
    {U"/torch/distributions/", kDistribution},
};

constexpr std::pair<std::u32string_view, Mark> kMarkedFunctions[] = {
    {U"load_state_dict", kLoading},
    {U"_load_from_state_dict", kLoading},
    {U"__init__", kConstructing},
    {U"_engine_run_backward", kAutograd},
};

std::u32string text_of(PyObject* string) {
  std::u32string text(PyUnicode_GET_LENGTH(string), U' ');
  for (std::size_t i = 0; i < text.size(); ++i) text[i] = PyUnicode_READ_CHAR(string, i);
  return text;
}

}  // namespace

Sites::Author Sites::author_of(const std::u32string& file) const {
  const auto holds = [&](const std::u32string& folder) { return file.starts_with(folder); };
  if (std::ranges::any_of(framework_, holds)) return Author::Framework;
  if (file.starts_with(U"<frozen") || file.starts_with(U"<eval_with_key>")) return Author::Framework;
  return std::ranges::any_of(libraries_, holds) ? Author::Library : Author::User;
}

Sites::Code& Sites::code_of(PyCodeObject* object) {
#if PY_VERSION_HEX >= 0x030a0000
  const Identity identity{object->co_filename, object->co_name, object->co_linetable, object->co_firstlineno};
#else
  const Identity identity{object->co_filename, object->co_name, object->co_lnotab, object->co_firstlineno};
#endif
  Code& code = codes_[object];
  if (code.identity != identity) {
    code = read_code(*object);
    code.identity = identity;
  }
  return code;
}

Sites::Code Sites::read_code(const PyCodeObject& object) const {
  Code code{.file = text_of(object.co_filename)};
  code.author = author_of(code.file);
  const std::u32string function = text_of(object.co_name);
  code.calls_module = function == U"_wrapped_call_impl";
  code.is_forward = function == U"forward" && object.co_argcount > 0;
  code.passes_calls_on = function == U"__torch_function__" || function == U"handle_torch_function" ||
                         (code.author == Author::Framework && code.file.ends_with(U"/torch/_tensor.py"));
  code.enters_compiler = code.file.ends_with(U"/torch/_dynamo/eval_frame.py");
  for (const auto& [part, mark] : kMarkedFiles) {
    if (code.author != Author::User && code.file.find(part) != std::u32string::npos) code.marks |= mark;
  }
  for (const auto& [name, mark] : kMarkedFunctions) {
    if (function == name) code.marks |= mark;
  }
  return code;
}

const Line* Sites::line_of(const CulpritFrame& frame, Code& code) {
  const Line*& known = code.lines[frame.offset];
  if (known != nullptr) return known;
  Line line{code.file, PyCode_Addr2Line(frame.code, frame.offset)};
#if PY_VERSION_HEX >= 0x030b0000
  int last_line = 0;
  PyCode_Addr2Location(frame.code, frame.offset, &line.number, &line.begin, &last_line, &line.end);
  if (last_line != line.number) line.end = -1;
#endif
  return known = &*lines_.insert(std::move(line)).first;
}

CallSite Sites::innermost_in(const Traceback& traceback) {
  CallSite site;
  for (const auto& [file, number] : traceback) {
    if (author_of(file) == Author::User) site.line = &*lines_.insert({file, number}).first;
  }
  return site;
}

const Line* Sites::line_at(const std::optional<Place>& place) {
  if (!place) return nullptr;
  const auto& [file, number, begin, end] = *place;
  return &*lines_.insert({file, number, begin, end}).first;
}

Handle Sites::module_in(const CulpritFrame& frame) const {
  auto* self = static_cast<PyObject*>(const_cast<void*>(frame.self));
  if (self != nullptr && PyCell_Check(self)) self = PyCell_GET(self);
  return self != nullptr && PyObject_TypeCheck(self, module_class_) ? self : nullptr;
}

CallSite Sites::current() {
  CallSite site;
  std::uint16_t wanted = 0xffff;
  for (const void* next = culprit_innermost_frame(); next != nullptr && !site.has(kAutograd);) {
    const CulpritFrame frame = culprit_read_frame(next);
    next = frame.caller;
    if (frame.code == nullptr) continue;
    Code& code = code_of(frame.code);
    site.marks |= code.marks & wanted;
    if (!code.passes_calls_on) wanted &= ~kOnlyIfInnermost;
    if ((code.marks & kCompiled) != 0 || (code.enters_compiler && site.has(kCompiled))) {
      site.line = site.library = nullptr;  // What lay beneath was generated code.
      site.module = site.model = site.entry = nullptr;
    } else if (code.author == Author::User) {
      if (site.line == nullptr) site.line = line_of(frame, code);
      if (site.model != nullptr && site.entry == nullptr) site.entry = line_of(frame, code);
      wanted &= ~kConstructing;
    } else if (site.line == nullptr && site.library == nullptr && code.author == Author::Library) {
      site.library = line_of(frame, code);
    }
    // A program may call forward() itself.
    if (const Handle module = code.calls_module ? frame.self : code.is_forward ? module_in(frame) : nullptr) {
      site.model = module;
      site.entry = nullptr;
      if (site.module == nullptr) site.module = module;
    }
  }
  return site;
}

UserStack Sites::user_stack() {
  UserStack stack;
  for (const void* next = culprit_innermost_frame(); next != nullptr;) {
    const CulpritFrame frame = culprit_read_frame(next);
    next = frame.caller;
    if (frame.code == nullptr) continue;
    Code& code = code_of(frame.code);
    if ((code.marks & kCompiled) != 0) stack.clear();  // What lay beneath was generated code.
    if (code.author != Author::User) continue;
    stack.push_back(
        {line_of(frame, code), frame.code, frame.code->co_argcount > 0 && module_in(frame) != nullptr});
  }
  return stack;
}

Handle Sites::under_construction() {
  for (const void* next = culprit_innermost_frame(); next != nullptr;) {
    const CulpritFrame frame = culprit_read_frame(next);
    next = frame.caller;
    if (frame.code != nullptr && (code_of(frame.code).marks & kConstructing) != 0)
      return frame.code->co_argcount > 0 ? module_in(frame) : nullptr;
  }
  return nullptr;
}

}  // namespace culprit::probes::adapter
