// What layers tell the probes, where PyTorch on a CPU cannot be the reference.
#include "base/input_error.h"
#include "engine/autograd/node.h"
#include "engine/nn/module.h"
#include "engine/tensor/observer.h"
#include "tests/support/catch.h"
#include "tests/support/session.h"

namespace culprit::engine {
namespace {

using testing::Session;

/// Whether the backward of `output` would read a tensor that has been written since it was saved.
bool is_spoiled(const Value& output) {
  std::vector<const Node*> nodes{gradient_edge(output.tensor()).node.get()};
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    for (const SavedTensor& saved : nodes[next]->saved) {
      if (saved.value->version->number != saved.version) return true;
    }
    for (const Node::Input& input : nodes[next]->inputs) {
      if (input.edge.node && std::ranges::count(nodes, input.edge.node.get()) == 0)
        nodes.push_back(input.edge.node.get());
    }
  }
  return false;
}

TEST_CASE("an input of the wrong size names the layer's argument that would fit it") {
  const auto [layer, argument, needed] = GENERATE(table<std::string, std::string, int>({
      {"Linear(4, 2)", "in_features", 5},
      {"Conv1d(2, 2, 1)", "in_channels", 6},
      {"ConvTranspose1d(2, 2, 1)", "in_channels", 6},
      {"BatchNorm1d(4)", "num_features", 6},
      {"GroupNorm(2, 4)", "num_channels", 6},
      {"LayerNorm(4)", "normalized_shape", 5},
      {"GRU(4, 2)", "input_size", 5},
      {"PReLU(2)", "num_parameters", 6},
  }));
  Session session;
  const OpError error = session.error_of("Sequential(ReLU(), " + layer + ")(torch.ones(2, 6, 5))");
  REQUIRE(error.misfit);
  CHECK(error.misfit->argument == argument);
  CHECK(error.misfit->needed == needed);
  CHECK(std::ranges::count(session(layer).object<Module>()->constructor_parameters, Symbol(argument)) == 1);
}

TEST_CASE("a value that a GPU would assert on is reported in the user's own tensor") {
  const auto [call, kind] = GENERATE(table<std::string, Range::Kind>({
      {"CrossEntropyLoss()(torch.ones(2, 3, 2), bad)", Range::Kind::Class},
      {"NLLLoss()(torch.ones(2, 3, 2), bad)", Range::Kind::Class},
      {"Embedding(3, 2)(bad)", Range::Kind::Index},
      {"EmbeddingBag(3, 2)(bad)", Range::Kind::Index},
      {"bad = bad.float()\nBCELoss()(torch.ones(2, 2), bad)", Range::Kind::Probability},
  }));
  Session session;
  const auto error = session.error_of<RangeError>("bad = torch.tensor([[0, 3], [1, 1]]).t()\n" + call);
  CHECK(error.values.is(session("bad").tensor()));
  CHECK(error.range.kind == kind);
  CHECK(error.violation.index == 2);
}

TEST_CASE("an option that we lack is no fault of the model's") {
  CHECK_THAT(Session().error_of<InputError>("LSTM(2, 4, proj_size=2)").what(), has_text("proj_size"));
}

TEST_CASE("a write spoils a layer's backward where it does on a GPU") {
  const auto [code, spoils] = GENERATE(table<std::string, bool>({
      {"norm = BatchNorm1d(3)\nout = norm(x)\nnorm(x)", false},
      {"norm = BatchNorm1d(3)\nout = norm(x)\nnorm.reset_running_stats()", true},
      {"out = Dropout(inplace=True).eval()(x.relu())", false},
      {"out = Dropout(inplace=True)(x.relu())", true},
      {"out = GRU(4, 2)(x)[0].relu_()", true},
      {"out = GRU(4, 2)(x)[1].relu_()", false},
      {"torch.backends.cudnn.enabled = False\nout = GRU(4, 2)(x)[0].relu_()", false},
      {"packed = GRU(4, 2)(nn.utils.rnn.pack_padded_sequence(x, [2, 2, 1]))[0]\nout = packed.data.relu_()",
       true},
      {"out = x.add_(MultiheadAttention(4, 2)(x, x, x)[0])", true},
      {"out = x.add_(MultiheadAttention(4, 2, batch_first=True)(x, x, x)[0])", false},
      {"out = F.scaled_dot_product_attention(x[None], x[None], x[None]).mul_(2)", true},
      {"table = Embedding(3, 4, max_norm=1)\nout = x @ table.weight.t()\ntable(torch.tensor([0]))", true},
  }));
  INFO(code);
  Session session;
  session.run("x = torch.randn(2, 3, 4, requires_grad=True) * 1\n" + code);
  CHECK(is_spoiled(session("out")) == spoils);
}

TEST_CASE("cross-entropy's gradient is of the scores as they were") {
  Session session;
  session.run(
      "x = torch.zeros(1, 2, requires_grad=True)\n"
      "scores = x * 1\n"
      "loss = F.cross_entropy(scores, torch.tensor([0]))\n"
      "scores[0, 0] = 9\n"
      "loss.backward()");
  CHECK(session("x.grad[0, 1]").number() == Approx(0.5));
}

struct Listener : Observer {
  void on_module(Module& module, const Value& output) override {
    if (module.is_a("BatchNorm1d")) chunks.emplace_back(context().site.replica, output.tensor().size(0));
  }

  std::vector<std::pair<int, std::int64_t>> chunks;
};

TEST_CASE("DataParallel splits like chunk, keeps the first replica's writes and sums all gradients") {
  Session session;
  Listener listener;
  session.context.observers.push_back(&listener);
  session.run(
      "norm = BatchNorm1d(1, momentum=1.0)\n"
      "model = torch.nn.DataParallel(norm, device_ids=[0, 1, 2, 3])\n"
      "model(input=torch.arange(6.0).view(6, 1)).sum().backward()");
  CHECK(listener.chunks == decltype(listener.chunks){{0, 2}, {1, 2}, {2, 2}});
  CHECK(session("norm.running_mean").number() == 0.5);
  CHECK(session("norm.num_batches_tracked").number() == 1);
  CHECK(session("norm.bias.grad").number() == 6);
  CHECK(*session("list(model.state_dict())[0]").text() == "module.weight");

  const OpError error = session.error_of("model(torch.ones(5, 1))");
  CHECK_THAT(error.what(), has_text("more than 1 value per channel"));
  CHECK(error.site.replica == 2);
  CHECK(session("DataParallel(MSELoss())(torch.ones(4), torch.ones(4))").tensor().shape() == Dims{2});
}

TEST_CASE("DDP's broadcast spoils saved buffers before PyTorch 2.12") {
  const auto [minor, options, first, spoils] = GENERATE(table<int, std::string, std::string, bool>({
      {10, "", "out = model(x)", true},
      {12, "", "out = model(x)", false},
      {10, "broadcast_buffers=False", "out = model(x)", false},
      {10, "broadcast_buffers=True, forward_sync_buffers=False", "out = model(x)", false},
      {10, "", "with model.no_sync(): out = model(x)", false},
      {10, "", "with model.no_sync(): model(x)\nout = model(x)", true},
  }));
  Session session;
  session.context.torch = {2, minor};
  session.run(fmt::format(
      "x = torch.randn(4, 2)\nmodel = nn.parallel.DistributedDataParallel(BatchNorm1d(2), {})\n{}", options,
      first));
  const NextWrite::Slot write = session("model.module.running_var").tensor()->version->next_write.watch();
  session.run("model(x)");
  CHECK(is_spoiled(session("out")) == spoils);
  if (spoils) CHECK(write->value().writer == Writer::BufferBroadcast);
}

TEST_CASE("DDP refuses the forward after a backward that missed some of its parameters") {
  Session session;
  const auto train = [](std::string_view options) {
    return fmt::format(
        "net = Sequential(Linear(2, 2), ReLU())\n"
        "net[1].spare = Parameter(torch.ones(1))\n"
        "model = DistributedDataParallel(net, {})\n"
        "for i in range(3): (model(torch.ones(2)).sum() + (net[1].spare if i != 1 else 0)).backward()",
        options);
  };
  CHECK_THAT(session.error_of(train("")).what(), has_text("did not receive grad: 1.spare"));
  CHECK(session("i").integer() == 2);
  CHECK_NOTHROW(session.run(train("find_unused_parameters=True")));
}

TEST_CASE("under autocast layers have the dtypes that they have on a GPU") {
  const auto [expression, dtype] = GENERATE(table<std::string, DType>({
      {"Conv1d(3, 3, 1)(x)", DType::Float16},
      {"BatchNorm1d(3)(x.half())", DType::Float16},
      {"LayerNorm(4)(x.half())", DType::Float32},
      {"LSTM(4, 2)(x)[0]", DType::Float16},
      {"MultiheadAttention(4, 2)(x, x, x, x[..., 0].t() > 9)[0]", DType::Float16},
      {"TransformerEncoderLayer(4, 2, 8)(x, torch.zeros(2, 2))", DType::Float32},
      {"CrossEntropyLoss()(x.half(), x.argmax(1))", DType::Float32},
  }));
  INFO(expression);
  Session session;
  session.run("x = torch.randn(2, 3, 4, requires_grad=True)\nwith torch.autocast('cuda'): out = " +
              expression + "\nout.sum().backward()");
  CHECK(session("out").tensor().dtype() == dtype);
  CHECK(session("x.grad").tensor().dtype() == DType::Float32);
}

}  // namespace
}  // namespace culprit::engine
