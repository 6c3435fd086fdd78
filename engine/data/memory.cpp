#include "engine/data/memory.h"

#include <fmt/core.h>
#include <unistd.h>

#include <new>

#include "base/input_error.h"
#include "kernels/bytes.h"

namespace culprit::engine {

std::shared_ptr<char[]> allocate_for(std::string_view what, std::size_t bytes) {
  const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  std::shared_ptr<char[]> room(bytes < installed ? new (std::nothrow) char[bytes] : nullptr);
  if (room) return room;
  throw InputError(
      fmt::format("{} needs {} of memory, which is more than there is", what, kernels::format_bytes(bytes)),
      "save it as an uncompressed .npy or .safetensors file, which is read in place");
}

}  // namespace culprit::engine
