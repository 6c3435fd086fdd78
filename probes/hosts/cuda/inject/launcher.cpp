#include "probes/hosts/cuda/inject/launcher.h"

#include <execinfo.h>
#include <link.h>

#include "probes/hosts/cuda/inject/call_site.h"

namespace culprit::probes::cupti {
namespace {

struct Survey {
  std::span<void* const> addresses;
  std::vector<Frame> stack;
  bool has_rules = false, has_adapter = false;
};

int visit_object(dl_phdr_info* object, std::size_t /*size*/, void* data) {
  Survey& survey = *static_cast<Survey*>(data);
  std::string_view name = object->dlpi_name;
  name.remove_prefix(name.rfind('/') + 1);
  // The adapter is loaded, after its rules, only once it has compiled.
  survey.has_rules |= name.starts_with("libculprit_rules");
  survey.has_adapter |= name.starts_with("adapter-");
  for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    for (std::size_t i = 0; i < survey.addresses.size(); ++i) {
      const auto offset =
          reinterpret_cast<std::uintptr_t>(survey.addresses[i]) - object->dlpi_addr - segment.p_vaddr;
      if (offset < segment.p_memsz) survey.stack[i].object = name;
    }
  }
  return 0;
}

}  // namespace

Launcher current_launcher() {
  constexpr int kFramesWalked = 64;
  void* addresses[kFramesWalked];
  const auto depth = static_cast<std::size_t>(backtrace(addresses, kFramesWalked));
  // Not dladdr, which searches every symbol, and waits for any thread that is loading a library.
  Survey survey{{addresses, depth}, std::vector<Frame>(depth)};
  dl_iterate_phdr(visit_object, &survey);
  return {.is_pytorch = call_site(survey.stack, "").module.starts_with("libtorch_cuda"),
          .has_adapter = survey.has_rules && survey.has_adapter};
}

}  // namespace culprit::probes::cupti
