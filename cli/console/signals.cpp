#include "cli/console/signals.h"

#include <chrono>
#include <csignal>
#include <initializer_list>

namespace culprit::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> interrupted = false;
std::atomic<Clock::time_point> interrupted_at;

/// `timeout` and CI runners signal both the process and its group, which is one request and not two.
constexpr auto kSameRequest = std::chrono::milliseconds(500);

void on_interrupt(int signal) {
  if (!interrupted) {
    interrupted_at = Clock::now();
    interrupted = true;
  } else if (Clock::now() - interrupted_at.load() > kSameRequest) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

void handle(std::initializer_list<int> signals, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int signal : signals) sigaction(signal, &action, nullptr);
}

}  // namespace

const std::atomic<bool>& catch_interrupts() {
  handle({SIGINT, SIGTERM}, on_interrupt);
  return interrupted;
}

void report_failed_writes_as_errors() {
  handle({SIGPIPE, SIGXFSZ}, [](int) {});
}

}  // namespace culprit::cli
