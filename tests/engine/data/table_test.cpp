#include "engine/data/table.h"

#include <fmt/core.h>

#include <cmath>
#include <ctime>
#include <random>

#include "tests/engine/data/columns.h"

using namespace culprit::engine;
using namespace culprit::testing;
using culprit::kernels::Dims;
using culprit::kernels::DType;

namespace {

std::unique_ptr<Column> read_csv(std::string_view text, std::string_view selection) {
  return read_table("t.csv", text, selection).column;
}

}  // namespace

TEST_CASE("a table as people save it gives the values of a clean one") {
  const std::string text = GENERATE(
      as<std::string>(), "age,income\n31,1200.5\n-4,0.125\n",
      "\xEF\xBB\xBF"
      "age,income\r\n31,1200.5\r\n-4,0.125",
      "age,income\r31,1200.5\r-4,0.125\r", "age,income\r\r\n31,1200.5\r\r\n-4,0.125\r\r\n",
      "AGE\tIncome\n31\t1200.5\n-4\t0.125\n", "age;income\n31;1200,5\n-4;0,125\n",
      "sep=;\nage;income\n31;1.200,5\n−4;1,25E-01\n", "age;income\n31;1\u00A0200,5\n-4;,125\n",
      "\"age\",\"income\"\n\"31\",\"1,200.5\"\n\"-4\",\"0.125\"\n", "age, income\n +31 , 1200.5\n-4, .125\n",
      "Incomes, by age,\n\n,,\nage,income,\n31,1200.5,\n\n,,\n-4,0.125,\n\n",
      ",note,income,age\n0,\"a,\n\"\"b\"\"\",1200.5,31\n1,5\" disk,0.125,-4\n");
  CAPTURE(text);
  const auto column = read_csv(text, "age,income");
  CHECK(column->shape() == Dims{2, 2});
  CHECK(values_of(*column) == std::vector<double>{31, 1200.5, -4, 0.125});
}

TEST_CASE("one name gives labels or targets, and several give features") {
  const auto read = [](std::string_view selection) {
    return read_csv("a,b,c,\"d, e\"\n1,2.0,True,16777217\n", selection);
  };
  CHECK(read("a")->dtype() == DType::Int64);
  CHECK(read("a")->shape() == Dims{1});
  CHECK(read("b")->dtype() == DType::Float32);
  CHECK(read("a,")->dtype() == DType::Float32);
  CHECK(read("a,")->shape() == Dims{1, 1});
  CHECK(values_of(*read("b:c,a")) == std::vector<double>{2, 1, 1});
  CHECK(values_of(*read("\"d, e\"")) == std::vector<double>{16777217});
}

TEST_CASE("an empty cell is NaN, and is found by line and name") {
  const auto column = read_csv("Title\na,note,b\n1,\"two\nlines\",NA\n\n,x,4\n", "a,b");
  CHECK(std::isnan(values_of(*column)[1]));
  CHECK(std::isnan(values_of(*column)[2]));
  CHECK(column->locate(0, {1}) == "t.csv line 3, column b");
  CHECK(column->locate(1, {0}) == "t.csv line 6, column a");
  CHECK(std::isnan(values_of(*read_csv("a\n1\n\"\"\n3\n\n", "a"))[1]));
}

TEST_CASE("a mark that could be either follows the rest of the table") {
  const auto first = [](std::string_view text) { return values_of(*read_csv(text, "a"))[0]; };
  CHECK(first("a,b\n1.125,2\n") == 1.125);
  CHECK(first("a;b\n1.125;2,5\n") == 1125);
  CHECK(first("a;b\n1,125;2,5\n") == 1.125);
  CHECK(first("a,b\n\"1,125\",2.5\n") == 1125);
}

TEST_CASE("a table that is ambiguous or damaged is refused with line and cause") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({
      {"age;b\n1,125;2\n", "line 2, column age: the mark in `1,125` may be"},
      {"age;b\n1.125;2\n", "line 2, column age: the mark in `1.125` may be"},
      {"age;b\n1.5;2\n2,5;3\n", "line 3, column age: `2,5` has a decimal comma, but `1.5` on line 2"},
      {"age,b\n12 kg,2\n", "line 2, column age: `12 kg` is not a number"},
      {"age,b\n1,2,5\n", "line 2 has 3 cells, but the header on line 1 has 2"},
      {"age,b\n1,2\n3", "line 3 has 1 cells"},
      {"age,b\n1,\"2\n3,4\n", "line 2: a quote is never closed"},
      {"text,age\n\"Hi\" he said,1\n\"Bye\",2\n", "line 2: a stray quote joins it to the next line"},
      {"name,age\nAda,1\nTotal,1\n", "line 3: `Total` looks like a row of totals"},
      {"age\n1\n\n3\n", "line 3: in a table of one column"},
      {"age,age\n1,2\n", "two columns are named `age`"},
      {"A title\nages;b\n1;2\n", "no column `age` in its header, on line 2; did you mean `ages`?"},
      {"\xE2ge,b\n1,2\n", "save it as CSV UTF-8"},
      {"1,2\n3,4\n", "has no header"},
      {"age,b\n", "has no rows"},
      {"\xFF\xFE"
       "a",
       "UTF-16"},
  }));
  CHECK_THAT(complaint([&content = text] { read_csv(content, "age"); }), has_text(cause));
}

TEST_CASE("a range whose end names two columns is refused") {
  CHECK_THAT(complaint([] { read_csv("a,b,a,c\n1,2,3,4\n", "a:c"); }), has_text("two columns are named `a`"));
  CHECK_THAT(complaint([] { read_csv("a,c,b,c\n1,2,3,4\n", "a:c"); }), has_text("two columns are named `c`"));
}

TEST_CASE("whole numbers keep all their digits") {
  const auto column = read_csv("id\n9007199254740993\n-9223372036854775807\n", "id");
  REQUIRE(column->dtype() == DType::Int64);
  std::vector<std::int64_t> ids(2);
  column->read(std::vector<std::int64_t>{0, 1}, reinterpret_cast<std::byte*>(ids.data()));
  CHECK(ids == std::vector<std::int64_t>{9007199254740993, -9223372036854775807});
  CHECK(read_csv("id\n9223372036854775808\n", "id")->dtype() == DType::Float32);
}

TEST_CASE("the cost of naming columns follows their number") {
  const auto seconds = [](int count) {
    std::string names = "c0", row = "1";
    for (int i = 1; i < count; ++i) {
      names += fmt::format(",c{}", i);
      row += ",1";
    }
    const std::string text = fmt::format("{}\n{}\n", names, row);
    const std::clock_t start = std::clock();
    CHECK(read_csv(text, names)->shape() == Dims{1, count});
    CHECK_THAT(complaint([&] { read_csv(text, names + ",absent"); }), has_text("no column `absent`"));
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  const double few = seconds(2000);
  CHECK(seconds(20000) < 30 * few + 0.2);
}

TEST_CASE("random tables read the same in every dialect") {
  std::mt19937 random(3);
  for (int round = 0; round < 200; ++round) {
    const char delimiter = ",;\t"[random() % 3], mark = ".,"[random() % 2];
    const std::string end = random() % 2 == 0 ? "\n" : "\r\n";
    std::string text = fmt::format("{}a{}b{}", random() % 2 == 0 ? "A title" + end : "", delimiter, end);
    std::vector<double> expected;
    for (int cell = 0; cell < 10; ++cell) {
      expected.push_back(static_cast<double>(random() % 80000) / 4 - 10000);
      std::string number = fmt::format("{:.2f}", expected.back());
      number[number.find('.')] = mark;
      text += mark == delimiter || random() % 4 == 0 ? '"' + number + '"' : number;
      text += cell % 2 == 0 ? std::string(1, delimiter) : random() % 4 == 0 ? end + end : end;
    }
    CAPTURE(text);
    REQUIRE(values_of(*read_csv(text, "a,b")) == expected);
  }
}
