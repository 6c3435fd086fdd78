#include "engine/data/image.h"

#include <fmt/core.h>
#include <png.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>

// libjpeg's headers need <cstdio> before them.
#include <jerror.h>
#include <jpeglib.h>

#include "base/input_error.h"

namespace culprit::engine {
namespace {

constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;
constexpr int kMaxJpegScans = 500;

[[noreturn]] void refuse_image(const std::string& name, std::string_view cause) {
  throw InputError(fmt::format("{} cannot be decoded: {}", name, cause), "replace or remove the file");
}

void check_size(const std::string& name, std::int64_t height, std::int64_t width) {
  if (height * width <= kMaxPixels) return;
  refuse_image(
      name, fmt::format("it claims {} by {} pixels, and the limit is {} in all", height, width, kMaxPixels));
}

class PngDecoder {
 public:
  PngDecoder(const std::string& name, std::string_view content)
      : name_(name),
        rest_(content),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, const char*) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, supply);
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image decode(Pixels pixels) {
    png_read_info(png_, info_);
    Image image{static_cast<int>(png_get_image_height(png_, info_)),
                static_cast<int>(png_get_image_width(png_, info_))};
    check_size(name_, image.height, image.width);
    // Pillow stretches grays of 2 and 4 bits to 0..255, but leaves those of 1 bit as 0 and 1.
    const bool is_gray = png_get_color_type(png_, info_) == PNG_COLOR_TYPE_GRAY;
    if (pixels == Pixels::Colors || (is_gray && png_get_bit_depth(png_, info_) > 1)) {
      png_set_expand(png_);
    } else {
      png_set_packing(png_);
    }
    png_set_strip_alpha(png_);
    png_set_swap(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image.channels = png_get_channels(png_, info_);

    const std::size_t row_bytes = png_get_rowbytes(png_, info_), size = row_bytes * image.height;
    // Uninitialised, so that a header that lies about the size costs no memory. A missing row is an error.
    const auto bytes = std::make_unique_for_overwrite<unsigned char[]>(size);
    for (int row = 0; row < passes * image.height; ++row)
      png_read_row(png_, &bytes[row % image.height * row_bytes], nullptr);
    if (png_get_bit_depth(png_, info_) == 16) {
      image.white = 65535;
      image.values.resize(size / 2);
      std::memcpy(image.values.data(), bytes.get(), size);
    } else {
      image.values.assign(&bytes[0], &bytes[size]);
    }
    return image;
  }

 private:
  // libpng asks only that this does not return.
  static void fail(png_structp png, const char* cause) {
    refuse_image(static_cast<PngDecoder*>(png_get_error_ptr(png))->name_, cause);
  }

  static void supply(png_structp png, png_bytep out, std::size_t size) {
    std::string_view& rest = static_cast<PngDecoder*>(png_get_io_ptr(png))->rest_;
    if (size > rest.size()) png_error(png, "it is cut short");
    std::memcpy(out, rest.data(), size);
    rest.remove_prefix(size);
  }

  const std::string& name_;
  std::string_view rest_;
  png_structp png_;
  png_infop info_;
};

/// Accepts what Pillow does: a warning is passed over, unless it says that the file ends before its last row.
class JpegDecoder {
 public:
  JpegDecoder(const std::string& name, std::string_view content) : name_(name), content_(content) {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    errors_.emit_message = warn;
    jpeg_.client_data = this;
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Image decode() {
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(content_.data()), content_.size());
    jpeg_read_header(&jpeg_, /*require_image=*/TRUE);
    Image image{static_cast<int>(jpeg_.image_height), static_cast<int>(jpeg_.image_width)};
    check_header(image);
    image.channels = std::min(jpeg_.num_components, 3);

    jpeg_start_decompress(&jpeg_);
    image.values.reserve(std::size_t{1} * image.height * image.width * image.channels);
    std::vector<JSAMPLE> row(std::size_t{1} * image.width * jpeg_.output_components);
    for (JSAMPROW start = row.data(); jpeg_.output_scanline < jpeg_.output_height;) {
      jpeg_read_scanlines(&jpeg_, &start, 1);
      append(row, image.values);
    }
    has_all_rows_ = true;
    jpeg_finish_decompress(&jpeg_);
    return image;
  }

 private:
  void check_header(const Image& image) const {
    if (jpeg_.out_color_space == JCS_UNKNOWN)
      refuse_image(name_, fmt::format("it has {} channels", jpeg_.num_components));
    check_size(name_, image.height, image.width);
    // Each block of 64 pixels takes at least a bit. The decoder would fill in all that is missing.
    if (std::size_t{1} * image.height * image.width / 64 / 8 > content_.size()) {
      refuse_image(name_, fmt::format("it is too short for the {} by {} pixels that it claims", image.height,
                                      image.width));
    }
  }

  void append(const std::vector<JSAMPLE>& row, std::vector<std::uint16_t>& values) const {
    if (jpeg_.out_color_space != JCS_CMYK) {
      values.insert(values.end(), row.begin(), row.end());
      return;
    }
    for (std::size_t i = 0; i < row.size(); ++i) {  // JPEG stores inks inverted.
      if (i % 4 != 3) values.push_back((row[i] * row[i | 3] + 127) / 255);
    }
  }

  static const JpegDecoder& owner_of(j_common_ptr jpeg) {
    return *static_cast<JpegDecoder*>(jpeg->client_data);
  }

  // libjpeg asks only that this does not return.
  static void fail(j_common_ptr jpeg) {
    char cause[JMSG_LENGTH_MAX] = {};
    jpeg->err->format_message(jpeg, cause);
    refuse_image(owner_of(jpeg).name_, cause);
  }

  static void warn(j_common_ptr jpeg, int /*level*/) {
    const JpegDecoder& decoder = owner_of(jpeg);
    if (jpeg->err->msg_code == JWRN_JPEG_EOF && !decoder.has_all_rows_)
      refuse_image(decoder.name_, "it is cut short");
  }

  // A scan of a few bytes costs a pass over the whole picture.
  static void limit_scans(j_common_ptr jpeg) {
    const JpegDecoder& decoder = owner_of(jpeg);
    if (decoder.jpeg_.input_scan_number > kMaxJpegScans)
      refuse_image(decoder.name_, fmt::format("it has more than {} scans", kMaxJpegScans));
  }

  const std::string& name_;
  std::string_view content_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = limit_scans};
  jpeg_decompress_struct jpeg_{};
  bool has_all_rows_ = false;
};

}  // namespace

Image decode_image(const std::string& name, std::string_view content, Pixels pixels) {
  if (content.starts_with("\x89PNG")) return PngDecoder(name, content).decode(pixels);
  if (content.starts_with("\xFF\xD8")) return JpegDecoder(name, content).decode();
  refuse_image(name, content.empty() ? "it is empty" : "it is neither PNG nor JPEG");
}

}  // namespace culprit::engine
