// A call for each module, such as the one that built it. A new module may get a dead one's address, and must
// not get its call too.
#pragma once

#include <unordered_map>

#include "program.h"

namespace culprit::probes::adapter {

class ModuleSites {
 public:
  /// `module` is alive, or null.
  void note(Handle module, const CallSite& site);
  /// It needs no GIL.
  std::optional<CallSite> of(Handle module) const;
  void clear();

 private:
  struct Entry {
    py::object weak;
    CallSite site;
  };

  std::unordered_map<Handle, Entry> entries_;
};

}  // namespace culprit::probes::adapter
