// What is known of each kernel. It is worked out at a kernel's first launch, so that the others cost little.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "kernels/device_fault.h"

namespace culprit::probes::cupti {

struct KnownKernel {
  enum class Maker : std::uint8_t { Other, PyTorch, Inductor };

  std::string name;  ///< Mangled. Empty for a whole graph.
  Maker maker = Maker::Other;
  bool can_assert = true;
  bool settled = false;  ///< A launch of it has returned, so its module has been seen if it ever will be.
  /// It spins until other work is done, which the launching thread may have yet to queue.
  bool waits_for_others = false;
};

/// Not for use from two threads at once.
class KernelCatalog {
 public:
  using Entry = std::shared_ptr<KnownKernel>;

  /// A kernel of a module that has been loaded.
  void declare(std::string_view name, bool can_assert);

  /// Null until it has been added. Two libraries that instantiate one template have a handle each.
  Entry find(const void* handle, const char* name) const;
  Entry add(const void* handle, const char* name, bool launched_by_pytorch);
  /// For when a launch returns, since a lazily loaded module arrives inside its first one.
  void settle(KnownKernel& kernel) const;

 private:
  static std::size_t key_of(std::string_view name) { return std::hash<std::string_view>()(name); }
  bool can_assert(std::string_view name) const;

  /// By the hash of the name, as a framework has very many long ones. A collision costs a wait at most.
  std::unordered_map<std::size_t, bool> declared_{{key_of(kernels::kRangeCheckKernel), true}};
  std::unordered_map<const void*, Entry> launched_;
};

}  // namespace culprit::probes::cupti
