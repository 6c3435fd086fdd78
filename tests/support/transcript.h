// Replays a transcript: code that is both Python and the config language, with PyTorch's answers written in.
//
//     layer = Linear(4, 3)        statements, and `def` blocks
//     > layer.weight.shape        an expression
//     = 3 4                       its value in PyTorch, or "raises"
//
// A tensor is written as its dtype, its shape and a weighted sum. tests/oracle/record_transcripts.py writes
// the answers, and tests/support/prelude.transcript runs before each file.
#pragma once

#include <fmt/ranges.h>

#include <cmath>
#include <fstream>

#include "engine/lang/definitions.h"
#include "engine/values/containers.h"
#include "engine/values/text.h"
#include "tests/support/catch.h"
#include "tests/support/session.h"

namespace culprit::testing {

class Transcript {
 public:
  /// `path` is below tests/. Numbers must agree to within the relative `tolerance`.
  static void check(const std::string& path, double tolerance = 1e-6) {
    Transcript transcript(tolerance);
    transcript.replay("support/prelude.transcript");
    REQUIRE(transcript.replay(path) > 0);
  }

 private:
  using Words = std::vector<std::string>;

  explicit Transcript(double tolerance) : tolerance_(tolerance) {}

  static Words split(const std::string& text, char separator) {
    Words parts;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream >> std::ws, part, separator);) parts.push_back(part);
    return parts;
  }

  static void describe(const engine::Value& value, Words& words) {
    if (value.is_tensor()) {
      const std::vector<double> values = value.tensor().values();
      double sum = 0;
      for (std::size_t i = 0; i < values.size(); ++i) sum += values[i] * std::cos(i * i);
      words.push_back(fmt::format("{}[{}]", value.tensor().dtype(), fmt::join(value.tensor().shape(), ",")));
      words.push_back(fmt::format("{}", sum));
    } else if (value.object<engine::Sequence>() != nullptr) {
      for (const engine::Value& item : value.elements()) describe(item, words);
    } else {
      words.push_back(engine::to_text(value));
    }
  }

  bool agree(const std::string& ours, const std::string& theirs) const {
    char *our_end = nullptr, *their_end = nullptr;
    const double a = std::strtod(ours.c_str(), &our_end), b = std::strtod(theirs.c_str(), &their_end);
    if (*our_end != 0 || *their_end != 0) return ours == theirs;
    return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance_ * std::abs(b) + 1e-9;
  }

  void compare(const std::string& expression, const Words& expected) {
    Words words;
    std::string refusal;
    try {
      describe(session_(expression), words);
    } catch (const engine::ModelError& error) {
      words = {"raises"};
      refusal = error.what();
    }
    INFO(fmt::format("{}\nours:    {} {}\nPyTorch: {}", expression, fmt::join(words, " "), refusal,
                     fmt::join(expected, " ")));
    const bool same =
        std::ranges::equal(words, expected, [&](auto& ours, auto& theirs) { return agree(ours, theirs); });
    CHECK(same);
  }

  void define(const std::string& heading, const Words& body) {
    const std::size_t open = heading.find('(');
    std::vector<engine::CodeLine> inputs, lines;
    for (const std::string& input : split(heading.substr(open + 1, heading.rfind(')') - open - 1), ','))
      inputs.push_back({input});
    for (const std::string& line : body) lines.push_back({line.substr(4)});
    functions_.push_back({heading.substr(4, open - 4), engine::parse_parameters(inputs),
                          engine::parse_block(lines, {.by_return = true})});
    session_.interpreter.set(functions_.back().name,
                             engine::define_function(functions_.back(), session_.interpreter));
  }

  /// Returns how many answers it has compared.
  int replay(const std::string& path) {
    std::ifstream file(CULPRIT_SOURCE_DIR "/tests/" + path);
    int compared = 0;
    for (std::string first; std::getline(file, first);) {
      if (first.empty() || first.starts_with('#')) continue;
      INFO(first);
      Words rest;
      while (file.peek() == ' ' || file.peek() == '=') std::getline(file, rest.emplace_back());
      if (first.starts_with("> ")) {
        compare(first.substr(2), split(rest.at(0).substr(1), ' '));
        ++compared;
      } else if (first.starts_with("def ")) {
        define(first, rest);
      } else {
        session_.run(fmt::format("{}\n{}", first, fmt::join(rest, "\n")));
      }
    }
    return compared;
  }

  double tolerance_;
  std::deque<engine::FunctionConfig> functions_;
  Session session_;
};

}  // namespace culprit::testing
