#include "engine/run/weights.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/input_error.h"
#include "engine/data/safetensors.h"
#include "engine/lang/interpreter.h"
#include "engine/nn/module.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/errors.h"

namespace culprit::engine {
namespace {

using Arrays = std::map<std::string, HostArray>;
using Targets = std::vector<std::pair<std::string, Tensor>>;

/// A checkpoint saved from inside a parallel wrapper fits the bare model, and the other way round.
std::string bare(std::string_view key) {
  constexpr std::string_view kWrapper = "module.";
  return std::string(key.substr(key.starts_with(kWrapper) ? kWrapper.size() : 0));
}

std::string listed(std::string_view what, const std::vector<std::string>& items) {
  constexpr std::size_t kShown = 4;
  const std::span shown(items.data(), std::min(items.size(), kShown));
  return fmt::format("{} {}{}", what, fmt::join(shown, ", "),
                     items.size() > kShown ? fmt::format(" and {} more", items.size() - kShown) : "");
}

void load(const WeightsConfig& weights, const Targets& targets, const Arrays& file) {
  Arrays unused;
  for (const auto& [key, array] : file) unused.emplace(bare(key), array);
  std::set<const TensorImpl*> loaded;
  std::vector<std::string> misfits, missing, extra;
  for (const auto& [key, target] : targets) {
    const auto entry = unused.extract(bare(key));
    if (entry.empty()) continue;
    loaded.insert(target.impl().get());
    if (entry.mapped().shape == target.shape()) {
      copy_values(target, Tensor::from_host(entry.mapped()));
    } else {
      misfits.push_back(
          fmt::format("{} ({} in the file, {} in the model)", key, entry.mapped().shape, target.shape()));
    }
  }
  for (const auto& [key, target] : targets) {
    // Older checkpoints lack batch norm's counter, and PyTorch accepts them.
    if (!loaded.contains(target.impl().get()) && !key.ends_with("num_batches_tracked"))
      missing.push_back(key);
  }
  for (const auto& entry : unused) extra.push_back(entry.first);

  std::vector<std::string> problems;
  if (!misfits.empty()) problems.push_back(listed("shapes differ for", misfits));
  if (!missing.empty()) problems.push_back(listed("the file lacks", missing));
  if (!extra.empty()) problems.push_back(listed("the model has no", extra));
  if (problems.empty()) return;
  throw InputError(
      fmt::format("{} does not fit `{}`: {}", weights.file.string(), weights.object.text(),
                  fmt::join(problems, "; ")),
      "name the file that was saved from this model, or leave it out to start from random weights");
}

}  // namespace

void load_weights(const WeightsConfig& weights, const Value& object) {
  const At at(weights.where);
  try {
    const Arrays file = read_safetensors(weights.file);
    if (auto* module = object.object<Module>()) return load(weights, module->state_dict(), file);
    if (!object.is_tensor() || file.size() != 1) {
      throw InputError(fmt::format("`{}` is a {}, which cannot take these weights", weights.object.text(),
                                   object.type_name()),
                       "weights go to a module, or to a tensor from a file with one array");
    }
    load(weights, {{file.begin()->first, object.tensor()}}, file);
  } catch (InputError& error) {
    if (!error.where) error.where = weights.where;
    throw;
  }
}

}  // namespace culprit::engine
