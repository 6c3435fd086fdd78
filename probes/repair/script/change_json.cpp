#include "probes/repair/script/change_json.h"

#include "probes/core/evidence.h"

namespace culprit::probes {

namespace change {

constexpr Names names_of(At /*at*/) { return {"cause", "symptom"}; }

}  // namespace change

namespace {

#define CULPRIT_FIELD(name) fields[#name] = write_evidence(each.name);
#define CULPRIT_CHANGE(file, Type, ...)                                   \
  Json named_change(const change::Type& each) {                           \
    Json fields;                                                          \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(CULPRIT_FIELD, __VA_ARGS__)) \
    return {{"change", #file "." #Type}, {"fields", fields}};             \
  }
#define CULPRIT_BARE_CHANGE(file, Type) \
  Json named_change(const change::Type&) { return {{"change", #file "." #Type}, {"fields", Json::object()}}; }

// The file of culprit_edit that makes each change, and the fields that it needs.
CULPRIT_CHANGE(calls, SetArgument, summary, at, name, value, place, only_if_given)
CULPRIT_CHANGE(calls, SetArgumentOfAll, summary, callees, names, value)
CULPRIT_CHANGE(calls, WrapOperand, summary, at, operand, pattern, outside_layer)
CULPRIT_CHANGE(calls, MoveToDevice, operand)
CULPRIT_CHANGE(calls, Rewrite, summary, at, pattern)
CULPRIT_CHANGE(calls, ReplaceOp, summary, at, function, layer, then)
CULPRIT_CHANGE(calls, RemoveOp, summary, at)
CULPRIT_CHANGE(calls, InsertBeforeLoop, summary, code)

CULPRIT_CHANGE(in_place, WriteOutOfPlace, of_leaf, at)
CULPRIT_BARE_CHANGE(in_place, WriteWithoutGradients)
CULPRIT_CHANGE(in_place, SaveCopy, tensor)
CULPRIT_BARE_CHANGE(in_place, ReorderStep)
CULPRIT_BARE_CHANGE(in_place, MoveAfterBackward)
CULPRIT_BARE_CHANGE(in_place, CloneAlias)

CULPRIT_CHANGE(graphs, DetachCarriedState, may_detach)
CULPRIT_CHANGE(graphs, DetachBetweenRounds, at)
CULPRIT_BARE_CHANGE(passes, DetachForFirstLoss)
CULPRIT_BARE_CHANGE(passes, RetainGraph)
CULPRIT_BARE_CHANGE(passes, SumLosses)
CULPRIT_BARE_CHANGE(kept, DetachKept)

CULPRIT_BARE_CHANGE(cuts, KeepGraph)
CULPRIT_BARE_CHANGE(cuts, EnableGradients)
CULPRIT_BARE_CHANGE(cuts, Reparameterize)
CULPRIT_BARE_CHANGE(cuts, Unfreeze)
CULPRIT_BARE_CHANGE(cuts, NonReentrant)
CULPRIT_BARE_CHANGE(cuts, ReplaceInferenceMode)

CULPRIT_BARE_CHANGE(modes, CallTrain)
CULPRIT_BARE_CHANGE(modes, CallEval)
CULPRIT_BARE_CHANGE(modes, FreezeInsteadOfEval)
CULPRIT_BARE_CHANGE(modes, DropOnlyInTraining)

CULPRIT_BARE_CHANGE(stable_forms, UseStableForm)

CULPRIT_CHANGE(precision, UseFiniteMask, lowest)
CULPRIT_BARE_CHANGE(precision, FillWithFinite)
CULPRIT_BARE_CHANGE(precision, FillMaskedValues)
CULPRIT_BARE_CHANGE(precision, GuardEmptyLoss)
CULPRIT_BARE_CHANGE(precision, ZeroLossWithoutTargets)
CULPRIT_CHANGE(precision, ComputeInFloat32, operands)
CULPRIT_CHANGE(precision, ReplaceFloat16, dtype, method, effect)
CULPRIT_BARE_CHANGE(precision, RemoveCast)
CULPRIT_BARE_CHANGE(precision, CastOnlyFloats)

CULPRIT_CHANGE(optimizers, DivideLearningRate, divisor, current)
CULPRIT_CHANGE(optimizers, SetOptimizerEpsilon, value)
CULPRIT_CHANGE(optimizers, AddToOptimizer, parameters)
CULPRIT_BARE_CHANGE(optimizers, RegisterLayers)

CULPRIT_CHANGE(steps, InsertAfterStep, summary, method)
CULPRIT_CHANGE(steps, CallStep, optimizer)
CULPRIT_CHANGE(steps, MoveBeforeSymptom, summary)
CULPRIT_BARE_CHANGE(steps, UnscaleFirst)
CULPRIT_BARE_CHANGE(steps, ClipGradients)
CULPRIT_BARE_CHANGE(steps, ListParameters)
CULPRIT_BARE_CHANGE(steps, ClipOptimized)

CULPRIT_BARE_CHANGE(schedules, StepEachEpoch)
CULPRIT_BARE_CHANGE(schedules, StepEachUpdate)
CULPRIT_BARE_CHANGE(schedules, MoveStepToUpdate)
CULPRIT_CHANGE(schedules, CountBatches, argument)
CULPRIT_BARE_CHANGE(schedules, RebuildScheduler)
CULPRIT_BARE_CHANGE(schedules, MakeSchedulerOnce)

CULPRIT_CHANGE(sizes, ResizeLayer, summary, module, argument, size, needed, is_shared)
CULPRIT_BARE_CHANGE(sizes, GatherUnderMask)
CULPRIT_CHANGE(sizes, ReshapeOperands, method)
CULPRIT_CHANGE(sizes, InferSize, at, of_batch)
CULPRIT_CHANGE(sizes, PermuteInstead, order)
CULPRIT_CHANGE(sizes, MoveSamples, old_axis, new_axis)

CULPRIT_CHANGE(loaders, DropLastBatch, size)
CULPRIT_BARE_CHANGE(loaders, SetSamplerEpoch)
CULPRIT_BARE_CHANGE(loaders, ShardLoader)
CULPRIT_CHANGE(loaders, ConvertColumn, summary, column, operation)
CULPRIT_BARE_CHANGE(loaders, ResizeByNearest)

CULPRIT_CHANGE(seeds, RemoveSeeding, is_of_torch)
CULPRIT_BARE_CHANGE(seeds, VarySeed)
CULPRIT_BARE_CHANGE(seeds, SeedWorkers)

CULPRIT_CHANGE(weights, RenameKeys, strip, add)
CULPRIT_CHANGE(weights, UnwrapCheckpoint, key)
CULPRIT_BARE_CHANGE(weights, SpareLoadedWeights)

CULPRIT_BARE_CHANGE(ranks, RunOnEveryRank)
CULPRIT_BARE_CHANGE(ranks, DecideTogether)
CULPRIT_BARE_CHANGE(ranks, AverageMetric)

CULPRIT_BARE_CHANGE(wrappers, CallWrapper)
CULPRIT_BARE_CHANGE(wrappers, JoinUnevenLoop)
CULPRIT_BARE_CHANGE(wrappers, DropNoSync)
CULPRIT_BARE_CHANGE(wrappers, BroadcastWeights)
CULPRIT_BARE_CHANGE(wrappers, KeepInLoss)
CULPRIT_BARE_CHANGE(wrappers, CallModule)
CULPRIT_BARE_CHANGE(wrappers, WrapAgain)

CULPRIT_BARE_CHANGE(pretrained, ResizeTokenTable)
CULPRIT_CHANGE(pretrained, SetLabelCount, needed)
CULPRIT_BARE_CHANGE(pretrained, LoadTrainable)

Json named_change(const change::InScript& any) {
  return std::visit([](const auto& each) { return named_change(each); }, any);
}

}  // namespace

Json change_to_json(const change::Any& any) {
  return std::visit([](const auto& each) { return named_change(each); }, any);
}

}  // namespace culprit::probes
