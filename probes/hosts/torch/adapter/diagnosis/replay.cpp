#include "replay.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/broadcast_tensors.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/zeros.h>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

using Slot = Tape::Slot;
using View = Tape::View;

c10::Storage blank_for(const Slot& slot) {
  const auto bytes = static_cast<std::int64_t>(slot.bytes);
  return at::zeros({bytes}, at::dtype(at::kByte).device(slot.stream.device())).storage();
}

bool is_finite(const at::Tensor& tensor) { return !is_real(tensor) || std::isfinite(worst_value(tensor)); }

/// While one lives, a generator has another state.
class RandomState {
 public:
  RandomState(at::Generator generator, const at::Tensor& state) : generator_(std::move(generator)) {
    const std::scoped_lock lock(generator_.mutex());
    if (!generator_.device().is_cuda()) {
      saved_ = generator_.get_state();
      generator_.set_state(state);
      return;
    }
    // On CUDA, set_state() would also have cuDNN draw new seeds for the dropout of RNNs.
    at::Generator stand_in = generator_.clone();
    stand_in.set_state(state);
    shared_ = generator_.graphsafe_get_state();
    generator_.graphsafe_set_state(stand_in);
  }
  RandomState(const RandomState&) = delete;
  RandomState& operator=(const RandomState&) = delete;

  ~RandomState() {  // NOLINT(bugprone-exception-escape): it puts back a state that was valid.
    const std::scoped_lock lock(generator_.mutex());
    if (saved_.defined()) {
      generator_.set_state(saved_);
    } else {
      generator_.graphsafe_set_state(shared_);
    }
  }

 private:
  at::Generator generator_, shared_;
  at::Tensor saved_;
};

/// Whether its kernel would not assert, which would take the device, and so the job, down.
bool is_safe(const Schema& schema, const torch::jit::Stack& stack, bool has_guesses) {
  if (has_guesses && schema.op->is_among("repeat_interleave bernoulli poisson normal")) return false;
  if (schema.op->is_among("masked_scatter")) {
    const at::Tensor mask = at::broadcast_tensors({stack[0].toTensor(), stack[1].toTensor()})[1];
    return mask.sum().item<std::int64_t>() <= stack[2].toTensor().numel();
  }
  return are_met(demands_of(schema.assertion, Arguments(stack.data(), stack.size())));
}

/// The program has had each kernel's warnings already.
class Silence final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

class Replay {
 public:
  enum class Purpose : std::uint8_t {
    Compare,  ///< Only to see whether it agrees with what was really read.
    Follow,
    Search,  ///< Runs no kernel, and follows what the program still has.
  };

  Replay(TorchHost& host, const Tape& tape, Purpose purpose)
      : host_(host), tape_(tape), purpose_(purpose), memory_(tape.slots().size()) {}

  void run() {
    const std::vector<Tape::Entry>& entries = tape_.entries();
    for (place_ = 0; place_ < std::ssize(entries); ++place_)
      for_each_view([&](const View& view) { memory_[view.slot].last_use = place_; });
    for (place_ = 0; place_ < std::ssize(entries) && !host_.taints.has_stopped(); ++place_) {
      std::visit([this](const auto& entry) { repeat(entry); }, entries[place_]);
      for_each_view([&](const View& view) {
        if (is_last_write(view)) adopt_original(view);
      });
      for_each_view([&](const View& view) {
        if (memory_[view.slot].last_use == place_) memory_[view.slot].storage = {};
      });
    }
  }

  bool has_gaps = false;
  bool invents_values = false;  ///< It made a NaN or an infinity that the program did not have.

 private:
  struct Memory {
    c10::Storage storage;  ///< Null if the values are not to be had.
    Tape::Index last_use = 0;
    bool has_begun = false, is_original = false, is_guess = false, is_garbage = false;
  };

  void for_each_view(const auto& visit) const {
    for (const Tape::IndexRange range : tape_.ranges_of(tape_.entries()[place_])) {
      for (const View& view : tape_.views(range)) {
        if (view.slot >= 0) visit(view);
      }
    }
  }

  bool follows() const { return purpose_ != Purpose::Compare; }
  bool is_last_write(const View& view) const { return tape_.slots()[view.slot].written_at == place_; }

  Memory& memory_of(const View& view) {
    Memory& memory = memory_[view.slot];
    const Slot& slot = tape_.slots()[view.slot];
    if (std::exchange(memory.has_begun, true)) return memory;
    memory.storage = first_values_of(host_, tape_, slot);
    memory.is_original = slot.start == Slot::Start::Unchanged;
    memory.is_guess = slot.start == Slot::Start::Guessed;
    if (follows() && memory.storage && (memory.is_guess || slot.start == Slot::Start::Copied))
      host_.taints.transfer(slot.original, memory.storage);
    return memory;
  }

  /// Undefined if the storage is null, or too small.
  at::Tensor view_on(const c10::Storage& storage, const View& view) const {
    const c10::IntArrayRef sizes = tape_.sizes_of(view), strides = tape_.strides_of(view);
    const std::size_t bytes =
        at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(view.dtype), view.offset);
    if (!storage || storage.nbytes() < bytes) return {};
    at::Tensor tensor = tensor_on(storage, view.dtype, sizes, strides, view.offset);
    if (view.is_conjugate) tensor._set_conj(true);
    if (view.is_negated) tensor._set_neg(true);
    return tensor;
  }

  at::Tensor tensor_of(const View& view) {
    const Memory& memory = memory_of(view);
    return memory.is_garbage ? at::Tensor() : view_on(memory.storage, view);
  }

  /// Unset if the kernel cannot be given it.
  std::optional<at::Tensor> input_for(const View& view) {
    if (view.slot == Tape::kAbsent) return at::Tensor();
    const at::TensorOptions options = at::dtype(view.dtype).device(view.device);
    if (view.slot == Tape::kEmpty || (!view.is_read && !view.is_written))
      return at::empty_strided(tape_.sizes_of(view), tape_.strides_of(view), options);

    Memory& memory = memory_of(view);
    if (!view.is_read && (!memory.storage || memory.is_garbage)) {
      memory.is_guess =
          !memory.storage && c10::multiply_integers(tape_.sizes_of(view)) * c10::elementSize(view.dtype) !=
                                 tape_.slots()[view.slot].bytes;
      memory.storage = blank_for(tape_.slots()[view.slot]);
      memory.is_garbage = false;
    }
    const at::Tensor tensor = tensor_of(view);
    // Not every kernel that trusts its indices is known to is_safe().
    const bool is_unsafe = memory.is_guess && c10::isIntegralType(view.dtype, false) && !view.is_written;
    if (!tensor.defined() || is_unsafe || (view.is_written && memory.is_original)) return std::nullopt;
    return view.is_scratch && memory.is_original ? tensor.clone() : tensor;
  }

  std::optional<torch::jit::Stack> stack_for(const Tape::Kernel& kernel) {
    using Kind = Tape::Argument::Kind;
    torch::jit::Stack stack;
    const View* view = tape_.views(kernel.inputs).data();
    for (const Tape::Argument& argument : tape_.arguments(kernel.arguments)) {
      c10::impl::GenericList tensors(argument.kind == Kind::OptionalTensors
                                         ? c10::TypePtr(c10::OptionalType::ofTensor())
                                         : c10::TypePtr(c10::TensorType::get()));
      for (Tape::Index i = 0; i < argument.tensors; ++i) {
        const std::optional<at::Tensor> tensor = input_for(*view++);
        if (!tensor) return std::nullopt;
        tensors.push_back(tensor->defined() || argument.kind != Kind::OptionalTensors ? c10::IValue(*tensor)
                                                                                      : c10::IValue());
      }
      if (argument.is_value()) {
        stack.push_back(tape_.value_of(argument));
      } else {
        stack.push_back(argument.kind == Kind::Tensor ? tensors.get(0) : c10::IValue(tensors));
      }
    }
    return stack;
  }

  bool reads_guesses(const Tape::Kernel& kernel) const {
    return std::ranges::any_of(tape_.views(kernel.inputs), [&](const View& view) {
      return view.is_read && !view.is_scratch && memory_[view.slot].is_guess;
    });
  }

  /// Unset if it could not be run.
  std::optional<torch::jit::Stack> outputs_of(const Tape::Kernel& kernel) {
    if (!kernel.can_run || purpose_ == Purpose::Search) return std::nullopt;
    const Schema& schema = *kernel.schema;
    try {
      std::optional<torch::jit::Stack> stack = stack_for(kernel);
      if (!stack || !is_safe(schema, *stack, reads_guesses(kernel))) return std::nullopt;
      if (schema.non_blocking >= 0) (*stack)[schema.non_blocking] = false;
      std::optional<RandomState> state;
      if (kernel.generator.defined()) state.emplace(kernel.generator, kernel.random_state);
      schema.handle->callBoxed(*stack);
      return stack;
    } catch (const c10::Error& error) {  // Such as a lack of memory.
      if (is_device_error(error)) throw;
      return std::nullopt;
    }
  }

  void repeat(const Tape::Kernel& kernel) {
    const std::optional<torch::jit::Stack> outputs = outputs_of(kernel);
    std::vector<at::Tensor> made;
    for (const c10::IValue& output : outputs.value_or(torch::jit::Stack()))
      for_each_tensor(output, [&](const at::Tensor& tensor) { made.push_back(tensor); });
    const std::span<const View> inputs = tape_.views(kernel.inputs), results = tape_.views(kernel.outputs);
    const bool has_run = outputs && made.size() == results.size();
    // cuDNN keeps the state of an RNN's dropout in a tensor, which has moved on since.
    const bool is_guess =
        reads_guesses(kernel) || (kernel.schema->is_random && std::ranges::any_of(inputs, &View::is_scratch));
    const bool has_guessed_integers =
        kernel.schema->op->has(kCopies) || std::ranges::any_of(inputs, [&](const View& view) {
          return view.is_read && !c10::isFloatingType(view.dtype) && memory_[view.slot].is_guess;
        });
    for (const View& view : inputs) {
      if (!view.is_written || memory_of(view).is_original) continue;
      memory_[view.slot].is_guess |= is_guess;
      if (!has_run) lose(view);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].slot < 0) continue;
      Memory& memory = memory_of(results[i]);
      // Later views are described by the strides that the result had.
      if (!has_run || !is_plain(made[i]) || !has_layout_of(made[i], results[i])) continue;
      memory.storage = made[i].storage();
      // The places that an op picks among guessed values are valid ones all the same.
      memory.is_guess = is_guess && (!c10::isIntegralType(results[i].dtype, false) || has_guessed_integers);
      memory.is_garbage = kernel.schema->op->has(kAllocates);
    }
  }

  bool has_layout_of(const at::Tensor& tensor, const View& view) const {
    return tensor.sizes() == tape_.sizes_of(view) && tensor.strides() == tape_.strides_of(view) &&
           tensor.storage_offset() == view.offset;
  }

  /// Its taint stays with the original, which may yet prove it right.
  void lose(const View& view) {
    Memory& memory = memory_of(view);
    const c10::Storage original = tape_.original_of(tape_.slots()[view.slot]);
    if (follows() && memory.storage && original)
      host_.taints.transfer(memory.storage.unsafeGetStorageImpl(), original);
    memory.storage = {};
  }

  /// After its last write, the program's own values are better than ours, and are the ones to taint.
  void adopt_original(const View& view) {
    Memory& memory = memory_of(view);
    const c10::Storage original = tape_.original_of(tape_.slots()[view.slot]);
    if (!original || memory.is_original) return;
    if (const at::Tensor ours = tensor_of(view); ours.defined() && !follows() && !memory.is_guess)
      invents_values |= !is_finite(ours) && is_finite(view_on(original, view));
    lose(view);
    if (follows() && host_.taints.of(original.unsafeGetStorageImpl()) != nullptr &&
        is_finite(tensor_on(original, view.dtype))) {
      host_.taints.transfer(nullptr, original);
    }
    memory = {.storage = original, .last_use = memory.last_use, .has_begun = true, .is_original = true};
  }

  bool is_known_finite(WriteId id) const {
    const Write* write = host_.history().at(id);
    return write != nullptr && write->is_known_finite();
  }

  /// Settles which values stand for one of a call's outputs. False if it is unknown how they came about.
  bool settle_output(const View& view, const Tape::Called& called) {
    if (view.is_unseen) lose(view);
    const c10::Storage original =
        is_last_write(view) ? tape_.original_of(tape_.slots()[view.slot]) : c10::Storage();
    const at::Tensor ours = tensor_of(view), theirs = view_on(original, view);
    if (!theirs.defined()) return true;
    const bool agree = ours.defined() && is_finite(ours) == is_finite(theirs);
    if (!agree && ours.defined() && !memory_of(view).is_guess) return true;  // Written unseen, and later.
    adopt_original(view);
    const Write* write = host_.history().at(view.write);
    return agree || !view.is_read || called.facts.is_bookkeeping ||
           (write != nullptr && is_known_finite(write->previous));
  }

  void repeat(const Tape::Called& called) {
    Call call{called.facts};
    const auto tensor_with_history = [&](const View& view) {
      at::Tensor tensor = tensor_of(view);
      if (tensor.defined() && !memory_of(view).is_original) host_.storages.of(tensor).last_write = view.write;
      return tensor;
    };
    const bool is_collective = call.op().has(kCollective);
    if (follows() && !is_collective) {
      for_each_view([&](const View& view) {
        if (view.is_written || view.is_statistic) call.lacks_operands |= !settle_output(view, called);
      });
    }
    for (const View& view : follows() ? tape_.views(called.operands) : std::span<const View>()) {
      const at::Tensor tensor = tensor_with_history(view);
      if (tensor.defined()) {
        call.operands.push_back(
            {tensor, view.is_read, view.is_written, view.is_statistic, view.is_parameter});
      } else if (view.is_read && !view.is_written && c10::isFloatingType(view.dtype)) {
        call.lacks_operands |= !is_known_finite(view.write);
      }
    }
    for (const View& view : follows() ? tape_.views(called.results) : std::span<const View>()) {
      if (at::Tensor tensor = tensor_with_history(view); tensor.defined()) call.results.push_back(tensor);
    }
    has_gaps |= call.lacks_operands;
    if (follows()) {
      host_.taints.before(call);
      host_.sinks.note_call(call);
      host_.taints.after(call);
    }
    for_each_view([&](const View& view) {
      if (view.is_unseen && !memory_of(view).is_original) lose(view);
    });
  }

  void repeat(const Tape::Reading& reading) {
    const View& view = tape_.views({reading.view, reading.view + 1})[0];
    const at::Tensor ours = tensor_of(view);
    if (!reading.magnitude || memory_of(view).is_original) return;
    if (std::isfinite(*reading.magnitude)) {
      invents_values |= ours.defined() && !is_finite(ours);
    } else if (!ours.defined() || is_finite(ours)) {
      // It was there, so the sinks have to hear of it, though not where it began.
      has_gaps = true;
      Memory& memory = memory_of(view);
      memory.storage = blank_for(tape_.slots()[view.slot]);
      memory.is_guess = true;
      memory.is_garbage = false;
      tensor_on(memory.storage, view.dtype).fill_(*reading.magnitude);
      if (follows()) {
        host_.history().set_range(view.write, -HUGE_VAL, HUGE_VAL);
        host_.storages.of(tensor_of(view)).last_write = view.write;
        host_.taints.check_found(tensor_of(view));
      }
    }
  }

  void repeat(const Tape::BackwardBegan& backward) {
    if (!follows()) return;
    host_.sinks.before_backward(backward.is_scaled);
    for (const View& view : tape_.views(backward.losses)) {
      if (const at::Tensor loss = tensor_of(view); loss.defined())
        host_.taints.check_loss(loss, backward.site);
    }
  }

  TorchHost& host_;
  const Tape& tape_;
  Purpose purpose_;
  std::vector<Memory> memory_;  ///< By slot.
  Tape::Index place_ = 0;
};

}  // namespace

c10::Storage first_values_of(TorchHost& host, const Tape& tape, const Tape::Slot& slot) {
  switch (slot.start) {
    case Slot::Start::Made:
    case Slot::Start::Unneeded: return {};
    case Slot::Start::Unchanged: return tape.original_of(slot);
    case Slot::Start::Copied: return copy_of(slot.kept);
    case Slot::Start::Guessed: break;
  }
  const c10::Storage original = tape.original_of(slot);
  if (!original) return {};
  const at::Tensor guess = tensor_on(copy_of(original), slot.dtype);
  // Unless they were tainted before the tape, they were finite then.
  const Taint* taint = host.taints.of(slot.original);
  if (is_real(guess) && (taint == nullptr || taint->write >= tape.first_write())) guess.nan_to_num_(1, 1, -1);
  return guess.storage();
}

bool replay(TorchHost& host, const Tape& tape) {
  const Unobserved unobserved;
  Silence silence;
  std::vector<c10::Stream> streams;
  for (const Slot& slot : tape.slots()) {
    if (slot.stream.device().is_cpu() || std::ranges::count(streams, slot.stream) != 0) continue;
    streams.emplace_back(slot.stream).synchronize();
  }
  Replay trial(host, tape, Replay::Purpose::Compare);
  trial.run();
  Replay replay(host, tape, trial.invents_values ? Replay::Purpose::Search : Replay::Purpose::Follow);
  replay.run();
  return !trial.invents_values && !replay.has_gaps;
}

}  // namespace culprit::probes::adapter
