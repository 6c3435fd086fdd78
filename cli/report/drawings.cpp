#include "cli/report/drawings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "cli/report/printable.h"
#include "probes/core/wording.h"

namespace culprit::cli {
namespace {

constexpr double kWidth = 400;

/// Maps the finite values onto 0..1, by their logarithms if they span several powers of ten.
class Scale {
 public:
  explicit Scale(std::span<const double> values) {
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      low_ = std::min(low_, value);
      high_ = std::max(high_, value);
    }
    if (low_ > high_) low_ = high_ = 0;
    logarithmic_ = low_ > 0 && high_ / low_ > 1e3;
  }

  double operator()(double value) const {
    return low_ == high_ ? 0.5 : (warp(value) - warp(low_)) / (warp(high_) - warp(low_));
  }
  double value_at(double fraction) const {
    return logarithmic_ ? std::pow(10, std::lerp(warp(low_), warp(high_), fraction))
                        : std::lerp(low_, high_, fraction);
  }
  bool logarithmic() const { return logarithmic_; }

 private:
  /// Halved so that the difference of two huge values stays finite.
  double warp(double value) const { return logarithmic_ ? std::log10(value) : value / 2; }

  double low_ = INFINITY, high_ = -INFINITY;
  bool logarithmic_ = false;
};

Element figure(const Element& parent, std::string_view kind, const std::string& title, double width,
               double height) {
  const Element frame = parent.add(fmt::format("figure.{}", kind));
  frame.add("figcaption", title);
  return frame.add("svg")
      .set("viewBox", fmt::format("0 0 {} {}", width, height))
      .set("role", "img")
      .set("aria-label", title);
}

Element label(const Element& svg, std::string_view tag, double x, double y, std::string_view text) {
  return svg.add(tag, text).set("x", x).set("y", y);
}

Element box(const Element& svg, std::string_view tag, double x, double y, double width, double height) {
  return svg.add(tag).set("x", x).set("y", y).set("width", width).set("height", height);
}

/// The end of a dotted path says most.
std::string tail_of(const std::string& name, std::size_t most) {
  const std::vector<std::string> characters = printable_characters(name);
  if (characters.size() <= most) return name;
  std::string tail = "...";
  for (const std::string& character : std::span(characters).last(most - 3)) tail += character;
  return tail;
}

}  // namespace

void draw_plot(const Element& parent, const Plot& plot) {
  constexpr double kLeft = 66, kRight = kWidth - 10, kTop = 20, kBottom = 170;
  const auto& [values, stride] = plot.curve;
  if (values.empty()) return;
  const Scale scale(values);
  const std::int64_t last_step =
      std::max(plot.first_step + (std::ssize(values) - 1) * stride, plot.fault_step.value_or(0));
  const auto x_of = [&](std::int64_t step) {
    return kLeft + (kRight - kLeft) * (step - plot.first_step) /
                       std::max<std::int64_t>(last_step - plot.first_step, 1);
  };
  const std::string title = plot.title + (scale.logarithmic() ? " (log scale)" : "") +
                            (stride > 1 ? fmt::format(", one step in {}", stride) : "");
  const Element svg = figure(parent, "plot", title, kWidth, kBottom + 22);

  for (const double fraction : {0.0, 0.5, 1.0}) {
    const double y = std::lerp(kBottom, kTop, fraction);
    svg.add("path.grid").set("d", fmt::format("M{} {}H{}", kLeft, y, kRight));
    label(svg, "text.end", kLeft - 6, y + 4, fmt::format("{:.3g}", scale.value_at(fraction)));
  }
  label(svg, "text", kLeft, kBottom + 17, fmt::format("step {}", plot.first_step));
  label(svg, "text.end", kRight, kBottom + 17, std::to_string(last_step));

  std::string line, gaps;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const double x = x_of(plot.first_step + i * stride);
    if (!std::isfinite(values[i])) {
      gaps += fmt::format("M{:.1f} {}l8 8m-8 0l8-8", x - 4, kTop - 4);
      continue;
    }
    const bool continues = i > 0 && std::isfinite(values[i - 1]);
    // "h0" draws a dot, so that a value between two gaps still shows.
    line += fmt::format("{}{:.1f} {:.1f}{}", continues ? 'L' : 'M', x,
                        std::lerp(kBottom, kTop, scale(values[i])), continues ? "" : "h0");
  }
  svg.add(values.size() == 1 ? "path.curve dot" : "path.curve").set("d", line);
  if (!gaps.empty()) svg.add("path.cross").set("d", gaps).add("title", "not finite");
  if (plot.fault_step) {
    const double x = x_of(*plot.fault_step);
    svg.add("path.fault").set("d", fmt::format("M{:.1f} {}V{}", x, kTop - 4, kBottom));
    label(svg, x > kWidth / 2 ? "text.bad end" : "text.bad", x, kTop - 9, "fault");
  }
}

void draw_path(const Element& parent, std::span<const Stop> path) {
  if (path.size() < 2) return;
  // One drawing for each stop, so that a narrow screen wraps the path and does not shrink it.
  const Element row =
      parent.add("div.path").set("role", "img").set("aria-label", "The path from cause to symptom");
  for (const Stop& stop : path) {
    const Site& site = stop.site;
    const bool last = &stop == &path.back();
    const std::string kind = stop.role == Role::Cause     ? "cause"
                             : stop.role == Role::Symptom ? "symptom"
                                                          : "through";
    const Element svg = row.add("svg." + kind).set("width", last ? 132 : 154).set("height", 62);
    box(svg, "rect", 1, 1, 130, 60).set("rx", 6);
    label(svg, "text.role", 9, 17, site.line > 0 ? fmt::format("{}, line {}", kind, site.line) : kind);
    // An entry of the config has no op, and goes by its key.
    const std::filesystem::path entry = site.op.empty() ? site.pointer : "";
    const std::string owner = site.module.empty() ? entry.parent_path().string() : site.module;
    label(svg, "text.op", 9, 36, tail_of(site.op + entry.filename().string(), 16));
    label(svg, "text", 9, 52, tail_of(owner.empty() ? site.pass : owner, 20));
    if (!last) svg.add("path.arrow").set("d", "M134 31h16m-6-5l6 5-6 5");
  }
}

void draw_layers(const Element& parent, const std::vector<probes::NanTrace::Layer>& layers) {
  constexpr std::ptrdiff_t kMostRows = 30;
  constexpr double kRow = 17, kLeft = 150, kLongest = 180;
  if (layers.empty()) return;
  std::vector<double> sizes;
  sizes.reserve(layers.size());
  for (const auto& layer : layers) sizes.push_back(layer.magnitude);

  // Of a deep model, the layers that lead up to the first bad one.
  const auto first_bad =
      std::ranges::find_if(sizes, [](double size) { return !std::isfinite(size); }) - sizes.begin();
  const std::ptrdiff_t rows = std::min(kMostRows, std::ssize(sizes));
  const std::ptrdiff_t first = std::clamp<std::ptrdiff_t>(first_bad + 4 - rows, 0, std::ssize(sizes) - rows);
  const Scale scale(sizes);
  const std::string title =
      std::string("Largest magnitude, layer by layer") + (scale.logarithmic() ? " (log scale)" : "") +
      (rows < std::ssize(sizes) ? fmt::format(": {} of {} layers", rows, sizes.size()) : "");
  const Element svg = figure(parent, "layers", title, kWidth, rows * kRow + 2);
  for (std::ptrdiff_t row = 0; row < rows; ++row) {
    const double size = sizes[first + row], y = row * kRow;
    const bool finite = std::isfinite(size);
    const double share = scale.logarithmic() ? scale(size) : size / std::max(scale.value_at(1), 1e-300);
    const double length = finite ? 2 + std::max(share, 0.0) * (kLongest - 22) : kLongest;
    label(svg, "text.end", kLeft - 6, y + 12, tail_of(layers[first + row].module, 20));
    box(svg, finite ? "rect.bar" : "rect.bad", kLeft, y + 2, length, kRow - 4);
    label(svg, finite ? "text" : "text.bad", kLeft + length + 5, y + 12, probes::text_of(size));
  }
}

void draw_sample(const Element& parent, const probes::Preview& preview, const std::string& title) {
  std::vector<double> values = preview.values;
  const double width = preview.width, height = preview.height;
  if (!(width >= 1 && height >= 1 && width * height == values.size())) return;

  // The offenders are left out of the scale, or one 255 would turn every class black.
  const auto columns = static_cast<std::size_t>(width);
  std::vector<std::size_t> marked;
  for (const probes::Shape& place : preview.marked) {
    if (place.size() != 2) continue;
    const double index = place[0] * width + place[1];
    if (index >= 0 && index < values.size())
      values[marked.emplace_back(static_cast<std::size_t>(index))] = NAN;
  }
  const Scale scale(values);
  std::map<int, std::string> pixels_by_grey;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const int grey = std::isfinite(values[i]) ? 30 + static_cast<int>(scale(values[i]) * 40) * 5 : 0;
    pixels_by_grey[grey] += fmt::format("M{} {}h1v1h-1z", i % columns, i / columns);
  }

  const Element svg = figure(parent, "sample", title, width, height);
  for (const auto& [grey, pixels] : pixels_by_grey)
    svg.add("path").set("d", pixels).set("fill", fmt::format("rgb({0},{0},{0})", grey));
  for (const std::size_t i : marked) {
    const std::size_t x = i % columns, y = i / columns;
    box(svg, "rect.offender", x, y, 1, 1);
  }
}

}  // namespace culprit::cli
