// Where in the program, and when in its run, an op was called.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "op.h"

namespace culprit::adapter {

/// A place in a source file. Lines are interned and never freed.
struct Line {
  std::u32string file;
  int number = 0;
  int begin = -1, end = -1;  ///< Offsets into the line's UTF-8, where Python knows them.

  auto operator<=>(const Line&) const = default;
};

enum class Pass : std::uint8_t { Forward, Backward, Update };

/// What the stack says about the code that made a call.
enum Mark : std::uint16_t {
  kCompiled = 1 << 0,      ///< Inside a region of torch.compile.
  kLoading = 1 << 1,       ///< Reading a checkpoint.
  kFetching = 1 << 2,      ///< Making a batch for a DataLoader.
  kConstructing = 1 << 3,  ///< In an __init__.
  kEngine = 1 << 4,        ///< Under backward().
  kOptimizer = 1 << 5,     ///< Called directly by torch.optim,
  kScaler = 1 << 6,        ///< by GradScaler,
  kDdp = 1 << 7,           ///< or by DistributedDataParallel.
};

struct Site {
  const Line* line = nullptr;     ///< The innermost line of the user's own code, if there is any.
  const Line* library = nullptr;  ///< The innermost line beneath it in a library other than PyTorch.
  /// The innermost and outermost running nn.Module, as Python ids. They may be dead, so never read them.
  const void *module = nullptr, *outermost = nullptr;
  const Op* op = nullptr;
  std::int64_t step = 0;
  Pass pass = Pass::Forward;
  std::uint16_t marks = 0;

  bool has(Mark mark) const { return (marks & mark) != 0; }
};

/// The folders whose code is not the user's. `framework` is PyTorch and our own hook.
void set_folders(std::vector<std::u32string> framework, std::vector<std::u32string> libraries);

/// Reads the calling thread's stack, down to the backward() that it runs under, if any.
Site current_site();

/// Files and line numbers, outermost first.
using Traceback = std::vector<std::pair<std::u32string, int>>;

Site site_in(const Traceback& traceback);

/// Optimizer steps completed so far.
inline std::int64_t steps_completed = 0;

}  // namespace culprit::adapter
