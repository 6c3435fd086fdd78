#include "probes/hosts/engine/experiment.h"

namespace culprit::probes {

using namespace engine;

Experiment::Experiment(const Trace& trace, const Launch& launch, const Element& result)
    : launch_(launch), result_(result) {
  for (const Operand& operand : launch.operands) {
    trace.freeze(*operand.before->buffer);
    if (operand.reads) inputs_.try_emplace(operand.before, operand.before->bytes());
  }
}

void Experiment::set(const Element& input, double value) {
  kernels::store_element(inputs_.at(input.content).data(), input.content->buffer->dtype(), input.offset,
                         value);
}

double Experiment::run() {
  kernels::Backend& backend = *context().backend;
  // Into the very buffers that the kernel's arrays name.
  for (const auto& [content, bytes] : inputs_) {
    if (!bytes.empty()) backend.upload(content->buffer->data(), bytes.data(), bytes.size());
  }
  backend.launch(launch_.kernel);
  backend.take_non_finite_flag();
  const Buffer& output = *result_.content->buffer;
  const std::size_t size = size_of(output.dtype());
  std::byte value[sizeof(double)];
  backend.download(value, static_cast<const std::byte*>(output.data()) + result_.offset * size, size);
  return kernels::load_element(value, output.dtype(), 0);
}

}  // namespace culprit::probes
