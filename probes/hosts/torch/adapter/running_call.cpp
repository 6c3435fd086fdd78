#include "running_call.h"

#include "integer_ranges.h"
#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// A Python number that PyTorch has made a tensor of.
bool is_literal(const Op& op, const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number() ||
         (op.has(kImports) && tensor.numel() == 1 && tensor.is_cpu());
}

bool selects_first_axis(const c10::IValue& axis_or_indices) {
  if (!axis_or_indices.isList()) return axis_or_indices.isInt() && axis_or_indices.toInt() == 0;
  const c10::IValue& first = axis_or_indices.toListRef().front();
  return first.isTensor() && first.toTensor().defined();
}

auto without_operands(Arguments arguments) {
  static const auto& stand_in = *new c10::IValue(c10::ivalue::Tuple::create(std::vector<c10::IValue>()));
  auto kept = std::make_shared<std::vector<c10::IValue>>();
  for (const c10::IValue& argument : arguments)
    kept->push_back(argument.isTensor() && argument.toTensor().defined() ? stand_in : argument);
  return kept;
}

GeneratorUsed::State state_of(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  const at::Tensor state = generator.get_state();
  const std::string_view bytes(static_cast<const char*>(state.const_data_ptr()), state.nbytes());
  return {generator.current_seed(), std::hash<std::string_view>()(bytes)};
}

}  // namespace

RunningCall::RunningCall(TorchHost& host, const Schema& schema, const CallSite& site)
    : host_(host), began_(host.tape.now()) {
  call_.schema = &schema;
  call_.site = site;
  call_.is_bookkeeping = site.pass == Pass::Update && site.has(kOptimizer);
  call_.reads_back = call_.op().has(kInspects) && schema.returns_number;
}

void RunningCall::note_number(double number, std::size_t place, bool is_value) {
  if (is_value) literals_.include({number, number});
  call_.spells_non_finite |= !std::isfinite(number);
  if (place == 1) scalar_ = number;
}

void RunningCall::collect_axes(const c10::IValue& given) {
  if (given.isInt()) axes_.push_back(given.toInt());
  if (!is_list_of_integers(given)) return;
  for (const c10::IValue& axis : given.toListRef()) axes_.push_back(axis.toInt());
}

void RunningCall::collect_operands(Arguments arguments) {
  const Schema& schema = *call_.schema;
  for (std::size_t i = 0; i < std::min<std::size_t>(arguments.size(), 64); ++i) {
    if (arguments[i].isDouble() || arguments[i].isInt())
      note_number(arguments[i].toScalar().toDouble(), i, (schema.numbers >> i & 1) != 0);
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (!is_plain(tensor)) return;
      if (is_literal(call_.op(), tensor)) {
        if (!call_.is_bookkeeping && !tensor.is_complex()) note_number(literal_value(tensor), i, true);
        if (!call_.op().has(kImports)) return;
      }
      const bool is_statistic =
          mode_.updates_statistics && (i == schema.statistics || i == schema.statistics + 1);
      const bool is_written = (schema.written >> i & 1) != 0 && !is_statistic;
      const bool is_shard =
          is_written && call_.site.pass == Pass::Update && host_.storages.of(tensor).is_shard;
      call_.operands.push_back({tensor, (schema.unread >> i & 1) == 0, is_written, is_statistic,
                                is_shard || is_parameter(tensor), version_of(tensor)});
    });
  }
}

void RunningCall::begin(Arguments arguments) {
  const Schema& schema = *call_.schema;
  if (call_.op().has(kHasMode)) mode_ = schema.mode_in(arguments);
  is_non_blocking_ = schema.non_blocking >= 0 && arguments[schema.non_blocking].toBool();
  if (schema.axes >= 0 && !schema.is_view) collect_axes(arguments[schema.axes]);
  collect_operands(arguments);
  if (schema.reduction >= 0) call_.loss_arguments = without_operands(arguments);
  for (const c10::IValue& argument : schema.is_random ? arguments : Arguments()) {
    if (argument.isGenerator() && argument.toGenerator().defined())
      host_.debugger.emit(GeneratorUsed{call_.site, [&] { return state_of(argument.toGenerator()); }});
  }
  host_.readback.poll();
  host_.monitor.before(call_);
  if (schema.assertion != Assertion::None) {
    demands_ = demands_of(schema.assertion, arguments);
    call_.takes_rows = call_.op().is_among("index index_select") && call_.operands.size() == 2 &&
                       selects_first_axis(arguments[1]);
    if (!demands_.empty()) host_.bounds.check_on_device(call_, demands_);
  }
  began_ = host_.tape.now();
}

void RunningCall::add_written(const at::Tensor& tensor, std::int64_t version_before) {
  call_.operands.push_back({.tensor = tensor,
                            .is_written = true,
                            .is_parameter = is_parameter(tensor),
                            .version = version_before});
}

void RunningCall::collect_results(const std::vector<c10::IValue>& outputs) {
  for (const c10::IValue& output : outputs) {
    for_each_tensor(output, [&](const at::Tensor& tensor) {
      if (!is_plain(tensor)) return;
      // set_() puts a tensor over memory that may have a past, as deepcopy() does with that of its original.
      if (call_.schema->keeps_values && call_.operands.empty() &&
          host_.storages.of(tensor).last_write != kNoWrite)
        return;
      const auto shares = [&](const Operand& operand) {
        return storage_of(operand.tensor) == storage_of(tensor);
      };
      if (call_.schema->returns_new || std::ranges::none_of(call_.operands, shares)) {
        call_.results.push_back(tensor);
      } else if (call_.site.pass == Pass::Forward &&
                 call_.op().has(kDetaches | kRegroups | kSqueezes | kBroadcasts)) {
        view_ = tensor;
      }
    });
  }
}

/// A copy to the host is known only by its result.
void RunningCall::note_copy_to_host() {
  const auto is_on_device = [](const Operand& operand) {
    return operand.is_read && !operand.tensor.is_cpu();
  };
  if (call_.schema->non_blocking < 0 || std::ranges::none_of(call_.operands, is_on_device)) return;
  call_.for_each_output([&](const at::Tensor& tensor, const Operand* /*operand*/) {
    if (tensor.is_cpu()) (is_non_blocking_ ? call_.lands_later : call_.reads_back) = true;
  });
}

/// Shows the call to the rules, and enters its writes in the history.
void RunningCall::record() {
  History& history = host_.history();
  if (call_.site.pass == Pass::Forward) host_.parameters.note_operands(call_);
  // Dropout in eval mode returns its input.
  if (call_.results.empty() && !view_.defined() && call_.schema->written == 0 &&
      !call_.op().has(kInspects | kExports | kCollective | kDropsOut)) {
    return;
  }
  c10::SmallVector<TensorInfo, 6> operands;
  for (const Operand& operand : call_.operands) {
    if (call_.is_bookkeeping && !(operand.is_written && operand.tensor.requires_grad())) continue;
    TensorInfo& info = operands.emplace_back(host_.storages.info_of(operand.tensor));
    info.version_before = static_cast<std::uint32_t>(operand.version);
    info.is_read = operand.is_read && !call_.is_bookkeeping;
    info.is_written = operand.is_written;
    info.is_leaf = operand.is_parameter || info.is_parameter;
    info.fills_storage = !operand.is_written || fills_storage(operand.tensor);
  }
  if (call_.is_bookkeeping)
    return history.record(
        {.site = call_.site, .op = call_.schema->op, .operands = {operands.begin(), operands.end()}});

  c10::SmallVector<TensorInfo, 3> results;
  for (const at::Tensor& result : call_.results)
    results.push_back(host_.storages.info_of_new(result, call_.site));
  if (view_.defined()) results.push_back(host_.storages.info_of(view_));
  const OpCall event{.site = call_.site,
                     .op = call_.schema->op,
                     .operands = {operands.begin(), operands.end()},
                     .results = {results.begin(), results.end()},
                     .scalar = scalar_,
                     .axes = {axes_.begin(), axes_.end()},
                     .mode = mode_,
                     .gradients_enabled = c10::GradMode::is_enabled(),
                     .uses_cudnn = call_.op().has(kRecurrent) && at::globalContext().userEnabledCuDNN(),
                     .first_node = {at::RecordFunction::currentThreadId(), first_node_},
                     .nodes = static_cast<std::int64_t>(at::sequence_number::peek()) - first_node_};
  host_.debugger.emit(event);
  note_integer_ranges(host_, call_, literals_);
}

void RunningCall::end(const std::vector<c10::IValue>& outputs) {
  collect_results(outputs);
  note_copy_to_host();
  const bool returns_number = call_.reads_back && !outputs.empty() && outputs[0].isDouble();
  if (returns_number) scalar_ = outputs[0].toDouble();
  host_.storages.sweep();
  call_.first_write = host_.history().now();
  record();
  if (static_cast<std::int64_t>(at::sequence_number::peek()) != first_node_) {
    host_.graph.claim_nodes(first_node_,
                            {.site = call_.site, .begin = call_.first_write, .end = host_.history().now()});
    host_.monitor.note_graph_grew();
  }
  if (call_.schema->written != 0) {
    host_.in_place.note_writes(call_);
    host_.steps.note_writes(call_);
  }
  if (call_.op().has(kAllocates) && call_.site.has(kConstructing))
    host_.built_at.note(host_.sites.under_construction(), call_.site);
  host_.batches.note_indexed(call_);
  if (call_.site.has(kScaler)) host_.curves.note_scaler_call(call_);
  if (host_.is_rank && call_.site.pass != Pass::Backward && !call_.site.has(kFetching))
    host_.replicas.note_call(call_, host_.waypoints.pass(call_));
  host_.monitor.after(call_, began_, returns_number ? scalar_ : std::nullopt);
}

void RunningCall::fail() {
  host_.readback.poll();
  if (!host_.bounds.check_on_host(call_, demands_)) host_.refusals.note_failed_call(call_);
}

}  // namespace culprit::probes::adapter
