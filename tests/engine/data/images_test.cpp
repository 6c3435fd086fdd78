#include <fmt/core.h>

#include "engine/data/safetensors.h"
#include "tests/engine/data/columns.h"

using namespace culprit::engine;
using namespace culprit::testing;
using culprit::kernels::Dims;

namespace {

class Folders : public Scratch {
 public:
  /// Copies the sample file to each of these paths.
  void put(const std::string& sample, const std::vector<std::string>& paths) const {
    for (const std::string& path : paths) write(path, sample_file(sample));
  }
  auto open(const std::string& columns) const { return open_split(folder(), columns); }
  std::string refusal(const std::string& columns) const {
    return complaint([&] { values_of(*open(columns).back()); });
  }
};

}  // namespace

TEST_CASE("images and masks have the values that Pillow gives them") {
  for (const auto& [key, array] : read_safetensors(kFormats / "pillow.safetensors")) {
    CAPTURE(key);
    const bool is_mask = key.find("masks") != std::string::npos;
    const Folders folders;
    folders.put(key.substr(0, key.find(' ')), {"f/a.png"});
    const auto columns = folders.open(fmt::format(R"("x": {{"{}": "f"{}}})", is_mask ? "masks" : "images",
                                                  key.ends_with("resized") ? R"(, "resize": [5, 9])" : ""));
    const std::vector<double> ours = values_of(*columns[0]), pillows = values_of(*column_of(array));
    REQUIRE(ours.size() == pillows.size());
    // Pillow rounds to 8 bits after each of its two passes.
    const double margin = is_mask ? 0 : key.ends_with("resized") ? 1.01 : 0.001;
    for (std::size_t i = 0; i < ours.size(); ++i)
      REQUIRE(ours[i] * (is_mask ? 1 : 255) == Approx(pillows[i]).margin(margin));
  }
}

TEST_CASE("subfolders are classes in name order, and stray files are passed over") {
  const Folders folders;
  folders.put("rgb.jpg", {"pets/dog/1.JPG", "pets/cat/é 2.jpeg", "pets/cat/more/3.jpg"});
  folders.write("pets/cat/._1.jpg", "resource fork");
  folders.write("pets/cat/Thumbs.db", "thumbnails");
  folders.write("pets/.ipynb_checkpoints/a.png", "");
  const auto columns = folders.open(R"("y": {"classes": "pets"}, "x": {"images": "pets", "channels": 1})");
  CHECK(values_of(*columns[0]) == std::vector<double>{0, 0, 1});
  CHECK(columns[1]->shape() == Dims{3, 1, 12, 7});
  CHECK_THAT(columns[0]->locate(2, {}), has_text("pets/dog/1.JPG"));
}

TEST_CASE("no picture is passed over for its extension") {
  const Folders folders;
  folders.put("rgb.jpg", {"f/1.jfif", "f/2.JPE", "f/3.pjpeg", "f/4.jif", "g/1_x.jpg", "g/2.avif"});
  CHECK(folders.open(R"("x": {"images": "f"})")[0]->shape()[0] == 4);
  CHECK_THAT(folders.refusal(R"("x": {"images": "g"})"), has_text("2.avif is neither PNG nor JPEG"));
  CHECK(folders.open(R"("x": {"images": "g", "suffix": "_x"})")[0]->shape()[0] == 1);
}

TEST_CASE("masks are paired with images by name") {
  const Folders folders;
  const std::string plain = R"("x": {"images": "images"}, "y": {"masks": "masks"})";
  folders.put("rgb.jpg", {"images/a.jpg", "images/a1.jpg"});
  folders.put("palette.png", {"masks/a_mask.png", "masks/a1_mask.png", "masks/spare_mask.png"});
  CHECK_THAT(folders.refusal(plain), has_text(R"(add "suffix": "_mask")"));

  const auto columns =
      folders.open(R"("y": {"masks": "masks", "suffix": "_mask"}, "x": {"images": "images"})");
  CHECK(columns[0]->shape() == Dims{2, 12, 7});
  CHECK_THAT(columns[0]->locate(0, {}), has_text("masks/a_mask.png"));
  CHECK_THAT(columns[1]->locate(0, {}), has_text("images/a.jpg"));

  folders.put("palette.png", {"masks/a.png"});
  CHECK_THAT(folders.refusal(plain), has_text("a1.jpg has no file of the same name"));
}

TEST_CASE("splits whose class folders differ are refused") {
  const Folders folders;
  folders.put("rgb.png", {"train/cat/1.png", "train/dog/1.png", "val/dog/1.png"});
  const auto open = [&] {
    return open_data(folders.folder(), R"({"train": {"batch_size": 1, "columns": {"y": {"classes": "train"}}},
                                           "val": {"batch_size": 1, "columns": {"y": {"classes": "val"}}}})");
  };
  CHECK_THAT(complaint(open), has_text("train has `cat` and"));
  std::filesystem::create_directory(folders.folder() / "val/cat");
  CHECK(values_of(*open()[1][0]) == std::vector<double>{1});
}

TEST_CASE("a JPEG that lies about its size is refused before it is decoded") {
  const Folders folders;
  std::string jpeg = sample_file("rgb.jpg");
  folders.write("f/1.jpg", jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\x3F\xFF\x3F\xFF"));
  CHECK_THAT(folders.refusal(R"("x": {"images": "f"})"), has_text("too short for the 16383 by 16383 pixels"));
}

TEST_CASE("a warning does not hide what is wrong later in a JPEG") {
  const Folders folders;
  const auto refusal = [&](const std::string& jpeg) {
    folders.write("f/1.jpg", jpeg);
    return folders.refusal(R"("x": {"images": "f"})");
  };
  std::string jpeg = sample_file("stray_bytes.jpg");
  CHECK_THAT(refusal(jpeg.substr(0, jpeg.size() - 20)), has_text("it is cut short"));
  jpeg[jpeg.find("\xFF\xDA") + 6] = '\x33';  // The scan's first component asks for tables that are not there.
  CHECK_THAT(refusal(jpeg), has_text("Huffman table 0x03 was not defined"));
}

TEST_CASE("a JPEG of endless scans is refused") {
  const Folders folders;
  std::string jpeg = sample_file("progressive.jpg");
  const std::size_t start = jpeg.rfind("\xFF\xDA");
  const std::string scan = jpeg.substr(start, jpeg.size() - 2 - start);
  for (int i = 0; i < 500; ++i) jpeg.insert(start, scan);
  folders.write("f/1.jpg", jpeg);
  CHECK_THAT(folders.refusal(R"("x": {"images": "f"})"), has_text("more than 500 scans"));
}

TEST_CASE("a PNG with fewer rows than it claims is refused") {
  const Folders folders;
  constexpr std::size_t kHeaderBytes = 33;
  // The header of a picture in colour, over the few bytes of a gray one.
  folders.write("f/1.png", sample_file("rgb.png").substr(0, kHeaderBytes) +
                               sample_file("two_bit.png").substr(kHeaderBytes));
  CHECK_THAT(folders.refusal(R"("x": {"images": "f"})"), has_text("1.png cannot be decoded"));
}

TEST_CASE("a file that cannot be a sample is named") {
  const Folders folders;
  folders.put("rgb.png", {"png/1.png", "jpg/1.png", "mixed/1.png", "mixed/2.webp", "loop/1.png"});
  folders.write("png/2.png", sample_file("rgb.png").substr(0, 60));
  const std::string jpeg = sample_file("rgb.jpg");
  folders.write("jpg/2.jpg", jpeg.substr(0, jpeg.size() - 20));
  std::filesystem::create_directory_symlink(".", folders.folder() / "loop/again");

  CHECK_THAT(folders.refusal(R"("x": {"images": "png"})"),
             has_text("2.png cannot be decoded: it is cut short"));
  CHECK_THAT(folders.refusal(R"("x": {"images": "jpg"})"), has_text("2.jpg cannot be decoded"));
  CHECK_THAT(folders.refusal(R"("x": {"images": "mixed"})"), has_text("2.webp is neither PNG nor JPEG"));
  CHECK_THAT(folders.refusal(R"("x": {"images": "loop"})"), has_text("folders deep"));
  CHECK_THAT(folders.refusal(R"("x": {"masks": "png"})"), has_text("1.png holds colors, not classes"));
  CHECK_THAT(folders.refusal(R"("x": {"classes": "png"})"), has_text("1.png is in no class's subfolder"));
  CHECK_THAT(folders.refusal(R"("x": "png")"), has_text(R"(is a folder; write {"images")"));
}
