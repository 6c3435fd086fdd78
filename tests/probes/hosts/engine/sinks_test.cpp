#include <cmath>

#include "engine/data/safetensors.h"
#include "tests/probes/repair/cases.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace culprit::testing {
namespace {

TEST_CASE("a loaded infinity spoils a running variance, though every output stays finite") {
  const Scratch scratch;
  const std::vector<float> ones(6, 1), variances{1, 1, INFINITY, 1, 1, 1};
  const std::int64_t batches = 3;
  const auto array = [](const std::vector<float>& values) {
    return engine::HostArray{kernels::DType::Float32, {6}, std::as_bytes(std::span(values)).data()};
  };
  engine::write_safetensors(
      scratch.folder() / "norm.safetensors",
      {{"weight", array(ones)},
       {"bias", array(ones)},
       {"running_mean", array(ones)},
       {"running_var", array(variances)},
       {"num_batches_tracked", {kernels::DType::Int64, {}, std::as_bytes(std::span(&batches, 1)).data()}}});
  const Json config = config_of(Json::parse(R"json({"config": {
    "objects": {"norm": "BatchNorm1d(6)", "model": "Sequential(norm, Linear(6, 4))"},
    "weights": {"norm": "norm.safetensors"}}})json"));

  const probes::Report report =
      diagnose(engine::parse_config(config.dump(), scratch.folder() / "model.json"));
  INFO(summary(report));
  REQUIRE(report.findings.size() == 1);
  CHECK(report.findings[0].evidence["origin"] == "checkpoint");
  CHECK(report.findings[0].evidence["born"] == "inf");
}

}  // namespace
}  // namespace culprit::testing
