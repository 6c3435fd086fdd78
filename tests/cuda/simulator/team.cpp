#include "tests/cuda/simulator/team.h"

#include <ucontext.h>

#include "tests/cuda/simulator/gpu.h"

namespace culprit::testing::simulator {
namespace {

constexpr const char* kEveryFold = "every member of a team reaches each fold";

ucontext_t scheduler, members[Team::kMembers];
char stacks[Team::kMembers][1 << 18];
const std::function<void(Team&)>* current_work = nullptr;
int finished = 0;

}  // namespace

void Team::run(const std::function<void(Team&)>& work) {
  current_work = &work;
  finished = 0;
  for (int member = 0; member < kMembers; ++member) {
    getcontext(&members[member]);
    members[member].uc_stack = {.ss_sp = stacks[member], .ss_size = sizeof stacks[member]};
    members[member].uc_link = &scheduler;
    makecontext(&members[member], reinterpret_cast<void (*)()>(start), 1, member);
  }
  // Folds pass the turn round, so this goes on only when a member has finished.
  for (int member = kMembers - 1; member >= 0; --member) swapcontext(&scheduler, &members[member]);
}

void Team::start(int member) {
  Team team(member);
  (*current_work)(team);
  require(++finished == kMembers - member, kEveryFold);
}

void Team::barrier() const {
  require(finished == 0, kEveryFold);
  swapcontext(&members[member_], &members[(member_ + kMembers - 1) % kMembers]);
}

}  // namespace culprit::testing::simulator
