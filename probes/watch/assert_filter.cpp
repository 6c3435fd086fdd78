#include "probes/watch/assert_filter.h"

#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <system_error>

namespace culprit::probes::watch {
namespace {

constexpr std::size_t kChunk = 1 << 16;

/// Waits for our end and then copies what the program writes, which would otherwise give it SIGPIPE.
constexpr const char* kSuccessor =
    "trap '' HUP INT QUIT TERM USR1 USR2; read _; exec cat <&1 >&2 2>/dev/null";

/// The end that we read, then the end that the program writes.
std::array<int, 2> open_channel() {
  std::array<int, 2> ends{};
  winsize size{};
  termios mode{};
  const bool is_terminal =
      tcgetattr(STDERR_FILENO, &mode) == 0 && ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0;
  mode.c_oflag &= ~OPOST;  // The real terminal does that.
  if ((is_terminal ? openpty(&ends[0], &ends[1], nullptr, &mode, &size) : pipe(ends.data())) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot capture the program's standard error");
  }
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  return ends;
}

void pass_on(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

AssertFilter::AssertFilter() {
  const auto [output, input] = open_channel();
  output_ = output;
  input_ = input;
  successor_.emplace(std::vector<std::string>{"/bin/sh", "-c", kSuccessor}, std::map<int, int>{{1, output_}});
}

AssertFilter::~AssertFilter() {
  pass_on(unfinished_);
  close(input_);
  close(output_);
}

void AssertFilter::pump() {
  const std::size_t kept = unfinished_.size();
  unfinished_.resize(kept + kChunk);
  std::size_t size = kept;
  for (pollfd ready{output_, POLLIN}; poll(&ready, 1, 0) > 0;) {
    const ssize_t count = read(output_, &unfinished_[size], unfinished_.size() - size);
    if (count <= 0) break;
    size += count;
  }

  std::string_view rest(unfinished_.data(), size);
  for (std::size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
    if (!asserts_.add(rest.substr(0, end))) pass_on(rest.substr(0, end + 1));
  }
  // A progress bar that never rests ends its frames with a carriage return.
  const std::size_t due = size == kept || rest.size() > kChunk ? rest.size() : rest.rfind('\r') + 1;
  pass_on(rest.substr(0, due));
  unfinished_ = std::string(rest.substr(due));
}

}  // namespace culprit::probes::watch
