#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

namespace culprit::engine {

/// Uninitialised room for what a file says that it holds. Throws InputError, naming `what`, if that
/// is more than this machine has.
std::shared_ptr<char[]> allocate_for(std::string_view what, std::size_t bytes);

}  // namespace culprit::engine
