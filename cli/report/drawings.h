// The HTML report's figures, as inline SVG. report.css colours them.
#pragma once

#include "cli/report/markup.h"
#include "cli/report/story.h"
#include "probes/core/samples.h"

namespace culprit::cli {

struct Plot {
  std::string title;
  probes::Curve curve;
  std::int64_t first_step = 0;
  std::optional<std::int64_t> fault_step;
};

void draw_plot(const Element& parent, const Plot& plot);

/// A box for each stop, with arrows between them.
void draw_path(const Element& parent, std::span<const Stop> path);

/// The evidence's `layers`, as bars. Draws nothing if there are none.
void draw_layers(const Element& parent, const std::vector<probes::NanTrace::Layer>& layers);

/// The evidence's `preview`, with its offending pixels marked. Draws nothing if there is none.
void draw_sample(const Element& parent, const probes::Preview& preview, const std::string& title);

}  // namespace culprit::cli
