#pragma once

#include "probes/core/site.h"

namespace culprit::cli {

/// A site's line around the stretch that it marks: printable, without its indentation.
struct Excerpt {
  std::string before, marked, after;

  std::string line() const { return before + marked + after; }
};

/// A line of more than about `width` characters is cut, least where it is marked.
Excerpt excerpt_of(const probes::Site& site, int width);

/// "model.json:46:19", or as much of it as is known.
std::string place_of(const probes::Site& site);

/// "train, epoch 0, step 4, rank 1"
std::string moment_of(const probes::Site& site);

}  // namespace culprit::cli
