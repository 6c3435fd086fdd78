#include "cli/console/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "cli/console/console.h"
#include "cli/report/printable.h"
#include "probes/core/secrets.h"

namespace culprit::cli {
namespace {

std::string fit_to_log(std::string_view text) { return printable(probes::mask_secrets(text)); }

void log(spdlog::level::level_enum level, const std::string& text) {
  static spdlog::logger logger = [] {
    const auto color = wants_color(Stream::Err) ? spdlog::color_mode::always : spdlog::color_mode::never;
    spdlog::logger made("culprit", std::make_shared<spdlog::sinks::stderr_color_sink_mt>(color));
    made.set_pattern("%n: %^%l%$: %v");
    return made;
  }();
  logger.log(level, spdlog::string_view_t(text));
}

}  // namespace

void log_error(std::string_view message, std::string_view help) {
  log(spdlog::level::err, fit_to_log(message) + (help.empty() ? "" : "\n  = help: " + fit_to_log(help)));
}

void log_warning(std::string_view message) { log(spdlog::level::warn, fit_to_log(message)); }

void log_info(std::string_view message) { log(spdlog::level::info, fit_to_log(message)); }

}  // namespace culprit::cli
