#include "engine/lang/library.h"

#include <cctype>

namespace culprit::engine {
namespace {

void add_short_forms(Namespace& library) {
  library.add("nn", library.at("torch.nn").shared_from_this());
  library.add("F", library.at("torch.nn.functional").shared_from_this());
  library.add("optim", library.at("torch.optim").shared_from_this());
  for (const char* path : {"torch.nn", "torch.nn.parallel", "torch.optim", "torch.optim.lr_scheduler"}) {
    Namespace& classes = library.at(path);
    for (const std::string& name : classes.member_names()) {
      if (std::isupper(name.front()) != 0) library.add(name, *classes.attribute(name));
    }
  }
}

}  // namespace

std::optional<Value> Namespace::attribute(Symbol name) {
  const auto member = members_.find(name.id());
  if (member == members_.end()) return std::nullopt;
  return member->second.second;
}

std::vector<std::string> Namespace::member_names() const {
  std::vector<std::string> names;
  names.reserve(members_.size());
  for (const auto& [id, member] : members_) names.push_back(member.first.text());
  return names;
}

Value Namespace::call(Arguments arguments) {
  return constructor.is_none() ? Object::call(std::move(arguments))
                               : constructor.object()->call(std::move(arguments));
}

void Namespace::add(Symbol name, Value value) {
  members_.insert_or_assign(name.id(), std::pair(name, std::move(value)));
}

void Namespace::add(Native function) {
  const Symbol name = function.signature().name();
  add(name, std::make_shared<NativeFunction>(std::move(function)));
}

Namespace& Namespace::at(std::string_view path) {
  const std::size_t dot = path.find('.');
  const Symbol name = path.substr(0, dot);
  if (!attribute(name))
    add(name, std::make_shared<Namespace>(path_.empty() ? name.text() : path_ + "." + name.text()));
  Namespace& inner = *attribute(name)->object<Namespace>();
  return dot == std::string_view::npos ? inner : inner.at(path.substr(dot + 1));
}

Namespace& library() {
  static const std::shared_ptr<Namespace> names = [] {
    auto all = std::make_shared<Namespace>("");
    for (const auto add : {add_builtins, add_math, add_modes, add_ops, add_nn, add_optim, add_short_forms})
      add(*all);
    return all;
  }();
  return *names;
}

}  // namespace culprit::engine
