// From the declarations to the names that a config uses.
#include <unordered_map>

#include "engine/ops/layout.h"
#include "engine/ops/op.h"

namespace culprit::engine {
namespace {

std::vector<std::string> names_of(const Op& op) {
  std::vector<std::string> names(op.aliases.begin(), op.aliases.end());
  names.push_back(op.name.text());
  return names;
}

}  // namespace

const OpList& all_ops() {
  static const OpList ops = [] {
    OpList declared;
    declare_tensor_ops(declared);
    declare_nn_ops(declared);
    for (Op& op : declared) {
      op.name = op.function.signature().name();
      op.in_place_name = op.name.text() + "_";
    }
    return declared;
  }();
  return ops;
}

const Op* find_op(Symbol name, int spellings) {
  static const auto by_name = [] {
    std::unordered_multimap<std::uint32_t, const Op*> index;
    for (const Op& op : all_ops()) {
      for (const std::string& spelling : names_of(op)) index.emplace(Symbol(spelling).id(), &op);
    }
    return index;
  }();
  for (auto [entry, end] = by_name.equal_range(name.id()); entry != end; ++entry) {
    if (spellings == 0 || (entry->second->spellings & spellings) != 0) return entry->second;
  }
  return nullptr;
}

const Op& op(Symbol name) {
  for (const int spellings : {int{kFunctional}, int{kMethod}, int{kTorch}, 0}) {
    if (const Op* found = find_op(name, spellings)) return *found;
  }
  throw std::logic_error("no op is declared as " + name.text());
}

void add_ops(Namespace& library) {
  Namespace& torch = library.at("torch");
  Namespace& functional = library.at("torch.nn.functional");
  Namespace& methods = library.at("torch.Tensor");
  for (const Op& op : all_ops()) {
    const Value plain = std::make_shared<OpFunction>(op, false);
    const Value in_place = (op.spellings & kInPlace) != 0 ? std::make_shared<OpFunction>(op, true) : nullptr;
    for (const std::string& name : names_of(op)) {
      const auto add_to = [&](Namespace& names) {
        names.add(name, plain);
        if (!in_place.is_none()) names.add(name + "_", in_place);
      };
      if ((op.spellings & kTorch) != 0) add_to(torch);
      if ((op.spellings & kFunctional) != 0) add_to(functional);
      if ((op.spellings & kMethod) != 0) add_to(methods);
      if (!op.also_in.empty()) library.at(op.also_in).add(name, plain);
    }
  }
  methods.constructor = *torch.attribute("FloatTensor");
  for (const std::string format : ops::kMemoryFormats) torch.add(format, "torch." + format);
}

}  // namespace culprit::engine
