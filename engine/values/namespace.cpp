#include "engine/values/namespace.h"

namespace culprit::engine {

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

}  // namespace culprit::engine
