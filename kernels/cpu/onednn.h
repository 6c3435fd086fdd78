// oneDNN 2 (Debian 12) and oneDNN 3 (newer systems) under one name.
#pragma once

#include <dnnl.hpp>

namespace culprit::kernels::cpu {

/// Describes a primitive from the arguments of its operation. A backward one takes its forward as a hint.
template <class Primitive, class... Hint>
auto describe(const dnnl::engine& engine, const Hint&... hint) {
  return [&](const auto&... arguments) {
    using Description = typename Primitive::primitive_desc;
#if DNNL_VERSION_MAJOR >= 3
    return Description(engine, arguments..., hint...);
#else
    return Description(typename Primitive::desc(arguments...), engine, hint...);
#endif
  };
}

}  // namespace culprit::kernels::cpu
