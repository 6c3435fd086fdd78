#include "cli/console/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/input_error.h"

namespace culprit::cli {
namespace {

std::FILE* file_of(Stream stream) { return stream == Stream::Out ? stdout : stderr; }

}  // namespace

void write(Stream stream, std::string_view text) {
  std::FILE* file = file_of(stream);
  const bool written =
      std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
  if (written || stream == Stream::Err || errno == EPIPE) return;
  throw InputError("cannot write to standard output: " + std::generic_category().message(errno));
}

bool is_terminal(Stream stream) {
  return isatty(fileno(file_of(stream))) != 0 && environment_variable("TERM") != "dumb";
}

bool wants_color(Stream stream) {
  const std::string_view force = environment_variable("CLICOLOR_FORCE");
  return environment_variable("NO_COLOR").empty() &&
         (is_terminal(stream) || (!force.empty() && force != "0"));
}

int terminal_width(Stream stream) {
  winsize size{};
  return ioctl(fileno(file_of(stream)), TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

std::string_view environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace culprit::cli
