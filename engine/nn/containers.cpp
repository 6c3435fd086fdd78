// Sequential, and the lists and dicts of modules and of parameters.
#include "engine/values/containers.h"

#include "engine/nn/layer.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {
namespace {

class Container : public Module {
 public:
  using Entries = std::vector<std::pair<Symbol, Value>>;

  Container(std::string type, Role holds) : Module(std::move(type)), holds_(holds) {}

  Value forward(Arguments /*arguments*/) override {
    refuse("Module [{}] is missing the required \"forward\" function", type_name());
  }

  std::optional<std::int64_t> length() const override { return size(); }

  Role holds() const { return holds_; }
  std::int64_t size() const { return std::ssize(places_of(holds_)); }
  const Member& at(std::int64_t position) const { return members()[places_of(holds_)[position]]; }

  Entries entries() const {
    Entries found;
    for (std::int64_t i = 0; i < size(); ++i) found.emplace_back(at(i).name, at(i).value);
    return found;
  }

  std::vector<Value> values() const {
    std::vector<Value> found;
    for (auto& [_, value] : entries()) found.push_back(std::move(value));
    return found;
  }

  void put(Symbol key, const Value& value) {
    if (holds_ == Role::Child && !value.is_none() && value.object<Module>() == nullptr) {
      refuse("{} is not a Module subclass", value.type_name());
    }
    if (holds_ == Role::Parameter && !value.is_none() && !value.is_tensor())
      lacks(fmt::format("'{}' objects in a {}", value.type_name(), type_name()));
    const bool wraps = holds_ == Role::Parameter && !value.is_none() && !value.tensor()->is_parameter;
    add(key, wraps ? make_parameter(value.tensor()) : value, holds_);
  }

  /// From a dict, or from pairs.
  void put_all(const Value& source) {
    for (const auto& [key, value] : entries_of(source)) put(from_value<std::string>(key), value);
  }

 private:
  Role holds_;
};

/// Offers `Self::methods()` before those of every module.
template <class Self>
class ContainerOf : public Container {
 public:
  using Container::Container;

  std::shared_ptr<Module> shallow_copy() const override {
    return std::make_shared<Self>(static_cast<const Self&>(*this));
  }

  const Native* method(Symbol name) const override {
    const Native* own = Self::methods().find(name);
    return own != nullptr ? own : Module::method(name);
  }
};

class List : public ContainerOf<List> {
 public:
  using ContainerOf::ContainerOf;

  static const Methods& methods();

  Value forward(Arguments arguments) override {
    if (!is_a("Sequential")) return Container::forward(std::move(arguments));
    static const Signature inputs("forward(input)");
    Value flowing = std::move(inputs.bind(std::move(arguments)).front());
    for (const Value& stage : values()) flowing = from_value<Object>(stage).call({{std::move(flowing)}});
    return flowing;
  }

  std::vector<Value> elements() override { return values(); }

  Value item(const Value& index) override {
    const auto* slice = index.object<Slice>();
    if (slice == nullptr) return at(position(index)).value;
    // A slice is a container of the same modules, which has no path of its own.
    const auto part = std::make_shared<List>(type_name(), holds());
    const auto [start, count, step] = slice->resolve(size());
    for (std::int64_t i = 0; i < count; ++i) {
      const Member& member = at(start + i * step);
      part->put(is_a("Sequential") ? member.name : Symbol(std::to_string(i)), member.value);
    }
    return part;
  }

  void set_item(const Value& index, const Value& value) override { put(at(position(index)).name, value); }

  Value extend(const std::vector<Value>& more) {
    std::int64_t count = size();
    for (const Value& value : more) put(std::to_string(count++), value);
    return shared_from_this();
  }

 private:
  std::int64_t position(const Value& index) const {
    const std::int64_t given = index.integer(), count = size();
    if (given < -count || given >= count) refuse("index {} is out of range", given);
    return given < 0 ? given + count : given;
  }

  Value renumber(const std::vector<Value>& all) {
    remove_all(holds());
    return extend(all);
  }
};

const Methods& List::methods() {
  static const Methods methods{
      {"append(self, module|value)", [](List& self, const Value& value) { return self.extend({value}); }},
      {"extend(self, modules|values)",
       [](List& self, const Value& more) { return self.extend(more.elements()); }},
      {"insert(self, index, module)",
       [](List& self, const Value& index, const Value& value) {
         std::vector<Value> all = self.values();
         const bool at_end =
             self.is_a("Sequential") ? index.integer() == self.size() : index.integer() >= self.size();
         all.insert(at_end ? all.end() : all.begin() + self.position(index), value);
         return self.renumber(all);
       }},
      {"pop(self, key)",
       [](List& self, const Value& index) {
         if (index.object<Slice>() != nullptr) lacks("pop() of a slice");
         std::vector<Value> all = self.values();
         Value taken = all[self.position(index)];
         all.erase(all.begin() + self.position(index));
         self.renumber(all);
         return taken;
       }},
  };
  return methods;
}

class Mapping : public ContainerOf<Mapping> {
 public:
  using ContainerOf::ContainerOf;

  static const Methods& methods();

  std::vector<Value> elements() override {
    std::vector<Value> keys;
    for (const auto& [name, _] : entries()) keys.emplace_back(name.text());
    return keys;
  }

  Value item(const Value& key) override {
    const Value* value = find(from_value<std::string>(key));
    if (value == nullptr) refuse("KeyError: '{}'", *key.text());
    return *value;
  }

  void set_item(const Value& key, const Value& value) override { put(from_value<std::string>(key), value); }
};

const Methods& Mapping::methods() {
  static const Methods methods{
      {"keys(self)", [](Mapping& self) { return make_stand_in("dict_keys", self.elements()); }},
      {"values(self)", [](Mapping& self) { return make_list(self.values()); }},
      {"items(self)",
       [](Mapping& self) {
         std::vector<Value> pairs;
         for (const auto& [name, value] : self.entries()) pairs.push_back(make_tuple({name.text(), value}));
         return make_list(std::move(pairs));
       }},
      {"update(self, other)", [](Mapping& self, const Value& other) { self.put_all(other); }},
      {"pop(self, key)",
       [](Mapping& self, const Value& key) {
         Value taken = self.item(key);
         self.remove(*key.text());
         return taken;
       }},
  };
  return methods;
}

Value make_sequential(const std::vector<Value>& stages) {
  const auto sequence = std::make_shared<List>("Sequential", Module::Role::Child);
  if (stages.size() != 1 || stages.front().object<Dict>() == nullptr) return sequence->extend(stages);
  sequence->put_all(stages.front());
  return sequence;
}

Value make_list_of(const char* type, Module::Role role, const Value& values) {
  return std::make_shared<List>(type, role)
      ->extend(values.is_none() ? std::vector<Value>() : values.elements());
}

Value make_mapping_of(const char* type, Module::Role role, const Value& entries) {
  const auto mapping = std::make_shared<Mapping>(type, role);
  if (!entries.is_none()) mapping->put_all(entries);
  return mapping;
}

}  // namespace

void add_containers(Namespace& nn) {
  using enum Module::Role;
  nn.add({"Sequential(*args)", make_sequential});
  nn.add(
      {"ModuleList(modules=None)", [](const Value& all) { return make_list_of("ModuleList", Child, all); }});
  nn.add({"ParameterList(values=None)",
          [](const Value& all) { return make_list_of("ParameterList", Parameter, all); }});
  nn.add({"ModuleDict(modules=None)",
          [](const Value& all) { return make_mapping_of("ModuleDict", Child, all); }});
  nn.add({"ParameterDict(parameters=None)",
          [](const Value& all) { return make_mapping_of("ParameterDict", Parameter, all); }});
}

}  // namespace culprit::engine
