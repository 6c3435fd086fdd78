#include "batches.h"

#include <ATen/ops/from_blob.h>

#include <numeric>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// Training frameworks fetch a batch or two ahead of the one in use, and each indexed column counts alone.
constexpr std::int64_t kLoadedRemembered = 4, kIndexedRemembered = 16;
/// A library's loop may fetch all the batches of a step before it runs the first.
constexpr std::int64_t kDrivenRemembered = 130;
/// The job waits while a column is looked through.
constexpr std::int64_t kLargestColumn = 1 << 26;

class TensorColumn : public Column {
 public:
  explicit TensorColumn(at::Tensor values) : values_(std::move(values)) {}

  Shape sample_shape() const override { return values_.sizes().slice(1).vec(); }

  std::vector<std::int64_t> samples() const override {
    std::vector<std::int64_t> all(values_.numel() <= kLargestColumn ? values_.size(0) : 0);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  std::vector<double> read(std::span<const std::int64_t> samples) const override {
    const Unobserved unobserved;
    const at::Tensor rows =
        at::from_blob(const_cast<std::int64_t*>(samples.data()), {std::ssize(samples)}, at::kLong);
    const at::Tensor values =
        values_.index_select(0, rows.to(values_.device())).cpu().to(at::kDouble).contiguous();
    return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
  }

 private:
  at::Tensor values_;
};

}  // namespace

std::vector<NamedTensor> Batch::held() const {
  std::vector<NamedTensor> tensors;
  for (const Part& part : parts) {
    if (part.held.defined()) tensors.push_back({part.name, part.held});
  }
  return tensors;
}

const Batch& Batches::remember(Batch batch, const std::vector<NamedTensor>& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const bool is_held = host_.saves_repros || (tensor.is_cpu() && !tensor.is_floating_point());
    batch.parts.push_back({name, host_.last_write(tensor), WeakTensor(tensor.getIntrusivePtr()),
                           is_held ? tensor : at::Tensor()});
  }
  const auto is_alike = [&](const Batch& other) {
    return other.whole.has_value() == batch.whole.has_value();
  };
  const std::int64_t most = batch.whole ? kIndexedRemembered : kLoadedRemembered;
  std::int64_t count = std::ranges::count_if(recent_, is_alike);
  for (auto old = recent_.begin(); count >= most;) {
    old = std::find_if(old, recent_.end(), is_alike);
    const bool may_be_waiting =
        old->site.has(kDriven) && old->site.step + 1 >= batch.site.step && count < kDrivenRemembered;
    --count;
    if (!may_be_waiting) {
      old = recent_.erase(old);
      continue;
    }
    // Its tensors now live only as long as the loop keeps them.
    for (Batch::Part& part : old++->parts) part.held.reset();
  }
  return recent_.emplace_back(std::move(batch));
}

void Batches::note_pass(const DataPass& pass) {
  constexpr std::size_t kPassesRemembered = 64;
  if (passes_.size() == kPassesRemembered) passes_.pop_back();
  host_.debugger.emit(PassBegan{passes_.emplace_front(pass)});
}

const DataPass* Batches::pass(std::int64_t number) {
  const auto found = std::ranges::find(passes_, number, &DataPass::number);
  if (found == passes_.end()) return nullptr;
  passes_.splice(passes_.begin(), passes_, found);
  return &*found;
}

const Batch& Batches::note_loaded(const std::vector<NamedTensor>& tensors, std::vector<std::int64_t> samples,
                                  Handle dataset, std::int64_t loader, const CallSite& site) {
  std::vector<TensorInfo> infos;
  for (const auto& [name, tensor] : tensors) {
    host_.history().record(infos.emplace_back(host_.storages.info_of_new(tensor, site)), Change::Loaded,
                           site);
    const Range range = tensor.is_cpu() ? range_of(tensor) : Range();
    host_.history().set_range(host_.last_write(tensor), range.low, range.high);
  }
  if (const DataPass* its = pass(loader)) host_.debugger.emit(BatchLoaded{*its, infos, samples});
  return remember({.site = site, .samples = std::move(samples), .dataset = dataset, .loader = loader},
                  tensors);
}

void Batches::note_indexed(const Call& call) {
  const CallSite& site = call.site;
  if (!call.takes_rows || site.model != nullptr || site.pass != Pass::Forward || site.has(kFetching) ||
      call.results.size() != 1) {
    return;
  }
  const at::Tensor &whole = call.operands[0].tensor, &rows = call.operands[1].tensor;
  if (whole.requires_grad() || !rows.is_cpu() || rows.dim() != 1 || rows.scalar_type() != at::kLong ||
      whole.dim() == 0 || rows.size(0) >= whole.size(0)) {
    return;
  }
  // Neither a table that labels look up, nor a selection from a batch. A split of the data is fine, though.
  const Write* source = behind(host_.last_write(whole));
  const bool is_split = source != nullptr && of(source)->whole &&
                        (source->id == host_.last_write(whole) || source->site.tick < site.tick);
  if (behind(host_.last_write(rows)) != nullptr || (source != nullptr && !is_split)) return;

  Batch batch{.site = site, .whole = WeakTensor(whole.getIntrusivePtr())};
  const auto indices = rows.accessor<std::int64_t, 1>();
  for (std::int64_t i = 0; i < rows.size(0); ++i)
    batch.samples.push_back((indices[i] + whole.size(0)) % whole.size(0));
  host_.history().mark_loaded(host_.last_write(call.results[0]));
  // Rows in their own order may be a window of a series, and no samples.
  const bool is_shuffled = !std::ranges::is_sorted(batch.samples);
  const TensorInfo info = host_.storages.info_of(call.results[0]);
  host_.debugger.emit(
      BatchLoaded{{.shuffles = is_shuffled, .stacks_samples = is_shuffled}, {&info, 1}, batch.samples});
  remember(std::move(batch), {{"batch", call.results[0]}});
}

const Batch* Batches::of(const Write* write) const {
  const auto holds = [&](const Batch& batch) {
    return write != nullptr && std::ranges::count(batch.parts, write->id, &Batch::Part::write) > 0;
  };
  const auto found = std::ranges::find_if(recent_, holds);
  return found != recent_.end() ? &*found : nullptr;
}

bool Batches::holds_samples(const Batch& batch) const {
  return !batch.whole || std::ranges::any_of(recent_, [&](const Batch& other) {
    const Write* write = other.parts.empty() ? nullptr : host_.history().at(other.parts[0].write);
    return other.samples == batch.samples && write != nullptr && write->rank > 1;
  });
}

const Write* Batches::behind(WriteId values) const {
  const auto oldest = std::ranges::find_if(recent_, [](const Batch& batch) { return !batch.parts.empty(); });
  if (oldest == recent_.end()) return nullptr;
  const auto is_batch = [&](const Write& write) {
    return write.change == Change::Loaded && of(&write) != nullptr;
  };
  return host_.history().find_ancestor(values, is_batch, oldest->parts.front().write);
}

std::optional<CallSite> Batches::last_driven() const {
  const auto last =
      std::find_if(recent_.rbegin(), recent_.rend(), [](const Batch& batch) { return !batch.whole; });
  return last != recent_.rend() && last->site.has(kDriven) ? std::optional(last->site) : std::nullopt;
}

at::Tensor Batches::part_for(const Batch& batch, WriteId write) const {
  const auto part = std::ranges::find(batch.parts, write, &Batch::Part::write);
  const at::Tensor tensor = part != batch.parts.end() ? lock(part->tensor) : at::Tensor();
  return is_plain(tensor) && host_.can_read(tensor) ? tensor : at::Tensor();
}

std::optional<Datum> Batches::sample_at(const Batch& batch, c10::IntArrayRef shape, std::int64_t flat) {
  const Shape place = coordinates(shape, flat);
  if (batch.samples.size() == 1 && (shape.empty() || shape[0] != 1))
    return Datum{batch.site, batch.samples[0], place};
  if (shape.empty() || shape[0] != std::ssize(batch.samples)) return std::nullopt;
  return Datum{batch.site, batch.samples[place[0]], Shape(place.begin() + 1, place.end())};
}

std::optional<Datum> Batches::datum_at(const Batch& batch, const at::Tensor& part, std::int64_t flat) const {
  std::optional<Datum> datum = sample_at(batch, part.sizes(), flat);
  if (!datum) return datum;
  datum->value = element_at(part, flat);
  const at::Tensor whole = batch.whole ? lock(*batch.whole)
                                       : host_.program
                                             .ask<std::optional<at::Tensor>>(
                                                 "datasets.column_of", batch.dataset, batch.samples, part)
                                             .value_or(at::Tensor());
  if (is_plain(whole) && host_.can_read(whole)) datum->column = std::make_shared<TensorColumn>(whole);
  return datum;
}

std::optional<Slice> Batches::slice_of(const at::Tensor& tensor) {
  if (!tensor.is_view() || tensor.dim() == 0) return std::nullopt;
  const at::TensorBase& whole = tensor._base();
  if (whole.strides() != tensor.strides() || whole.stride(0) == 0 || whole.size(0) <= tensor.size(0) ||
      whole.sizes().slice(1) != tensor.sizes().slice(1)) {
    return std::nullopt;
  }
  return Slice{WeakTensor(whole.getIntrusivePtr()),
               (tensor.storage_offset() - whole.storage_offset()) / whole.stride(0)};
}

Datum Batches::datum_in(const Slice& slice, const Shape& place, double value, const CallSite& site) const {
  Datum datum{site, slice.first_row + place[0], Shape(place.begin() + 1, place.end()), value};
  if (const at::Tensor whole = lock(slice.whole); is_plain(whole) && host_.can_read(whole))
    datum.column = std::make_shared<TensorColumn>(whole);
  return datum;
}

}  // namespace culprit::probes::adapter
