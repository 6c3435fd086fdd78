// The RecordFunction callbacks, which sort PyTorch's events into calls, kernels, nodes and steps.
#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/graph_task.h>

#include "running_call.h"
#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

class NodeSpan;

struct ThreadState {
  int depth = 0;      ///< Of ops. Only the outermost is looked at.
  int inner_ops = 0;  ///< That were passed over.
  /// Which of the ops inside the outermost may go on the tape, or in the journal.
  enum class Taping : std::uint8_t { None, Kernels, Clones, Collectives } taping = Taping::None;
  const NodeSpan* node = nullptr;
  NodeId last_node;    ///< Its gradients are summed and reshaped after it has ended.
  int last_task = -2;  ///< The backward pass that it was in.
};

using Taping = ThreadState::Taping;

thread_local ThreadState this_thread;

/// A callback is a plain function, and so has no other way to its host.
TorchHost* host = nullptr;

/// What is kept from the start of an event until its end.
class Span : public at::ObserverContext {
 public:
  virtual void end(const at::RecordFunction& /*event*/) {}

 protected:
  bool failed() const { return std::uncaught_exceptions() > exceptions_; }

 private:
  int exceptions_ = std::uncaught_exceptions();
};

/// In a backward pass, an op belongs to the forward line of its node, unless the user's own code called it.
CallSite site_of(const Op* op) {
  CallSite site = host->here(op);
  const bool is_backward = TorchHost::in_backward() || site.has(kAutograd);
  const Optimizers::Step* step = Optimizers::Step::current();
  if (step != nullptr && !c10::GradMode::is_enabled() &&
      (site.has(kOptimizer) || (!is_backward && !step->is_in_closure(site)))) {
    site.pass = Pass::Update;
  } else if (is_backward) {
    if (site.line == nullptr) {
      const bool has_node = this_thread.last_task == torch::autograd::get_current_graph_task_id();
      const Forward* forward = has_node ? host->graph.forward_of(this_thread.last_node) : nullptr;
      site = forward != nullptr ? forward->site : host->graph.backward;
      if (forward == nullptr || op->has(kCollective)) site.op = op;
      site = site.at_time_of(host->steps.now());
    }
    site.pass = Pass::Backward;
  } else {
    host->steps.note_forward(site);
    site = site.at_time_of(host->steps.now());
  }
  if (site.has(kCompiled)) host->last_compiled_site = site;
  return site;
}

class NodeSpan final : public Span {
 public:
  explicit NodeSpan(const at::RecordFunction& event) : outer_(std::exchange(this_thread.node, this)) {
    host->graph.last_node = this_thread.last_node = {event.forwardThreadId(), event.seqNr()};
    this_thread.last_task = torch::autograd::get_current_graph_task_id();
    if (const Forward* forward = host->graph.forward_of(this_thread.last_node)) forward_ = *forward;
    for (const c10::IValue& gradient : event.inputs()) {
      if (gradient.isTensor() && is_plain(gradient.toTensor()))
        gradients_.push_back(storage_of(gradient.toTensor()));
    }
  }

  ~NodeSpan() override { this_thread.node = outer_; }

  void check_reads(const Call& call) const {
    if (forward_) host->in_place.check_reads(call, *forward_, gradients_);
  }

  void end(const at::RecordFunction&) override {
    if (!forward_) return;
    if (failed()) {
      if (!host->graph.failed_node) host->graph.failed_node = forward_;
    } else if (Forward* forward = host->graph.forward_of(forward_->node);
               forward != nullptr && forward->ran_in == 0) {
      forward->ran_in = host->graph.backward_count;
      forward->ran_at = host->graph.backward.line;
    }
  }

 private:
  const NodeSpan* outer_;
  std::optional<Forward> forward_;
  c10::SmallVector<StorageId, 4> gradients_;
};

class OptimizerSpan final : public Span {
 public:
  explicit OptimizerSpan(std::string_view name) : step_(std::in_place, host->optimizers, name) {}

  void end(const at::RecordFunction&) override {
    const bool is_outermost = step_->is_outermost();
    step_.reset();  // Python owns this span, and may free it much later.
    if (is_outermost && !TorchHost::in_backward()) host->steps.after_optimizer_step();
  }

 private:
  std::optional<Optimizers::Step> step_;
};

/// A custom Function, or an op on tensors that we cannot read. It makes nodes, but the ops inside do the
/// work.
class WrapperSpan final : public Span {
 public:
  WrapperSpan(const Op* op, std::int64_t first_node)
      : first_node_(first_node), forward_{.site = site_of(op), .begin = host->history().now()} {}

  void end(const at::RecordFunction&) override {
    forward_.end = host->history().now();
    host->graph.claim_nodes(first_node_, forward_);
  }

 private:
  std::int64_t first_node_;
  Forward forward_;
};

/// PyTorch boxes the arguments of each op inside another, only for us to pass it over. While one of these
/// lives it does not, if that saves time.
class InnerOpsHidden {
 public:
  explicit InnerOpsHidden(const Schema& schema) : schema_(schema), before_(this_thread.inner_ops) {
    constexpr int kWorthHiding = 4;
    // A profiler wants them, though, and a collective may hand this thread's state to another.
    if (schema.inner_ops >= kWorthHiding && !schema.op->has(kCollective) && TorchHost::is_only_observer()) {
      hidden_.emplace();
    }
  }

  void count() const { schema_.inner_ops = std::max(schema_.inner_ops, this_thread.inner_ops - before_); }

 private:
  const Schema& schema_;
  int before_;
  std::optional<at::DisableRecordFunctionGuard> hidden_;
};

/// An op that does its own arithmetic, on its way to the tape.
class KernelSpan final : public Span {
 public:
  KernelSpan(const Schema& schema, Arguments arguments, c10::Device device) : outer_(this_thread.taping) {
    if (!schema.keeps_values) kernel_ = host->tape.begin_kernel(schema, arguments, device);
    // Autograd saves a copy of what an op overwrites, and backward will read that.
    const bool may_clone = schema.written != 0 && c10::GradMode::is_enabled() && arguments[0].isTensor() &&
                           outer_ == Taping::Kernels && !TorchHost::in_backward();
    this_thread.taping = may_clone ? Taping::Clones : Taping::None;
    if (!may_clone) hidden_.emplace(schema);
  }
  ~KernelSpan() override { this_thread.taping = outer_; }

  void end(const at::RecordFunction& event) override {
    if (hidden_) hidden_->count();
    if (kernel_) host->tape.end_kernel(std::move(*kernel_), failed() ? nullptr : &event.outputs());
  }

 private:
  Taping outer_;
  std::optional<Tape::Kernel> kernel_;
  std::optional<InnerOpsHidden> hidden_;
};

class OpSpan final : public Span {
 public:
  explicit OpSpan(const Schema& schema) : running_(*host, schema, site_of(schema.op)) { ++this_thread.depth; }
  ~OpSpan() override {
    kernel_.reset();
    this_thread.taping = Taping::None;
    --this_thread.depth;
  }

  // A thread has one at a time, and it is too large for malloc's quick bins.
  static void* operator new(std::size_t /*size*/);
  static void operator delete(void* /*span*/) {}

  void begin(Arguments arguments) {
    running_.begin(arguments);
    const Call& call = running_.call();
    const Schema& schema = *call.schema;
    if (this_thread.node != nullptr && !schema.is_view) this_thread.node->check_reads(call);
    if (host->is_rank && schema.op->has(kCollective)) {
      // A functional collective calls one of c10d's own.
      if (!host->collectives.note(schema, arguments)) this_thread.taping = Taping::Collectives;
      return;
    }
    if (schema.keeps_values && schema.composite_on == 0) return;
    if (!host->monitor.tapes_kernels_of(call)) return void(hidden_.emplace(schema));
    this_thread.taping = Taping::Kernels;
    const c10::Device device = device_in(arguments);
    if (schema.is_kernel(device.type())) kernel_.emplace(schema, arguments, device);
  }

  void end(const at::RecordFunction& event) override {
    if (hidden_) hidden_->count();
    hidden_.reset();
    if (kernel_) kernel_->end(event);
    kernel_.reset();
    if (failed()) return running_.fail();
    running_.end(event.outputs());
    if (Optimizers::Step* step = Optimizers::Step::current()) step->note_call(running_.call());
  }

 private:
  RunningCall running_;
  std::optional<InnerOpsHidden> hidden_;
  std::optional<KernelSpan> kernel_;  ///< If it is one itself.
};

void* OpSpan::operator new(std::size_t /*size*/) {
  alignas(OpSpan) thread_local std::byte space[sizeof(OpSpan)];
  return space;
}

/// Subclasses with a __torch_dispatch__, and functorch's wrappers, call ops again on the tensors inside.
bool has_wrapped_tensor(Arguments arguments) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kWrapped({Key::Python, Key::FuncTorchBatched, Key::FuncTorchGradWrapper});
  bool found = false;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) { found |= tensor.key_set().has_any(kWrapped); });
  }
  return found;
}

std::unique_ptr<Span> region_named(std::string_view name, std::int64_t sequence) {
  if (name.starts_with("Optimizer.step#")) return std::make_unique<OptimizerSpan>(name);
  if (name.starts_with("Torch-Compiled Region"))
    host->last_compiled_site = site_of(&op_named("torch.compile"));
  if (sequence < 0) return nullptr;
  return std::make_unique<WrapperSpan>(&op_named(name), sequence);
}

void open_span(const at::RecordFunction& event, std::unique_ptr<Span>& span) {
  if (event.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    span = std::make_unique<NodeSpan>(event);
    host->debugger.emit(NodeRun{this_thread.last_node});
    return;
  }
  const Schema* schema = event.scope() == at::RecordScope::FUNCTION ? host->schemas.of(event) : nullptr;
  if (schema == nullptr) {
    span = region_named(event.name(), event.seqNr());
  } else if (schema->is_label) {
    return;
  } else if (has_wrapped_tensor(event.inputs())) {
    span = std::make_unique<WrapperSpan>(schema->op, at::sequence_number::peek());
  } else {
    span = std::make_unique<OpSpan>(*schema);
    static_cast<OpSpan&>(*span).begin(event.inputs());
  }
}

void open_inner_span(const at::RecordFunction& event, std::unique_ptr<Span>& span) {
  const Schema* schema = event.scope() == at::RecordScope::FUNCTION ? host->schemas.of(event) : nullptr;
  if (schema == nullptr || (this_thread.taping == Taping::Clones && schema->op->stem != "clone")) return;
  if (this_thread.taping == Taping::Collectives) return void(host->collectives.note(*schema, event.inputs()));
  const c10::Device device = device_in(event.inputs());
  if (schema->is_kernel(device.type())) span = std::make_unique<KernelSpan>(*schema, event.inputs(), device);
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& event) {
  ThreadState& thread = this_thread;
  if (thread.depth > 0 && thread.taping == Taping::None) {
    ++thread.inner_ops;
    return nullptr;
  }
  if (thread.depth > 0) {
    if (host->schemas.no_kernels.has(event.name())) return nullptr;
  } else if (!TorchHost::in_backward()) {
    // A thread with no Python, such as gloo's, works on what a collective was given and is no part of the
    // step.
    if (culprit_innermost_frame() == nullptr) return nullptr;
  } else if (!c10::GradMode::is_enabled()) {
    // Half of all ops make views, and only those of the program's own forward code mean anything.
    const char* name = event.name();
    constexpr std::string_view kEngine = "autograd::engine";
    if (host->schemas.views.has(name) || std::strncmp(name, kEngine.data(), kEngine.size()) == 0)
      return nullptr;
  }
  std::unique_ptr<Span> span;
  host->guarded([&] {
    if (thread.depth == 0) return open_span(event, span);
    open_inner_span(event, span);
  });
  return span;
}

void on_end(const at::RecordFunction& event, at::ObserverContext* span) {
  if (span != nullptr) host->guarded([&] { static_cast<Span*>(span)->end(event); });
}

}  // namespace

void TorchHost::observe() {
  host = this;
  using Scope = at::RecordScope;
  // One for all scopes, since autograd copies the list of callbacks twice for each node.
  callback_ =
      at::addGlobalCallback(at::RecordFunctionCallback(on_start, on_end)
                                .scopes({Scope::FUNCTION, Scope::BACKWARD_FUNCTION, Scope::USER_SCOPE})
                                .needsInputs(true)
                                .needsOutputs(true));
}

void TorchHost::set_stopped(bool stopped) {
  if (std::exchange(is_stopped_, stopped) == stopped) return;
  pauses += stopped ? 1 : -1;
  (stopped ? at::disableCallback : at::reenableCallback)(callback_);
}

bool TorchHost::in_backward() { return torch::autograd::get_current_graph_task_id() != -1; }

bool TorchHost::is_only_observer() {
  return at::getStepCallbacks(at::RecordScope::FUNCTION).callbacks_.size() == 1;
}

}  // namespace culprit::probes::adapter
