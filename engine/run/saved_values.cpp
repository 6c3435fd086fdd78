#include "engine/run/saved_values.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

#include "engine/autograd/in_place.h"
#include "engine/config/json_source.h"
#include "engine/lang/members.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"
#include "engine/values/nesting.h"

namespace culprit::engine {
namespace {

bool has_state_dict(const Value& value) { return value.object()->method("state_dict") != nullptr; }

class Saver {
 public:
  explicit Saver(NamedArrays& arrays) : arrays_(arrays) {}

  Json save(const Module& module) {
    Json saved = {{"training", module.training}, {"members", Json::object()}};
    if (const auto& site = module.mode_set_at; site && site->where != nullptr) {
      saved["mode_set_at"] = {site->where->pointer, site->where->begin, site->where->end,
                              site->when.phase,     site->when.epoch,   site->when.step};
    }
    for (const auto& [name, value, role] : module.members()) {
      if (role == Module::Role::Child) continue;
      saved["members"][name.text()] = {role, save(value, module.path.text() + "." + name.text())};
    }
    return saved;
  }

  Json save(const Value& value, const std::string& name) {
    if (const auto* flag = value.get_if<bool>()) return *flag;
    if (value.is_integer()) return value.integer();
    if (value.is_number()) return {{"float", fmt::format("{}", value.number())}};  // JSON has no infinity.
    if (const std::string* text = value.text()) return *text;
    if (const auto* dtype = value.get_if<DType>()) return {{"dtype", *dtype}};
    if (const auto* module = value.object<Module>()) return {{"module", module->path.text()}};
    if (!value.is_tensor() && value.object() == nullptr) return nullptr;

    const void* address =
        value.is_tensor() ? static_cast<const void*>(value.tensor().impl().get()) : value.object();
    const auto [known, is_new] = seen_.try_emplace(address, seen_.size(), value);
    if (!is_new) return {{"same", known->second.first}};
    const NestingGuard guard;
    Json saved = value.is_tensor() ? save_tensor(value.tensor(), name) : save_object(value, name);
    saved["id"] = known->second.first;
    return saved;
  }

 private:
  Json save_tensor(const Tensor& tensor, std::string name) {
    while (arrays_.contains(name)) name += '\'';
    arrays_[name] = tensor.to_host();
    return {{"tensor", name},
            {"requires_grad", tensor->leaf_requires_grad},
            {"is_parameter", tensor->is_parameter},
            {"was_written", tensor.buffer().written_at.when.phase >= 0},
            {"version", tensor->version->number},
            {"grad", save(tensor->grad, name + ".grad")}};
  }

  Json save_object(const Value& value, const std::string& name) {
    Json items = Json::array();
    const auto item_name = [&] { return fmt::format("{}.{}", name, items.size()); };
    if (const auto* sequence = value.object<Sequence>()) {
      for (const Value& item : sequence->items) items.push_back(save(item, item_name()));
      return {{sequence->is_list ? "list" : "tuple", items}};
    }
    if (const auto* dict = value.object<Dict>()) {
      for (const auto& [key, item] : dict->entries())
        items.push_back(Json::array({save(key, item_name()), save(item, item_name())}));
      return {{"dict", items}};
    }
    if (!has_state_dict(value)) return Json::object();
    return {{"state_dict", save(call_value(get_attribute(value, "state_dict"), {}), name)}};
  }

  NamedArrays& arrays_;
  /// Holds each value too, so that no address is used twice.
  std::map<const void*, std::pair<std::size_t, Value>> seen_;
};

class Restorer {
 public:
  Restorer(const NamedArrays& arrays, const Run& run, std::deque<Location>& places)
      : arrays_(arrays), config_(run.config()), places_(places) {
    for (const auto& module : run.inventory().modules()) modules_[module->path.text()] = module;
  }

  void restore_module(const std::string& path, const Json& saved) {
    if (!modules_.contains(path)) return;
    Module& module = *modules_[path];
    module.training = saved.at("training");
    if (saved.contains("mode_set_at")) module.mode_set_at = restore_site(saved["mode_set_at"]);
    for (const auto& [name, member] : saved.at("members").items()) {
      const Value* built = module.find(name);
      if (auto value = restore(member.at(1), built != nullptr ? *built : Value()))
        module.add(name, *value, member.at(0));
    }
  }

  /// `built` is what stands in its place now. Gives nothing for what cannot be made again.
  std::optional<Value> restore(const Json& saved, const Value& built) {
    if (saved.is_null()) return Value();
    if (saved.is_boolean()) return Value(saved.get<bool>());
    if (saved.is_number()) return Value(saved.get<std::int64_t>());
    if (saved.is_string()) return Value(saved.get<std::string>());
    if (saved.contains("float"))
      return Value(std::strtod(saved["float"].get<std::string>().c_str(), nullptr));
    if (saved.contains("dtype")) return Value(std::min(saved["dtype"].get<DType>(), DType::Float64));
    if (saved.contains("module")) return look_up(modules_, saved["module"].get<std::string>());
    if (saved.contains("same")) return look_up(restored_, saved["same"].get<std::size_t>());

    const NestingGuard guard;
    std::optional<Value> value =
        saved.contains("tensor") ? restore_tensor(saved, built) : restore_object(saved, built);
    if (value) restored_[saved.at("id")] = *value;
    return value;
  }

 private:
  template <class Map>
  static std::optional<Value> look_up(const Map& map, const typename Map::key_type& key) {
    return map.contains(key) ? std::optional<Value>(map.at(key)) : std::nullopt;
  }

  /// Gives nothing if the config has been edited so that the place is gone.
  std::optional<ConfigSite> restore_site(const Json& saved) {
    const JsonEntry entry =
        JsonEntry(config_.text, *config_.document, *config_.spans).nearest(saved.at(0).get<std::string>());
    const int begin = saved.at(1), end = saved.at(2);
    const Moment when{saved.at(3), saved.at(4), saved.at(5)};
    if (!entry.value().is_string() || when.phase >= std::ssize(config_.phases)) return std::nullopt;
    const CodeLine line = entry.code();
    const bool fits = 0 <= begin && begin <= end && end <= line.size();
    const bool is_written = !config_.standard_loop || when.phase < 0;
    return ConfigSite{
        .where = &places_.emplace_back(fits && is_written ? line.locate(begin, end) : entry.where()),
        .when = when};
  }

  Value restore_tensor(const Json& saved, const Value& built) {
    const std::string name = saved.at("tensor");
    if (!arrays_.contains(name)) throw InputError(fmt::format("it lacks the tensor {}", name));
    Tensor tensor = Tensor::from_host(arrays_.at(name));
    // An optimizer may hold a leaf, so that takes the values and stays the same tensor.
    const bool is_leaf =
        built.is_tensor() && (built.tensor()->is_parameter || built.tensor()->leaf_requires_grad);
    if (is_leaf && taken_.insert(built.tensor().impl().get()).second) {
      if (built.tensor().shape() != tensor.shape()) {
        throw InputError(
            fmt::format("{} is {} there, and {} in the model", name, tensor.shape(), built.tensor().shape()));
      }
      built.tensor().dtype() == tensor.dtype() ? copy_values(built.tensor(), tensor)
                                               : set_data(built.tensor(), tensor);
      tensor = built.tensor();
      if (!saved.at("was_written")) tensor.buffer().written_at.when = {};
    } else {
      tensor.buffer().written_at.when = {};
    }
    tensor->leaf_requires_grad = saved.at("requires_grad") && tensor.is_floating();
    tensor->is_parameter = saved.at("is_parameter");
    tensor->version->number = saved.at("version");
    const std::optional<Value> gradient = restore(saved.at("grad"), {});
    if (gradient && gradient->is_tensor() && gradient->tensor().shape() == tensor.shape())
      tensor->grad = gradient->tensor();
    return tensor;
  }

  std::optional<Value> restore_object(const Json& saved, const Value& built) {
    if (saved.contains("list") || saved.contains("tuple")) {
      const auto* old = built.object<Sequence>();
      std::vector<Value> items;
      for (const Json& item : saved.at(saved.contains("list") ? "list" : "tuple")) {
        const bool has_old = old != nullptr && items.size() < old->items.size();
        items.push_back(restore(item, has_old ? old->items[items.size()] : Value()).value_or(Value()));
      }
      return saved.contains("list") ? make_list(std::move(items)) : make_tuple(std::move(items));
    }
    if (saved.contains("dict")) {
      const auto dict = std::make_shared<Dict>();
      for (const Json& entry : saved["dict"]) {
        const Value key = restore(entry.at(0), {}).value_or(Value());
        const Value* old = built.object<Dict>() != nullptr ? built.object<Dict>()->find(key) : nullptr;
        dict->set_item(key, restore(entry.at(1), old != nullptr ? *old : Value()).value_or(Value()));
      }
      return Value(dict);
    }
    if (built.object() == nullptr) return std::nullopt;
    if (saved.contains("state_dict")) {
      call_value(get_attribute(built, "load_state_dict"),
                 {{restore(saved["state_dict"], {}).value_or(Value())}});
    }
    return built;
  }

  const NamedArrays& arrays_;
  const Config& config_;
  std::deque<Location>& places_;
  std::map<std::string, std::shared_ptr<Module>> modules_;
  std::map<std::size_t, Value> restored_;
  std::set<const TensorImpl*> taken_;
};

}  // namespace

Json save_values(Run& run, NamedArrays& arrays) {
  Saver saver(arrays);
  Json modules = Json::object(), variables = Json::object();
  for (const auto& module : run.inventory().modules()) modules[module->path.text()] = saver.save(*module);
  for (const auto& [name, value] : run.interpreter().globals())
    variables[name.text()] = saver.save(value, name.text());
  return {{"modules", modules}, {"variables", variables}};
}

void restore_values(const Json& saved, const NamedArrays& arrays, Run& run, std::deque<Location>& places) {
  Restorer restorer(arrays, run, places);
  Interpreter& interpreter = run.interpreter();
  for (const auto& [path, module] : saved.at("modules").items()) restorer.restore_module(path, module);
  for (const auto& [name, variable] : saved.at("variables").items()) {
    const Value* built = interpreter.find(name);
    if (auto value = restorer.restore(variable, built != nullptr ? *built : Value()))
      interpreter.set(name, *value);
  }
}

}  // namespace culprit::engine
