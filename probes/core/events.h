// What training does, as every host tells it. An event holds facts; what they mean is for the rules.
#pragma once

#include <memory>
#include <tuple>

#include "probes/core/history.h"

namespace culprit::probes {

/// A site on the way from a cause to its symptom.
struct Link {
  CallSite site;
  std::string label;  ///< Empty if the value only passed through.
};

// Training. OpCall, in history.h, is an event too.

/// backward() or autograd.grad() is about to run.
struct Backward {
  CallSite site;
  std::span<const TensorInfo> roots;
};

/// The backward pass has come to a node.
struct NodeRun {
  NodeId node;
};

/// The backward pass that has just ended added to the `.grad` of these parameters, in the model's order.
struct GradientsAccumulated {
  CallSite site;
  std::span<const Handle> parameters;
};

/// An optimizer was made for these parameters, or was given them.
struct ParametersAssigned {
  CallSite site;
  Handle optimizer;
  std::span<const Handle> parameters;
  bool is_new = true;  ///< They are its first. A dead optimizer may have had the same handle.
  double rate = NAN;
};

/// An optimizer has applied the gradients of these parameters, unless a GradScaler `skipped` the step.
struct OptimizerStep {
  CallSite site;
  Handle optimizer;
  std::span<const Handle> parameters;
  bool skipped = false;
  std::span<const double> rates;  ///< For each parameter. NaN where it is no plain number.
};

/// zero_grad() of an optimizer or a module has returned.
struct GradientsCleared {
  CallSite site;
};

/// One of PyTorch's functions for clipping gradients has returned.
struct GradientsClipped {
  CallSite site;
  WriteId since = kNoWrite;  ///< Its own writes are numbered from here.
  double limit = NAN;
  bool may_be_spent = false;  ///< Its parameters came from an iterator that may have been read before.
  bool raised = false;        ///< PyTorch has refused it for being given no gradients.
};

struct ScheduleMade {
  CallSite site;
  Handle scheduler, optimizer;
  std::string type;
  std::map<std::string, double> settings;  ///< The numbers that it was built with. A list gives its largest.
  double rate = NAN;                       ///< The largest of its optimizer's, now.
};

struct ScheduleStepped {
  CallSite site;
  Handle scheduler;
  double position = 0;  ///< Its `last_epoch`.
  double rate = NAN;
};

/// A scheduler has refused a step past its end.
struct ScheduleOverrun {
  static constexpr std::string_view kMessage = "Tried to step";  ///< How the error begins.

  CallSite site;
};

/// A module has been given the weights of a checkpoint.
struct WeightsLoaded {
  struct Key {
    std::string name;
    Shape shape;
    Handle parameter = nullptr;
    bool is_own = false;  ///< The checkpoint's tensor is the parameter's own memory.
  };
  struct Keys {
    std::vector<Key> loaded, missing;  ///< The module's parameters.
    std::vector<Key> unexpected;       ///< What the checkpoint has, and the module has no place for.
    std::int64_t given = 0;            ///< The size of the checkpoint, with its buffers.
  };

  CallSite site;
  std::function<Keys()> keys;  ///< It goes through the whole module.
};

/// The generators that a process has without making one.
enum class Generator : std::uint8_t { Torch, NumPy, Python };

constexpr const char* name_of(Generator generator) {
  return generator == Generator::Torch ? "torch" : generator == Generator::NumPy ? "numpy.random" : "random";
}

struct Seeded {
  CallSite site;
  Generator generator = Generator::Torch;
  std::string seed;
};

/// A random op is about to draw from a generator that the program gave it.
struct GeneratorUsed {
  struct State {
    std::uint64_t seed = 0;
    std::size_t digest = 0;  ///< Equal where the next numbers are.
  };

  CallSite site;
  std::function<State()> state;  ///< It takes a copy, so ask at few steps.
};

/// One reading of a data set, from its start.
struct DataPass {
  std::int64_t number = 0;  ///< It is 0 for rows that the program took from a tensor itself.
  CallSite site;            ///< The loop that reads it.
  Handle dataset = nullptr;
  std::optional<CallSite> made_at;  ///< Of its loader.
  bool shuffles = false;
  bool stacks_samples = false;                ///< Each tensor of a batch has them on its first axis.
  std::optional<std::int64_t> sampler_epoch;  ///< Of a sampler that has set_epoch().
  /// How long it is, and how many like it the run will make, where that is known beforehand.
  std::optional<std::int64_t> batches, epochs;
};

struct PassBegan {
  const DataPass& pass;
};

struct BatchLoaded {
  const DataPass& pass;
  std::span<const TensorInfo> tensors;
  std::span<const std::int64_t> samples;  ///< Empty if they are not known.
};

/// Each worker of a pass has made its first batch.
struct WorkersStarted {
  /// What a worker drew on for that. Equal states give equal numbers.
  struct Stream {
    std::int64_t worker = 0;
    std::string generator;  ///< Empty for the batch itself, of a data set that decides on its own samples.
    std::string state;
  };

  const DataPass& pass;
  std::span<const Stream> streams;
};

/// The weights have learned from the backward passes since the last such event, by an optimizer or by hand.
/// Every NonFinite event of that step has been sent.
struct WeightsUpdated {};

/// A step was cut short by an error, so the rest of its code has not run.
struct StepAbandoned {};

struct End {
  bool died = false;
  /// False if an optimizer's step may lie in a part of the run that was left out.
  bool saw_all_steps = true;
  /// False if the loop may have been left early, as by `break` or `sys.exit`.
  bool ran_out_of_data = true;
  /// False if the host has left some of the run's steps out.
  bool is_whole = true;
  /// False if the steps that were left out may have run code that the others did not.
  bool saw_all_code = true;
};

// What PyTorch refuses, or would on a GPU.

/// Backward needs a saved tensor that has been written since.
struct SavedTensorChanged {
  CallSite saver, backward;
  std::optional<CallSite> writer;  ///< Unset if the write was not seen.
  std::optional<CallSite> bridge;  ///< The op of this step that leads into the saver's older graph.
  Handle storage = nullptr;
  Shape shape;
  std::int64_t saved_version = 0, current_version = 0;
  bool by_fused_kernel = false;
};

/// Backward has come to a node whose saved tensors an earlier backward freed.
struct FreedNodeReached {
  CallSite forward, backward;
  std::optional<CallSite> first_backward;
  std::optional<CallSite> bridge;  ///< The op that joined the newer graph to the freed one.
};

/// backward() was called on a tensor that needs no gradient.
struct RootWithoutGraph {
  CallSite site;
  WriteId root = kNoWrite;
  std::optional<CallSite> gradients_off_at;  ///< The code that last turned gradients off, if the host saw it.
};

/// A leaf that needs a gradient, or a view of one, was written while gradients are recorded.
struct LeafWritten {
  CallSite site;
  Handle storage = nullptr;
  bool through_view = false;
  WriteId leaf = kNoWrite;
  bool writes_graph = false;  ///< What is written into it needs a gradient too.
};

/// A tensor that a module's backward hook has wrapped was written in place.
struct HookedTensorWritten {
  CallSite site;
  std::optional<CallSite> hook;  ///< The call that registered it.
};

struct OpRefused {
  struct Operand {
    Shape shape;
    std::string dtype;
    WriteId write = kNoWrite;
    /// For an op with kTakesIndices, if these are floats whose values are known.
    std::optional<bool> has_fractions;
    bool is_inference = false;  ///< It was made under inference_mode.
    // A host that has one device leaves these out.
    std::string device = "cpu";
    Handle storage = nullptr;
    bool is_parameter = false;
  };
  /// Why autograd refuses an op whose shapes and dtypes are sound.
  enum class Objection : std::uint8_t { InferenceTensor, OneOfManyViews, FunctionView, ViewWithoutGraph };
  /// A size of the running layer that does not fit its input, such as {"in_features", 36}.
  struct Misfit {
    std::string argument;
    std::int64_t needed = 0;
  };
  /// The batch's sequences have more places than a table of the running layer has rows, and an operand has
  /// that many.
  struct TooLong {
    Handle table = nullptr;
    std::int64_t length = 0;
    std::optional<std::int64_t> sample;
  };

  CallSite site;
  std::string reason;  ///< In PyTorch's words.
  std::string hint;    ///< What to write instead, where the op can tell.
  std::vector<Operand> operands;
  std::optional<Misfit> misfit;
  std::optional<Objection> objection;
  std::optional<TooLong> too_long;
  std::string container;  ///< The type of what held the operands, if it was given that in place of one.
  /// If the op ran, and only its gradient is refused: that backward(), and the op's first write.
  std::optional<CallSite> backward;
  WriteId forward = kNoWrite;
};

/// load_state_dict() has refused a checkpoint.
struct WeightsRefused {
  struct Misfit {
    std::string key;
    Shape given, wanted;

    void fields(auto&& field) {
      field("key", key, "Its name");
      field("given", given, "Its shape in the checkpoint");
      field("wanted", wanted, "Its shape in the model");
    }
  };

  CallSite site;
  WeightsLoaded::Keys keys;  ///< Only their names and shapes, and those of buffers too.
  std::vector<Misfit> misfits;
};

/// The memory of a live tensor, with its views.
struct Allocation {
  enum class Role : std::uint8_t { Other, Parameter, Gradient, OptimizerState };

  Handle storage = nullptr;
  std::int64_t bytes = 0;
  CallSite site;  ///< Only the place of the op that made it, if one was seen to.
  WriteId write = kNoWrite;
  Role role = Role::Other;
  bool had_graph = false;  ///< It needed a gradient when it was made.
  bool on_device = false;
  bool is_unwound = false;  ///< It was alive when the memory ran out, and the error has freed it since.
};

/// The run is ending, because memory could not be had.
struct AllocationFailed {
  CallSite site;
  std::optional<std::int64_t> bytes;
  bool on_device = false;
  std::span<const Allocation> live;  ///< In the memory that ran out.
  /// The comprehension, or the like, that the error has left before any variable held its results.
  std::optional<CallSite> collecting_at;
};

/// DistributedDataParallel lacks the gradients of some parameters after a backward(), or has one twice.
struct ReductionFailed {
  CallSite wrapped_at, backward;
  std::optional<CallSite> behind;  ///< The branch that left them out, or the reentrant checkpoint.
  std::span<const Handle> parameters;
  bool is_ready_twice = false;
  bool were_used = false;     ///< By the forward.
  bool finds_unused = false;  ///< The wrapper was told to expect some.
  bool has_raised = false;
};

/// A kernel has asserted, in a program that runs compiled regions. This is the call of the last.
struct CompiledRunFailed {
  CallSite site;
};

// Values that do harm.

/// A whole column of a data set.
class Column {
 public:
  virtual ~Column() = default;

  virtual Shape sample_shape() const = 0;
  /// The samples to look through for more offenders.
  virtual std::vector<std::int64_t> samples() const = 0;
  virtual std::vector<double> read(std::span<const std::int64_t> samples) const = 0;
  /// Where a person would look for a value, if the sample's number does not say it all.
  virtual std::string locate(std::int64_t /*sample*/, const Shape& /*position*/) const { return {}; }

  std::string split, name;  ///< Empty if they have none.
};

/// A sample of the data set, and perhaps one value in it.
struct Datum {
  CallSite site;  ///< Where it entered the run.
  std::int64_t sample = 0;
  std::optional<Shape> position;
  std::optional<double> value;
  std::shared_ptr<const Column> column;  ///< Null if the host cannot reach the data set.
};

/// The values that a kernel accepts.
struct Bounds {
  enum class Kind : std::uint8_t { Class, Index, Probability };

  Kind kind = Kind::Index;
  double low = 0, high = 0;  ///< Both are allowed.
  std::optional<double> ignored;

  bool allows(double value) const { return (value >= low && value <= high) || value == ignored; }
};

/// An op was given a finite value that its kernel asserts on.
struct OutOfBounds {
  CallSite site;
  Bounds bounds;
  double value = 0;
  Shape place;                           ///< Of the value in its operand.
  std::optional<std::int64_t> in_batch;  ///< How many values of that operand are out of bounds,
  std::optional<double> largest;         ///< and the largest of them.
  WriteId first_operand = kNoWrite;
  bool gradients_enabled = true;

  /// The trail of the value. Without a `maker` or a `source`, it is not known.
  std::optional<CallSite> maker;   ///< The op that took it out of bounds.
  std::optional<CallSite> source;  ///< Where it came in with the data, if no op did.
  std::optional<Datum> datum;      ///< What it was computed from.
  WriteId made = kNoWrite;         ///< The maker's write, if the history has it.
  bool by_collator = false;        ///< The maker is a collate_fn, none of whose samples held the value.
  /// For a value that counts the places in a sequence: the sample that is too long, if one is.
  std::function<std::optional<Datum>()> longest_sample;
  std::vector<Link> path;
  bool reproduced = true;  ///< False if the host replayed the step, and the assert did not come again.

  std::string kernel;
  std::optional<std::int64_t> block, thread;
};

/// The history of one non-finite value, back from where it did harm.
struct NanTrace {
  enum class Origin : std::uint8_t {
    Unknown,
    Op,
    Sample,
    Checkpoint,
    Growth,
    Compiled,
    Input,
    Uninitialized,
    Rank,
    Literal
  };
  enum class Sink : std::uint8_t { Output, Loss, Gradient, Parameter, Buffer, Assert, Zeros, Check };

  struct Operand {
    std::optional<Shape> shape;
    std::string dtype;
    std::optional<double> value, min, max;

    void fields(auto&& field) {
      field("shape", shape, "Left out for a Python number");
      field("dtype", dtype, "Its dtype");
      field("value", value, "The one behind the bad result, if the op works element by element");
      field("min", min, "Its smallest value");
      field("max", max, "Its largest value");
    }
  };
  struct Layer {
    std::string module;
    double magnitude = 0;

    void fields(auto&& field) {
      field("module", module, "Its path");
      field("magnitude", magnitude, "The largest in its output");
    }
  };
  /// The largest finite magnitude in each sample of a batch, and the largest of all.
  struct Peaks {
    std::vector<double> by_sample;
    Datum largest;
  };
  /// The size of a tensor that lasts from step to step, before each of the last steps.
  struct Series {
    struct Point {
      double magnitude = 0;
      CallSite writer;
      std::optional<double> learning_rate;
    };
    std::string tensor;
    double initial = 0;
    std::int64_t first_step = 0;
    std::vector<Point> points;
  };
  /// What the operands of an overflow were computed from.
  struct Ancestry {
    std::vector<Series> lasting;
    std::vector<Peaks> batches;  ///< Of those steps, where the host still has them.
  };
  static constexpr std::int64_t kSeriesLength = 24;

  Origin origin = Origin::Unknown;
  std::optional<Sink> sink;
  CallSite cause, symptom;
  std::vector<Link> path;
  std::string tensor, kernel;         ///< At the symptom.
  std::optional<double> born, value;  ///< At the cause, and at the symptom.
  std::optional<Datum> datum;         ///< The sample that holds it.

  // For a value that an op made of finite ones.
  std::string dtype;
  std::vector<Operand> operands;
  std::optional<double> learning_rate, epsilon;  ///< Of the optimizer.
  /// Set if the result would be finite with small operands. Like the next, it may take a replay.
  std::function<Ancestry()> overflow;
  /// The one sample without which the step is healthy, if there is one.
  std::function<std::optional<Datum>()> spoiling_sample;

  std::vector<std::string> lost_attributes;  ///< What a DataParallel replica set, and forgot.
  std::vector<Layer> layers;
  bool reproduced = true;
};

/// A NaN or an infinity has come to a place where it may matter.
struct NonFinite {
  enum class Use : std::uint8_t {
    Returned,        ///< A model in train mode returned it.
    Inspected,       ///< The training loop looked at it, and so may leave the step out.
    Backpropagated,  ///< backward() started from it.
    Overflowed,      ///< A GradScaler found it in the gradients, and left the step out.
    Final,           ///< No loop can take it back: a prediction, a scaled loss, the operand of an assert.
    Stored,          ///< It is in a parameter or a buffer.
    Sent,            ///< It has left for another process, which cannot know its origin.
  };

  Use use = Use::Final;
  std::int64_t birth = 0;  ///< The same for the values that one birth led to.
  std::string origin;      ///< The same for the births at one place. Empty if only a trace can tell.
  WriteId write = kNoWrite;
  double loss_scale = 0;    ///< If it overflowed.
  bool mid_update = false;  ///< If it is stored by an update that has more parameters to spoil.
  /// A host that replays cannot go on after this is called.
  std::function<NanTrace()> trace;
};

using Events = std::tuple<OpCall, Backward, NodeRun, GradientsAccumulated, ParametersAssigned, OptimizerStep,
                          WeightsUpdated, StepAbandoned, End, SavedTensorChanged, FreedNodeReached,
                          RootWithoutGraph, LeafWritten, HookedTensorWritten, OpRefused, OutOfBounds,
                          NonFinite, GradientsCleared, GradientsClipped, ScheduleMade, ScheduleStepped,
                          ScheduleOverrun, WeightsLoaded, WeightsRefused, Seeded, GeneratorUsed, PassBegan,
                          BatchLoaded, WorkersStarted, AllocationFailed, ReductionFailed, CompiledRunFailed>;

inline constexpr std::size_t kEventKinds = std::tuple_size_v<Events>;

template <class Event, std::size_t kIndex = 0>
constexpr std::size_t kind_of() {
  if constexpr (std::is_same_v<Event, std::tuple_element_t<kIndex, Events>>) {
    return kIndex;
  } else {
    return kind_of<Event, kIndex + 1>();
  }
}

/// A bit for each kind of event.
using EventSet = std::uint64_t;

template <class Event>
inline constexpr EventSet kEvent = EventSet{1} << kind_of<Event>();

}  // namespace culprit::probes
