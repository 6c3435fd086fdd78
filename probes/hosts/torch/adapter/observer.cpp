// The RecordFunction callbacks, which turn PyTorch's events into calls and show them to the host's parts.
#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/graph_task.h>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

class NodeSpan;

struct ThreadState {
  int depth = 0;      ///< Of ops. Only the outermost is looked at.
  int inner_ops = 0;  ///< That were passed over.
  /// Which of the ops inside the outermost may go on the tape.
  enum class Taping : std::uint8_t { None, Kernels, Clones } taping = Taping::None;
  int backward_depth = 0;
  int optimizer_depth = 0;
  const NodeSpan* node = nullptr;
  NodeId last_node;  ///< Its gradients are summed and reshaped after it has ended.
};

using Taping = ThreadState::Taping;

thread_local ThreadState this_thread;

/// A callback is a plain function, and so has no other way to its host.
TorchHost* host = nullptr;

/// What is kept from the start of an event until its end.
class Span : public at::ObserverContext {
 public:
  virtual void end(const at::RecordFunction& event) = 0;

 protected:
  bool failed() const { return std::uncaught_exceptions() > exceptions_; }

 private:
  int exceptions_ = std::uncaught_exceptions();
};

/// In a backward pass, an op belongs to the forward line of its node, unless the user's own code called it.
CallSite site_of(const Op* op) {
  CallSite site = host->here(op);
  // On a device's thread, what runs between and after the nodes has no Python beneath it.
  const bool is_backward =
      TorchHost::in_backward() || site.has(kAutograd) || torch::autograd::get_current_graph_task_id() != -1;
  if (this_thread.optimizer_depth > 0 && !c10::GradMode::is_enabled() &&
      (!is_backward || site.has(kOptimizer))) {
    site.pass = Pass::Update;
  } else if (is_backward) {
    if (site.line == nullptr) {
      const Forward* forward =
          TorchHost::in_backward() ? host->graph.forward_of(this_thread.last_node) : nullptr;
      site = forward != nullptr ? forward->site : host->graph.backward;
      if (forward == nullptr || op->has(kCollective)) site.op = op;
      site = site.at_time_of(host->steps.now());
    }
    site.pass = Pass::Backward;
  } else {
    host->steps.note_forward(site);
    site.tick = host->steps.now().tick;
  }
  if (site.has(kCompiled)) host->last_compiled_site = site;
  return site;
}

/// A Python number that PyTorch has made a tensor of.
bool is_literal(const Op& op, const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number() ||
         (op.has(kImports) && tensor.numel() == 1 && tensor.is_cpu());
}

class NodeSpan final : public Span {
 public:
  explicit NodeSpan(const at::RecordFunction& event) : outer_(std::exchange(this_thread.node, this)) {
    this_thread.last_node = {event.forwardThreadId(), event.seqNr()};
    ++this_thread.backward_depth;
    if (const Forward* forward = host->graph.forward_of(this_thread.last_node)) forward_ = *forward;
    for (const c10::IValue& gradient : event.inputs()) {
      if (gradient.isTensor() && is_plain(gradient.toTensor()))
        gradients_.push_back(storage_of(gradient.toTensor()));
    }
  }

  ~NodeSpan() override {
    this_thread.node = outer_;
    --this_thread.backward_depth;
  }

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

/// The engine's work around one node.
class EvaluationSpan final : public Span {
 public:
  EvaluationSpan() {
    ++this_thread.backward_depth;
    this_thread.last_node = {};
  }
  ~EvaluationSpan() override { --this_thread.backward_depth; }
  void end(const at::RecordFunction&) override {}
};

class OptimizerSpan final : public Span {
 public:
  OptimizerSpan() { ++this_thread.optimizer_depth; }
  ~OptimizerSpan() override { --this_thread.optimizer_depth; }

  void end(const at::RecordFunction&) override {
    if (this_thread.optimizer_depth == 1 && !TorchHost::in_backward()) host->steps.after_optimizer_step();
  }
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
    if (schema.inner_ops >= kWorthHiding && !schema.op->has(kCollective) &&
        at::getStepCallbacks(at::RecordScope::FUNCTION).callbacks_.size() == 1) {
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
  OpSpan() { ++this_thread.depth; }
  ~OpSpan() override {
    kernel_.reset();
    this_thread.taping = Taping::None;
    --this_thread.depth;
  }

  void begin(const Schema& schema, Arguments arguments) {
    call_.schema = &schema;
    call_.site = site_of(schema.op);
    call_.is_bookkeeping = call_.site.pass == Pass::Update && call_.site.has(kOptimizer);
    if (call_.op().has(kHasMode)) mode_ = schema.mode_in(arguments);
    collect_operands(arguments);
    if (this_thread.node != nullptr && !schema.is_view) this_thread.node->check_reads(call_);
    call_.reads_back = call_.op().has(kInspects) && schema.returns_number;
    is_non_blocking_ = schema.non_blocking >= 0 && arguments[schema.non_blocking].toBool();
    host->readback.poll();
    host->monitor.before(call_);
    if (schema.assertion != Assertion::None) {
      demands_ = demands_of(schema.assertion, arguments);
      call_.takes_rows = call_.op().is_among("index index_select") && call_.operands.size() == 2 &&
                         selects_first_axis(arguments[1]);
      if (!demands_.empty()) host->bounds.check_on_device(call_, demands_);
    }

    began_ = host->tape.now();
    if (!host->monitor.tapes_kernels_of(call_)) return void(hidden_.emplace(schema));
    this_thread.taping = Taping::Kernels;
    const c10::Device device = device_in(arguments);
    if (schema.is_kernel(device.type())) kernel_.emplace(schema, arguments, device);
  }

  void end(const at::RecordFunction& event) override {
    if (hidden_) hidden_->count();
    if (kernel_) kernel_->end(event);
    if (failed()) {
      host->readback.poll();
      if (!host->bounds.check_on_host(call_, demands_)) host->refusals.note_failed_call(call_);
      return;
    }
    collect_results(event);
    note_copy_to_host();
    host->storages.sweep();
    call_.first_write = host->history().now();
    record();
    if (static_cast<std::int64_t>(at::sequence_number::peek()) != first_node_) {
      host->graph.claim_nodes(first_node_,
                              {.site = call_.site, .begin = call_.first_write, .end = host->history().now()});
      host->monitor.note_graph_grew();
    }
    if (call_.schema->written != 0) {
      host->in_place.note_writes(call_);
      host->steps.note_writes(call_);
    }
    if (call_.op().has(kAllocates) && call_.site.has(kConstructing))
      host->built_at[host->sites.under_construction()] = call_.site;
    host->batches.note_indexed(call_);
    const bool returns_number = call_.reads_back && !event.outputs().empty() && event.outputs()[0].isDouble();
    host->monitor.after(call_, began_,
                        returns_number ? std::optional(event.outputs()[0].toDouble()) : std::nullopt);
  }

 private:
  static bool selects_first_axis(const c10::IValue& axis_or_indices) {
    if (!axis_or_indices.isList()) return axis_or_indices.isInt() && axis_or_indices.toInt() == 0;
    const c10::IValue& first = axis_or_indices.toListRef().front();
    return first.isTensor() && first.toTensor().defined();
  }

  /// A copy to the host is known only by its result.
  void note_copy_to_host() {
    const auto is_on_device = [](const Operand& operand) {
      return operand.is_read && !operand.tensor.is_cpu();
    };
    if (call_.schema->non_blocking < 0 || std::ranges::none_of(call_.operands, is_on_device)) return;
    call_.for_each_output([&](const at::Tensor& tensor, const Operand* /*operand*/) {
      if (tensor.is_cpu()) (is_non_blocking_ ? call_.lands_later : call_.reads_back) = true;
    });
  }

  void note_number(double number, std::size_t place, bool is_value) {
    if (is_value) literals_.include({number, number});
    call_.spells_non_finite |= !std::isfinite(number);
    if (place == 1) scalar_ = number;
  }

  void collect_operands(Arguments arguments) {
    const Schema& schema = *call_.schema;
    for (std::size_t i = 0; i < std::min<std::size_t>(arguments.size(), 64); ++i) {
      if (arguments[i].isDouble() || arguments[i].isInt())
        note_number(arguments[i].toScalar().toDouble(), i, (schema.numbers >> i & 1) != 0);
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        if (!is_plain(tensor)) return;
        if (is_literal(call_.op(), tensor)) {
          if (!call_.is_bookkeeping && !tensor.is_complex()) note_number(literal_value(tensor), i, true);
          if (!call_.op().has(kImports)) return;
        }
        const bool is_statistic =
            mode_.updates_statistics && (i == schema.statistics || i == schema.statistics + 1);
        call_.operands.push_back({tensor, (schema.unread >> i & 1) == 0,
                                  (schema.written >> i & 1) != 0 && !is_statistic, is_statistic,
                                  is_parameter(tensor), version_of(tensor)});
      });
    }
  }

  void collect_results(const at::RecordFunction& event) {
    for (const c10::IValue& output : event.outputs()) {
      for_each_tensor(output, [&](const at::Tensor& tensor) {
        if (!is_plain(tensor)) return;
        const auto shares = [&](const Operand& operand) {
          return storage_of(operand.tensor) == storage_of(tensor);
        };
        if (call_.schema->returns_new || std::ranges::none_of(call_.operands, shares)) {
          call_.results.push_back(tensor);
        } else if (call_.site.pass == Pass::Forward &&
                   call_.op().has(kDetaches | kReshapes | kSqueezes | kBroadcasts)) {
          view_ = tensor;
        }
      });
    }
  }

  /// Shows the call to the rules, and enters its writes in the history.
  void record() {
    History& history = host->history();
    if (call_.results.empty() && !view_.defined() && call_.schema->written == 0 &&
        !call_.op().has(kInspects | kCollective)) {
      if (call_.site.pass == Pass::Forward) host->parameters.note_operands(call_);
      return;
    }
    c10::SmallVector<TensorInfo, 6> operands;
    for (const Operand& operand : call_.operands) {
      if (call_.is_bookkeeping && !(operand.is_written && operand.tensor.requires_grad())) continue;
      TensorInfo& info = operands.emplace_back(host->storages.info_of(operand.tensor));
      info.version_before = static_cast<std::uint32_t>(operand.version);
      info.is_read = operand.is_read && !call_.is_bookkeeping;
      info.is_written = operand.is_written;
      info.fills_storage = !operand.is_written || fills_storage(operand.tensor);
    }
    if (call_.is_bookkeeping)
      return history.record(
          {.site = call_.site, .op = call_.schema->op, .operands = {operands.begin(), operands.end()}});

    c10::SmallVector<TensorInfo, 3> results;
    for (const at::Tensor& result : call_.results) results.push_back(host->storages.info_of(result));
    if (view_.defined()) results.push_back(host->storages.info_of(view_));
    if (call_.site.pass == Pass::Forward) host->parameters.note_operands(call_);
    const OpCall event{.site = call_.site,
                       .op = call_.schema->op,
                       .operands = {operands.begin(), operands.end()},
                       .results = {results.begin(), results.end()},
                       .scalar = scalar_,
                       .mode = mode_,
                       .gradients_enabled = c10::GradMode::is_enabled(),
                       .uses_cudnn = call_.op().has(kRecurrent) && at::globalContext().userEnabledCuDNN(),
                       .first_node = {at::RecordFunction::currentThreadId(), first_node_},
                       .nodes = static_cast<std::int64_t>(at::sequence_number::peek()) - first_node_};
    host->debugger.emit(event);

    for (const at::Tensor& result : call_.results) note_integers(result);
    for (const Operand& operand : call_.operands) {
      if (operand.is_written) note_integers(operand.tensor);
    }
  }

  /// What only copies values, or fills them in, stays within what it was given.
  Range inferred_range(WriteId id) const {
    const History& history = host->history();
    const Write* write = history.at(id);
    if (write == nullptr || !write->has(kCopies | kSelects | kFills)) return {};
    Range range = write->op->is_among("*zeros* *ones* *pad*") ? Range{0, 1} : literals_;
    range.include(literals_);
    const std::vector<WriteId> sources = history.sources_of(*write);
    auto source = sources.begin();
    for (const Operand& operand : call_.operands) {
      if (!operand.is_read || source == sources.end()) continue;
      const Write* earlier = history.at(*source++);
      if (operand.tensor.scalar_type() == at::kBool && call_.operands.size() > 1) continue;  // A mask.
      if (operand.tensor.is_cpu() && !operand.is_written) {
        range.include(range_of(operand.tensor));
      } else if (earlier != nullptr && earlier->change != Change::PartlyWritten) {
        range.include({earlier->low, earlier->high});
      } else {
        return {};
      }
      if (write->has(kSelects)) break;
    }
    return range.low <= range.high ? range : Range();
  }

  /// The range of integers tells which op took one out of bounds.
  void note_integers(const at::Tensor& tensor) const {
    const bool holds_garbage = call_.op().has(kAllocates);
    if (tensor.is_floating_point() && !holds_garbage) return;
    const WriteId write = host->last_write(tensor);
    const bool can_read =
        tensor.is_cpu() ? !call_.lands_later : host->monitor.is_exact() && host->can_read(tensor);
    Range range;
    if (!holds_garbage) range = can_read ? range_of(tensor) : inferred_range(write);
    host->history().set_range(write, range.low, range.high);
    // Labels and uninitialised weights are made once, at the start, and can do harm long after.
    const CallSite& site = call_.site;
    if (site.tick == 0 && site.model == nullptr && site.pass == Pass::Forward && !site.has(kFetching))
      host->history().pin(write);
  }

  Call call_;
  at::Tensor view_;  ///< A result that shares an operand's memory, where that is of interest.
  std::optional<double> scalar_;
  Range literals_{HUGE_VAL, -HUGE_VAL};  ///< Of the numbers that it computes with.
  Mode mode_;
  std::int64_t first_node_ = at::sequence_number::peek();
  std::vector<Demand> demands_;
  std::int64_t began_ = 0;
  bool is_non_blocking_ = false;
  std::optional<InnerOpsHidden> hidden_;
  std::optional<KernelSpan> kernel_;  ///< If it is one itself.
};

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
  if (name.starts_with("autograd::engine::evaluate_function")) return std::make_unique<EvaluationSpan>();
  if (name.starts_with("Optimizer.step#")) return std::make_unique<OptimizerSpan>();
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
  const Schema* schema = host->schemas.of(event);
  if (schema == nullptr) {
    span = region_named(event.name(), event.seqNr());
  } else if (has_wrapped_tensor(event.inputs())) {
    span = std::make_unique<WrapperSpan>(schema->op, at::sequence_number::peek());
  } else {
    span = std::make_unique<OpSpan>();
    static_cast<OpSpan&>(*span).begin(*schema, event.inputs());
  }
}

void open_inner_span(const at::RecordFunction& event, std::unique_ptr<Span>& span) {
  const Schema* schema = event.scope() == at::RecordScope::FUNCTION ? host->schemas.of(event) : nullptr;
  if (schema == nullptr || (this_thread.taping == Taping::Clones && schema->op->stem != "clone")) return;
  const c10::Device device = device_in(event.inputs());
  if (schema->is_kernel(device.type())) span = std::make_unique<KernelSpan>(*schema, event.inputs(), device);
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& event) {
  std::unique_ptr<Span> span;
  if (this_thread.depth == 0) {
    host->guarded([&] { open_span(event, span); });
  } else if (this_thread.taping != Taping::None) {
    host->guarded([&] { open_inner_span(event, span); });
  } else {
    ++this_thread.inner_ops;
  }
  return span;
}

void on_end(const at::RecordFunction& event, at::ObserverContext* span) {
  if (span != nullptr) host->guarded([&] { static_cast<Span*>(span)->end(event); });
}

}  // namespace

void TorchHost::observe() {
  host = this;
  at::addGlobalCallback(at::RecordFunctionCallback(on_start, on_end)
                            .needsInputs(true)
                            .needsOutputs(true)
                            .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION,
                                     at::RecordScope::USER_SCOPE}));
}

bool TorchHost::in_backward() { return this_thread.backward_depth > 0; }

int TorchHost::optimizer_depth() { return this_thread.optimizer_depth; }

}  // namespace culprit::probes::adapter
