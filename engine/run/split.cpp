#include "engine/run/split.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <span>

#include "base/input_error.h"
#include "base/interrupt.h"
#include "engine/tensor/basic.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/launch.h"

namespace culprit::engine {
namespace {

/// The generated values, without a copy where the host can read them in place.
HostArray on_host(const Tensor& values) {
  const bool shared = values.impl().use_count() > 1 || values->storage.use_count() > 1;
  if (shared || !context().backend->is_host()) return values.to_host();
  const Tensor dense = row_major(values);
  const void* data = physical_array(dense).data;
  context().backend->wait();
  return {dense.dtype(), dense.shape(), static_cast<const std::byte*>(data), dense->storage->buffer};
}

/// Its `data` is null where a shapes-only run does not know the values.
HostArray generate(const ColumnConfig& column, Interpreter& interpreter, std::uint64_t seed) {
  const Scoped own_stream(context().modes.random, {seed});
  const Value values = interpreter.evaluate(*column.generate);
  if (!values.is_tensor() || values.tensor().dim() == 0) {
    throw InputError(
        fmt::format("column `{}` must be a tensor whose first axis is the sample", column.name.text()), {},
        column.where);
  }
  const Tensor& tensor = values.tensor();
  return tensor.buffer().known ? on_host(tensor) : HostArray{tensor.dtype(), tensor.shape()};
}

/// Not by std::shuffle, whose order differs between standard libraries.
void fill_with_permutation(std::span<std::int64_t> order, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::iota(order.begin(), order.end(), 0);
  // Nearly every partner misses the cache, so they are drawn some at a time, and fetched together.
  std::array<std::int64_t*, 64> partners{};
  for (std::size_t first = 1; first < order.size(); first += partners.size()) {
    const std::size_t count = std::min(partners.size(), order.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      partners[i] = &order[random() % (first + i + 1)];
      __builtin_prefetch(partners[i]);
    }
    for (std::size_t i = 0; i < count; ++i) std::swap(order[first + i], *partners[i]);
  }
}

}  // namespace

std::uint64_t derive_seed(std::uint64_t seed, std::string_view name) {
  std::vector<std::uint32_t> words{static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)};
  for (const char letter : name) words.push_back(static_cast<unsigned char>(letter));
  std::uint32_t halves[2];
  std::seed_seq(words.begin(), words.end()).generate(halves, halves + 2);
  return std::uint64_t{halves[0]} << 32 | halves[1];
}

Split::Split(const SplitConfig& config, std::vector<std::unique_ptr<Column>> columns,
             Interpreter& interpreter, std::uint64_t seed)
    : config_(&config), columns_(std::move(columns)), known_(columns_.size(), true) {
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    const ColumnConfig& column = config.columns[i];
    if (!columns_[i]) {
      HostArray values = generate(column, interpreter, derive_seed(seed, column.where.pointer));
      known_[i] = values.data != nullptr;
      columns_[i] = column_of(std::move(values));
    }
    const std::int64_t length = columns_[i]->shape()[0];
    if (i > 0 && length != samples_) {
      throw InputError(fmt::format("column `{}` has {} samples, but `{}` has {}", column.name.text(), length,
                                   config.columns.front().name.text(), samples_),
                       "every column of a split needs one entry for each sample", column.where);
    }
    samples_ = length;
  }
  if (batches() == 0) {
    throw InputError(fmt::format("split `{}` gives no batch: it has {} samples", config.name, samples_),
                     samples_ > 0 ? "lower batch_size, or leave drop_last out" : "", config.where);
  }
}

std::int64_t Split::batches() const {
  const bool short_one = !config_->drop_last && samples_ % config_->batch_size != 0;
  return samples_ / config_->batch_size + (short_one ? 1 : 0);
}

Rows Split::batch(std::int64_t index, std::uint64_t shuffle_seed) {
  const std::int64_t first = index * config_->batch_size;
  Rows rows(std::min(config_->batch_size, samples_ - first));
  if (!config_->shuffle) {
    std::iota(rows.begin(), rows.end(), first);
    return rows;
  }
  if (std::exchange(order_seed_, shuffle_seed) != shuffle_seed) {
    order_.resize(samples_);
    fill_with_permutation(order_, shuffle_seed);
  }
  std::copy_n(order_.begin() + first, rows.size(), rows.begin());
  return rows;
}

Tensor Split::load(std::size_t column, const Rows& rows) const {
  Dims shape = columns_[column]->shape();
  shape[0] = std::ssize(rows);
  Tensor batch = Tensor::empty(shape, columns_[column]->dtype());
  batch.buffer().known &= known_[column];
  if (batch.buffer().known) load_into(batch.buffer(), column, rows);
  return batch;
}

void Split::load_ahead(Rows rows) {
  rows_ahead_ = std::move(rows);
  ahead_.assign(columns_.size(), {});
  try {
    for (std::size_t i = 0; i < columns_.size(); ++i) ahead_[i] = load(i, rows_ahead_);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the batch's own step will meet it again.
  }
}

Tensor Split::take(std::size_t column, const Rows& rows) {
  if (ahead_.empty() || !ahead_[column] || rows != rows_ahead_) {
    Tensor batch = load(column, rows);
    context().backend->wait();  // So that a GPU meets this step as it does the others, and can replay it.
    return batch;
  }
  ahead_[column].buffer().written_at = context().site;
  return std::exchange(ahead_[column], {});
}

void Split::load_into(Buffer& buffer, std::size_t column, const Rows& rows) const {
  check_interrupt();
  kernels::Backend& backend = *context().backend;
  backend.upload_from(buffer.data(), buffer.bytes(), [&](std::byte* bytes) {
    columns_[column]->read(rows, bytes);
    if (backend.is_host() || buffer.dtype() != DType::Int64 || buffer.count() == 0) return;
    const std::span values(reinterpret_cast<const std::int64_t*>(bytes), buffer.count());
    buffer.bounds = {std::ranges::min(values), std::ranges::max(values)};
  });
}

}  // namespace culprit::engine
