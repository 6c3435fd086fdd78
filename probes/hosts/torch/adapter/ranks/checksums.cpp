// The values that Replicas puts in the journal, for other ranks' to be compared with.
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <c10/util/hash.h>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

constexpr std::size_t kBytesDigested = 4096;

/// Of bytes from all over it, since each sample may begin alike.
std::size_t digest_of(const at::Tensor& tensor) {
  const auto* bytes = static_cast<const unsigned char*>(tensor.const_data_ptr());
  std::size_t digest = tensor.nbytes();
  for (std::size_t i = 0; i < tensor.nbytes(); i += tensor.nbytes() / kBytesDigested | 1)
    digest = c10::hash_combine(digest, bytes[i]);
  return digest;
}

}  // namespace

void Replicas::note_batch(const Call& call) {
  if (std::exchange(digested_round_, host_.waypoints.round()) == host_.waypoints.round()) return;
  const std::int64_t place = batches_++;
  const auto* input = std::ranges::find_if_not(call.operands, &Operand::is_parameter);
  const Write* write =
      input != call.operands.end() ? host_.batches.behind(host_.last_write(input->tensor)) : nullptr;
  const Batch* batch = host_.batches.of(write);
  // Each rank may take its own rows of one batch.
  if (batch == nullptr ||
      std::ranges::count(input->tensor.sizes().slice(0, std::min<std::int64_t>(2, input->tensor.dim())),
                         write->rows) == 0)
    return;
  std::size_t digest = c10::get_hash(batch->samples);
  for (const Batch::Part& part : batch->parts) {
    const at::Tensor tensor = host_.batches.part_for(*batch, part.write);
    const bool can_read = tensor.defined() && tensor.is_cpu() && tensor.is_non_overlapping_and_dense();
    if (can_read) digest = c10::hash_combine(digest, digest_of(tensor));
    if (!can_read && part.write == write->id) return;
  }
  fetched_at_ = batch->site;
  host_.journal.change([&](Journal::Exchanges& all) { all.batches[place] = digest; });
}

/// A wrapper's are listed anew each time, since the program may have added some.
std::vector<at::Tensor> Replicas::list_parameters(Replica& replica) {
  std::vector<std::pair<std::string, at::Tensor>> named;
  if (replica.wrapper != nullptr)
    named = host_.program.ask<decltype(named)>("ranks.parameters_of", replica.wrapper);
  for (const Handle parameter : replica.wrapper == nullptr ? replica.reduced : std::vector<Handle>())
    named.emplace_back("", host_.parameters.tensor_of(parameter));

  std::vector<at::Tensor> tensors;
  std::vector<Handle> handles;
  std::erase_if(named, [&](const auto& entry) {
    const at::Tensor& tensor = entry.second;
    if (!is_plain(tensor) || !is_real(tensor) || !tensor.requires_grad() ||
        tensors.size() == Journal::kNorms || (!tensors.empty() && tensor.device() != tensors[0].device())) {
      return true;
    }
    tensors.push_back(tensor);
    handles.push_back(tensor.unsafeGetTensorImpl());
    return false;
  });
  if (std::exchange(replica.summed, handles) == handles) return tensors;

  replica.is_unpublished = true;
  replica.facts.parameters.clear();
  const std::set reduced(replica.reduced.begin(), replica.reduced.end());
  for (const auto& [name, tensor] : named) {
    auto& parameter = replica.facts.parameters.emplace_back(
        ReplicaFacts::Parameter{name.empty() ? host_.tensor_name(storage_of(tensor)) : name,
                                reduced.contains(tensor.unsafeGetTensorImpl())});
    if (parameter.is_reduced && replica.wrapper != nullptr) continue;
    const Handle owner =
        std::bit_cast<Handle>(replica.wrapper != nullptr
                                  ? host_.program.ask<std::uintptr_t>("ranks.owner_of", replica.wrapper, name)
                                  : host_.program.ask<std::uintptr_t>(
                                        "module_at", parameter.name.substr(0, parameter.name.rfind('.'))));
    // One that was there before the wrapper has only been unfrozen since.
    const std::optional<CallSite> built = host_.built_at.of(owner);
    if (built && (replica.wrapper == nullptr || replica.older.count(storage_of(tensor)) == 0))
      parameter.made_at = host_.describe_line(line_at(*built));
  }
  // The norms of earlier checksums are in another order.
  host_.journal.change([&](Journal::Exchanges& all) {
    for (Journal::Checksum& checksum : all.replicas[replica.number % Journal::kReplicas].checksums)
      checksum.parameters = 0;
  });
  return tensors;
}

void Replicas::take_checksum(Replica& replica, int level) {
  const std::vector<at::Tensor> parameters = list_parameters(replica);
  if (parameters.empty() || !host_.can_read(parameters[0])) return;
  const Site rate_set_at = rate_set_at_ ? host_.describe_line(line_at(*rate_set_at_)) : Site();
  if (rate_set_at.line != replica.facts.rate_set_at.value_or(Site()).line) {
    replica.facts.rate_set_at = rate_set_at;
    replica.is_unpublished = true;
  }

  const ChecksumMoment moment{host_.collectives.count_in(static_cast<GroupId>(replica.facts.group)),
                              replica.local_updates, host_.waypoints.round(), host_.steps.now().step, rate_};
  const auto keep = [&journal = host_.journal, moment, level,
                     number = replica.number](const at::Tensor& norms) {
    journal.change([&](Journal::Exchanges& all) {
      Journal::Replica& place = all.replicas[number % Journal::kReplicas];
      if (place.number != number) return;
      Journal::Checksum& checksum = place.checksums[level % Journal::kChecksums];
      checksum.moment = moment;
      checksum.parameters = static_cast<std::int32_t>(norms.numel());
      std::copy_n(norms.const_data_ptr<float>(), norms.numel(), checksum.norms.begin());
    });
  };
  // On the CPU, a sum in float32 would depend on the number of threads.
  const Unobserved unobserved;
  const bool is_wide = parameters[0].is_cpu() || std::ranges::any_of(parameters, [](const at::Tensor& each) {
                         return each.dtype() == at::kDouble;
                       });
  const at::Tensor norms =
      at::stack(at::_foreach_norm(parameters, 2, is_wide ? at::kDouble : at::kFloat)).to(at::kFloat);
  if (norms.is_cpu()) return keep(norms);
  host_.readback.fetch(norms, keep);
}

}  // namespace culprit::probes::adapter
