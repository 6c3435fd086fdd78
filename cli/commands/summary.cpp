#include "probes/hosts/engine/summary.h"

#include <fmt/core.h>

#include "cli/console/log.h"
#include "cli/report/printable.h"
#include "cli/run/run_configs.h"
#include "kernels/bytes.h"

namespace culprit::cli {
namespace {

using kernels::format_bytes;

/// The last cell is aligned to the right.
using Row = std::vector<std::string>;

std::string table(const std::vector<Row>& rows) {
  std::vector<int> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      line += i + 1 == row.size() ? padding + printable(row[i]) : printable(row[i]) + padding + "  ";
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

/// "25,557,032"
std::string grouped(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

Row row_of(const probes::LayerSummary& layer) {
  std::string outputs;
  for (const kernels::Dims& shape : layer.outputs)
    outputs += (outputs.empty() ? "" : ", ") + to_string(shape);
  return {std::string(2 * std::max(layer.depth, 0), ' ') + layer.module,
          layer.type + (layer.calls > 1 ? fmt::format(" ({} calls)", layer.calls) : ""), outputs,
          layer.parameters > 0 ? grouped(layer.parameters) : ""};
}

std::string render(const probes::Summary& summary) {
  std::vector<Row> layers{{"Layer", "Type", "Output", "Parameters"}};
  for (const probes::LayerSummary& layer : summary.layers) layers.push_back(row_of(layer));
  return fmt::format("{}\n{} parameters, {} of them trainable\n\nOne step of {}, with a batch of {}:\n{}",
                     table(layers), grouped(summary.parameters), grouped(summary.trainable),
                     printable(summary.phase), summary.batch_size,
                     table({{"  Parameters and buffers", format_bytes(summary.state)},
                            {"  Gradients", format_bytes(summary.gradients)},
                            {"  Saved for backward", format_bytes(summary.saved_for_backward)},
                            {"  Peak of all tensors", format_bytes(summary.peak)}}));
}

class Summarize : public Command {
  Usage usage() override {
    return {"summary",
            "List each layer's output shape and parameters, and a step's memory",
            {"culprit summary model.json"},
            {{"CONFIG", &file_, "Its first step is run, with shapes only"}}};
  }

  int run() override {
    return with_config(file_, [](const engine::Config& config) {
      const probes::Summary summary = probes::summarize(config, *kernels::make_cpu_backend());
      write(Stream::Out, render(summary));
      if (summary.refusal.empty()) return kExitClean;
      log_error("the step ended early, so this is only a part of it: " + summary.refusal,
                "`culprit check` names the cause");
      return kExitFindings;
    });
  }

  std::string file_;
};

}  // namespace

std::unique_ptr<Command> make_summary_command() { return std::make_unique<Summarize>(); }

}  // namespace culprit::cli
