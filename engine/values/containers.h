#pragma once

#include <functional>
#include <unordered_map>

#include "engine/values/value.h"

namespace culprit::engine {

/// A tuple or a list. A tuple may name its fields, as the result of `torch.max` does.
class Sequence : public Object {
 public:
  Sequence(std::vector<Value> items, bool is_list) : items(std::move(items)), is_list(is_list) {}

  std::string type_name() const override;
  std::optional<Value> attribute(Symbol name) override;
  const Native* method(Symbol name) const override;
  std::vector<std::string> member_names() const override;
  Value item(const Value& index) override;
  void set_item(const Value& index, const Value& value) override;
  std::vector<Value> elements() override { return items; }
  std::optional<std::int64_t> length() const override { return std::ssize(items); }
  void keep(Snapshot& snapshot) override;

  std::vector<Value> items;
  bool is_list;
  std::vector<Symbol> fields;
  /// Python's type, where a list or tuple stands in for it: "range", "dict_keys" or "torch.Size".
  std::string_view stands_for;
};

Value make_tuple(std::vector<Value> items, std::vector<Symbol> fields = {});
Value make_list(std::vector<Value> items);
Value make_stand_in(std::string_view type, std::vector<Value> items);

/// Throws InputError before a list or a text grows beyond any real use.
void check_length(double length);

/// Keeps its keys in order.
class Dict : public Object {
 public:
  using Entries = std::vector<std::pair<Value, Value>>;

  Dict() = default;
  explicit Dict(const Entries& entries) { update(entries); }

  std::string type_name() const override { return "dict"; }
  const Native* method(Symbol name) const override;
  std::vector<std::string> member_names() const override;
  Value item(const Value& key) override;
  void set_item(const Value& key, const Value& value) override;
  std::vector<Value> elements() override;
  std::optional<std::int64_t> length() const override { return std::ssize(entries_); }
  void keep(Snapshot& snapshot) override;

  const Entries& entries() const { return entries_; }
  Value* find(const Value& key);
  void update(const Entries& entries);
  void clear();

 private:
  Entries entries_;
  std::unordered_multimap<std::size_t, std::size_t> places_;  ///< In `entries_`, by the key's hash.
};

Value make_dict(const Dict::Entries& entries);

/// What `dict(source)` would take in: the entries of a mapping, or pairs.
Dict::Entries entries_of(const Value& source);

/// The items of a list or a tuple by their index, or the entries of a dict. Any other value has none.
Dict::Entries items_of(const Value& container);

class Slice : public Object {
 public:
  struct Resolved {
    std::int64_t start, count, step;
  };

  std::string type_name() const override { return "slice"; }
  /// Clips it to a sequence of this length, as Python does.
  Resolved resolve(std::int64_t length) const;

  std::optional<std::int64_t> start, stop, step;
};

/// Every tensor in a value, looking into tuples, lists and dicts.
void for_each_tensor(const Value& value, const std::function<void(const Tensor&)>& visit);

}  // namespace culprit::engine
