// Where a NaN or an infinity came from, and which storages hold it now.
#pragma once

#include "batches.h"

namespace culprit::probes::adapter {

struct Origin {
  using Kind = NanTrace::Origin;

  Kind kind = Kind::Op;
  CallSite site;
  WriteId first_write = 0;  ///< Of its call.
  double value = 0;
  at::ScalarType dtype = at::kFloat;
  bool is_deliberate = false;    ///< The program spelled it out, as in a mask.
  std::optional<CallSite> mask;  ///< Where the -inf came from that this op turned into NaN.
  std::vector<NanTrace::Operand> operands;
  std::optional<Datum> datum;
  std::optional<Batch> batch;  ///< If it came with one: that, and its place in the tensor of `first_write`.
  std::int64_t flat = 0;
  Repro repro;
  std::int64_t birth = 0;      ///< As in NonFinite. It is 0 until a value from here reaches a sink.
  bool was_inspected = false;  ///< The loop has asked about such a value.
  bool was_mended = false;     ///< An op has made finite values of such ones.

  bool has_large_operand() const;
};

/// Says that a storage holds non-finite values. That is no fault until they do harm.
struct Taint {
  WeakStorage storage;
  std::shared_ptr<Origin> origin;
  double value = 0;                    ///< NaN if there is any; else an infinity.
  CallSite site;                       ///< The op that put them there.
  std::optional<CallSite> became_nan;  ///< Where an infinity turned into NaN on the way.
  bool is_written = false;             ///< In place.
  bool is_swept = false;               ///< Known not to be a parameter or a buffer.
  bool is_loss = false;                ///< The values have been through one.
  bool needs_gradient = false, is_scalar = false;
  WriteId write = kNoWrite;
};

/// An origin at a call whose inputs were finite.
std::shared_ptr<Origin> born_in(TorchHost& host, const Call& call, const at::Tensor& result);

/// The same origin, unless it names a sample whose row of `result` is clean, while another's is spoiled there
/// and in the batch. So a missing value that was filled in is not blamed for one that was not.
std::shared_ptr<Origin> with_surviving_sample(TorchHost& host, const std::shared_ptr<Origin>& origin,
                                              const at::Tensor& result);

/// Whether an infinity is a number that was too large for its dtype. That of `exp` is often meant.
bool is_overflow(const Origin& origin);

/// The origin of non-finite values that no op was seen to make, found by `reader` after the write `last`.
std::shared_ptr<Origin> untracked_origin(TorchHost& host, WriteId last, const CallSite& reader);

}  // namespace culprit::probes::adapter
