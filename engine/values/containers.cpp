#include "engine/values/containers.h"

#include <algorithm>

#include "base/input_error.h"
#include "base/interrupt.h"
#include "engine/tensor/errors.h"
#include "engine/values/equality.h"
#include "engine/values/native.h"
#include "engine/values/nesting.h"
#include "engine/values/snapshot.h"
#include "engine/values/text.h"

namespace culprit::engine {
namespace {

std::size_t position_in(const Sequence& sequence, std::int64_t index) {
  const auto length = static_cast<std::int64_t>(sequence.items.size());
  if (index < -length || index >= length) {
    refuse("{} index {} is out of range for {} items", sequence.type_name(), index, length);
  }
  return index < 0 ? index + length : index;
}

/// Equal numbers have one hash, whatever their types. A tensor is a key by identity.
std::size_t hash_of(const Value& key) {
  if (key.is_number()) return std::hash<double>()(key.number());
  if (key.text() != nullptr) return std::hash<std::string>()(*key.text());
  if (key.is_tensor()) return std::hash<const void*>()(key.tensor().impl().get());
  const auto* sequence = key.object<Sequence>();
  if (key.object<Dict>() != nullptr || (sequence != nullptr && sequence->type_name() == "list"))
    refuse("unhashable type: '{}'", key.type_name());
  if (sequence == nullptr) return std::hash<const void*>()(key.object());
  const NestingGuard guard;
  constexpr std::size_t kPrime = 1'000'003;
  std::size_t hash = 0;
  for (const Value& item : sequence->items) hash = hash * kPrime + hash_of(item);
  return hash;
}

void assign_slice(std::vector<Value>& items, const Slice& slice, const std::vector<Value>& values) {
  const auto [start, count, step] = slice.resolve(std::ssize(items));
  if (step == 1) {
    check_length(static_cast<double>(items.size() - count + values.size()));
    const auto gap = items.erase(items.begin() + start, items.begin() + start + count);
    items.insert(gap, values.begin(), values.end());
    return;
  }
  if (count != std::ssize(values))
    refuse("attempt to assign sequence of size {} to extended slice of size {}", values.size(), count);
  for (std::int64_t i = 0; i < count; ++i) items[start + i * step] = values[i];
}

const Methods& tuple_methods() {
  static const Methods methods{
      {"index(self, value, ...)",
       [](Sequence& self, const Value& value) {
         const auto found =
             std::ranges::find_if(self.items, [&](auto& item) { return same_or_equal(item, value); });
         if (found == self.items.end()) refuse("{} is not in the {}", repr(value), self.type_name());
         return found - self.items.begin();
       }},
      {"numel(self)", [](const Value& self) { return to_dims(self).product(); }},
  };
  return methods;
}

const Methods& list_methods() {
  static const Methods methods{
      {"append(self, item)", [](Sequence& self, const Value& item) { self.items.push_back(item); }},
      {"extend(self, items)",
       [](Sequence& self, const std::vector<Value>& items) {
         check_length(static_cast<double>(self.items.size() + items.size()));
         self.items.insert(self.items.end(), items.begin(), items.end());
       }},
      {"insert(self, index, item)",
       [](Sequence& self, std::int64_t index, const Value& item) {
         Slice before;
         before.stop = index;
         self.items.insert(self.items.begin() + before.resolve(std::ssize(self.items)).count, item);
       }},
      {"pop(self, index=-1)",
       [](Sequence& self, std::int64_t index) {
         const auto place = self.items.begin() + position_in(self, index);
         Value item = *place;
         self.items.erase(place);
         return item;
       }},
      {"clear(self)", [](Sequence& self) { self.items.clear(); }},
      {"reverse(self)", [](Sequence& self) { std::ranges::reverse(self.items); }},
      {"copy(self)", [](Sequence& self) { return make_list(self.items); }},
  };
  return methods;
}

const Methods& dict_methods() {
  static const Methods methods{
      {"keys(self)", [](Dict& self) { return make_stand_in("dict_keys", self.elements()); }},
      {"values(self)",
       [](Dict& self) {
         std::vector<Value> values;
         for (const auto& entry : self.entries()) values.push_back(entry.second);
         return make_stand_in("dict_values", std::move(values));
       }},
      {"items(self)",
       [](Dict& self) {
         std::vector<Value> items;
         for (const auto& [key, value] : self.entries()) items.push_back(make_tuple({key, value}));
         return make_stand_in("dict_items", std::move(items));
       }},
      {"get(self, key, default=None)",
       [](Dict& self, const Value& key, const Value& fallback) {
         const Value* found = self.find(key);
         return found ? *found : fallback;
       }},
      {"update(self, other=(), **entries)",
       [](Dict& self, const Value& other, Dict& keywords) {
         self.update(entries_of(other));
         self.update(keywords.entries());
       }},
      {"clear(self)", [](Dict& self) { self.clear(); }},
  };
  return methods;
}

}  // namespace

std::string Sequence::type_name() const {
  if (!stands_for.empty()) return std::string(stands_for);
  return is_list ? "list" : "tuple";
}

std::optional<Value> Sequence::attribute(Symbol name) {
  const auto field = std::ranges::find(fields, name);
  if (field == fields.end()) return std::nullopt;
  return items[field - fields.begin()];
}

const Native* Sequence::method(Symbol name) const {
  const Native* found = is_list ? list_methods().find(name) : nullptr;
  return found ? found : tuple_methods().find(name);
}

std::vector<std::string> Sequence::member_names() const {
  std::vector<std::string> names = (is_list ? list_methods() : tuple_methods()).names();
  for (const Symbol field : fields) names.push_back(field.text());
  return names;
}

Value Sequence::item(const Value& index) {
  const auto* slice = index.object<Slice>();
  if (slice == nullptr) return items[position_in(*this, index.integer())];
  const auto [start, count, step] = slice->resolve(std::ssize(items));
  std::vector<Value> picked;
  for (std::int64_t i = 0; i < count; ++i) picked.push_back(items[start + i * step]);
  const auto part = std::make_shared<Sequence>(std::move(picked), is_list);
  part->stands_for = stands_for;
  return part;
}

void Sequence::set_item(const Value& index, const Value& value) {
  if (!is_list) Object::set_item(index, value);
  if (const auto* slice = index.object<Slice>()) return assign_slice(items, *slice, value.elements());
  items[position_in(*this, index.integer())] = value;
}

void Sequence::keep(Snapshot& snapshot) {
  if (is_list) snapshot.keep(items);
  for (const Value& item : items) snapshot.visit(item);
}

Value make_tuple(std::vector<Value> items, std::vector<Symbol> fields) {
  auto tuple = std::make_shared<Sequence>(std::move(items), false);
  tuple->fields = std::move(fields);
  return tuple;
}

Value make_list(std::vector<Value> items) { return std::make_shared<Sequence>(std::move(items), true); }

Value make_stand_in(std::string_view type, std::vector<Value> items) {
  auto list = std::make_shared<Sequence>(std::move(items), true);
  list->stands_for = type;
  return list;
}

void check_length(double length) {
  constexpr int kLongest = 10'000'000;
  if (length > kLongest)
    throw InputError(fmt::format("a list, range or str can have at most {} items", kLongest));
}

const Native* Dict::method(Symbol name) const { return dict_methods().find(name); }
std::vector<std::string> Dict::member_names() const { return dict_methods().names(); }

Value* Dict::find(const Value& key) {
  for (auto [place, end] = places_.equal_range(hash_of(key)); place != end; ++place) {
    auto& [known, value] = entries_[place->second];
    if (same_or_equal(known, key)) return &value;
  }
  return nullptr;
}

Value Dict::item(const Value& key) {
  const Value* value = find(key);
  if (value == nullptr) refuse("the dict has no key {}", repr(key));
  return *value;
}

void Dict::set_item(const Value& key, const Value& value) {
  if (Value* known = find(key)) {
    *known = value;
  } else {
    places_.emplace(hash_of(key), entries_.size());
    entries_.emplace_back(key, value);
  }
}

void Dict::update(const Entries& entries) {
  for (const auto& [key, value] : entries) {
    check_interrupt();
    set_item(key, value);
  }
}

void Dict::clear() {
  entries_.clear();
  places_.clear();
}

std::vector<Value> Dict::elements() {
  std::vector<Value> keys;
  keys.reserve(entries_.size());
  for (const auto& entry : entries_) keys.push_back(entry.first);
  return keys;
}

void Dict::keep(Snapshot& snapshot) {
  snapshot.keep(entries_);
  snapshot.keep(places_);
  for (const auto& [key, value] : entries_) {
    snapshot.visit(key);
    snapshot.visit(value);
  }
}

Value make_dict(const Dict::Entries& entries) { return std::make_shared<Dict>(entries); }

Dict::Entries items_of(const Value& container) {
  if (const auto* dict = container.object<Dict>()) return dict->entries();
  Dict::Entries items;
  if (const auto* sequence = container.object<Sequence>()) {
    for (const Value& item : sequence->items) items.emplace_back(items.size(), item);
  }
  return items;
}

Dict::Entries entries_of(const Value& source) {
  Object* object = source.object();
  const bool is_mapping = object != nullptr && object->method("keys") != nullptr;
  Dict::Entries entries;
  for (const Value& element : source.elements()) {
    const std::vector<Value> pair =
        is_mapping ? std::vector{element, object->item(element)} : element.elements();
    if (pair.size() != 2) refuse("expected pairs of a key and a value, but got {} items", pair.size());
    entries.emplace_back(pair[0], pair[1]);
  }
  return entries;
}

Slice::Resolved Slice::resolve(std::int64_t length) const {
  const std::int64_t stride = step.value_or(1);
  if (stride == 0) refuse("slice step cannot be zero");
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const std::int64_t highest = length + lowest;
  const auto clip = [&](std::int64_t bound) {
    return std::clamp(bound < 0 ? bound + length : bound, lowest, highest);
  };
  const std::int64_t first = start ? clip(*start) : stride > 0 ? lowest : highest;
  const std::int64_t end = stop ? clip(*stop) : stride > 0 ? highest : lowest;
  const std::int64_t span = stride > 0 ? end - first : first - end;
  return {first, span > 0 ? (span - 1) / std::abs(stride) + 1 : 0, stride};
}

void for_each_tensor(const Value& value, const std::function<void(const Tensor&)>& visit) {
  if (const auto* tensor = value.get_if<Tensor>()) {
    visit(*tensor);
  } else if (const auto* sequence = value.object<Sequence>()) {
    const NestingGuard guard;
    for (const Value& item : sequence->items) for_each_tensor(item, visit);
  } else if (const auto* dict = value.object<Dict>()) {
    const NestingGuard guard;
    for (const auto& entry : dict->entries()) for_each_tensor(entry.second, visit);
  }
}

}  // namespace culprit::engine
