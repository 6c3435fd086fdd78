// Evidence on a layer that has the wrong size.
#pragma once

#include "probes/core/host.h"
#include "probes/core/wording.h"

namespace culprit::probes {

struct LayerEvidence {
  std::string module, type, argument;
  std::optional<std::int64_t> size, needed;
  std::optional<Site> site;

  void fields(auto&& field) {
    field("module", module, "Its path");
    field("type", type, "Its class");
    field("argument", argument, "The constructor's argument to change, such as `out_features`");
    field("size", size, "What that is now");
    field("needed", needed, "What it would have to be");
    field("site", site, "Where it is built");
  }
};

/// Unset if the module is gone, or was not built with that argument.
std::optional<LayerEvidence> describe_layer(Host& host, Handle module, std::string_view argument,
                                            std::int64_t needed);

/// Advises "set out_features=5 on model.2 (it is 4 now)" after `condition`, and shows where the layer is
/// built. False if too little is known for that.
bool advise_resize(Wording& wording, const std::optional<LayerEvidence>& layer, const std::string& condition,
                   bool is_shared, bool may_edit = true);

}  // namespace culprit::probes
