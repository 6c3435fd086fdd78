#include "engine/config/edit.h"

#include <nlohmann/json.hpp>

#include <random>

#include "engine/config/json_source.h"
#include "tests/support/catch.h"

using namespace culprit::engine;

namespace {

std::string patched(const std::string& text, const Json& patch) {
  const JsonSource source = read_json(text);
  return apply_patch_to_text({.text = text, .document = source.document, .spans = source.spans}, patch);
}

std::string patched(const std::string& text, const char* change) {
  return patched(text, Json::array({Json::parse(change)}));
}

const std::string kTall = "{\n  \"a\": [\n    \"x\",  // first\n    // about y\n    \"y\"  // last\n  ]\n}\n";

}  // namespace

TEST_CASE("a new line takes its neighbours' indentation, and comments stay with their lines") {
  CHECK(patched(kTall, R"({"op": "add", "path": "/a/1", "value": "n"})") ==
        "{\n  \"a\": [\n    \"x\",  // first\n    \"n\",\n    // about y\n    \"y\"  // last\n  ]\n}\n");
  CHECK(patched(kTall, R"({"op": "add", "path": "/a/-", "value": "n"})") ==
        "{\n  \"a\": [\n    \"x\",  // first\n    // about y\n    \"y\",  // last\n    \"n\"\n  ]\n}\n");
  CHECK(patched(kTall, R"({"op": "replace", "path": "/a", "value": ["n", "x", "y"]})") ==
        "{\n  \"a\": [\n    \"n\",\n    \"x\",  // first\n    // about y\n    \"y\"  // last\n  ]\n}\n");
  CHECK(patched(kTall, R"({"op": "remove", "path": "/a/1"})") ==
        "{\n  \"a\": [\n    \"x\"  // first\n    // about y\n    // last\n  ]\n}\n");
}

TEST_CASE("a list on one line stays on one line") {
  CHECK(patched("[1, 2]", R"({"op": "add", "path": "/0", "value": 0})") == "[0, 1, 2]");
  CHECK(patched("[1, 2]", R"({"op": "add", "path": "/2", "value": 3})") == "[1, 2, 3]");
  CHECK(patched("[1, 2, 3]", R"({"op": "remove", "path": "/1"})") == "[1, 3]");
  CHECK(patched("[1, 2]", R"({"op": "remove", "path": "/1"})") == "[1]");
  CHECK(patched(R"({"a/b": 1})", R"({"op": "add", "path": "/a~1b", "value": "é\""})") == R"({"a/b": "é\""})");
}

TEST_CASE("strings that are replaced together see the changes between them") {
  const Json patch = Json::parse(R"([
    {"op": "replace", "path": "/2", "value": "third"}, {"op": "replace", "path": "/0", "value": "x"},
    {"op": "replace", "path": "/0", "value": "a"}, {"op": "remove", "path": "/1"},
    {"op": "replace", "path": "/2", "value": "last"}, {"op": "add", "path": "/0", "value": "new"}])");
  CHECK(patched(R"(["a", "b", "c", "d"])", patch) == R"(["new", "a", "third", "last"])");
}

TEST_CASE("a byte order mark, tabs and CRLF are kept") {
  const std::string before = "\xEF\xBB\xBF{\r\n\t\"a\": 1\r\n}",
                    after = "\xEF\xBB\xBF{\r\n\t\"a\": 1,\r\n\t\"b\": [\r\n\t\t2\r\n\t]\r\n}";
  CHECK(patched(before, R"({"op": "add", "path": "/b", "value": [2]})") == after);
  CHECK(patched(after, R"({"op": "remove", "path": "/b"})") == before);
}

TEST_CASE("a patch that does not fit is refused") {
  const char* change = GENERATE(
      R"({"op": "remove", "path": "/b"})", R"({"op": "add", "path": "/a/3", "value": 1})",
      R"({"op": "add", "path": "/a/0/0", "value": 1})", R"({"op": "move", "path": "/a", "from": "/b"})");
  CHECK_THROWS_AS(patched(kTall, change), std::invalid_argument);
}

TEST_CASE("random patches give the document that JSON Patch defines, and keep every comment") {
  const std::string text =
      "{\"a\": [ // 1\r\n 1 /* 2 */ , // 3\r\n 2\r\n , 3 // 4\r\n], \"b\": {\"0\": 1,\r\n\"1\": 2 /* 5 */}, "
      "\"c\": [ // 6\r\n]}";
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    Json expected = *read_json(text).document, patch = Json::array();
    for (int i = 0; i < 6; ++i) {
      const std::string name(1, "abc"[random() % 3]);
      Json& parent = expected[name];
      const std::size_t index = random() % (parent.size() + 1);
      const std::string key = std::to_string(index);
      const bool exists = parent.is_array() ? index < parent.size() : parent.contains(key);
      const std::string op = exists ? std::array{"add", "remove", "replace"}[random() % 3] : "add";
      const Json value = random() % 2 == 0 ? Json(round) : Json::array({i, round});
      patch.push_back(
          {{"op", op}, {"path", (Json::json_pointer() / name / key).to_string()}, {"value", value}});
      expected = expected.patch(Json::array({patch.back()}));
    }
    const std::string result = patched(text, patch);
    REQUIRE(*read_json(result).document == expected);
    for (const char* comment : {"// 1", "/* 2 */", "// 3", "// 4", "/* 5 */", "// 6"})
      REQUIRE_THAT(result, has_text(comment));
  }
}
