#pragma once

#include <unordered_map>

#include "engine/values/native.h"

namespace culprit::engine {

/// `torch`, `F`, `nn.utils` and the like.
class Namespace : public Object {
 public:
  explicit Namespace(std::string path) : path_(std::move(path)) {}

  std::string type_name() const override { return path_; }
  std::optional<Value> attribute(Symbol name) override;
  std::vector<std::string> member_names() const override;

  Value call(Arguments arguments) override;

  /// Set for one that is also a class, as `torch.Tensor` is.
  Value constructor;

  void add(Symbol name, Value value);
  /// Under the name in its signature.
  void add(Native function);
  /// The namespace at a dotted path below this one, made if need be.
  Namespace& at(std::string_view path);

 private:
  std::string path_;
  std::unordered_map<std::uint32_t, std::pair<Symbol, Value>> members_;
};

}  // namespace culprit::engine
