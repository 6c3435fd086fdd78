// Where in the program an op was called. A line's handle is a Line, and a module's is its Python id, which
// may be dead and so is never read.
#pragma once

#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>

#include <set>
#include <vector>

#include "frames.h"
#include "probes/core/site.h"

namespace culprit::probes::adapter {

/// A place in a source file. Lines are interned and never freed.
struct Line {
  std::u32string file;
  int number = 0;
  int begin = -1, end = -1;  ///< Offsets into the line's UTF-8, where Python knows them.

  bool operator<(const Line& other) const {
    return std::tie(file, number, begin, end) < std::tie(other.file, other.number, other.begin, other.end);
  }
};

/// The user's line, or else a library's. May be null.
inline const Line* line_at(const CallSite& site) { return static_cast<const Line*>(site.place()); }

/// A library's line, or else the user's. The user's may run a whole library.
inline const Line* innermost_line_at(const CallSite& site) {
  return static_cast<const Line*>(site.library != nullptr ? site.library : site.line);
}

/// Files and line numbers, outermost first.
using Traceback = std::vector<std::pair<std::u32string, int>>;

/// A Line as Python holds it.
using Place = std::tuple<std::u32string, int, int, int>;

inline std::optional<Place> place_of(Handle handle) {
  const auto* line = static_cast<const Line*>(handle);
  return line ? std::optional(Place(line->file, line->number, line->begin, line->end)) : std::nullopt;
}

struct UserFrame {
  const Line* line;
  const void* code;
  bool is_method_of_module = false;
};
/// Innermost first.
using UserStack = c10::SmallVector<UserFrame, 8>;

class Sites {
 public:
  /// The folders whose code is not the user's. `framework` is PyTorch and our own hook.
  Sites(std::vector<std::u32string> framework, std::vector<std::u32string> libraries,
        PyTypeObject* module_class)
      : framework_(std::move(framework)), libraries_(std::move(libraries)), module_class_(module_class) {}

  /// Reads the calling thread's stack, down to the backward() that it runs under, if any.
  CallSite current();
  UserStack user_stack();
  /// The module whose __init__ is the innermost on that stack. Null if that is no module's.
  Handle under_construction();
  CallSite innermost_in(const Traceback& traceback);
  const Line* line_at(const std::optional<Place>& place);

 private:
  enum class Author : std::uint8_t { User, Library, Framework };

  /// We hold no reference to a code object, so this tells when its address is reused.
  struct Identity {
    const void *file = nullptr, *name = nullptr, *lines = nullptr;
    int first_line = 0;

    bool operator==(const Identity&) const = default;
  };

  /// What is known of one code object.
  struct Code {
    Identity identity;
    std::u32string file;
    Author author = Author::User;
    bool calls_module = false, is_forward = false, enters_compiler = false;
    bool passes_calls_on = false;  ///< It stands between an op and its caller, as a default device does.
    std::uint16_t marks = 0;
    ska::flat_hash_map<int, const Line*> lines;
  };

  Author author_of(const std::u32string& file) const;
  /// The module whose method a frame is, or null.
  Handle module_in(const CulpritFrame& frame) const;
  Code& code_of(PyCodeObject* object);
  Code read_code(const PyCodeObject& object) const;
  const Line* line_of(const CulpritFrame& frame, Code& code);

  std::vector<std::u32string> framework_, libraries_;
  PyTypeObject* module_class_;
  ska::flat_hash_map<const PyCodeObject*, Code> codes_;
  std::set<Line> lines_;
};

}  // namespace culprit::probes::adapter
