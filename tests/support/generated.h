#pragma once

#include <fstream>
#include <sstream>

#include "tests/support/catch.h"

namespace culprit::testing {

/// `file` is a path from the repository's root.
inline std::string text_of_file(const std::string& file) {
  std::ostringstream text;
  text << std::ifstream(CULPRIT_SOURCE_DIR "/" + file).rdbuf();
  return text.str();
}

/// Checks that a generated file of the repository holds `text`. CULPRIT_UPDATE_DOCS=1 writes it first.
inline void check_generated(const std::string& file, const std::string& text) {
  if (std::getenv("CULPRIT_UPDATE_DOCS") != nullptr) std::ofstream(CULPRIT_SOURCE_DIR "/" + file) << text;
  INFO(file << " is out of date: run this test with CULPRIT_UPDATE_DOCS=1");
  const bool is_current = text_of_file(file) == text;
  CHECK(is_current);
}

}  // namespace culprit::testing
