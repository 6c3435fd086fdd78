#include "probes/hosts/engine/gpu/probed_backend.h"

#include <fmt/core.h>

#include <cstdio>
#include <sstream>

#include "base/input_error.h"
#include "engine/tensor/context.h"
#include "engine/tensor/launch.h"
#include "kernels/device_fault.h"
#include "probes/hosts/cuda/assert_text.h"
#include "probes/hosts/cuda/trap.h"
#include "probes/hosts/engine/gpu/stderr_tap.h"
#include "probes/hosts/engine/gpu/timeline.h"

namespace culprit::probes {
namespace {

engine::ConfigSite current_site() {
  return engine::current_context != nullptr ? engine::context().site : engine::ConfigSite();
}

/// Notes which line launched each kernel, and keeps what the driver says of a trap.
class Witness final : public cupti::Listener {
 public:
  Witness(ProbeStatus initial, Timeline* timeline) : status(std::move(initial)), timeline_(timeline) {}

  std::any on_launch(std::uint32_t correlation) override {
    if (timeline_ != nullptr) timeline_->on_kernel_launch(correlation, Timeline::now());
    return current_site();
  }

  /// The engine checks bounds itself, as the adapter does, so its graphs need no wait either.
  cupti::Launcher find_launcher() override { return {.has_adapter = true}; }

  void before_wait() override { tap_.start(); }
  void after_wait() override {
    std::istringstream text(tap_.stop());
    for (std::string line; std::getline(text, line);) {
      if (!printed.add(line)) std::fprintf(stderr, "%s\n", line.c_str());
    }
  }

  void on_trap(cupti::Trap found) override { trap = std::move(found); }
  void on_lost(const std::string& reason) override {
    status = {false, reason + "; the engine waited at each range check itself"};
    if (timeline_ != nullptr) timeline_->lack_kernels(reason);
  }
  void on_kernel_run(const cupti::KernelRun& run) override { timeline_->on_kernel_run(run); }

  ProbeStatus status;
  std::optional<cupti::Trap> trap;
  cupti::AssertSummary printed;

 private:
  Timeline* timeline_;
  StderrTap tap_;
};

/// A stretch of the timeline, if there is one.
class Span {
 public:
  Span(Timeline* timeline, std::string_view name) : timeline_(timeline) {
    if (timeline_ != nullptr) timeline_->begin(current_site(), name, Timeline::now());
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (timeline_ != nullptr) timeline_->end(Timeline::now());
  }

 private:
  Timeline* timeline_;
};

class Probed final : public ProbedBackend {
 public:
  Probed(std::unique_ptr<kernels::Backend> cpu, const std::string& why, Timeline* timeline)
      : timeline_(timeline), witness_({false, why}, timeline), inner_(std::move(cpu)) {}

  Probed(const GpuProbeOptions& options, Timeline* timeline) : timeline_(timeline), witness_({}, timeline) {
    const kernels::CudaModule& module = kernels::cuda_module();
    if (options.cupti) {
      subscribe(options.sync);
    } else {
      witness_.on_lost("it was not among --probes");
    }
    waits_itself_ = options.sync == cupti::Sync::All && !subscription_;
    const bool names_each_launch = options.sync == cupti::Sync::All || timeline != nullptr;
    inner_ = module.make_backend(
        {.tf32 = options.tf32, .wait_after_launch = waits_itself_, .graphs = !names_each_launch});
  }

  /// A launch that threw has left the engine holding buffers of this backend.
  ~Probed() override { engine::abandon_launch(); }

  ProbeStatus cupti_status() const override { return witness_.status; }
  bool has_trapped() const override { return trapped_; }

  void flush() override {
    if (!subscription_) return;
    try {
      if (!trapped_) wait();
      subscription_->flush();
    } catch (const std::runtime_error& error) {
      if (timeline_ != nullptr) timeline_->lack_kernels(error.what());
    }
  }

  kernels::BackendInfo info() const override { return inner_->info(); }
  bool is_host() const override { return inner_->is_host(); }

  void* allocate(std::size_t bytes) override {
    return catching_traps([&] { return inner_->allocate(bytes); });
  }
  void release(void* memory, std::size_t bytes) noexcept override { inner_->release(memory, bytes); }
  std::size_t reserve_bytes(const kernels::RnnLayer& layer) override {
    return catching_traps([&] { return inner_->reserve_bytes(layer); });
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    const Span span(timeline_, "upload");
    catching_traps([&] { inner_->upload(to, from, bytes); });
  }
  void upload_from(void* to, std::size_t bytes, const std::function<void(std::byte*)>& write) override {
    const Span span(timeline_, "upload");
    catching_traps([&] { inner_->upload_from(to, bytes, write); });
  }
  void download(void* to, const void* from, std::size_t bytes) override {
    const Span span(timeline_, "download");
    catching_traps([&] { inner_->download(to, from, bytes); });
  }

  void launch(const kernels::Kernel& kernel) override {
    const Span span(timeline_, kernel_name(kernel));
    try {
      catching_traps([&] { inner_->launch(kernel); }, waits_itself_ ? &kernel_name(kernel) : nullptr);
      if (timeline_ != nullptr && inner_->is_host()) inner_->wait();  // The span is all that times it.
    } catch (const std::bad_alloc& error) {
      if (inner_->is_host()) throw;
      const engine::ConfigSite site = current_site();
      throw InputError(fmt::format("{} (working space for {})", error.what(),
                                   site.op == engine::Symbol() ? kernel_name(kernel) : site.op.text()),
                       "use a smaller batch or a smaller layer",
                       site.where != nullptr ? std::optional(*site.where) : std::nullopt);
    }
  }

  void wait() override {
    catching_traps([&] { inner_->wait(); });
  }

  std::optional<kernels::RangeViolation> take_range_violation() override {
    const Span span(timeline_, "read the range check");
    return catching_traps([&] { return inner_->take_range_violation(); });
  }
  bool take_non_finite_flag() override {
    const Span span(timeline_, "read the flags");
    return catching_traps([&] { return inner_->take_non_finite_flag(); });
  }
  std::vector<kernels::Fallback> take_fallbacks() override { return inner_->take_fallbacks(); }

 private:
  void subscribe(cupti::Sync sync) {
    try {
      subscription_ = cupti::subscribe(witness_, sync);
      if (timeline_ != nullptr) subscription_->record_kernel_runs();
    } catch (const cupti::Unavailable& error) {
      if (!subscription_) return witness_.on_lost(error.what());
      timeline_->lack_kernels(error.what());
    }
  }

  /// This is the last place where the site is known. `sole_suspect` is a kernel that alone can have trapped.
  template <class Call>
  std::invoke_result_t<Call> catching_traps(Call call, const std::string* sole_suspect = nullptr) {
    try {
      return call();
    } catch (const kernels::DeviceFault& fault) {
      trapped_ = true;
      throw explain(fault, sole_suspect);
    } catch (const kernels::GpuUnavailable& error) {
      throw InputError(error.what(), "see `culprit doctor`, or use --device cpu");
    }
  }

  TrapError explain(const kernels::DeviceFault& fault, const std::string* sole_suspect) {
    TrapError error(fault.what());
    error.noticed = current_site();
    // Given out once, since its sites point into a config that a later call may outlive.
    error.trap = std::exchange(witness_.trap, std::nullopt).value_or(cupti::Trap{.error = fault.error});
    if (sole_suspect != nullptr) {
      error.trap = {fault.error, {{.kernel = *sole_suspect, .origin = error.noticed}}, /*exact=*/true};
    }
    witness_.printed.add_evidence(error.printed);
    return error;
  }

  Timeline* timeline_;
  Witness witness_;
  std::unique_ptr<cupti::Subscription> subscription_;
  std::unique_ptr<kernels::Backend> inner_;
  bool waits_itself_ = false;
  bool trapped_ = false;
};

template <class... Kernels>
std::vector<std::string> names_in(const std::variant<Kernels...>& /*table*/) {
  std::vector<std::string> names = {cupti::readable_name(std::string("_Z") + typeid(Kernels).name())...};
  for (std::string& name : names) name.erase(0, name.rfind(':') + 1);
  return names;
}

}  // namespace

Incident TrapError::to_incident(const std::function<Site(const engine::ConfigSite&)>& describe_site) const {
  Incident incident = cupti::to_incident(trap, describe_site(noticed), [&](const cupti::Launch& launch) {
    return describe_site(std::any_cast<engine::ConfigSite>(launch.origin));
  });
  incident.evidence.update(printed);
  return incident;
}

std::unique_ptr<ProbedBackend> open_probed_cpu(int threads, const std::string& why, Timeline* timeline) {
  return std::make_unique<Probed>(kernels::make_cpu_backend(threads), why, timeline);
}

std::unique_ptr<ProbedBackend> open_probed_gpu(const GpuProbeOptions& options, Timeline* timeline) {
  return std::make_unique<Probed>(options, timeline);
}

std::string describe(const kernels::Fallback& fallback) {
  return fmt::format("{} on {} ran in a portable kernel, not in cuDNN: {}", fallback.work, fallback.input,
                     fallback.reason);
}

const std::string& kernel_name(const kernels::Kernel& kernel) {
  static const std::vector<std::string> names = names_in(kernel);
  return names[kernel.index()];
}

}  // namespace culprit::probes
