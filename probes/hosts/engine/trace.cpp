#include "probes/hosts/engine/trace.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/values/containers.h"

namespace culprit::probes {

using namespace engine;

const std::vector<std::byte>& Content::bytes() const {
  if (!bytes_) {
    bytes_.emplace(buffer->bytes());
    if (!bytes_->empty()) context().backend->download(bytes_->data(), buffer->data(), bytes_->size());
  }
  return *bytes_;
}

std::int64_t Operand::offset_at(const Dims& position) const {
  const auto skipped = static_cast<std::byte*>(array.data) - static_cast<std::byte*>(before->buffer->data());
  return std::inner_product(position.begin(), position.end(), array.strides.begin(),
                            static_cast<std::int64_t>(skipped / size_of(array.dtype)));
}

Element Operand::broadcast_at(const Dims& position) const {
  Dims own(position.end() - array.rank(), position.end());
  for (int axis = 0; axis < own.size(); ++axis) own[axis] = std::min(own[axis], array.shape[axis] - 1);
  return {before, offset_at(own)};
}

std::optional<Dims> Operand::position_of(std::int64_t offset) const {
  Dims axes = Dims::filled(array.rank(), 0), position = axes;
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, std::greater(), [&](std::int64_t axis) { return array.strides[axis]; });
  std::int64_t rest = offset - offset_at({});
  if (rest < 0 || array.numel() == 0) return std::nullopt;
  for (const std::int64_t axis : axes) {
    if (array.strides[axis] == 0) continue;
    position[axis] = std::min(rest / array.strides[axis], array.shape[axis] - 1);
    rest -= position[axis] * array.strides[axis];
  }
  return rest == 0 ? std::optional(position) : std::nullopt;
}

void Operand::for_each_offset(const std::function<void(std::int64_t)>& visit) const {
  if (array.numel() == 0) return;
  Dims position = Dims::filled(array.rank(), 0);
  for (std::int64_t offset = offset_at({});;) {
    visit(offset);
    int axis = array.rank() - 1;
    for (; axis >= 0 && (array.strides[axis] == 0 || position[axis] + 1 == array.shape[axis]); --axis) {
      offset -= std::exchange(position[axis], 0) * array.strides[axis];
    }
    if (axis < 0) return;
    ++position[axis];
    offset += array.strides[axis];
  }
}

const Operand* Launch::operand_for(const kernels::Array& array) const {
  const auto found = std::ranges::find_if(operands, [&](const Operand& operand) {
    return operand.array.data == array.data && operand.array.strides == array.strides;
  });
  return found == operands.end() ? nullptr : &*found;
}

KernelWrite find_writer(Element& element) {
  while (const Launch* launch = element.content->producer) {
    const Content* earlier = nullptr;
    for (const Operand& operand : launch->operands) {
      if (operand.after != element.content) continue;
      if (const auto position = operand.position_of(element.offset)) return {launch, &operand, *position};
      earlier = operand.before;
    }
    element.content = earlier;
  }
  return {};
}

Content& Trace::begin_content(const std::shared_ptr<Buffer>& buffer) {
  bytes_held_ += buffer->bytes();
  return *(current_[buffer.get()] = &contents_.emplace_back(buffer));
}

Content& Trace::current(const std::shared_ptr<Buffer>& buffer) {
  const auto known = current_.find(buffer.get());
  return known == current_.end() ? begin_content(buffer) : *known->second;
}

void Trace::resume(Run& run) {
  // What was written while nobody watched has no known producer.
  std::erase_if(current_, [&](const auto& entry) { return entry.first->written_at.when.tick > last_tick_; });
  last_tick_ = run.cursor().moment.tick;
  for_each_lasting(run, [&](Symbol name, const Tensor& tensor) {
    Content& content = current(tensor->storage->buffer);
    if (content.name == Symbol()) content.name = name;
  });
  run.context().launch_observer = this;
  run.context().observers.push_back(this);
}

void Trace::pause(Run& run) {
  run.context().launch_observer = nullptr;
  std::erase(run.context().observers, this);
}

void Trace::freeze() const {
  for (const auto& entry : current_) entry.second->bytes();
}

void Trace::before_launch(const kernels::Kernel& kernel, std::span<const Access> accesses) {
  Launch& launch = launches_.emplace_back(Launch{kernel, context().site, {}, host_read_});
  bool from_batch = false;
  for (const Access& access : accesses) {
    const bool is_new = !current_.contains(access.buffer.get());
    const Content& before = current(access.buffer);
    const bool replaces_all = !access.reads && access.array.numel() == access.buffer->count();
    if (access.writes && !(is_new && replaces_all)) before.bytes();
    from_batch |= before.from_batch && !replaces_all;
    launch.operands.push_back({access.array, access.reads, &before});
  }
  for (std::size_t i = 0; i < accesses.size(); ++i) {
    if (!accesses[i].writes) continue;
    Content* after = &current(accesses[i].buffer);
    if (after->producer != &launch) after = &begin_content(accesses[i].buffer);
    after->producer = &launch;
    after->written_at = launch.site;
    after->from_batch = from_batch;
    launch.operands[i].after = after;
  }
}

void Trace::on_batch(std::size_t column, const Tensor& values) {
  if (!values.buffer().known) return;
  Content& content = begin_content(values->storage->buffer);
  content.column = column;
  content.batch_shape = values.shape();
  content.from_batch = true;
}

void Trace::on_op(const engine::Op& /*op*/, std::span<const Value> arguments, const Value& result) {
  const double* number = result.get_if<double>();
  if (number == nullptr || std::isfinite(*number) || arguments.empty() || !arguments[0].is_tensor()) return;
  const Operand source = operand_of(arguments[0].tensor());
  host_read_ = {source.before, source.offset_at({})};
}

Operand Trace::operand_of(const Tensor& tensor) {
  const kernels::Array array = physical_array(tensor);
  return {array, true, &current(tensor->storage->buffer)};
}

void for_each_lasting(Run& run, const std::function<void(Symbol, const Tensor&)>& visit) {
  const auto visit_floats = [&](const std::string& name, const Value& value) {
    int count = 0;
    for_each_tensor(value, [&](const Tensor& tensor) {
      if (!tensor.is_floating() || !tensor.buffer().known) return;
      visit(value.is_tensor() ? name : name + "[" + std::to_string(count++) + "]", tensor);
    });
  };
  for (const auto& module : run.inventory().modules()) {
    for (const Module::Member& member : module->members()) {
      visit_floats(module->path.text() + "." + member.name.text(), member.value);
    }
  }
  for (const auto& [name, value] : run.interpreter().globals()) visit_floats(name.text(), value);
}

}  // namespace culprit::probes
