// What would cure a fault, as data. A rule chooses remedies, and the editors in probes/repair find the code
// that each change means. A change that they cannot place is dropped, and the advice stands alone.
#pragma once

#include <variant>
#include <vector>

#include "probes/core/site.h"

namespace culprit::probes {

/// Changes to the code at one of the finding's sites. In `summary`, {} stands for the code that is changed.
namespace change {

enum class At : std::uint8_t { Cause, Symptom };

/// On the call, or on the constructor of the layer that it runs.
struct SetArgument {
  std::string summary;
  At at;
  std::string name, value;
  std::optional<std::size_t> place;  ///< Among the operands, if it may be given without its name.
  bool only_if_given = false;
};
/// On every call of these functions and constructors, wherever it is.
struct SetArgumentOfAll {
  std::string summary;
  std::vector<std::string> callees;
  std::vector<std::string> names;  ///< The first, unless a call has one of the others.
  std::string value;
};
/// `pattern` has {} for the operand, as in "{}.clamp_min(1e-8)".
struct WrapOperand {
  std::string summary;
  At at;
  std::size_t operand;
  std::string pattern;
  bool outside_layer = false;  ///< If the op is inside a layer, wrap what that layer's call is given.
};
/// Puts `pattern`, with {0} for the only operand, in the place of the call.
struct Rewrite {
  std::string summary;
  At at;
  std::string pattern;
};
/// Calls another function, or builds another layer, with the same arguments.
struct ReplaceOp {
  std::string summary;
  At at;
  std::string function, layer;
  std::string then;  ///< To follow the call, such as ".sqrt()".
};
/// Leaves its first operand in its place.
struct RemoveOp {
  std::string summary;
  At at;
};
/// A statement for the start of the stretch of the loop in which the fault surfaced.
struct InsertBeforeLoop {
  std::string summary, code;
};
/// Calls a method of an optimizer after each of its steps.
struct InsertAfterStep {
  std::string summary, optimizer, method;
};
/// The statement at the cause, if it feeds nothing before that.
struct MoveAfterBackward {};
/// Converts a column of each batch, as with "- 1".
struct ConvertColumn {
  std::string summary, column, operation;
};
struct ResizeLayer {
  std::string summary, module, argument;
  std::optional<std::int64_t> size;
  std::int64_t needed;
  /// A count of classes or tokens is best changed where it is set, so that its other uses follow. A size
  /// that does not fit the input is more often right in its other uses.
  bool is_shared;
};
struct DropLastBatch {
  std::int64_t size;
};
/// Frees a reshape from a size that is written into it.
struct InferSize {
  At at;
  bool of_batch;
};
/// Moves the statement at the cause to just before the one at the symptom.
struct MoveBeforeSymptom {
  std::string summary;
};
/// Takes the seeding at the cause out of its loop.
struct RemoveSeeding {
  bool is_of_torch = true;  ///< fork_rng() restores no other generator.
};
/// Calls a scheduler's step() once after each epoch, and not at the symptom.
struct StepEachEpoch {
  std::string scheduler;
};
/// Calls it after each step of its optimizer.
struct StepEachUpdate {
  std::string scheduler;
};
/// Has the step's GradScaler unscale the gradients before the statement at the cause.
struct UnscaleFirst {};
/// Permutes the operand of the reshape at the cause in its place.
struct PermuteInstead {
  std::vector<std::int64_t> order;
};
/// Leaves the model at the cause in the type that it had before its cast.
struct RemoveCast {};
/// Detaches what the statement at the cause keeps from step to step.
struct DetachKept {};
/// Wraps the list or dict that the layers at the cause are kept in, so that their module knows them.
struct RegisterLayers {};
/// Renames the keys of the checkpoint that the call at the cause is given.
struct RenameKeys {
  std::string strip, add;
};

// These take a look at the code around the sites, and so the editor words them.

/// Has the write at the cause make a new tensor.
struct WriteOutOfPlace {
  bool of_leaf;
  At at = At::Cause;  ///< Only a script's hooks make it the symptom.
};
struct WriteWithoutGradients {};
/// Gives the op at the symptom a copy of the tensor that it saves.
struct SaveCopy {
  std::string tensor;
};
/// Lets every backward see the weights that its forward saw.
struct ReorderStep {};
struct DetachCarriedState {
  bool may_detach = true;  ///< If not, it is only computed anew.
};
struct DetachBetweenRounds {
  At at;
};
/// These two are for the backward() that the chain holds.
struct DetachForFirstLoss {};
struct RetainGraph {};
/// Undoes the detach, or the trip through a Python number, at the cause.
struct KeepGraph {};
struct EnableGradients {};
struct Unfreeze {};
struct CallTrain {};
struct CallEval {};
struct FreezeInsteadOfEval {};
/// Calls the one op for a formula that is written out, such as `log_softmax` for `softmax(x).log()`.
struct UseStableForm {};
/// Masks with -1e4 wherever a constant below `lowest` is written.
struct UseFiniteMask {
  double lowest;
};
/// To skip the batch instead would also stop whatever other terms the loss has.
struct ZeroLossWithoutTargets {};
/// Casts that many float16 operands of the op at the cause.
struct ComputeInFloat32 {
  std::size_t operands;
};
struct ReplaceFloat16 {
  std::string dtype, method, effect;
};
struct DivideLearningRate {
  double divisor;
  std::optional<double> current;
};
struct ClipGradients {};
struct SetOptimizerEpsilon {
  std::string value;
};
struct AddToOptimizer {
  std::vector<std::string> parameters;
};
struct CallStep {
  std::string optimizer;
};

// No config has a place for the rest.

/// Calls set_epoch() on the sampler before the pass at the cause.
struct SetSamplerEpoch {};
/// Gives a DistributedSampler to the loader of that pass.
struct ShardLoader {};
/// Adds the epoch to the seed behind the cause.
struct VarySeed {};
/// Seeds the generator at the cause anew in each worker of its loader.
struct SeedWorkers {};
/// Makes a list of the iterator that is clipped.
struct ListParameters {};
/// Clips what the optimizer at the symptom updates.
struct ClipOptimized {};
/// Passes use_reentrant=False.
struct NonReentrant {};
/// Makes the scheduler of the chain again, for the optimizer at the cause.
struct RebuildScheduler {};
/// Moves the scheduler at the cause out of the loops that keep its optimizer.
struct MakeSchedulerOnce {};
/// Calls a distribution's rsample() in place of the sample() at the cause.
struct Reparameterize {};
/// Moves the scheduler's step() at the symptom to after its optimizer's.
struct MoveStepToUpdate {};
/// Multiplies that argument of the scheduler by the number of batches.
struct CountBatches {
  std::string argument;
};
/// Has the reshape at the cause keep each sample whole while their axis moves.
struct MoveSamples {
  std::int64_t old_axis, new_axis;
};
/// Loads the state_dict that the checkpoint holds under that key.
struct UnwrapCheckpoint {
  std::string key;
};
/// Keeps the initialisation at the cause from the weights that the chain loads.
struct SpareLoadedWeights {};
/// Clones the alias that the cause writes through, where it is made.
struct CloneAlias {};
/// Gathers a valid index in the place of a negative one, if the result is masked there.
struct GatherUnderMask {};
/// Calls `method` on both operands of the op at the cause.
struct ReshapeOperands {
  std::string method;
};
struct CastOnlyFloats {};
struct ResizeByNearest {};
/// Gives a finite value to the infinite constant that the chain leads to.
struct FillWithFinite {};
/// Computes with 0 in the place of the NaNs that the program masks out of its result.
struct FillMaskedValues {};
/// Takes the loss at the cause as 0 where it is given no elements.
struct GuardEmptyLoss {};
struct DropOnlyInTraining {};
struct ReplaceInferenceMode {};
/// Moves one of the first two operands at the symptom to the device of the rest.
struct MoveToDevice {
  std::size_t operand;
};
/// Takes a collective or a write out of a branch that only some ranks enter.
struct RunOnEveryRank {};
/// Has all ranks take the branch at the cause, or none.
struct DecideTogether {};
struct JoinUnevenLoop {};
/// Calls the DistributedDataParallel in place of its module.
struct CallWrapper {};
/// The reverse, for a forward that only some ranks run.
struct CallModule {};
/// Wraps the model again once a parameter has been added or unfrozen.
struct WrapAgain {};
/// Leaves one backward(), on the sum of the losses.
struct SumLosses {};
struct DropNoSync {};
struct BroadcastWeights {};
/// Averages over the ranks what a scheduler's step() is given.
struct AverageMetric {};
/// Adds 0 times the outputs that only the branch at the cause uses.
struct KeepInLoss {};
/// These three are for the models of transformers and peft.
struct ResizeTokenTable {};
struct SetLabelCount {
  std::int64_t needed;
};
struct LoadTrainable {};

using InScript =
    std::variant<SetSamplerEpoch, ShardLoader, VarySeed, SeedWorkers, ListParameters, ClipOptimized,
                 NonReentrant, RebuildScheduler, MoveStepToUpdate, CountBatches, MoveSamples,
                 UnwrapCheckpoint, SpareLoadedWeights, CloneAlias, CastOnlyFloats, ResizeByNearest,
                 FillWithFinite, FillMaskedValues, GuardEmptyLoss, DropOnlyInTraining, ReplaceInferenceMode,
                 RunOnEveryRank, DecideTogether, JoinUnevenLoop, CallWrapper, CallModule, WrapAgain,
                 SumLosses, GatherUnderMask, ReshapeOperands, DropNoSync, BroadcastWeights, AverageMetric,
                 KeepInLoss, ResizeTokenTable, SetLabelCount, LoadTrainable, MakeSchedulerOnce,
                 Reparameterize, MoveToDevice>;

using Any =
    std::variant<SetArgument, SetArgumentOfAll, WrapOperand, Rewrite, ReplaceOp, RemoveOp, InsertBeforeLoop,
                 InsertAfterStep, MoveAfterBackward, WriteWithoutGradients, ConvertColumn, ResizeLayer,
                 DropLastBatch, InferSize, WriteOutOfPlace, SaveCopy, ReorderStep, DetachCarriedState,
                 DetachBetweenRounds, DetachForFirstLoss, RetainGraph, KeepGraph, EnableGradients, Unfreeze,
                 CallTrain, CallEval, FreezeInsteadOfEval, UseStableForm, UseFiniteMask,
                 ZeroLossWithoutTargets, ComputeInFloat32, ReplaceFloat16, DivideLearningRate, ClipGradients,
                 SetOptimizerEpsilon, AddToOptimizer, CallStep, MoveBeforeSymptom, RemoveSeeding,
                 StepEachEpoch, StepEachUpdate, UnscaleFirst, PermuteInstead, RemoveCast, DetachKept,
                 RegisterLayers, RenameKeys, InScript>;

}  // namespace change

struct Remedy {
  std::string advice;                ///< Shown unless one of the changes could be made. May be empty.
  std::vector<change::Any> changes;  ///< Ways to follow it, best first.
};

}  // namespace culprit::probes
