#include "engine/config/input_error.h"
#include "tests/support/transcript.h"

using culprit::engine::InputError;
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
