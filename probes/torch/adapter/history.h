// Which op made or wrote each tensor lately, and from what. It holds no tensor, and its size is fixed.
#pragma once

#include <functional>

#include "call.h"

namespace culprit::adapter {

enum class Change : std::uint8_t {
  Made,
  Overwritten,
  PartlyWritten,
  Detached,
  Exchanged,  ///< Handed to a collective.
  Loaded,     ///< Yielded by a DataLoader.
};

struct Event {
  Moment moment = -1;
  Moment call = 0;  ///< When its call began.
  Site site;
  Effect effect = Effect::Computes;
  StorageId storage = nullptr;
  const void* memory = nullptr;
  Range range;
  std::int64_t elements = 0;
  std::int64_t first_source = 0;
  std::uint32_t source_count = 0;
  std::uint32_t version_before = 0, version_after = 0;
  Change change = Change::Made;
  bool is_integer = false;
  bool cuts_graph = false;  ///< An input needs a gradient and this does not.
  bool gradients_enabled = false;

  bool is_write() const { return change == Change::Overwritten || change == Change::PartlyWritten; }
};

/// The pointers that these return last until the next op.
namespace history {

Moment now();

void record(const Call& call);
void record(const at::Tensor& tensor, Change change, const Site& site);

/// The last event on a storage before a moment.
const Event* latest(StorageId storage, Moment before);

/// The first event at or after a moment that `matches`.
const Event* first_since(Moment moment, const std::function<bool(const Event&)>& matches);

/// Whether everything since that moment is still on record.
bool reaches(Moment moment);

/// The storages that an event's op read, in the order of its arguments.
std::vector<StorageId> sources_of(const Event& event);

/// The latest event that `matches` among those that the storage's values came from.
const Event* find_ancestor(StorageId storage, Moment before,
                           const std::function<bool(const Event&)>& matches);

}  // namespace history
}  // namespace culprit::adapter
