#include "engine/data/image_folders.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <map>

#include "base/input_error.h"
#include "base/interrupt.h"
#include "base/mapped_file.h"
#include "engine/data/array_column.h"
#include "engine/data/image.h"
#include "engine/data/resample.h"
#include "engine/data/text.h"
#include "kernels/cpu/parallel.h"

namespace culprit::engine {
namespace {

namespace fs = std::filesystem;
using Content = FolderConfig::Content;
using Listing = ImageFolders::Listing;

constexpr int kMaxFolderDepth = 16;
constexpr std::string_view kReadable[] = {".png", ".apng", ".jpg",   ".jpeg", ".jpe", ".jfif",
                                          ".jfi", ".jif",  ".pjpeg", ".pjp",  ".mpo"};
constexpr std::string_view kUnreadable[] = {".avif", ".bmp", ".dib", ".gif",  ".heic", ".heif",
                                            ".j2k",  ".jp2", ".jxl", ".pbm",  ".pgm",  ".pnm",
                                            ".ppm",  ".tga", ".tif", ".tiff", ".webp"};

/// Sorted as torchvision's ImageFolder does, without what file managers and notebooks leave behind.
std::vector<fs::directory_entry> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(entry);
  }
  if (error) throw InputError(fmt::format("cannot read the folder {}: {}", folder.string(), error.message()));
  std::ranges::sort(entries, {}, [](const fs::directory_entry& entry) -> const std::string& {
    return entry.path().native();
  });
  return entries;
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code ignored;
  return entry.is_directory(ignored);
}

void collect(Listing& listing, const fs::path& inner, int depth) {
  if (depth > kMaxFolderDepth) {
    throw InputError(
        fmt::format("{} is more than {} folders deep", (listing.folder / inner).string(), kMaxFolderDepth),
        "remove the link that leads back up");
  }
  for (const fs::directory_entry& entry : entries_of(listing.folder / inner)) {
    if (is_folder(entry)) {
      collect(listing, inner / entry.path().filename(), depth + 1);
      continue;
    }
    if (!entry.path().stem().string().ends_with(listing.suffix)) continue;
    const std::string extension = extension_of(entry.path());
    if (std::ranges::count(kUnreadable, extension) != 0) {
      throw InputError(fmt::format("{} is neither PNG nor JPEG", entry.path().string()),
                       "convert it, or move it out of the folder");
    }
    if (std::ranges::count(kReadable, extension) != 0)
      listing.files.push_back(inner / entry.path().filename());
  }
}

Listing list_images(const ColumnConfig& column) {
  Listing listing{column.file, column.folder->suffix};
  collect(listing, {}, 0);
  if (!listing.files.empty()) return listing;
  throw InputError(
      fmt::format("{} holds no PNG or JPEG file{}", column.file.string(),
                  listing.suffix.empty() ? "" : fmt::format(" whose name ends in `{}`", listing.suffix)));
}

/// What an image and its mask have in common.
std::string sample_name(fs::path file, const std::string& suffix) {
  const std::string name = file.replace_extension();
  return name.substr(0, name.size() - suffix.size());
}

using FilesByName = std::multimap<std::string, fs::path>;

std::string pairing_advice(const FilesByName& files, const std::string& name) {
  for (const char separator : {'_', '-', '.'}) {
    const auto longer = files.lower_bound(name + separator);
    if (longer == files.end() || !longer->first.starts_with(name + separator)) continue;
    return fmt::format(R"(to pair it with {}, add "suffix": "{}")", longer->second.string(),
                       sample_name(longer->second, "").substr(name.size()));
  }
  return "add that file, or remove this one";
}

/// Puts the files in the order of `samples`. Others are left out, so that splits can share a folder of masks.
void pair_with(const Listing& samples, Listing& listing) {
  if (listing.files == samples.files) return;
  FilesByName by_name;
  for (const fs::path& file : listing.files) by_name.emplace(sample_name(file, listing.suffix), file);
  listing.files.clear();
  for (const fs::path& sample : samples.files) {
    const std::string name = sample_name(sample, samples.suffix);
    const auto [first, last] = by_name.equal_range(name);
    if (first == last) {
      throw InputError(fmt::format("{} has no file of the same name in {}",
                                   (samples.folder / sample).string(), listing.folder.string()),
                       pairing_advice(by_name, name));
    }
    if (std::next(first) != last) {
      throw InputError(fmt::format("both {} and {} in {} could go with {}", first->second.string(),
                                   std::next(first)->second.string(), listing.folder.string(),
                                   (samples.folder / sample).string()),
                       "remove one of them");
    }
    listing.files.push_back(first->second);
  }
}

/// Images or masks, decoded batch by batch on all threads.
class ImageColumn : public Column {
 public:
  ImageColumn(Listing listing, FolderConfig options)
      : listing_(std::move(listing)), options_(std::move(options)) {
    const Image first = decode(0);
    std::tie(height_, width_) = options_.resize.value_or(std::pair(first.height, first.width));
  }

  kernels::DType dtype() const override {
    return is_mask() ? kernels::DType::Int64 : kernels::DType::Float32;
  }

  kernels::Dims shape() const override {
    kernels::Dims shape{static_cast<std::int64_t>(listing_.files.size()), height_, width_};
    if (!is_mask()) shape.insert(1, options_.channels);
    return shape;
  }

  void read(std::span<const std::int64_t> samples, std::byte* out) const override {
    const std::size_t size = shape().product() / listing_.files.size() * kernels::size_of(dtype());
    const std::atomic<bool>* const interrupt = interrupt_flag;  // Other threads have none.
    std::vector<std::exception_ptr> errors(samples.size());
    const auto read_share = [&](std::int64_t next, std::int64_t last) {
      try {
        for (; next < last && (interrupt == nullptr || !*interrupt); ++next)
          read_sample(samples[next], out + next * size);
      } catch (...) {
        errors[next] = std::current_exception();
      }
    };
    kernels::cpu::parallel_for(std::ssize(samples), static_cast<std::int64_t>(size), read_share);
    check_interrupt();
    for (const std::exception_ptr& error : errors) {
      if (error) std::rethrow_exception(error);
    }
  }

  std::string locate(std::int64_t sample, const kernels::Dims& /*position*/) const override {
    return path_of(sample);
  }

 private:
  bool is_mask() const { return options_.content == Content::Masks; }
  std::string path_of(std::int64_t sample) const { return listing_.folder / listing_.files.at(sample); }

  void read_sample(std::int64_t sample, std::byte* out) const {
    const Image image = decode(sample);
    if (!options_.resize) check_size(sample, image);
    if (is_mask()) {
      resample_indices(image, height_, width_, reinterpret_cast<std::int64_t*>(out));
    } else {
      resample_colors(image, options_.channels, height_, width_, reinterpret_cast<float*>(out));
    }
  }

  Image decode(std::int64_t sample) const {
    const std::string file = path_of(sample);
    Image image = decode_image(file, map_file(file).view, is_mask() ? Pixels::Indices : Pixels::Colors);
    for (std::size_t i = 0; is_mask() && image.channels == 3 && i < image.values.size(); i += 3) {
      const std::uint16_t* color = &image.values[i];
      if (color[0] == color[1] && color[1] == color[2]) continue;
      throw InputError(
          fmt::format("{} holds colors, not classes: the pixel in row {}, column {} is ({}, {}, {})", file,
                      i / 3 / image.width, i / 3 % image.width, color[0], color[1], color[2]),
          "save masks as gray or palette PNGs, with one value for each class");
    }
    return image;
  }

  void check_size(std::int64_t sample, const Image& image) const {
    if (image.height == height_ && image.width == width_) return;
    throw InputError(fmt::format("{} is {} high and {} wide, but {} is {} by {}", path_of(sample),
                                 image.height, image.width, path_of(0), height_, width_),
                     fmt::format(R"(add "resize": [{}, {}] to the column)", height_, width_));
  }

  Listing listing_;
  FolderConfig options_;
  int height_ = 0, width_ = 0;
};

/// The index of each image's subfolder.
class ClassColumn : public ArrayColumn {
 public:
  ClassColumn(Listing listing, const std::vector<std::string>& classes)
      : ArrayColumn(labels_of(listing, classes)), listing_(std::move(listing)) {}

  std::string locate(std::int64_t sample, const kernels::Dims& /*position*/) const override {
    return listing_.folder / listing_.files.at(sample);
  }

 private:
  static HostArray labels_of(const Listing& listing, const std::vector<std::string>& classes) {
    const auto labels = std::make_shared<std::vector<std::int64_t>>();
    for (const fs::path& file : listing.files) {
      if (!file.has_parent_path()) {
        throw InputError(fmt::format("{} is in no class's subfolder", (listing.folder / file).string()),
                         "move it into the subfolder of its class");
      }
      labels->push_back(std::ranges::lower_bound(classes, file.begin()->string()) - classes.begin());
    }
    return {kernels::DType::Int64,
            {static_cast<std::int64_t>(labels->size())},
            reinterpret_cast<const std::byte*>(labels->data()),
            labels};
  }

  Listing listing_;
};

}  // namespace

std::unique_ptr<Column> ImageFolders::open(const ColumnConfig& column) {
  const bool is_listed =
      samples_ && samples_->folder == column.file && samples_->suffix == column.folder->suffix;
  Listing listing = is_listed ? *samples_ : list_images(column);
  if (!samples_) samples_ = listing;
  pair_with(*samples_, listing);
  if (column.folder->content != Content::Classes)
    return std::make_unique<ImageColumn>(std::move(listing), *column.folder);

  Classes classes{column.name, column.file};
  for (const fs::directory_entry& entry : entries_of(column.file)) {
    if (is_folder(entry)) classes.names.push_back(entry.path().filename());
  }
  check_against_other_splits(classes);
  return std::make_unique<ClassColumn>(std::move(listing), classes.names);
}

void ImageFolders::check_against_other_splits(const Classes& classes) {
  const auto first = std::ranges::find(classes_, classes.column, &Classes::column);
  if (first == classes_.end()) return classes_.push_back(classes);
  const auto require_all = [](const Classes& wanted, const Classes& found) {
    for (const std::string& name : wanted.names) {
      if (std::ranges::binary_search(found.names, name)) continue;
      throw InputError(
          fmt::format(
              "the splits' class folders differ: {} has `{}` and {} does not, so their labels would disagree",
              wanted.folder.string(), name, found.folder.string()),
          "give every split the same subfolders; an empty one will do");
    }
  };
  require_all(*first, classes);
  require_all(classes, *first);
}

}  // namespace culprit::engine
