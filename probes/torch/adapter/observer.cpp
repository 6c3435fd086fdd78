#include "observer.h"

#include <ATen/SequenceNumber.h>

#include "bounds.h"
#include "guard.h"
#include "harm.h"
#include "in_place.h"
#include "refusals.h"
#include "rnn_mode.h"
#include "taint.h"

namespace culprit::adapter::observer {
namespace {

using Arguments = c10::ArrayRef<const c10::IValue>;

class NodeRun;

struct ThreadState {
  int depth = 0;  ///< Of ops. Only the outermost is looked at.
  int backward_depth = 0;
  int optimizer_depth = 0;
  const NodeRun* node = nullptr;
  NodeId last_node;  ///< Its gradients are summed and reshaped after it has ended.
};

thread_local ThreadState this_thread;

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
Site site_of(const Op* op) {
  Site site = current_site();
  site.op = op;
  const bool is_backward = in_backward() || site.has(kEngine);
  if (this_thread.optimizer_depth > 0 && !c10::GradMode::is_enabled() &&
      (!is_backward || site.has(kOptimizer))) {
    site.pass = Pass::Update;
  } else if (is_backward) {
    if (site.line == nullptr) {
      const Forward* forward = in_backward() ? graph::forward_of(this_thread.last_node) : nullptr;
      site = forward != nullptr ? forward->site : graph::backward_site;
      if (forward == nullptr || op->effect == Effect::Collective) site.op = op;
      site.step = steps_completed;
    }
    site.pass = Pass::Backward;
  }
  if (site.has(kCompiled)) last_compiled_site = site;
  return site;
}

void for_each_tensor(const c10::IValue& value, const auto& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) for_each_tensor(element, visit);
  }
}

/// A Python number that PyTorch has made a tensor of.
bool is_literal(const Op& op, const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number() ||
         (op.effect == Effect::Imports && tensor.numel() == 1 && tensor.is_cpu());
}

class NodeRun final : public Span {
 public:
  explicit NodeRun(const at::RecordFunction& event) : outer_(std::exchange(this_thread.node, this)) {
    this_thread.last_node = {event.forwardThreadId(), event.seqNr()};
    ++this_thread.backward_depth;
    if (const Forward* forward = graph::forward_of(this_thread.last_node)) forward_ = *forward;
    for (const c10::IValue& gradient : event.inputs()) {
      if (gradient.isTensor() && is_plain(gradient.toTensor()))
        gradients_.push_back(storage_of(gradient.toTensor()));
    }
  }

  ~NodeRun() override {
    this_thread.node = outer_;
    --this_thread.backward_depth;
  }

  void begin() const {
    if (forward_ && forward_->is_eval_rnn) rnn_mode::report(*forward_);
  }

  void check_reads(const Call& call) const {
    if (forward_) in_place::check_reads(call, *forward_, gradients_);
  }

  void end(const at::RecordFunction&) override {
    if (!forward_) return;
    if (failed()) {
      if (!failed_node) failed_node = forward_;
    } else if (Forward* forward = graph::forward_of(forward_->node);
               forward != nullptr && forward->ran_in == 0) {
      forward->ran_in = graph::backward_count;
      forward->ran_at = graph::backward_site.line;
    }
  }

 private:
  const NodeRun* outer_;
  std::optional<Forward> forward_;
  c10::SmallVector<StorageId, 4> gradients_;
};

/// The engine's work around one node.
class Evaluation final : public Span {
 public:
  Evaluation() {
    ++this_thread.backward_depth;
    this_thread.last_node = {};
  }
  ~Evaluation() override { --this_thread.backward_depth; }
  void end(const at::RecordFunction&) override {}
};

class OptimizerStep final : public Span {
 public:
  OptimizerStep() { ++this_thread.optimizer_depth; }
  ~OptimizerStep() override { --this_thread.optimizer_depth; }

  void end(const at::RecordFunction&) override {
    if (this_thread.optimizer_depth > 1 || in_backward()) return;
    harm::at_boundary();
    if (std::has_single_bit<std::uint64_t>(++steps_completed) && steps_completed > 1) write_progress();
  }
};

/// A custom Function, or an op on tensors that we cannot read. It makes nodes, but the ops inside do the
/// work.
class Wrapper final : public Span {
 public:
  Wrapper(const Op* op, std::int64_t first_node)
      : first_node_(first_node), forward_{.site = site_of(op), .moment = history::now()} {}

  void end(const at::RecordFunction&) override { graph::claim_nodes(first_node_, forward_); }

 private:
  std::int64_t first_node_;
  Forward forward_;
};

class OpCall final : public Span {
 public:
  OpCall() { ++this_thread.depth; }
  ~OpCall() override { --this_thread.depth; }

  void begin(const Op& op, Arguments arguments) {
    call_.op = &op;
    call_.site = site_of(&op);
    call_.moment = history::now();
    call_.is_bookkeeping = call_.site.pass == Pass::Update && call_.site.has(kOptimizer);
    collect_operands(op, arguments);
    is_eval_rnn_ = op.is_rnn && rnn_mode::note_forward(call_, arguments);
    if (this_thread.node != nullptr && !op.is_view) this_thread.node->check_reads(call_);
    bounds::poll();
    taint::before(call_);
    if (op.assertion != Assertion::None) {
      demands_ = bounds::demanded_by(op, arguments);
      bounds::check_on_device(call_, demands_);
    }
  }

  void end(const at::RecordFunction& event) override {
    if (failed()) {
      bounds::poll();
      if (!bounds::check_on_host(call_, demands_)) refusals::note_failed_call(call_);
      return;
    }
    collect_results(event);
    history::record(call_);
    graph::claim_nodes(first_node_,
                       {.site = call_.site, .moment = call_.moment, .is_eval_rnn = is_eval_rnn_});
    if (call_.op->written != 0) in_place::note_writes(call_);
    harm::note_call(call_);
    taint::after(call_);
    if (call_.is_bookkeeping) return;
    const bool has_read = reads_back();
    // The program has just waited for the device itself, so reading our own results stalls nothing.
    if (has_read && !on_host(call_.operands[0].tensor)) taint::catch_up();
    if (has_read || call_.op->written != 0) harm::sweep_state(!has_read || call_.site.module != nullptr);
  }

 private:
  bool reads_back() const {
    if (call_.operands.empty()) return false;
    if (call_.op->effect == Effect::Inspects) return call_.results.empty();
    return !call_.operands[0].tensor.is_cpu() && !call_.results.empty() && call_.results[0].is_cpu();
  }

  void collect_operands(const Op& op, Arguments arguments) {
    const bool keeps_statistics = op.statistics >= 0 && (op.training < 0 || arguments[op.training].toBool());
    for (int i = 0; i < std::min<int>(arguments.size(), 64); ++i) {
      if (arguments[i].isDouble()) call_.spells_non_finite |= !std::isfinite(arguments[i].toDouble());
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
        if (!is_plain(tensor)) return;
        if (is_literal(op, tensor)) {
          call_.spells_non_finite |= is_real(tensor) && !std::isfinite(worst_value(tensor));
          if (op.effect != Effect::Imports) return;
        }
        const bool is_statistic = keeps_statistics && (i == op.statistics || i == op.statistics + 1);
        call_.operands.push_back({tensor, i, (op.unread >> i & 1) == 0,
                                  (op.written >> i & 1) != 0 && !is_statistic, is_statistic,
                                  version_of(tensor)});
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
        if (call_.op->returns_new || std::ranges::none_of(call_.operands, shares)) {
          call_.results.push_back(tensor);
        }
      });
    }
  }

  Call call_;
  std::int64_t first_node_ = at::sequence_number::peek();
  std::vector<Bounds> demands_;
  bool is_eval_rnn_ = false;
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
  if (name.starts_with("autograd::engine::evaluate_function")) return std::make_unique<Evaluation>();
  if (name.starts_with("Optimizer.step#")) return std::make_unique<OptimizerStep>();
  if (name.starts_with("Torch-Compiled Region")) last_compiled_site = site_of(op_named("torch.compile"));
  if (sequence < 0) return nullptr;
  return std::make_unique<Wrapper>(op_named(std::string(name)), sequence);
}

void open_span(const at::RecordFunction& event, std::unique_ptr<Span>& span) {
  if (event.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    span = std::make_unique<NodeRun>(event);
    return static_cast<NodeRun&>(*span).begin();
  }
  const Op* op = op_of(event);
  if (op == nullptr) {
    span = region_named(event.name(), event.seqNr());
  } else if (has_wrapped_tensor(event.inputs())) {
    span = std::make_unique<Wrapper>(op, at::sequence_number::peek());
  } else {
    span = std::make_unique<OpCall>();
    static_cast<OpCall&>(*span).begin(*op, event.inputs());
  }
}

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& event) {
  std::unique_ptr<Span> span;
  if (this_thread.depth == 0 && pauses == 0) guarded([&] { open_span(event, span); });
  return span;
}

void on_end(const at::RecordFunction& event, at::ObserverContext* span) {
  if (span == nullptr) return;
  if (pauses == 0) guarded([&] { static_cast<Span*>(span)->end(event); });
}

}  // namespace

void start() {
  at::addGlobalCallback(at::RecordFunctionCallback(on_start, on_end)
                            .needsInputs(true)
                            .needsOutputs(true)
                            .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION,
                                     at::RecordScope::USER_SCOPE}));
}

bool in_backward() { return this_thread.backward_depth > 0; }

}  // namespace culprit::adapter::observer
