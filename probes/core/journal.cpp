#include "probes/core/journal.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <new>

#include "probes/core/rank_log.h"

namespace culprit::probes {
namespace {

std::string definition(const char* kind, std::int64_t number, Json facts) {
  return masked_text({{"define", kind}, {"number", number}, {"as", std::move(facts)}}) + '\n';
}

}  // namespace

void JournalWriter::open(const CulpritPythonLayout& python, const std::vector<std::string>& library_folders) {
  // A forked child leaves its parent's file open, since the program may have given that number to another.
  if (journal_ != nullptr) munmap(journal_, sizeof(Journal));
  const std::string name = std::string(Journal::kName) + std::to_string(getpid());
  const int file = memfd_create(name.c_str(), MFD_CLOEXEC);
  rlimit file_size{};
  getrlimit(RLIMIT_FSIZE, &file_size);  // Going past it is a signal that ends the program.
  const bool is_shared =
      file >= 0 && file_size.rlim_cur >= sizeof(Journal) && ftruncate(file, sizeof(Journal)) == 0;
  void* memory = mmap(nullptr, sizeof(Journal), PROT_READ | PROT_WRITE,
                      is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, is_shared ? file : -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  journal_ = static_cast<Journal*>(memory);
  journal_->python = python;
  append(definition("libraries", 0, library_folders));
}

bool JournalWriter::append(const std::string& line) {
  const std::size_t size = journal_->text_size;
  if (size + line.size() > journal_->text.size()) return false;
  std::ranges::copy(line, journal_->text.data() + size);
  journal_->text_size = size + line.size();
  return true;
}

bool JournalWriter::define(std::int64_t number, const Waypoint& waypoint) {
  // The other definitions matter more, and are few.
  return journal_->text_size < journal_->text.size() / 2 &&
         append(definition("waypoint", number, write_evidence(waypoint)));
}

bool JournalWriter::define(std::int64_t number, const GroupFacts& group) {
  return append(definition("group", number, write_evidence(group)));
}

bool JournalWriter::define(std::int64_t number, const ReplicaFacts& replica) {
  return append(definition("replica", number, write_evidence(replica)));
}

}  // namespace culprit::probes
