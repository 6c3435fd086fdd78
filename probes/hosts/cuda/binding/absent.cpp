// Stands in for the rest of this folder in a build without the CUDA toolkit.
#include "probes/hosts/cuda/subscription.h"

namespace culprit::probes::cupti {
namespace {

constexpr const char* kReason = "this culprit was built without the CUDA toolkit";

}  // namespace

std::unique_ptr<Subscription> subscribe(Listener& /*listener*/, Sync /*sync*/) { throw Unavailable(kReason); }

std::uint32_t library_version() { throw Unavailable(kReason); }

}  // namespace culprit::probes::cupti
