#pragma once

#include <functional>
#include <unordered_set>

#include "engine/values/value.h"

namespace culprit::engine {

/// The state of everything reachable from some values, which restore() puts back in the same objects.
class Snapshot {
 public:
  /// Copies a member of the object that is being visited. Values inside it also need visit().
  template <class T>
  void keep(T& member) {
    restorers_.emplace_back([&member, copy = member] { member = copy; });
  }

  /// Keeps a tensor, with its values and gradient, or an object, through Object::keep. Each is kept once.
  void visit(const Value& value);

  /// May be called many times.
  void restore() const;

 private:
  void keep_tensor(const Tensor& tensor);
  void keep_values(const std::shared_ptr<Buffer>& buffer);
  bool first_visit(const void* address) { return seen_.insert(address).second; }

  std::unordered_set<const void*> seen_;
  std::vector<Value> alive_;
  std::size_t kept_ = 0;
  bool walking_ = false;
  std::vector<std::function<void()>> restorers_;
};

}  // namespace culprit::engine
