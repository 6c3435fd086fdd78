#include "probes/hosts/cuda/inject/call_site.h"

#include <backtrace.h>
#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "probes/hosts/cuda/trap.h"

namespace culprit::probes::cupti {
namespace {

constexpr std::size_t kDeepest = 128;

void ignore_error(void* /*data*/, const char* /*message*/, int /*code*/) {}

struct Walk {
  backtrace_state* state;
  std::vector<Frame> frames;
};

void take_symbol(void* frame, std::uintptr_t /*pc*/, const char* name, std::uintptr_t /*start*/,
                 std::uintptr_t /*size*/) {
  if (name != nullptr) static_cast<Frame*>(frame)->function = name;
}

int take_frame(void* data, std::uintptr_t pc, const char* file, int line, const char* function) {
  Walk& walk = *static_cast<Walk*>(data);
  Frame& frame = walk.frames.emplace_back(Frame{.file = file != nullptr ? file : "", .line = line});
  if (function != nullptr) {
    frame.function = function;
  } else {
    backtrace_syminfo(walk.state, pc, take_symbol, ignore_error, &frame);
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): libbacktrace gives addresses as integers.
  if (Dl_info info; dladdr(reinterpret_cast<void*>(pc), &info) != 0 && info.dli_fname != nullptr) {
    frame.object = std::filesystem::path(info.dli_fname).filename();
  }
  return walk.frames.size() == kDeepest;
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

/// Whether the frame is NVIDIA's or ours. The runtime may be linked into the program, and nvcc writes
/// code there too, so those frames are known by name.
bool is_plumbing(const Frame& frame) {
  if (starts_with_any(frame.object, {"libculprit_inject", "libcuda.", "libcudart", "libcupti", "libcublas",
                                     "libcudnn", "libcufft", "libcurand", "libcusolver", "libcusparse"})) {
    return true;
  }
  const std::string& function = frame.function;
  const bool is_runtime_call = function.starts_with("cuda") && std::isupper(function[4]) != 0;
  return is_runtime_call || function.find("_device_stub_") != std::string::npos ||
         starts_with_any(readable_name(function), {"__cuda", "libcudart_static", "cudaError cuda"});
}

/// Debug information gives a static function's name unmangled, and without its namespace.
bool has_name_of(const Frame& frame, const std::string& kernel) {
  return ("::" + readable_name(kernel)).ends_with("::" + readable_name(frame.function));
}

std::string text_of_line(const std::string& file, int line) {
  std::ifstream source(file);
  std::string text;
  for (int i = 0; i < line; ++i) {
    if (!std::getline(source, text)) return {};
  }
  return text;
}

}  // namespace

std::vector<Frame> current_stack() {
  static backtrace_state* const state = backtrace_create_state(nullptr, 1, ignore_error, nullptr);
  Walk walk{state};
  if (state != nullptr) backtrace_full(state, 0, take_frame, ignore_error, &walk);
  return std::move(walk.frames);
}

Site call_site(std::span<const Frame> stack, const std::string& kernel) {
  // From the outside in, since a static runtime has frames that no name gives away.
  auto inner = std::find_if(stack.rbegin(), stack.rend(), is_plumbing).base();
  if (inner == stack.begin()) return {};
  if (inner != stack.end() && !kernel.empty() && has_name_of(*inner, kernel)) ++inner;
  if (inner == stack.end()) return {};
  const Frame& caller = *inner;
  return {.file = caller.file,
          .line = caller.line,
          .source = text_of_line(caller.file, caller.line),
          .module = caller.object,
          .op = caller.function.empty() ? "" : readable_name(caller.function)};
}

}  // namespace culprit::probes::cupti
