#include "base/input_error.h"
#include "tests/support/transcript.h"

using culprit::InputError;
using culprit::testing::Session;

TEST_CASE("the language means what Python does") {
  culprit::testing::Transcript::check("engine/lang/python.transcript");
}

TEST_CASE("an unknown method or keyword gets the nearest spelling") {
  Session session;
  CHECK_THAT(session.error_of<InputError>("torch.ones(2).unsqeeze(0)").help, has_text("unsqueeze"));
  CHECK_THAT(session.error_of<InputError>("torch.ones(2).sum(0, keepdin=True)").help, has_text("keepdim"));
}

TEST_CASE("endless structures are refused, and crash nothing") {
  Session session;
  CHECK_THAT(session.error_of<InputError>("a = []\na.append(a)\nb = f'{a}'").what(), has_text("nested"));
  session.run("a.clear()");  // Or the list would keep itself alive.
  CHECK_THAT(session.error_of<InputError>("a = range(10 ** 12)").what(), has_text("at most"));
}

TEST_CASE("valid Python that culprit lacks is refused by name, and is no fault of the model") {
  const auto [code, name] = GENERATE(table<std::string, std::string>({
      {"[2, 1].sort()", "list.sort"},
      {"hasattr('a', 'split')", "str.split"},
      {"[1, 2].index(2, 1)", "index()"},
      {"int('ff', 16)", "int()"},
      {"'%(a)s' % {'a': 1}", "%("},
      {"{1: 2}.keys() - [1]", "dict_keys"},
      {"Sequential() + Sequential()", "Sequential"},
      {"(-8) ** 0.5", "complex"},
      {"2 ** 64 % 7", "64 bits"},
      {"SGD(Linear(1, 1).parameters()).note = 1", "note"},
      {"with torch.device('cuda'): pass", "device"},
      {"torch.no_grad()(len)", "decorators"},
      {"torch.ones(2).add_(-0.1, torch.ones(2))", "add()"},
      {"(torch.ones(2) > 0).numpy().mean()", "NumPy's `mean`"},
      {"torch.ones(2, 2).numpy().max(1)", "NumPy's `max`"},
      {"torch.ones(2).numpy().size * 2", "NumPy's `size`"},
      {"nn.utils.rnn.pack_sequence([torch.ones(2)]).to(device)", "PackedSequence.to"},
  }));
  CHECK_THAT(Session().error_of<InputError>(code).what(), has_text(name));
}
