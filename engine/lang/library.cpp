#include "engine/lang/library.h"

#include <cctype>

#include "engine/nn/layer.h"
#include "engine/ops/op.h"
#include "engine/optim/optimizer.h"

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
