#include "cli/report/markup.h"

#include <fmt/core.h>

#include <sstream>

#include "cli/report/printable.h"

namespace culprit::cli {
namespace {

std::string serialised(const pugi::xml_document& document, unsigned format) {
  std::ostringstream out;
  document.save(out, "  ", format);
  return out.str();
}

}  // namespace

Element Element::add(std::string_view tag, std::string_view content) const {
  const std::size_t dot = tag.find('.');
  const Element child(pugi::xml_node(node_).append_child(std::string(tag.substr(0, dot)).c_str()));
  if (dot != std::string_view::npos) child.set("class", tag.substr(dot + 1));
  return child.text(content);
}

Element Element::set(const char* name, std::string_view value) const {
  pugi::xml_node(node_).append_attribute(name) = printable(value).c_str();
  return *this;
}

Element Element::set(const char* name, double value) const { return set(name, fmt::format("{:.6g}", value)); }

Element Element::text(std::string_view content) const {
  if (!content.empty())
    pugi::xml_node(node_).append_child(pugi::node_pcdata).set_value(printable(content).c_str());
  return *this;
}

Element Element::lines(std::string_view content) const {
  std::string kept;
  for (const std::string_view line : lines_of(content)) kept += printable(line) + '\n';
  pugi::xml_node(node_).append_child(pugi::node_pcdata).set_value(kept.c_str());
  return *this;
}

std::string Markup::as_xml() const { return serialised(document_, pugi::format_indent); }

std::string Markup::as_html() const {
  return serialised(document_,
                    pugi::format_raw | pugi::format_no_declaration | pugi::format_no_empty_element_tags) +
         '\n';
}

}  // namespace culprit::cli
