#include "engine/data/safetensors.h"
#include "tests/engine/data/columns.h"

using namespace culprit;
using namespace culprit::engine;
using namespace culprit::testing;
using namespace std::string_literals;
using culprit::kernels::Dims;
using culprit::kernels::DType;

namespace {

std::string npy(const std::string& type, const std::string& shape, const std::string& values) {
  const std::string header = "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + values;
}

std::string safetensors(const std::string& header, const std::string& values) {
  return static_cast<char>(header.size()) + std::string(7, '\0') + header + values;
}

std::string with_flipped_byte(std::string bytes, std::size_t at) {
  bytes.at(at) ^= 1;
  return bytes;
}

}  // namespace

TEST_CASE("every array format gives the same values") {
  const auto [path, dtype] = GENERATE(table<std::string, DType>({{"float32.npy", DType::Float32},
                                                                 {"big_endian.npy", DType::Float64},
                                                                 {"fortran.npy", DType::Int64},
                                                                 {"stored.npz#x", DType::Float32},
                                                                 {"stored.npz#y", DType::Int64},
                                                                 {"deflated.npz", DType::Int64},
                                                                 {"zip64_stored.npz#x", DType::Float32},
                                                                 {"zip64_deflated.npz#x", DType::Float32},
                                                                 {"repeated.npz#x", DType::Float32},
                                                                 {"repeated.npz#y", DType::Float32},
                                                                 {"two.safetensors#x", DType::Float32},
                                                                 {"two.safetensors#y", DType::Int64},
                                                                 {"int32.idx", DType::Int32},
                                                                 {"int32.idx.gz", DType::Int32}}));
  CAPTURE(path);
  const auto column = open_path(kFormats, path);
  std::vector<double> expected(24);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(column->dtype() == dtype);
  CHECK(column->shape() == Dims{2, 3, 4});
  CHECK(values_of(*column) == expected);
}

TEST_CASE("narrow types keep their values") {
  const Scratch scratch;
  const auto read = [&](const std::string& type, const std::string& values) {
    scratch.write("données #1.npy", npy(type, "(2,)", values));
    return values_of(*open_path(scratch.folder(), "données #1.npy"));
  };
  CHECK(read("'|i1'", "\xFF\x7F") == std::vector<double>{-1, 127});
  CHECK(read("'|b1'", "\0\xFF"s) == std::vector<double>{0, 1});
  CHECK(read("'>f2'", "\x3C\0\xC0\0"s) == std::vector<double>{0x3C00, 0xC000});
}

TEST_CASE("a shape written by Python 2 is read") {
  const Scratch scratch;
  scratch.write("old.npy", npy("'|u1'", "(2L, 3L)", "123456"));
  CHECK(open_path(scratch.folder(), "old.npy")->shape() == Dims{2, 3});
}

TEST_CASE("a flipped bit among an archive's values is refused") {
  const std::string name = GENERATE("zip64_stored.npz", "zip64_deflated.npz"), whole = sample_file(name);
  const Scratch scratch;
  // The last member ends where the directory starts.
  scratch.write("a.npz", with_flipped_byte(whole, whole.find("PK\1\2") - 10));
  CHECK_THAT(complaint([&] { open_path(scratch.folder(), "a.npz#x"); }), has_text("a.npz#x is"));
  CHECK(values_of(*open_path(scratch.folder(), "a.npz#first"))[23] == -23);
}

TEST_CASE("plain files are used in place, and safetensors survive a round trip") {
  const SharedBytes file = map_file(kFormats / "two.safetensors");
  const auto arrays = read_safetensors("two", file);
  const auto* const start = reinterpret_cast<const std::byte*>(file.view.data());
  CHECK((arrays.at("x").data > start && arrays.at("x").data < start + file.view.size()));

  const Scratch scratch;
  write_safetensors(scratch.folder() / "copy.safetensors", arrays);
  CHECK(values_of(*open_path(scratch.folder(), "copy.safetensors#y")) ==
        values_of(*column_of(arrays.at("y"))));
  CHECK_THAT(complaint([&] { write_safetensors("/dev/full", arrays); }), has_text("No space left"));
}

TEST_CASE("a file cut short at any byte is refused by name") {
  const auto [name, key] = GENERATE(table<std::string, std::string>({{"float32.npy", ""},
                                                                     {"stored.npz", "#y"},
                                                                     {"deflated.npz", ""},
                                                                     {"two.safetensors", "#x"},
                                                                     {"int32.idx", ""},
                                                                     {"int32.idx.gz", ""}}));
  const Scratch scratch;
  const std::string whole = sample_file(name), path = name + key;
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CAPTURE(name, size);
    scratch.write(name, whole.substr(0, size));
    REQUIRE_THAT(complaint([&] { open_path(scratch.folder(), path); }), has_text(name));
  }
}

TEST_CASE("a file that lies, or is something else, is refused with the cause") {
  const auto [name, content, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"a.npy", npy("'<f4'", "(1000000000000,)", "1234"),
       "promises float32 [1000000000000] in 4000000000000 bytes, but there are 4"},
      {"a.npy", npy("'<f4'", "(1,)", "12345678"), "longer than it says"},
      {"a.npy", npy("'<f4'", "(4294967296, 4294967296)", ""), "impossible shape"},
      {"a.npy", npy("'<f4'", "(-1,)", ""), "no valid type, order and shape"},
      {"a.npy", npy("'<f4'", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", "1234"), "has 9 axes"},
      {"a.npy", npy("'<f4'", "()", "1234"), "has no samples"},
      {"a.npy", npy("'<f4'", "(0, 3)", ""), "has no samples"},
      {"a.npy", npy("'|O'", "(1,)", ""), "object (pickled)"},
      {"a.npy", npy("'<c8'", "(1,)", ""), "complex64"},
      {"a.npy", npy("[('a', '<f4')]", "(1,)", ""), "named fields"},
      {"a.npy", npy("'<u8'", "(1,)", std::string(8, '\xFF')), "too large for int64"},
      {"a.npy", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"a.npz", sample_file("stored.npz"),
       "holds several arrays: name one after a `#`; choose from `x`, `y`"},
      {"a.idx.gz", with_flipped_byte(sample_file("int32.idx.gz"), 40), "a.idx.gz is"},
      {"a.safetensors",
       safetensors(R"({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 4]}})", "1234"),
       "promises float32 [2]"},
      {"a.safetensors",
       safetensors(R"({"a": {"dtype": "F32", "shape": [1], "data_offsets": [4, 0]}})", "1234"), "no range"},
      {"a.safetensors",
       safetensors(R"({"a": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},)"
                   R"("b": {"dtype": "U8", "shape": [2], "data_offsets": [1, 3]}})",
                   "123"),
       "overlap"},
      {"a.safetensors", safetensors(R"({"a": 1})", ""), "is damaged"},
      {"a.safetensors", sample_file("stored.npz"), "written by torch.save"},
      {"a.pt", sample_file("stored.npz"), "save it as .npy"},
  }));
  const Scratch scratch;
  scratch.write(name, content);
  CHECK_THAT(complaint([&, &path = name] { open_path(scratch.folder(), path); }), has_text(cause));
}

TEST_CASE("an archive that claims more than memory is refused before it is unpacked") {
  CHECK_THAT(complaint([] { open_path(kFormats, "huge.idx.gz"); }), has_text("needs 256.0 TiB of memory"));
}

TEST_CASE("columns of unequal length are refused at the second") {
  const Scratch scratch;
  scratch.write("x.npy", npy("'|u1'", "(3,)", "123"));
  scratch.write("y.npy", npy("'|u1'", "(2,)", "12"));
  const InputError error = refusal_of([&] { open_split(scratch.folder(), R"("x": "x.npy", "y": "y.npy")"); });
  CHECK_THAT(error.what(), has_text("y.npy) has 2 samples, but `x`"));
  CHECK(error.where->pointer == "/data/train/columns/y");
}
