#pragma once

#include <set>

#include "engine/run/run.h"
#include "probes/finding.h"

namespace culprit::probes {

/// A place in the config, with its line's text.
Site site_in(const engine::Config& config, const Location& where);
Site site_in(const engine::Config& config, const engine::Site& site);

/// Collects the findings of one run.
class Ledger {
 public:
  Ledger(engine::Run& run, std::optional<std::set<std::string>> rules) : run(run), rules_(std::move(rules)) {}

  /// Whether the user asked for this rule.
  bool wants(std::string_view rule) const { return !rules_ || rules_->contains(std::string(rule)); }

  Site site(const engine::Site& site) const { return site_in(run.config(), site); }
  /// The same place, but at the present moment: a symptom surfaces now even if its op ran earlier.
  Site surfacing(engine::Site site) const;
  Site here() const { return site(run.context().site); }

  /// One cause is one finding, however often it is added.
  void add(Incident incident);
  bool has_error() const;
  std::vector<Finding> take() { return std::move(findings_); }

  engine::Run& run;

 private:
  std::optional<std::set<std::string>> rules_;
  std::vector<Finding> findings_;
};

Json json_dims(const engine::Dims& dims);
/// A whole number as an integer, and any other as json_number() writes it.
Json json_value(double value);

}  // namespace culprit::probes
