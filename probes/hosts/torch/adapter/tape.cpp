#include "tape.h"

#include <ATen/Context.h>
#include <ATen/ScalarOps.h>

namespace culprit::probes::adapter {
namespace {

/// The program may drop an input before the step ends, so the tape holds that many bytes of weights, and as
/// many of other inputs. It is the most memory that it can keep from the program. Larger ones mostly last.
constexpr std::size_t kMostHeld = std::size_t{64} << 20;
/// Each copy is a launch.
constexpr int kMostCopies = 2;
constexpr std::size_t kMostCopied = std::size_t{256} << 20;

using Start = Tape::Slot::Start;

bool is_list_of_tensors(const c10::IValue& value) {
  return value.isList() && !is_list_of_integers(value) &&
         (value.isTensorList() || value.isOptionalTensorList());
}

at::Generator generator_in(Arguments arguments, c10::Device device) {
  const auto* given = std::ranges::find_if(arguments, &c10::IValue::isGenerator);
  if (given != arguments.end() && given->toGenerator().defined()) return given->toGenerator();
  return at::globalContext().defaultGenerator(device);
}

}  // namespace

void Tape::clear() {
  first_entry_ += std::ssize(entries_) + 1;
  first_slot_ += std::ssize(slots_);
  first_write_ = history_.now();
  entries_.clear();
  slots_.clear();
  views_.clear();
  arguments_.clear();
  numbers_.clear();
  held_weights_ = held_others_ = copied_ = 0;
  copies_ = 0;
}

Tape::Slot* Tape::find(const at::Tensor& tensor) {
  const Storages::Entry* entry = storages_.find(storage_of(tensor));
  return entry != nullptr && entry->slot >= first_slot_ ? &slots_[entry->slot - first_slot_] : nullptr;
}

Tape::Index Tape::index_of(const at::Tensor& tensor) {
  std::int64_t& number = storages_.of(tensor).slot;
  if (number < first_slot_) {
    number = first_slot_ + std::ssize(slots_);
    Slot& slot = slots_.emplace_back();
    slot.original = storage_of(tensor);
    slot.bytes = tensor.storage().nbytes();
    slot.dtype = tensor.scalar_type();
    if (!tensor.is_cpu()) slot.stream = current_stream(tensor.device());
  }
  return static_cast<Index>(number - first_slot_);
}

c10::Storage Tape::original_of(const Slot& slot) const {
  const Storages::Entry* entry = storages_.find(slot.original);
  if (entry == nullptr || entry->slot != first_slot_ + (&slot - slots_.data())) return {};
  c10::Storage storage(entry->pin.lock());
  // FSDP frees a weight by shrinking its storage.
  return storage && storage.nbytes() >= slot.bytes && has_memory(*storage.unsafeGetStorageImpl())
             ? storage
             : c10::Storage();
}

Tape::View& Tape::add_view(const at::Tensor& tensor, Index slot) {
  View& view = views_.emplace_back();
  view.slot = slot;
  if (slot == kAbsent) return view;
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  view.shape = static_cast<Index>(numbers_.size());
  view.offset = tensor.storage_offset();
  view.device = tensor.device();
  view.dtype = tensor.scalar_type();
  view.rank = static_cast<std::uint8_t>(sizes.size());
  view.is_conjugate = tensor.is_conj();
  view.is_negated = tensor.is_neg();
  for (const std::int64_t size : sizes) numbers_.push_back(size);
  for (const std::int64_t stride : strides) numbers_.push_back(stride);
  return view;
}

void Tape::hold(Slot& slot, const at::Tensor& tensor) {
  if (slot.kept) return;
  const Storages::Entry& entry = storages_.of(tensor);
  // What no op made on a device may be a CUDA graph's, which counts the references to its memory.
  if (!tensor.is_cpu()) {
    const Write* write = history_.at(entry.last_write);
    if (entry.last_write == kNoWrite) return;
    if (write != nullptr && (write->change == Change::Found || write->site.has(kCompiled))) return;
  }
  std::size_t& held = entry.is_parameter ? held_weights_ : held_others_;
  if (held + slot.bytes > kMostHeld) return;
  held += slot.bytes;
  slot.kept = tensor.storage();
}

void Tape::before_first_write(Slot& slot, const at::Tensor& tensor, const View& view) {
  const Write* write = history_.at(storages_.of(tensor).last_write);
  const bool is_input = write != nullptr && (write->change == Change::Loaded || write->has(kImports));
  // Other state that is only updated, such as a sum or a gradient, is too frequent to copy.
  const bool is_worth_a_copy = (is_input || slot.is_read) && !view.is_statistic && !view.is_parameter &&
                               (tensor.is_cpu() || copies_ < kMostCopies);
  hold(slot, tensor);  // State that is spoiled has to be found, also if the program then drops it.
  if (!slot.is_read && !view.is_read && fills_storage(tensor)) {
    slot.start = Start::Unneeded;
  } else if ((is_worth_a_copy || copies_all) && copied_ + slot.bytes <= kMostCopied) {
    slot.kept = copy_of(tensor.storage());
    slot.start = Start::Copied;
    copied_ += slot.bytes;
    copies_ += tensor.is_cpu() ? 0 : 1;
  } else {
    slot.start = Start::Guessed;
  }
}

void Tape::add_input(Kernel& kernel, const at::Tensor& tensor, std::size_t argument, bool is_statistic) {
  if (!is_plain(tensor) || tensor.numel() == 0) {
    const bool is_empty = tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
                          !tensor.is_quantized() && tensor.numel() == 0;
    kernel.can_run &= is_empty || !tensor.defined();
    add_view(tensor, is_empty ? kEmpty : kAbsent);
    return;
  }
  const Schema& schema = *kernel.schema;
  View& view = add_view(tensor, index_of(tensor));
  view.is_read = (schema.unread >> argument & 1) == 0;
  view.is_written = (schema.written >> argument & 1) != 0 || is_statistic;
  view.is_scratch = (schema.scratch >> argument & 1) != 0;
  view.is_statistic = is_statistic;
  view.is_parameter = view.is_written && storages_.of(tensor).is_parameter;

  Slot& slot = slots_[view.slot];
  if (slot.start == Start::Unchanged) {
    if (view.is_written) {
      before_first_write(slot, tensor, view);
    } else if (view.is_read && !slot.is_read) {
      hold(slot, tensor);
    }
  }
  slot.is_read |= view.is_read;
  const bool keeps_some = view.is_written && !fills_storage(tensor);
  kernel.is_blind |= (view.is_read && slot.is_garbage) || ((view.is_read || keeps_some) && slot.is_lost()) ||
                     (view.is_written && !is_statistic && slot.start == Start::Guessed);
}

void Tape::add_value(const c10::IValue& value) {
  Argument& argument = arguments_.emplace_back();
  if (is_list_of_integers(value)) {
    argument.kind = Argument::Kind::Integers;
    argument.integers.begin = static_cast<Index>(numbers_.size());
    for (const c10::IValue& integer : value.toListRef()) numbers_.push_back(integer.toInt());
    argument.integers.end = static_cast<Index>(numbers_.size());
  } else if (value.isTensor() && value.toTensor().scalar_type() == at::kDouble) {
    argument = {.kind = Argument::Kind::WrappedNumber, .value = literal_value(value.toTensor())};
  } else {
    argument.value = value;
  }
}

c10::IValue Tape::value_of(const Argument& argument) const {
  if (argument.kind == Argument::Kind::WrappedNumber)
    return at::native::wrapped_scalar_tensor(argument.value.toScalar());
  if (argument.kind != Argument::Kind::Integers) return argument.value;
  const std::span integers = part_of(numbers_, argument.integers);
  return c10::IntArrayRef(integers.data(), integers.size());
}

Tape::Kernel Tape::begin_kernel(const Schema& schema, Arguments arguments, c10::Device device) {
  Kernel kernel{.schema = &schema, .began = now()};
  kernel.arguments.begin = static_cast<Index>(arguments_.size());
  kernel.inputs.begin = static_cast<Index>(views_.size());
  const bool updates_statistics = schema.statistics >= 0 && schema.mode_in(arguments).updates_statistics;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& value = arguments[i];
    if (value.isTensor() && !value.toTensor().unsafeGetTensorImpl()->is_wrapped_number()) {
      arguments_.push_back({Argument::Kind::Tensor, 1});
      add_input(kernel, value.toTensor(), i,
                updates_statistics && (i == schema.statistics || i == schema.statistics + 1));
    } else if (is_list_of_tensors(value)) {
      arguments_.push_back({value.isTensorList() ? Argument::Kind::Tensors : Argument::Kind::OptionalTensors,
                            static_cast<Index>(value.toListRef().size())});
      for (const c10::IValue& element : value.toListRef())
        add_input(kernel, element.isTensor() ? element.toTensor() : at::Tensor(), i, false);
    } else {
      add_value(value);
    }
  }
  kernel.arguments.end = static_cast<Index>(arguments_.size());
  kernel.inputs.end = static_cast<Index>(views_.size());
  if (schema.is_random && kernel.can_run && !device.is_meta()) {
    kernel.generator = generator_in(arguments, device);
    const std::scoped_lock lock(kernel.generator.mutex());
    kernel.random_state = kernel.generator.get_state();
  }
  return kernel;
}

void Tape::note_write(Slot& slot, const View& view, bool is_blind) {
  slot.written_at = static_cast<Index>(entries_.size());
  slot.dtype = view.dtype;
  slot.is_blind = is_blind;
  slot.is_garbage = false;
  slot.needs_check = true;
  slot.was_checked = false;
  if (!view.device.is_cpu()) slot.stream = current_stream(view.device);
}

void Tape::end_kernel(Kernel kernel, const std::vector<c10::IValue>* outputs) {
  if (kernel.began < first_entry_) return;  // Another thread has cleared the tape since.
  kernel.can_run &= outputs != nullptr;
  kernel.is_blind |= !kernel.can_run;
  const bool allocates = kernel.schema->op->has(kAllocates);
  bool has_effect = outputs == nullptr;
  for (const View& view : views(kernel.inputs)) {
    if (!view.is_written || outputs == nullptr) continue;
    has_effect = true;
    if (!allocates) note_write(slots_[view.slot], view, kernel.is_blind);
  }
  kernel.outputs.begin = static_cast<Index>(views_.size());
  for (const c10::IValue& output :
       outputs != nullptr ? std::span(*outputs) : std::span<const c10::IValue>()) {
    for_each_tensor(output, [&](const at::Tensor& tensor) {
      const std::size_t known = slots_.size();
      const Index index = is_plain(tensor) ? index_of(tensor) : kAbsent;
      View& view = add_view(tensor, slots_.size() > known ? index : kAbsent);
      if (view.slot == kAbsent) return;
      has_effect = view.is_written = true;
      Slot& slot = slots_[index];
      slot.start = Start::Made;
      note_write(slot, view, kernel.is_blind);
      slot.is_garbage = allocates;
      slot.needs_check = !allocates;
    });
  }
  kernel.outputs.end = static_cast<Index>(views_.size());
  if (has_effect) entries_.emplace_back(std::move(kernel));
}

bool Tape::add_call(Call& call, std::int64_t began) {
  bool can_repeat = true;
  const auto add = [&](const at::Tensor& tensor, const Operand* operand) {
    // Python has filled it unseen, so from here on it is an input.
    if (call.op().has(kImports) && operand != nullptr) storages_.of(tensor).slot = -1;
    const std::size_t known = slots_.size();
    View& view = add_view(tensor, index_of(tensor));
    Slot& slot = slots_[view.slot];
    view.write = storages_.of(tensor).last_write;
    view.is_read = operand != nullptr && operand->is_read;
    view.is_statistic = operand != nullptr && operand->is_statistic;
    view.is_parameter = operand != nullptr && operand->is_parameter;
    view.is_written = operand == nullptr || operand->is_written;
    const bool is_exchanged = call.op().has(kCollective);
    if (call.op().has(kImports)) {
      if (operand != nullptr) hold(slot, tensor);
      slot.needs_check = true;
    } else if (((view.is_written || view.is_statistic) && !call.schema->keeps_values) || is_exchanged) {
      view.is_unseen = slot.written_at < 0 || first_entry_ + slot.written_at < began;
      if (operand == nullptr && slots_.size() > known) slot.start = Start::Made;
      if (slot.start == Start::Unchanged) {
        slot.start = Start::Guessed;
        hold(slot, tensor);
      }
      const bool is_garbage = slot.is_garbage && !is_exchanged;
      note_write(slot, view, slot.is_blind || view.is_unseen);
      slot.is_garbage = is_garbage;
      slot.is_transient = !view.is_statistic && call.site.pass != Pass::Update &&
                          (call.site.model != nullptr || call.site.pass == Pass::Backward);
      slot.is_state |=
          view.is_parameter || view.is_statistic || (operand != nullptr && call.site.has(kLoading));
      has_unread_state |= slot.is_state;
      // These may not have been written yet, and a compiled region's memory may be a CUDA graph's.
      slot.needs_check = !is_garbage && !is_exchanged && !call.lands_later && !call.site.has(kCompiled) &&
                         !call.op().has(kAllocates);
      can_repeat &= !slot.is_blind && (!is_garbage || call.op().has(kAllocates));
    }
  };
  Called called{call};
  called.facts.place = std::ssize(entries_);
  called.operands.begin = static_cast<Index>(views_.size());
  for (const Operand& operand : call.operands) {
    if (!call.is_bookkeeping || copies_all || (operand.is_parameter && operand.is_written))
      add(operand.tensor, &operand);
  }
  called.operands.end = called.results.begin = static_cast<Index>(views_.size());
  for (const at::Tensor& result : call.results) {
    if (!call.is_bookkeeping || copies_all) add(result, nullptr);
  }
  called.results.end = static_cast<Index>(views_.size());
  if (called.results.end == called.operands.begin) return true;
  call.place = called.facts.place;
  entries_.emplace_back(called);
  return can_repeat;
}

Tape::IndexRange Tape::add_read_views(at::TensorList tensors) {
  const auto begin = static_cast<Index>(views_.size());
  for (const at::Tensor& tensor : tensors) {
    View& view = add_view(tensor, index_of(tensor));
    view.is_read = true;
    view.write = storages_.of(tensor).last_write;
  }
  return {begin, static_cast<Index>(views_.size())};
}

Tape::Index Tape::add_reading(const at::Tensor& tensor) {
  entries_.emplace_back(Reading{add_read_views(tensor).begin});
  return static_cast<Index>(entries_.size() - 1);
}

void Tape::add_backward(const CallSite& site, at::TensorList losses, bool is_scaled) {
  entries_.emplace_back(BackwardBegan{site, add_read_views(losses), is_scaled});
}

std::array<Tape::IndexRange, 2> Tape::ranges_of(const Entry& entry) const {
  if (const auto* kernel = std::get_if<Kernel>(&entry)) return {kernel->inputs, kernel->outputs};
  if (const auto* called = std::get_if<Called>(&entry)) return {called->operands, called->results};
  if (const auto* reading = std::get_if<Reading>(&entry))
    return {IndexRange{reading->view, reading->view + 1}};
  return {std::get<BackwardBegan>(entry).losses};
}

}  // namespace culprit::probes::adapter
