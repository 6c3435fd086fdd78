// Which op wrote each tensor lately, and from what. It holds no tensor, and its size is fixed.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "probes/core/op.h"
#include "probes/core/site.h"

namespace culprit::probes {

using Shape = std::vector<std::int64_t>;

/// The number of a write in the history. It names the values that the write left, for good.
using WriteId = std::int64_t;
inline constexpr WriteId kNoWrite = -1;

/// A tensor that takes part in an event. Views of one storage share their last write.
struct TensorInfo {
  WriteId* last_write = nullptr;  ///< The host keeps one of these, at first kNoWrite, for each storage.
  Handle storage = nullptr;
  std::span<const std::int64_t> shape;
  std::uint32_t version_before = 0, version = 0;
  bool is_floating = true, needs_gradient = false, fills_storage = true;
  bool is_read = true, is_written = false;
  bool is_parameter = false;  ///< Or a view of one.
  std::uint8_t element_size = 4;
  std::span<const std::int64_t> strides;
  std::int64_t offset = 0;  ///< In its storage.
  bool is_leaf = false;     ///< Its graph begins with it, whatever computed its values.
  bool is_on_host = true;

  WriteId write() const { return *last_write; }
  std::int64_t elements() const;
  /// Modulo a prime, since slices are often a power of two apart.
  std::uint16_t offset_digest() const { return static_cast<std::uint16_t>(offset % 65521); }
};

/// Autograd numbers its nodes, per thread.
struct NodeId {
  std::uint64_t thread = 0;
  std::int64_t sequence = -1;

  bool operator==(const NodeId&) const = default;
};

/// An op that the program called has returned. The ops that it called in turn are not shown.
struct OpCall {
  CallSite site;  ///< In a backward pass, it names the forward op.
  const Op* op = nullptr;
  std::span<const TensorInfo> operands, results;
  std::optional<double> scalar;        ///< The Python number that it computes with, or returns.
  std::span<const std::int64_t> axes;  ///< Its argument `dim`, as it was given.
  Mode mode;
  bool gradients_enabled = true;
  bool uses_cudnn = true;  ///< Whether a GPU would hand it to cuDNN.
  NodeId first_node;       ///< Of the autograd nodes that it made, which are numbered in a row.
  std::int64_t nodes = 0;
};

enum class Change : std::uint8_t {
  Found,  ///< No op was seen to make it.
  Made,
  Loaded,  ///< It is a batch.
  Overwritten,
  PartlyWritten,
  Exchanged,  ///< Handed to a collective.
  // These two leave the values as they are, so they are no storage's last write.
  Viewed,  ///< Reshaped, detached, frozen, or shared with NumPy while gradients are on.
  Read,    ///< Turned into Python's numbers.
};

struct Write {
  WriteId id = kNoWrite;
  WriteId call = kNoWrite;      ///< The first write of the same call.
  WriteId previous = kNoWrite;  ///< What the storage held before.
  CallSite site;
  const Op* op = nullptr;  ///< Null unless an op made it.
  Handle storage = nullptr;
  std::int64_t elements = 0;
  std::int64_t rows = 0, input_rows = 0;    ///< The size of the first axis, and of the first operand's.
  double scalar = NAN;                      ///< As in OpCall.
  double low = -HUGE_VAL, high = HUGE_VAL;  ///< They enclose the values, if the host has measured them.
  std::int64_t first_source = 0;
  std::uint32_t version_before = 0, version = 0;
  std::uint16_t offsets = 0;  ///< A digest of the operands', which tells one slice of a tensor from the next.
  std::uint16_t sources = 0;
  std::int16_t same_shape_as = -1;  ///< The first source that had the shape of the result.
  std::uint16_t graph_sources = 0;  ///< A bit for each of the first sources that needed a gradient,
  std::uint16_t leaf_sources = 0;   ///< and for each of those that was a leaf.
  std::uint8_t rank = 0, element_size = 0;
  Change change = Change::Found;
  bool is_floating = true, needs_gradient = false, gradients_enabled = true;
  bool cuts_graph = false;  ///< An operand needs a gradient and this does not.
  bool reads_parameter = false, is_on_host = true;

  /// Whether an op with any of these traits made it.
  bool has(Traits traits) const { return op != nullptr && op->has(traits); }
  bool is_in_place() const { return change == Change::Overwritten || change == Change::PartlyWritten; }
  /// Whether it was measured, and holds no NaN or infinity.
  bool is_known_finite() const { return high < HUGE_VAL; }
  /// Whether backward can go on from it to its sources.
  bool has_node() const { return needs_gradient && gradients_enabled && graph_sources != 0; }
  /// Whether that source needed a gradient. Those past the 16th are assumed to.
  bool follows_graph_of(std::size_t source) const {
    return source >= 16 || (graph_sources >> source & 1) != 0;
  }
  bool reads_leaf(std::size_t source) const { return source < 16 && (leaf_sources >> source & 1) != 0; }
  bool may_hold(double value) const { return !(value < low || value > high); }
};

/// The pointers that it gives last until the next write.
class History {
 public:
  using Test = std::function<bool(const Write&)>;

  /// `capacity` is a power of two. Memory is taken only as it fills.
  explicit History(std::int64_t capacity);

  void record(const OpCall& call);
  /// For a change that no op was seen to make.
  void record(const TensorInfo& tensor, Change change, const CallSite& site);
  /// backward() or autograd.grad() is about to run.
  void note_backward(const CallSite& site);
  /// Turns what an op has just made into a batch.
  void mark_loaded(WriteId id);
  void set_range(WriteId id, double low, double high);
  /// Keeps a write after the others of its age are gone, up to a limit.
  void pin(WriteId id);

  /// The id of the next write.
  WriteId now() const { return end_; }
  /// Whether everything since that id is still on record.
  bool reaches(WriteId id) const { return id >= begin(); }
  /// Null if it is too old.
  const Write* at(WriteId id) const;
  /// The values that its op read, in the order of the arguments.
  std::vector<WriteId> sources_of(const Write& write) const;
  /// One of those. Null if there is none at that place, or it is too old.
  const Write* source_of(const Write& write, std::size_t place = 0) const;

  const Write* first_since(WriteId id, const Test& matches) const;
  const Write* last_before(WriteId id, const Test& matches) const;
  /// The latest write that matches, among `from` and those that its values came from, back to `since`.
  const Write* find_ancestor(WriteId from, const Test& matches, WriteId since = 0) const;
  bool descends_from(WriteId write, WriteId ancestor) const;
  /// Whether any of these tensors does, such as the roots of a backward pass.
  bool descends_from(std::span<const TensorInfo> tensors, WriteId ancestor) const;
  bool has_ancestor(std::span<const TensorInfo> tensors, const Test& matches, WriteId since) const;
  /// What made a tensor what it is, latest first: the writes in place, and the copies and casts before them.
  std::vector<const Write*> lineage(WriteId id) const;
  /// The line of the user's at which a tensor of 16 bits got that type.
  std::optional<CallSite> narrowed_at(WriteId id) const;
  /// The call that ran a write of a backward pass, whose own site is its forward op's. Null if it is too old.
  const CallSite* backward_of(const Write& write) const;
  /// Whether the layer or the line of a forward call, or the last layer behind it, has made a graph again in
  /// a later step.
  bool has_run_again(const CallSite& forward) const;

 private:
  WriteId begin() const { return end_ > capacity_ ? end_ - capacity_ : 0; }
  Write* recent(WriteId id);
  Write& append(const Write& common, const TensorInfo& tensor, Change change);

  std::int64_t capacity_;
  std::vector<Write> writes_;
  std::vector<WriteId> sources_;
  WriteId end_ = 0;
  std::int64_t sources_end_ = 0;
  std::map<WriteId, Write> pinned_;
  std::vector<std::pair<WriteId, CallSite>> backwards_;  ///< The latest, with the id at which each began.
};

}  // namespace culprit::probes
