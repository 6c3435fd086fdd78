#include "tests/cuda/simulator/team.h"

#include <ucontext.h>

#include "tests/cuda/simulator/gpu.h"

namespace culprit::testing::simulator {
namespace {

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
  while (finished == 0) {
    for (int member = kMembers - 1; member >= 0; --member) swapcontext(&scheduler, &members[member]);
  }
  require(finished == kMembers, "every member of a team reaches each fold");
}

void Team::start(int member) {
  Team team(member);
  (*current_work)(team);
  ++finished;
}

void Team::barrier() const { swapcontext(&members[member_], &scheduler); }

}  // namespace culprit::testing::simulator
