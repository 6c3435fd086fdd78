#include "engine/data/image.h"

#include <fmt/core.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "engine/config/input_error.h"

namespace culprit::engine {
namespace {

constexpr std::int64_t kMaxPixels = std::int64_t{1} << 28;

[[noreturn]] void refuse_image(const std::string& name, std::string_view cause) {
  throw InputError(fmt::format("{} cannot be decoded: {}", name, cause), "replace or remove the file");
}

void check_size(const std::string& name, std::int64_t height, std::int64_t width) {
  if (height * width <= kMaxPixels) return;
  refuse_image(
      name, fmt::format("it claims {} by {} pixels, and the limit is {} in all", height, width, kMaxPixels));
}

/// Uninitialised, so that a header that lies about the size costs no memory.
std::unique_ptr<unsigned char[]> room_for(std::size_t bytes) {
  return std::make_unique_for_overwrite<unsigned char[]>(bytes);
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
    pixels == Pixels::Colors ? png_set_expand(png_) : png_set_packing(png_);
    png_set_strip_alpha(png_);
    png_set_swap(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image.channels = png_get_channels(png_, info_);

    const std::size_t row_bytes = png_get_rowbytes(png_, info_), size = row_bytes * image.height;
    const auto bytes = room_for(size);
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

Image decode_jpeg(const std::string& name, std::string_view content) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  if (!decoder) throw std::bad_alloc();
  // Cameras write much that earns a warning and still decodes. Running out of data is the exception.
  const auto check = [&](int status) {
    const std::string_view cause = status == 0 ? "" : tjGetErrorStr2(decoder.get());
    const bool ends_early = cause.find("remature end") != cause.npos;
    if (status != 0 && (ends_early || tjGetErrorCode(decoder.get()) == TJERR_FATAL))
      refuse_image(name, cause);
  };
  const auto* const data = reinterpret_cast<const unsigned char*>(content.data());
  Image image;
  int subsampling = 0, space = 0;
  check(tjDecompressHeader3(decoder.get(), data, content.size(), &image.width, &image.height, &subsampling,
                            &space));
  if (image.width == 0) refuse_image(name, "it holds no picture");
  check_size(name, image.height, image.width);
  // Each block of 64 pixels takes at least a bit. The decoder would fill in all that is missing before it
  // complained.
  if (std::size_t{1} * image.height * image.width / 64 / 8 > content.size()) {
    refuse_image(name, fmt::format("it is too short for the {} by {} pixels that it claims", image.height,
                                   image.width));
  }

  const TJPF format = space == TJCS_GRAY                         ? TJPF_GRAY
                      : space == TJCS_CMYK || space == TJCS_YCCK ? TJPF_CMYK
                                                                 : TJPF_RGB;
  const std::size_t size = std::size_t{1} * image.height * image.width * tjPixelSize[format];
  const auto bytes = room_for(size);
  check(tjDecompress2(decoder.get(), data, content.size(), bytes.get(), 0, 0, 0, format,
                      TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  image.channels = std::min(tjPixelSize[format], 3);
  if (format != TJPF_CMYK) {
    image.values.assign(&bytes[0], &bytes[size]);
    return image;
  }
  for (std::size_t i = 0; i < size; ++i) {  // JPEG stores inks inverted.
    if (i % 4 != 3) image.values.push_back((bytes[i] * bytes[i | 3] + 127) / 255);
  }
  return image;
}

}  // namespace

Image decode_image(const std::string& name, std::string_view content, Pixels pixels) {
  if (content.starts_with("\x89PNG")) return PngDecoder(name, content).decode(pixels);
  if (content.starts_with("\xFF\xD8")) return decode_jpeg(name, content);
  refuse_image(name, content.empty() ? "it is empty" : "it is neither PNG nor JPEG");
}

}  // namespace culprit::engine
