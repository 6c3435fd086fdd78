// Where a NaN or an infinity came from, and which storages hold it now.
#pragma once

#include <memory>

#include "batches.h"

namespace culprit::adapter {

struct OperandSummary {
  std::vector<std::int64_t> shape;
  at::ScalarType dtype;
  double low = 0, high = 0;
  std::optional<double> value;  ///< The one behind the first bad result.
};

struct Origin {
  const char* kind = "op";  ///< The `origin` of docs/incidents.md.
  Site site;
  Moment moment = 0;
  double value = 0;
  at::ScalarType dtype = at::kFloat;
  bool is_deliberate = false;  ///< The program spelled it out, as in a mask.
  std::optional<Site> mask;    ///< Where the -inf came from that this op turned into NaN.
  std::vector<OperandSummary> operands;
  std::optional<Sample> sample;
  std::vector<NamedTensor> kept;

  bool is(std::string_view other) const { return kind == other; }
};

/// Says that a storage holds non-finite values. That is no fault until they do harm.
struct Taint {
  WeakStorage storage;
  std::shared_ptr<const Origin> origin;
  double value = 0;                ///< NaN if there is any; else an infinity.
  Site site;                       ///< The op that put them there.
  std::optional<Site> became_nan;  ///< Where an infinity turned into NaN on the way.
  bool is_written = false;         ///< In place.
  bool is_swept = false;           ///< Known not to be a parameter or a buffer.
  bool needs_gradient = false, is_scalar = false;
  Moment moment = 0;
};

/// An origin at a call whose inputs were finite. With `result`, on the host, it also describes the operands.
std::shared_ptr<Origin> born_in(const Call& call, const at::Tensor* result);

/// The origin of non-finite values that no op was seen to make, found in a storage that `reader` took.
std::shared_ptr<Origin> stranger_in(const WeakStorage& storage, const Site& reader, Moment before);

/// The row-major place of the first NaN, else the first infinity, of a tensor on the host.
std::int64_t first_non_finite(const at::Tensor& tensor);

/// The last call into a region of torch.compile, whose kernels cannot be seen.
inline std::optional<Site> last_compiled_site;

}  // namespace culprit::adapter
