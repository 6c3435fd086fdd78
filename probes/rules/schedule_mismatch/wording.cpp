#include "probes/rules/schedule_mismatch/evidence.h"

namespace culprit::probes::schedule_mismatch {

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  const std::string type = first_of({evidence.type, "the schedule"});
  const std::string step = first_of({evidence.scheduler, "scheduler"}) +
                           (evidence.type == "ReduceLROnPlateau" ? ".step(metric)" : ".step()");
  const std::string length = evidence.argument == "milestones"
                                 ? phrase("its last milestone at {}", evidence.length)
                                 : phrase("{}={}", evidence.argument, evidence.length);
  const change::StepEachEpoch each_epoch{evidence.scheduler};
  Wording wording{.cause_label = "the schedule is made here"};
  if (evidence.reason == Reason::OtherOptimizer) {
    wording.message = type + " drives an optimizer that is no longer in use";
    wording.cause_label = "this optimizer takes over, and has no schedule";
    wording.symptom_label = "its rate never changes";
    wording.advise("make the scheduler again, for the new optimizer", {change::RebuildScheduler{}});
  } else if (evidence.reason == Reason::Overrun) {
    wording.message = type + phrase(" with {}", length) + " is stepped past its end";
    if (same_stretch(fault.cause, fault.symptom)) wording.cause_label.clear();
    wording.symptom_label =
        evidence.rate ? "this is one step too many"
                      : first_of({phrase("this would run {} times", evidence.position), "refused here"});
    if (evidence.resumed_at) {
      wording.note(phrase("it was resumed at step {}", evidence.resumed_at));
      wording.advise("resume the loop where the schedule is: with the epoch after the one that was saved");
      wording.advise("to train for longer than was planned, make a new schedule for the rest");
      return wording;
    }
    std::vector<change::Any> changes;
    // One that ends within an epoch was given the number of epochs.
    if (evidence.length && evidence.length < evidence.batches)
      changes.emplace_back(change::CountBatches{evidence.argument});
    wording.advise(
        "give it as many steps as the whole run takes: the epochs times the batches of each, with a short "
        "last one" +
            phrase(", which are {}", evidence.batches),
        changes);
    wording.advise("call " + step +
                   " only after a step of the optimizer, and make the scheduler anew for each run");
  } else if (evidence.reason == Reason::GivenMetric) {
    wording.message = type + " is given a metric, and takes it for the number of the epoch";
    wording.cause_label = phrase("this sets the epoch to {}", evidence.position);
    wording.advise("call " + step + " with no argument; only ReduceLROnPlateau follows a metric");
  } else if (evidence.reason == Reason::Remade) {
    wording.message = type + " is made anew again and again, and never runs its course";
    wording.cause_label = "each new one counts from 0";
    wording.symptom_label = "the next one forgets this step";
    wording.note(phrase("none gets further than step {}", evidence.position));
    wording.advise("make the scheduler once, beside its optimizer", {change::MakeSchedulerOnce{}});
  } else if (evidence.reason == Reason::SteppedTooOften) {
    wording.message =
        type + phrase(" with {}", length) + " is stepped for every batch, and ends long before the training";
    wording.symptom_label = "this runs for every batch";
    const bool repeats = evidence.argument == "T_max";
    wording.note(repeats
                     ? "past its end a cosine climbs again, so the rate swings between its peak and its floor"
                     : phrase("after {} steps the rate is {}, down from {}", evidence.position, evidence.rate,
                              evidence.peak_rate));
    wording.advise("if it counts epochs, call " + step + " once after each epoch", {each_epoch});
    wording.advise(
        "or size it by the number of its steps" + phrase(": an epoch has {} batches", evidence.batches),
        {change::CountBatches{evidence.argument}});
  } else if (evidence.reason == Reason::SteppedTooSeldom) {
    wording.message = type + phrase(" with {}", length) + " counts batches, and is stepped far less often";
    wording.symptom_label = "this runs too seldom";
    wording.note(phrase("it took {} steps during {} of the optimizer's, and left the rate at {}",
                        evidence.position, evidence.updates, evidence.rate));
    wording.advise("call " + step + " after each step of the optimizer, or give it its length in epochs",
                   {change::MoveStepToUpdate{}});
  } else {
    wording.message = type + " is never stepped" + phrase(", so the rate stays at {}", evidence.rate);
    wording.symptom_label = "every update uses the first rate";
    const bool counts_batches = is_made_for_batches(evidence.type, evidence.argument) ||
                                (evidence.length && evidence.length >= evidence.updates);
    if (counts_batches) {
      wording.advise("call " + step + " after each step of the optimizer",
                     {change::StepEachUpdate{evidence.scheduler}});
    } else {
      wording.advise(
          "call " + step + " after each epoch, or after each step of the optimizer if it counts those",
          {each_epoch});
    }
  }
  return wording;
}

}  // namespace culprit::probes::schedule_mismatch
