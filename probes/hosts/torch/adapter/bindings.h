// What the parts of the Python module share.
#pragma once

#include "torch_host.h"

namespace culprit::probes::adapter {

/// Never destroyed, since other threads may run ops while Python exits.
using HostClass = py::class_<TorchHost, std::unique_ptr<TorchHost, py::nodelete>>;

template <class... Arguments>
auto guarded(void (*hook)(TorchHost&, Arguments...)) {
  return [hook](TorchHost& host, Arguments... arguments) { host.guarded([&] { hook(host, arguments...); }); };
}

/// The hooks that a steady step does not call.
void bind_process(HostClass& host_class);
void bind_failures(HostClass& host_class);
void bind_sessions(HostClass& host);
void bind_set_ups(HostClass& host);
void bind_ranks(HostClass& host);

}  // namespace culprit::probes::adapter
