#include "base/write_file.h"

#include "base/mapped_file.h"
#include "tests/support/catch.h"
#include "tests/support/input_error.h"
#include "tests/support/scratch.h"

namespace culprit {
namespace {

namespace fs = std::filesystem;

TEST_CASE("a file written through a link keeps the link and its permissions") {
  const testing::Scratch scratch;
  const fs::path file = scratch.write("real.json", "old"), link = scratch.folder() / "link.json";
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(file, link);
  write_file(link, "new");
  CHECK(fs::is_symlink(link));
  CHECK(map_file(file).view == "new");
  CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(std::distance(fs::directory_iterator(scratch.folder()), {}) == 2);
}

TEST_CASE("a path that cannot be written is known beforehand, and the trial leaves nothing") {
  const testing::Scratch scratch;
  require_writable(scratch.folder() / "report.json");
  CHECK(fs::is_empty(scratch.folder()));
  const auto refusal = [](const fs::path& path) {
    return std::string(testing::refusal_of([&] { require_writable(path); }).what());
  };
  CHECK_THAT(refusal(scratch.folder() / "missing/report.json"), has_text("No such file"));
  CHECK_THAT(refusal(scratch.folder()), has_text("Is a directory"));
}

}  // namespace
}  // namespace culprit
