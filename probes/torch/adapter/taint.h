// Checks what each op makes, and follows NaN and infinities from storage to storage.
//
// Values on the host are read at once. For a device, the check is an op in its queue, and what follows from
// the answer waits in a journal until `catch_up`. Both then go through the same code.
#pragma once

#include <c10/util/flat_hash_map.h>

#include "origin.h"

namespace culprit::adapter::taint {

/// Before the op can overwrite its operands.
void before(const Call& call);
void after(const Call& call);

/// Checks a tensor that backward() starts from.
void check_loss(const at::Tensor& loss, const Site& site);

/// Checks a tensor that a DataLoader yields.
void check_batch(const at::Tensor& tensor, const Batch& batch, const Site& site);

/// Waits for the devices, works through the journal, and forgets dead storages.
void catch_up();

ska::flat_hash_map<StorageId, Taint>& all();

/// Null for a storage that is believed finite.
const Taint* of(StorageId storage);

}  // namespace culprit::adapter::taint
