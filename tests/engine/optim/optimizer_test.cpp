#include "engine/optim/optimizer.h"

#include "engine/tensor/observer.h"
#include "engine/values/snapshot.h"
#include "tests/support/transcript.h"

namespace culprit::engine {
namespace {

using testing::Session;
using testing::Transcript;

TEST_CASE("optimizers and the scaler step as PyTorch's do") {
  Transcript::check("engine/optim/optimizers.transcript");
}

TEST_CASE("schedulers give PyTorch's rates") { Transcript::check("engine/optim/schedulers.transcript"); }

struct Updates : Observer {
  void on_update(Optimizer& /*optimizer*/, const Tensor& /*parameter*/) override {
    sites.push_back(context().site);
  }
  void on_step_skipped(Optimizer& /*optimizer*/, double /*loss_scale*/) override { ++skipped; }

  std::vector<ConfigSite> sites;
  int skipped = 0;
};

TEST_CASE("a step announces each parameter that has a gradient, and only a fused one keeps the version") {
  const bool fused = GENERATE(false, true);
  Session session;
  Updates updates;
  session.context.observers.push_back(&updates);
  session.run(
      fmt::format("layer = Linear(2, 2)\n"
                  "optimizer = AdamW(layer.parameters(), 0.5, fused={})\n"
                  "layer.weight.sum().backward()",
                  fused ? "True" : "False"));
  const Tensor weight = session("layer.weight").tensor();
  const std::int64_t version = weight->version->number;
  const NextWrite::Slot write = weight->storage->next_write.watch();
  session.run("optimizer.step()");

  REQUIRE(updates.sites.size() == 1);
  CHECK(updates.sites[0].op.text() == "AdamW.step");
  CHECK(updates.sites[0].pass == Pass::Update);
  CHECK(weight->version->number == version + (fused ? 0 : 1));
  CHECK(write->value().writer == (fused ? Writer::FusedOptimizer : Writer::Optimizer));
  CHECK(session("optimizer").object<Optimizer>()->setting(weight, "lr") == 0.5);
}

TEST_CASE("an overflow raises the non-finite flag, unless a scaler skips the step") {
  Session session;
  Updates updates;
  session.context.observers.push_back(&updates);
  session.run(
      "layer, scaler = Linear(2, 2), torch.cuda.amp.GradScaler()\n"
      "optimizer = SGD(layer.parameters())\n"
      "scaler.scale(layer.weight.sum() * 1e36).backward()\n"
      "scaler.step(optimizer)");
  CHECK(updates.skipped == 1);
  CHECK_FALSE(session.context.backend->take_non_finite_flag());
  session.run("optimizer.step()");
  CHECK(session.context.backend->take_non_finite_flag());
}

TEST_CASE("state that no longer fits its parameter is refused") {
  Session session;
  session.run(
      "layer = Linear(2, 2)\n"
      "optimizer = Adam(layer.parameters())\n"
      "layer.weight.sum().backward()\n"
      "optimizer.step()");
  CHECK_THAT(session.error_of("layer.double()\noptimizer.step()").what(), has_text("state is float32"));
}

TEST_CASE("steps repeat bit for bit after a snapshot is restored") {
  const int steps_before = GENERATE(0, 3);
  Session session;
  session.run(
      "model = Sequential(Linear(3, 4), BatchNorm1d(4), nn.utils.spectral_norm(Linear(4, 1)))\n"
      "x = torch.randn(5, 3)\n"
      "optimizer = NAdam(model.parameters(), 0.1)\n"
      "scaler = torch.amp.GradScaler(growth_interval=2)\n"
      "schedule = SequentialLR(optimizer, [LinearLR(optimizer), StepLR(optimizer, 2)], [4])\n"
      "plateau = ReduceLROnPlateau(optimizer, 'max', patience=1)");
  const auto train = [&](int steps) {
    session.run(
        fmt::format("for i in range({}):\n"
                    "    optimizer.zero_grad()\n"
                    "    scaler.scale(model(x).square().mean()).backward()\n"
                    "    scaler.step(optimizer)\n"
                    "    scaler.update()\n"
                    "    schedule.step()\n"
                    "    plateau.step(1.0)",
                    steps));
    return session(
               "torch.cat([value.flatten().double() for value in model.state_dict().values()] + "
               "[torch.tensor([scaler.get_scale(), optimizer.param_groups[0]['lr']]).double()])")
        .tensor()
        .values();
  };
  const std::vector<double> start = train(steps_before);
  Snapshot snapshot;
  for (const char* name : {"model", "schedule", "plateau", "scaler"}) snapshot.visit(session(name));

  const std::vector<double> end = train(5);
  CHECK(end != start);
  snapshot.restore();
  CHECK(train(5) == end);
}

}  // namespace
}  // namespace culprit::engine
