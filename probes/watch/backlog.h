// How a process says that it could not write a record: by a store to shared memory, which needs no room on a
// disk and no free descriptor.
#pragma once

#include <cstddef>
#include <string>

namespace culprit::probes::watch {

/// A process maps path(), and adds to the byte at its pid modulo kSize for as long as a record is unwritten.
class Backlog {
 public:
  static constexpr const char* kName = "culprit-backlog";
  static constexpr std::size_t kSize = 1 << 12;

  Backlog();
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  ~Backlog();

  std::string path() const;
  bool is_empty() const;

 private:
  int memory_;
};

}  // namespace culprit::probes::watch
