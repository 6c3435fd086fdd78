// What a step computed, in a form that can be run again: each kernel with its arguments, and each call that
// the program made. It touches no device, and holds none of the tensors that the step makes.
//
// A slot stands for one storage, and a view describes a tensor over it, so ops that only make views need no
// entry. Slots, entries and their places are numbered from the start of the tape.
#pragma once

#include <variant>

#include "storages.h"

namespace culprit::probes::adapter {

class Tape {
 public:
  using Index = std::int32_t;
  static constexpr Index kAbsent = -1,
                         kEmpty = -2;  ///< In place of a slot: None, and a tensor of no elements.

  struct IndexRange {
    Index begin = 0, end = 0;
  };

  struct Slot {
    /// Where a replay gets the values that the storage had at first.
    enum class Start : std::uint8_t {
      Made,       ///< From a kernel on the tape.
      Unchanged,  ///< It is older than the tape, and nothing has written it.
      Unneeded,   ///< They were overwritten unread.
      Copied,     ///< From a copy taken before the first write.
      Guessed,    ///< They are lost, and the present ones have to do. So it is with running statistics.
    };

    StorageId original = nullptr;
    c10::Storage kept;  ///< The original or its copy, if the tape holds one.
    std::size_t bytes = 0;
    c10::Stream stream{c10::Stream::DEFAULT, c10::kCPU};  ///< Of the last write.
    Index written_at = -1;
    at::ScalarType dtype = at::kByte;
    Start start = Start::Unchanged;
    bool is_read = false;
    bool is_state = false;                          ///< A weight or a statistic that has been written.
    bool is_garbage = false;                        ///< Allocated, and not seen to be written.
    bool is_blind = false;                          ///< A replay cannot repeat its last write.
    bool needs_check = false, was_checked = false;  ///< Of its last write.
    /// A model wrote it, and may soon write or free it, as FSDP does with weights.
    bool is_transient = false;

    /// Whether a replay will lack its present values. Those of state it takes from the original.
    bool is_lost() const { return is_blind && (start == Start::Made || is_transient); }
  };

  struct View {
    Index slot = kAbsent;
    Index shape = 0;  ///< Its sizes, and then its strides, among the tape's numbers.
    std::int64_t offset = 0;
    WriteId write = kNoWrite;  ///< For a call's tensor: the values that it had afterwards.
    c10::Device device{c10::kCPU};
    at::ScalarType dtype = at::kByte;
    std::uint8_t rank = 0;
    bool is_conjugate = false, is_negated = false;
    bool is_read = false, is_written = false, is_statistic = false, is_parameter = false, is_scratch = false;
    bool is_unseen = false;  ///< A call wrote it, and none of its kernels did.
  };

  /// Lists and wrapped numbers are copied out. Held, their small blocks would split the memory that the step
  /// frees.
  struct Argument {
    enum class Kind : std::uint8_t { Value, WrappedNumber, Integers, Tensor, Tensors, OptionalTensors };

    Kind kind = Kind::Value;
    Index tensors = 0;  ///< How many of its kernel's inputs it takes.
    IndexRange integers;
    c10::IValue value;

    bool is_value() const { return kind < Kind::Tensor; }
  };

  struct Kernel {
    const Schema* schema = nullptr;
    std::int64_t began = 0;
    IndexRange arguments, inputs, outputs;  ///< An output in memory that it was given has no slot.
    at::Generator generator;                ///< What it drew random numbers from,
    at::Tensor random_state;                ///< and the state of that before.
    bool can_run = true;                    ///< False if it failed, or had a tensor that is not plain.
    bool is_blind = false;
  };

  struct Called {
    CallFacts facts;
    IndexRange operands, results;
  };

  /// Values that were really read, by which a replay is judged.
  struct Reading {
    Index view = 0;
    std::optional<double> magnitude;  ///< Unset until it lands.
  };

  struct BackwardBegan {
    CallSite site;
    IndexRange losses;
    bool is_scaled = false;
  };

  using Entry = std::variant<Kernel, Called, Reading, BackwardBegan>;

  Tape(Storages& storages, const History& history) : storages_(storages), history_(history) {}

  /// Grows with each entry, and goes on through clear().
  std::int64_t now() const { return first_entry_ + std::ssize(entries_); }
  /// The history's time when it began.
  WriteId first_write() const { return first_write_; }
  void clear();

  /// Before it runs, since it may overwrite its arguments.
  Kernel begin_kernel(const Schema& schema, Arguments arguments, c10::Device device);
  /// `outputs` is null if it failed.
  void end_kernel(Kernel kernel, const std::vector<c10::IValue>* outputs);
  /// After the call's kernels, the first of which came at `began`. Sets the call's place. False if a replay
  /// cannot repeat it.
  bool add_call(Call& call, std::int64_t began);
  /// Gives the reading's place.
  Index add_reading(const at::Tensor& tensor);
  void set_reading(Index place, double magnitude) {
    std::get<Reading>(entries_[place]).magnitude = magnitude;
  }
  void add_backward(const CallSite& site, at::TensorList losses, bool is_scaled);

  /// Null if the tape has not met it.
  Slot* find(const at::Tensor& tensor);
  Slot& slot_for(const at::Tensor& tensor) { return slots_[index_of(tensor)]; }
  /// Null if the program has let go of it.
  c10::Storage original_of(const Slot& slot) const;

  const std::vector<Entry>& entries() const { return entries_; }
  std::span<const Slot> slots() const { return slots_; }
  std::span<Slot> slots() { return slots_; }
  std::span<const View> views(IndexRange range) const { return part_of(views_, range); }
  std::span<const Argument> arguments(IndexRange range) const { return part_of(arguments_, range); }
  c10::IntArrayRef sizes_of(const View& view) const { return {numbers_.data() + view.shape, view.rank}; }
  c10::IntArrayRef strides_of(const View& view) const { return {sizes_of(view).end(), view.rank}; }
  /// Of an argument that takes none of the inputs.
  c10::IValue value_of(const Argument& argument) const;
  /// All that an entry reads or writes.
  std::array<IndexRange, 2> ranges_of(const Entry& entry) const;

  /// Whether to copy everything before it is overwritten, whatever that costs.
  bool copies_all = false;
  bool has_unread_state = false;

 private:
  template <class T>
  static std::span<const T> part_of(const std::vector<T>& all, IndexRange range) {
    return std::span(all).subspan(range.begin, range.end - range.begin);
  }

  Index index_of(const at::Tensor& tensor);
  View& add_view(const at::Tensor& tensor, Index slot);
  IndexRange add_read_views(at::TensorList tensors);
  void add_input(Kernel& kernel, const at::Tensor& tensor, std::size_t argument, bool is_statistic);
  void add_value(const c10::IValue& value);
  void hold(Slot& slot, const at::Tensor& tensor);
  void before_first_write(Slot& slot, const at::Tensor& tensor, const View& view);
  void note_write(Slot& slot, const View& view, bool is_blind);

  Storages& storages_;
  const History& history_;
  std::int64_t first_entry_ = 0, first_slot_ = 0;
  WriteId first_write_ = 0;
  std::vector<Entry> entries_;
  std::vector<Slot> slots_;
  std::vector<View> views_;
  std::vector<Argument> arguments_;
  std::vector<std::int64_t> numbers_;
  std::size_t held_weights_ = 0, held_others_ = 0, copied_ = 0;  ///< In bytes.
  int copies_ = 0;
};

}  // namespace culprit::probes::adapter
