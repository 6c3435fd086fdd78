#include "probes/rules/invalid_op/origins.h"

namespace culprit::probes::invalid_op {
namespace {

bool is_loaded(const Write& write) { return write.change == Change::Loaded; }

bool is_of_layer(const Write& write, const CallSite& site) {
  return write.site.op == site.op && write.site.module == site.module && write.site.pass == Pass::Forward;
}
bool is_made_at(const Write& write, const CallSite& site) {
  return write.site.line == site.line && is_of_layer(write, site);
}

/// A view leaves its storage's last write as it was.
WriteId values_of(const Write& write) { return write.change == Change::Viewed ? write.previous : write.id; }

std::int64_t rows_in(const Shape& shape) { return shape.empty() ? 0 : shape[0]; }
std::int64_t elements_in(std::span<const std::int64_t> shape) {
  return TensorInfo{.shape = shape}.elements();
}

}  // namespace

Origins::Origins(const History& history, const OpRefused& event)
    : history_(history), event_(event), batch_(history.last_before(history.now(), is_loaded)) {
  if (batch_ == nullptr) return;
  // A batch has several columns, so the one before it lies behind some work of the program's.
  const Write* work = history.last_before(batch_->id, [](const Write& write) {
    return !is_loaded(write) && write.change != Change::Found && !write.site.has(kFetching);
  });
  const Write* before = history.last_before(work != nullptr ? work->id : 0, [&](const Write& write) {
    return is_loaded(write) && write.site.line == batch_->site.line;
  });
  if (before != nullptr && before->rows > batch_->rows) full_batch_ = before;
}

bool Origins::has_fitted() const {
  return history_.last_before(history_.now(),
                              [&](const Write& write) { return is_of_layer(write, event_.site); }) != nullptr;
}

std::optional<Layout> Origins::layout_for(std::int64_t size) const {
  if (event_.operands.empty() || event_.site.op == nullptr) return std::nullopt;
  const Op& op = *event_.site.op;
  const Shape& input = event_.operands[0].shape;
  if (op.has(kConvolves) && event_.operands.size() > 1 && input.size() != event_.operands[1].shape.size()) {
    const bool lacks_one = input.size() + 1 == event_.operands[1].shape.size();
    return lacks_one && size == 1 ? std::optional(Layout::AddChannels) : std::nullopt;
  }
  if (size == 1 && ((op.has(kLinear) && input.size() == 1) || (op.has(kRecurrent) && input.size() == 2)))
    return Layout::AddFeatures;
  if (input.size() < 3) return std::nullopt;
  if (op.has(kLinear) && elements_in(std::span(input).subspan(1)) == size) return Layout::Flatten;

  // A length may equal the size by chance. It does if the layer before has left the features on the right
  // axis.
  constexpr Traits kFeaturesLast = kLinear | kRecurrent | kLooksUp;
  const Write* before = history_.find_ancestor(
      event_.operands[0].write, [](const Write& write) { return write.has(kConvolves | kFeaturesLast); });
  const auto follows = [&](Traits layer) { return before != nullptr && before->has(layer); };
  if (op.has(kConvolves | kKeepsStatistics)) {
    // Axes that a reshape has made since are as the program wants them.
    const bool was_reshaped = before != nullptr && before->rank != input.size();
    if (input.back() == size && !follows(kConvolves) && !was_reshaped) return Layout::ChannelsFirst;
  } else if (input[1] == size && event_.misfit->needed == input.back() && !follows(kFeaturesLast)) {
    return op.has(kLinear) && input.size() == 4 && follows(kConvolves) ? Layout::Pool : Layout::FeaturesLast;
  }
  return std::nullopt;
}

std::optional<Origins::FixedBatch> Origins::fixed_batch() const {
  if (const Write* reshape = reshape_to_old_batch()) return FixedBatch{reshape, reshape->rows};
  if (full_batch_ == nullptr) return std::nullopt;
  const auto is_short = [&](const OpRefused::Operand& each) {
    return std::ranges::count(each.shape, batch_->rows) > 0;
  };
  const auto is_of_batch = [&](const OpRefused::Operand& each) {
    return is_short(each) && history_.find_ancestor(each.write, is_loaded, full_batch_->id + 1) != nullptr;
  };
  if (std::ranges::none_of(event_.operands, is_of_batch)) return std::nullopt;
  for (const OpRefused::Operand& operand : event_.operands) {
    const std::vector<const Write*> lineage = history_.lineage(operand.write);
    if (lineage.empty() || std::ranges::count(operand.shape, full_batch_->rows) == 0 || is_short(operand))
      continue;
    const Write& birth = *lineage.back();
    if (birth.has(kFills) && !birth.site.has(kConstructing) && birth.site.line != nullptr)
      return FixedBatch{&birth, full_batch_->rows};
  }
  return std::nullopt;
}

/// It used to keep the first axis, and samples are as large as they were.
const Write* Origins::reshape_to_old_batch() const {
  return find_reshape(kReshapes, [&](const Write& view) {
    const Write* usual = history_.last_before(view.id, [&](const Write& write) {
      return is_made_at(write, view.site) && write.rank == view.rank && write.rows == view.rows;
    });
    return usual != nullptr && usual->input_rows == usual->rows &&
           usual->elements * view.input_rows == view.elements * usual->input_rows;
  });
}

const Write* Origins::cut_samples(std::int64_t size) const {
  if (event_.operands.empty() || event_.operands[0].shape.size() > 2) return nullptr;
  const Shape& input = event_.operands[0].shape;
  return find_reshape(kRegroups | kJoins, [&](const Write& view) {
    return view.elements == view.input_rows * size && view.elements == elements_in(input) &&
           view.rows == rows_in(input) && view.input_rows > 1;
  });
}

const Write* Origins::lost_batch() const {
  const std::vector<OpRefused::Operand>& refused = event_.operands;
  if (batch_ == nullptr || refused.empty()) return nullptr;
  return history_.last_before(history_.now(), [&](const Write& view) {
    if (view.id < batch_->id || view.rows == batch_->rows || view.rows != rows_in(refused[0].shape))
      return false;
    const bool had_batch_first = view.input_rows == batch_->rows;
    // A bare squeeze() is right for every batch but one of a single sample.
    if (view.has(kSqueezes)) return had_batch_first && view.rank == refused[0].shape.size();
    // Folding the batch into other axes is common and right. It is wrong if a label for each sample follows.
    return view.has(kReshapes) && view.rank > 0 && refused.size() > 1 &&
           rows_in(refused[1].shape) == batch_->rows && elements_in(refused[1].shape) != view.rows &&
           (had_batch_first || reshapes_states(view));
  });
}

const Write* Origins::greedy_squeeze() const {
  const Write* success =
      history_.last_before(event_.backward ? event_.forward : history_.now(),
                           [&](const Write& write) { return is_made_at(write, event_.site); });
  if (success == nullptr || event_.operands.empty()) return nullptr;
  // An index without axes is read as a number, so then only the loss of an axis shows the connection.
  const Write* usual = history_.source_of(*success);
  const bool lacks_axis = usual != nullptr && event_.operands[0].shape.size() < usual->rank;
  std::map<Handle, std::uint8_t> least_ranks;  // By line.
  return history_.first_since(0, [&](const Write& write) {
    if (!write.has(kSqueezes) || write.site.pass != Pass::Forward || write.site.library != nullptr)
      return false;
    std::uint8_t& least = least_ranks.try_emplace(write.site.line, write.rank).first->second;
    return std::exchange(least, std::min(least, write.rank)) > write.rank && write.id > success->id &&
           (lacks_axis || feeds_op(write));
  });
}

bool Origins::reshapes_states(const Write& view) const {
  const std::vector<const Write*> lineage = history_.lineage(values_of(view));
  return view.has(kReshapes) && !lineage.empty() && lineage.back()->has(kRecurrent);
}

const Write* Origins::find_reshape(Traits kinds, const History::Test& matches) const {
  return history_.last_before(history_.now(), [&](const Write& view) {
    return view.has(kinds) && view.site.tick == event_.site.tick && view.site.pass == Pass::Forward &&
           view.input_rows != view.rows && matches(view) && feeds_op(view);
  });
}

bool Origins::feeds_op(const Write& write) const {
  return std::ranges::any_of(event_.operands, [&](const OpRefused::Operand& each) {
    return history_.descends_from(each.write, values_of(write));
  });
}

}  // namespace culprit::probes::invalid_op
