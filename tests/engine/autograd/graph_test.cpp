#include "engine/autograd/node.h"
#include "tests/support/transcript.h"

using namespace culprit::engine;
using culprit::testing::Session;

TEST_CASE("views and in-place writes have PyTorch's gradients") {
  culprit::testing::Transcript::check("engine/autograd/views.transcript");
}

TEST_CASE("a save learns of the first write after it, and of no other") {
  Session session;
  session.run("h = torch.ones(2, requires_grad=True).exp()");
  const SavedTensor& saved = session("h").tensor()->history.node->saved.front();
  const Edge keeps_the_node = session("h").tensor()->history;

  session.run("h.data.mul_(2)");
  CHECK(!saved.versioned_write->has_value());
  CHECK(saved.any_write->value().site.op == Symbol("mul_"));

  session.run("h[0].add_(1)\nh.sub_(1)");
  CHECK(saved.versioned_write->value().site.op == Symbol("add_"));
  CHECK(saved.value->version->number == saved.version + 2);
}

TEST_CASE("a very deep graph is walked and freed without recursion") {
  Session session;
  session.run(
      "w = torch.ones(1, requires_grad=True)\nh = w\nfor _ in range(100000): h = h + 1\nh.backward()\nh = 0");
  CHECK(session("w.grad").number() == 1);
}
