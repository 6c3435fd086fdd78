#pragma once

#include <fstream>
#include <sstream>

#include "tests/support/catch.h"

namespace culprit::testing {

/// Checks that a generated file of the repository holds `text`. CULPRIT_UPDATE_DOCS=1 writes it first.
inline void check_generated(const std::string& file, const std::string& text) {
  const std::string path = CULPRIT_SOURCE_DIR "/" + file;
  if (std::getenv("CULPRIT_UPDATE_DOCS") != nullptr) std::ofstream(path) << text;
  std::ostringstream written;
  written << std::ifstream(path).rdbuf();
  INFO(file << " is out of date: run this test with CULPRIT_UPDATE_DOCS=1");
  const bool is_current = written.str() == text;
  CHECK(is_current);
}

}  // namespace culprit::testing
