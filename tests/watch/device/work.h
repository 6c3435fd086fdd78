// What one op puts on a stream.
#pragma once

#include "memory.h"

namespace sim {

struct Access {
  std::shared_ptr<Memory> memory;
  ByteRange bytes;
};

/// Bytes on their way to pinned memory.
struct Download {
  std::shared_ptr<void> hold;
  char* destination;
  std::vector<char> bytes;
};

struct Work {
  std::int64_t launches = 1;
  std::int64_t bytes_read = 0;
  std::vector<Access> reads, writes;
  std::vector<Download> downloads;
  bool asserts = false;

  void add_read(const at::Tensor& tensor);
  void add_write(const at::Tensor& tensor);
};

}  // namespace sim
