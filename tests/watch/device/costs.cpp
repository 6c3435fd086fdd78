#include "costs.h"

#include <algorithm>
#include <set>

#include "host.h"

namespace sim {
namespace {

// From ATen/native/cuda/MultiTensorApply.cuh, for CUDA 13. The index is the number of lists, less one.
constexpr std::int64_t kMaxTensors[] = {770, 448, 336, 252, 210};
constexpr std::int64_t kMaxTensorsWithScalars[] = {672, 448, 336, 252, 210};
constexpr std::int64_t kMaxBlocks = 2240;
constexpr std::int64_t kChunkElements = 65536;

constexpr std::int64_t kCatBatch = 128;

using Names = std::set<std::string_view>;
using List = std::vector<at::Tensor>;

const Names kListReductions = {"_foreach_norm", "_foreach_max", "_foreach_powsum"};
const Names kFusedOverLists = {"_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_",
                               "_amp_foreach_non_finite_check_and_unscale_"};
/// In-place ops that do not read what they replace.
const Names kOverwriters = {"fill_",   "zero_",        "normal_",        "uniform_",      "bernoulli_",
                            "random_", "exponential_", "_foreach_zero_", "_foreach_copy_"};
const Names kAsserting = {"nll_loss",     "binary_cross_entropy",
                          "multinomial",  "multi_margin_loss",
                          "gather",       "scatter",
                          "index",        "_index_put_impl_",
                          "take",         "put_",
                          "embedding",    "_embedding_bag",
                          "_assert_async"};

std::int64_t divide_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }

bool has_one_dtype(const List& list) {
  return std::ranges::all_of(list,
                             [&](const at::Tensor& tensor) { return tensor.dtype() == list[0].dtype(); });
}

bool have_one_layout(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes()) return false;
  for (int axis = 0; axis < a.dim(); ++axis) {
    if (a.size(axis) != 1 && a.stride(axis) != b.stride(axis)) return false;
  }
  return true;
}

/// The conditions of `can_use_fast_route`, in ATen/native/ForeachUtils.h.
bool has_fast_route(std::string_view name, const std::vector<List>& lists) {
  const at::Tensor& first = lists[0][0];
  if (name == "_foreach_norm" && !first.is_floating_point()) return false;
  return std::ranges::all_of(lists, [&](const List& list) {
    const auto is_dense = [](const at::Tensor& t) {
      return is_on_device(t) && t.is_non_overlapping_and_dense();
    };
    return has_one_dtype(list) && (list[0].dtype() == first.dtype() || name == "_foreach_copy_") &&
           std::ranges::all_of(list, is_dense) && std::ranges::equal(list, lists[0], have_one_layout);
  });
}

/// A launch goes out when it is full of tensors or of blocks. A tensor that is cut short opens the next.
std::int64_t multi_tensor_launches(const List& list, std::int64_t max_tensors) {
  std::int64_t launches = 0, tensors = 0, blocks = 0;
  for (const at::Tensor& tensor : list) {
    if (tensor.numel() == 0) continue;
    ++tensors;
    blocks += divide_up(tensor.numel(), kChunkElements);
    for (; blocks >= kMaxBlocks; ++launches) {
      blocks -= kMaxBlocks;
      tensors = blocks == 0 ? 0 : 1;
    }
    if (tensors == max_tensors) {
      ++launches;
      tensors = blocks = 0;
    }
  }
  return launches + (blocks != 0);
}

std::int64_t list_launches(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const std::string_view name = name_of(op);
  std::vector<List> lists;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensorList() || op.schema().arguments()[i].name() == "state_steps") continue;
    if (List list = tensors_in(arguments[i]); !list.empty()) lists.push_back(std::move(list));
  }
  if (lists.empty()) return 0;
  if (name.starts_with("_foreach_") && !has_fast_route(name, lists)) return std::ssize(lists[0]);
  // A reduction also zeroes its scratch space, and adds up the partial results.
  if (kListReductions.contains(name)) return multi_tensor_launches(lists[0], kMaxTensors[0]) + 2;
  const std::size_t depth = lists.size() + op.schema().returns().size();
  const bool has_scalars = op.schema().overload_name() == "ScalarList";
  return multi_tensor_launches(lists[0], (has_scalars ? kMaxTensorsWithScalars : kMaxTensors)[depth - 1]);
}

}  // namespace

std::string_view name_of(const c10::OperatorHandle& op) {
  const std::string_view name = op.operator_name().name;
  return name.substr(name.rfind(':') + 1);
}

Work work_of(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const std::string_view name = name_of(op);
  Work work;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& formal = op.schema().arguments()[i];
    const bool is_written = formal.alias_info() != nullptr && formal.alias_info()->isWrite();
    const bool is_read = !formal.is_out() && !(is_written && kOverwriters.contains(name));
    for (const at::Tensor& tensor : tensors_in(arguments[i])) {
      if (is_on_device(tensor) && is_read) work.add_read(tensor);
      if (is_on_device(tensor) && is_written) work.add_write(tensor);
    }
  }
  if (name.starts_with("_foreach_") || kFusedOverLists.contains(name)) {
    work.launches = list_launches(op, arguments);
  } else if (name == "cat" || name == "_stack") {
    const List inputs = tensors_in(arguments[0]);
    work.launches = divide_up(std::ssize(inputs), has_one_dtype(inputs) ? kCatBatch : 1);
  } else if (name == "aminmax" && arguments[1].isNone() && !arguments[0].toTensor().is_contiguous()) {
    work.launches = 2;  // It reduces a contiguous copy.
    work.bytes_read += arguments[0].toTensor().nbytes();
  }
  return work;
}

bool makes_host_wait(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  if (name_of(op) == "index" || name_of(op) == "_index_put_impl_") {
    const auto is_mask = [](const at::Tensor& index) { return index.element_size() == 1; };
    const List indices = tensors_in(arguments[1]);
    return std::ranges::any_of(indices, is_mask) || !std::ranges::all_of(indices, is_on_device);
  }
  return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape);
}

bool can_assert(const c10::OperatorHandle& op) {
  return std::ranges::any_of(kAsserting,
                             [&](std::string_view family) { return name_of(op).starts_with(family); });
}

}  // namespace sim
