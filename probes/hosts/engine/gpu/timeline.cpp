#include "probes/hosts/engine/gpu/timeline.h"

#include <fmt/core.h>

#include <chrono>
#include <set>

#include "probes/hosts/cuda/trap.h"

namespace culprit::probes {
namespace {

constexpr int kHost = 1, kDevice = 2;

bool same_op(const engine::ConfigSite& a, const engine::ConfigSite& b) {
  return a.where == b.where && a.op == b.op && a.module == b.module && a.pass == b.pass &&
         a.replica == b.replica;
}

std::string op_name(const engine::ConfigSite& site) {
  const std::string op = site.op == engine::Symbol() ? "(no op)" : site.op.text();
  return site.pass == engine::Pass::Backward ? op + " backward" : op;
}

Json op_details(const engine::ConfigSite& site) {
  Json details = Json::object();
  if (site.module != engine::Symbol()) details["module"] = site.module.text();
  if (site.where != nullptr) details["pointer"] = site.where->pointer;
  if (site.where != nullptr && site.where->line > 0) details["line"] = site.where->line;
  return details;
}

/// Writes events one by one, since a document of them all would take many times the memory.
class TraceWriter {
 public:
  explicit TraceWriter(std::int64_t origin) : origin_(origin) {}

  void add(const Json& event) {
    text_ += text_.empty() ? "\n" : ",\n";
    text_ += dump(event);
  }

  Json event(std::string_view phase, std::string_view name, int process, std::uint32_t thread,
             std::int64_t time) const {
    return {{"ph", phase},
            {"name", name},
            {"pid", process},
            {"tid", thread},
            {"ts", microseconds(time - origin_)}};
  }

  void add_slice(std::string_view category, std::string_view name, int process, std::uint32_t thread,
                 std::int64_t start, std::int64_t end, const Json& details) {
    Json slice = event("X", name, process, thread, start);
    slice["cat"] = category;
    slice["dur"] = microseconds(end - start);
    if (!details.empty()) slice["args"] = details;
    add(slice);
  }

  void add_title(std::string_view kind, int process, std::uint32_t thread, const std::string& title) {
    add({{"ph", "M"}, {"name", kind}, {"pid", process}, {"tid", thread}, {"args", {{"name", title}}}});
  }

  /// An arrow from a launch to its run.
  void add_flow(std::int64_t launched, const cupti::KernelRun& run) {
    for (Json end : {event("s", "launch", kHost, kHost, launched),
                     event("f", "launch", kDevice, run.stream, run.start)}) {
      end.update({{"cat", "launch"}, {"id", run.correlation}, {"bp", "e"}});
      add(end);
    }
  }

  std::string finish(const Json& metadata) const {
    return fmt::format("{{\"otherData\":{},\"traceEvents\":[{}\n]}}\n", dump(metadata), text_);
  }

 private:
  static double microseconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }
  static std::string dump(const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
  }

  std::int64_t origin_;
  std::string text_;
};

}  // namespace

std::int64_t Timeline::now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Timeline::begin(const engine::ConfigSite& site, std::string_view name, std::int64_t time) {
  const std::scoped_lock lock(mutex_);
  recording_ = launches_.size() < most_launches_;
  if (!recording_) {
    ++left_out_;
    return;
  }
  const engine::Moment& when = site.when;
  const bool new_step = steps_.empty() || when.tick != last_site_.when.tick;
  if (new_step && when.phase < 0) {
    steps_.push_back({"set-up", {}, time});
  } else if (new_step) {
    steps_.push_back(
        {fmt::format("step {}", when.step), {{"epoch", when.epoch}, {"phase", when.phase}}, time});
  }
  if (new_step || !same_op(site, last_site_)) ops_.push_back({op_name(site), op_details(site), time});
  launches_.push_back({std::string(name), {}, time});
  last_site_ = site;
}

void Timeline::end(std::int64_t time) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(recording_, false)) steps_.back().end = ops_.back().end = launches_.back().end = time;
}

void Timeline::on_kernel_launch(std::uint32_t correlation, std::int64_t time) {
  const std::scoped_lock lock(mutex_);
  if (recording_) kernels_.insert_or_assign(correlation, Kernel{ops_.size() - 1, time});
}

void Timeline::on_kernel_run(const cupti::KernelRun& run) {
  const std::scoped_lock lock(mutex_);
  const auto kernel = kernels_.find(run.correlation);
  // After a trap, CUPTI hands over records without times.
  if (kernel != kernels_.end() && run.start > 0 && run.end >= run.start) kernel->second.run = run;
}

void Timeline::lack_kernels(std::string reason) {
  const std::scoped_lock lock(mutex_);
  why_no_kernels_ = std::move(reason);
}

std::string Timeline::to_json() {
  const std::scoped_lock lock(mutex_);
  TraceWriter trace(steps_.empty() ? 0 : steps_.front().start);
  trace.add_title("process_name", kHost, kHost, "culprit");
  for (const auto& [category, spans] : {std::pair("step", &steps_), {"op", &ops_}, {"launch", &launches_}}) {
    for (const Span& span : *spans) {
      trace.add_slice(category, span.name, kHost, kHost, span.start, span.end, span.details);
    }
  }

  std::size_t untimed = 0;
  std::set<std::uint32_t> streams;
  for (const auto& [correlation, kernel] : kernels_) {
    untimed += !kernel.run;
    if (!kernel.run) continue;
    const cupti::KernelRun& run = *kernel.run;
    Json details = ops_[kernel.op].details;
    details["op"] = ops_[kernel.op].name;
    trace.add_slice("kernel", cupti::readable_name(run.kernel), kDevice, run.stream, run.start, run.end,
                    details);
    trace.add_flow(kernel.launched, run);
    streams.insert(run.stream);
  }
  if (!streams.empty()) trace.add_title("process_name", kDevice, 0, "GPU");
  for (const std::uint32_t stream : streams) {
    trace.add_title("thread_name", kDevice, stream, fmt::format("stream {}", stream));
  }

  Json metadata = {{"launches_left_out", left_out_}, {"kernels_without_times", untimed}};
  if (!why_no_kernels_.empty()) metadata["why_no_kernels"] = why_no_kernels_;
  return trace.finish(metadata);
}

}  // namespace culprit::probes
