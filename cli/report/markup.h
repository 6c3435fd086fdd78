// XML, HTML and SVG are built as trees and serialised by pugixml, so a user's text cannot become markup.
#pragma once

#include <pugixml.hpp>

#include <string>
#include <string_view>

namespace culprit::cli {

/// A handle to a node of a Markup. All text and attributes are made printable.
class Element {
 public:
  explicit Element(pugi::xml_node node) : node_(node) {}

  /// Appends a child and returns it. "div.card wide" is a div with the classes card and wide.
  Element add(std::string_view tag, std::string_view content = {}) const;

  /// These return this element, for chaining.
  Element set(const char* name, std::string_view value) const;
  Element set(const char* name, double value) const;
  Element text(std::string_view content) const;
  /// Text whose line breaks are kept.
  Element lines(std::string_view content) const;

 private:
  pugi::xml_node node_;
};

class Markup {
 public:
  Element root() { return Element(document_); }

  std::string as_xml() const;
  std::string as_html() const;

 private:
  pugi::xml_document document_;
};

}  // namespace culprit::cli
