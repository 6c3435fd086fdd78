#include "batches.h"

#include <deque>

namespace culprit::adapter {

void Sample::add_to(Incident& incident) const {
  incident.set("sample", index);
  if (position) incident.set("position", *position);
}

namespace batches {
namespace {

/// Training frameworks fetch a batch or two ahead of the one in use.
constexpr std::size_t kRemembered = 4;

auto& recent = *new std::deque<std::shared_ptr<const Batch>>;

}  // namespace

std::shared_ptr<const Batch> note(const std::vector<NamedTensor>& tensors, std::vector<std::int64_t> samples,
                                  const Site& site) {
  Batch batch{.begin = history::now(), .samples = std::move(samples)};
  for (const NamedTensor& named : tensors) {
    history::record(named.tensor, Change::Loaded, site);
    if (saves_repros || (named.tensor.is_cpu() && !named.tensor.is_floating_point())) {
      batch.tensors.push_back(named);
    }
  }
  batch.end = history::now();
  if (recent.size() == kRemembered) recent.pop_front();
  return recent.emplace_back(std::make_shared<Batch>(std::move(batch)));
}

std::shared_ptr<const Batch> of(const Event* event) {
  for (const auto& batch : recent) {
    if (event != nullptr && batch->begin <= event->moment && event->moment < batch->end) return batch;
  }
  return nullptr;
}

std::shared_ptr<const Batch> behind(StorageId storage, Moment before) {
  if (recent.empty()) return nullptr;
  return of(
      history::find_ancestor(storage, before, [](auto& event) { return event.change == Change::Loaded; }));
}

std::optional<Sample> sample_at(const Batch& batch, c10::IntArrayRef shape, std::int64_t flat) {
  std::vector<std::int64_t> place = coordinates(shape, flat);
  if (batch.samples.size() == 1 && (shape.empty() || shape[0] != 1)) return Sample{batch.samples[0], place};
  if (shape.empty() || shape[0] != std::ssize(batch.samples)) return std::nullopt;
  return Sample{batch.samples[place[0]], std::vector(place.begin() + 1, place.end())};
}

}  // namespace batches
}  // namespace culprit::adapter
