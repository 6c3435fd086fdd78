#include "schemas.h"

#include <ATen/core/function_schema.h>

#include <algorithm>
#include <bit>

namespace culprit::probes::adapter {
namespace {

constexpr std::pair<Assertion, std::string_view> kAssertions[] = {
    {Assertion::Classes,
     "cross_entropy_loss nll_loss nll_loss2d nll_loss_nd nll_loss_forward nll_loss2d_forward"},
    {Assertion::Table, "embedding embedding_bag embedding_bag_forward_only embedding_renorm"},
    {Assertion::MarginClasses, "multi_margin_loss"},
    {Assertion::WrappedAlongDim, "index_fill take_along_dim"},
    {Assertion::Chances, "bernoulli"},
    {Assertion::AlongDim,
     "index_select gather scatter scatter_add scatter_reduce index_add index_copy index_reduce"},
    {Assertion::Subscripts, "index index_put index_put_impl"},
    {Assertion::Flat, "take put"},
    {Assertion::OneHot, "one_hot"},
    {Assertion::Probabilities, "binary_cross_entropy"},
    {Assertion::Weights, "multinomial"},
};

/// Their schemas call them writes.
constexpr std::string_view kChangeNoValue = "detach requires_grad record_stream retain_grad";

constexpr std::string_view kScratch[] = {"dropout_state", "noise", "reserve", "workspace"};

struct Backend {
  c10::DeviceType device;
  c10::DispatchKey kernel, autocast;
};

constexpr Backend kBackends[] = {
    {c10::kCPU, c10::DispatchKey::CPU, c10::DispatchKey::AutocastCPU},
    {c10::kCUDA, c10::DispatchKey::CUDA, c10::DispatchKey::AutocastCUDA},
    {c10::kXPU, c10::DispatchKey::XPU, c10::DispatchKey::AutocastXPU},
    {c10::kPrivateUse1, c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutocastPrivateUse1},
};

constexpr std::uint32_t bit_of(c10::DeviceType device) { return 1U << static_cast<int>(device); }

void read_dispatch_table(const c10::FunctionSchema& given, Schema& schema) {
  if (!given.name().starts_with("aten::")) return;
  schema.handle = c10::Dispatcher::singleton().findSchema(given.operator_name());
  if (!schema.handle) return;
  const c10::OperatorHandle& handle = *schema.handle;
  schema.is_random = handle.hasTag(at::Tag::nondeterministic_seeded);
  schema.keeps_values =
      schema.is_view || (handle.hasTag(at::Tag::inplace_view) && !schema.op->is_among("resize resize_as"));
  for (const Backend& backend : kBackends) {
    if (handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
        !handle.hasKernelForDispatchKey(backend.kernel)) {
      schema.composite_on |= bit_of(backend.device);
    }
    if (handle.hasKernelForDispatchKey(backend.autocast)) schema.autocast_on |= bit_of(backend.device);
  }
}

/// A collective's schema does not tell what it only receives into, which holds anything until then.
bool is_received(const Op& op, const std::string& argument) {
  return op.has(kCollective) && (argument.starts_with("out") || op.is_among("*recv* *wait* *broadcast*"));
}

Schema read_schema(const c10::FunctionSchema& given) {
  const std::string& name = given.name();
  const Op& op = op_named(name.substr(name.starts_with("aten::") ? 6 : 0));
  Schema schema{.full_name = name, .op = &op};
  for (const auto& [assertion, stems] : kAssertions) {
    if (op.is_among(stems)) schema.assertion = assertion;
  }
  schema.is_view = !given.is_mutable() && !given.returns().empty() &&
                   given.returns()[0].alias_info() != nullptr && !op.has(kCopies);
  schema.returns_number = given.returns().size() == 1 && given.returns()[0].type() != c10::TensorType::get();
  schema.is_label = name.starts_with("profiler::");
  schema.returns_new = op.has(kImports) || op.name.starts_with("_foreach");
  for (const c10::Argument& argument : given.arguments()) {
    const std::size_t place = schema.arguments.size();
    if (place == 64) break;
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    if (is_written && !op.is_among(kChangeNoValue)) schema.written |= std::uint64_t{1} << place;
    const std::string& role = schema.arguments.emplace_back(argument.name());
    // In place, these only draw. Their other forms read probabilities or a mean.
    const bool may_draw = place == 0 && op.is_among("bernoulli cauchy geometric log_normal normal");
    const bool is_output = argument.is_out() || (is_written && role == "noise");
    if (is_output || (may_draw ? is_written : !op.reads(place)) || is_received(op, role))
      schema.unread |= std::uint64_t{1} << place;
    if (role.starts_with("running_") || std::ranges::count(kScratch, role) != 0)
      schema.scratch |= std::uint64_t{1} << place;
    if (argument.type()->kind() == c10::TypeKind::NumberType) schema.numbers |= std::uint64_t{1} << place;
    if (role == "reduction" && op.has(kLoss) && !op.is_among("*backward") && !given.is_mutable())
      schema.reduction = static_cast<int>(place);
    if (role == "dim" || role == "dims") schema.axes = static_cast<int>(place);
    if (role == "non_blocking") schema.non_blocking = static_cast<int>(place);
    if (role == "running_mean" && op.has(kKeepsStatistics)) schema.statistics = static_cast<int>(place);
    schema.is_learning |= role == "weight" || role == "params" || role == "target";
  }
  // Its other forms take the probability as an argument of its own.
  if (schema.assertion == Assertion::Chances && (given.is_mutable() || given.arguments().size() > 2))
    schema.assertion = Assertion::None;
  read_dispatch_table(given, schema);
  return schema;
}

}  // namespace

c10::Device device_in(Arguments arguments) {
  c10::Device device(c10::kCPU);
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice()) device = argument.toDevice();
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (!tensor.is_cpu()) device = tensor.device();
    });
    if (!device.is_cpu()) break;
  }
  return device;
}

bool Schema::is_kernel(c10::DeviceType device) const {
  if (!handle || (composite_on & bit_of(device)) != 0) return false;
  if ((autocast_on & bit_of(device)) == 0) return true;
  return c10::impl::tls_is_dispatch_key_excluded(
      std::ranges::find(kBackends, device, &Backend::device)->autocast);
}

const c10::IValue* Schema::argument_named(std::string_view name, Arguments values) const {
  const std::size_t place = std::ranges::find(arguments, name) - arguments.begin();
  return place < values.size() ? &values[place] : nullptr;
}

Mode Schema::mode_in(Arguments values) const {
  return mode_of(*op, [&](std::string_view name) -> std::optional<double> {
    const c10::IValue* value = argument_named(name, values);
    if (value == nullptr || value->isNone()) return std::nullopt;
    if (!value->isTensor()) return value->toScalar().toDouble();
    return value->toTensor().defined() ? std::optional(1.0) : std::nullopt;
  });
}

const Schema* Schemas::of(const at::RecordFunction& event) {
  const char* name = event.name();
  const auto known = by_address_.find(name);
  // ATen's operators last for good. Another's name may have been freed, and its address used again.
  if (known != by_address_.end() && (known->second->handle || known->second->full_name == name))
    return known->second;
  const auto given = event.operator_schema();
  if (!given) return nullptr;
  Schema& schema = by_name_[given->name() + "." + given->overload_name()];
  schema = read_schema(*given);
  const bool is_view = schema.is_view && schema.handle && schema.composite_on == 0;
  if (is_view) views.add(name);
  if (is_view || std::popcount(schema.composite_on) == std::ssize(kBackends)) no_kernels.add(name);
  return by_address_[name] = &schema;
}

}  // namespace culprit::probes::adapter
