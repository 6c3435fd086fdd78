#include "probes/core/rank_log.h"
#include "probes/rules/repeated_data/evidence.h"

namespace culprit::probes::repeated_data {
namespace {

void explain_workers(const Evidence& evidence, Wording& wording) {
  const std::string generator = first_of({phrase("`{}`", evidence.generator), "their generator"});
  wording.cause_label = "each worker of this starts from the same state";
  if (evidence.reason == Reason::WorkersAlike && evidence.generator.empty()) {
    wording.message = "the loader's workers yield the same batches";
    wording.cause_label = "each worker of this runs its own copy of the data set";
    wording.advise("have __iter__ take its share of the data, and its seed, from get_worker_info()");
    return;
  }
  wording.message = evidence.reason == Reason::WorkersAlike
                        ? "the loader's workers draw the same numbers from " + generator
                        : "the loader's workers draw the same numbers from " + generator + " in every epoch";
  wording.note("each worker has a copy, and its draws never advance the original");
  wording.advise(
      "seed it in worker_init_fn from get_worker_info().seed, which differs for each worker and epoch",
      {change::SeedWorkers{}});
}

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  Wording wording{.symptom_label = "the model trains on the same again"};
  wording.note(
      phrase("each pass begins with samples {}", listing(evidence.samples, evidence.samples.size())));
  if (evidence.reason == Reason::WorkersAlike || evidence.reason == Reason::EpochsAlike) {
    explain_workers(evidence, wording);
  } else if (evidence.reason == Reason::RanksAlike) {
    wording.message =
        first_of({ranks_text(evidence.alike), "the ranks"}) + " train on the same samples in the same step";
    wording.cause_label = wording.symptom_label = "each of them gets the same batch here";
    wording.note("their gradients are alike, so the further ranks add nothing");
    wording.advise(
        "give each rank its own share: pass a DistributedSampler to the loader, and call its set_epoch()",
        {change::ShardLoader{}});
  } else if (evidence.reason == Reason::EpochNotSet) {
    wording.message = "every epoch has the same order, because the sampler is not told of the epoch";
    wording.cause_label = "no set_epoch() comes before this pass";
    wording.advise("call the sampler's set_epoch(epoch) before each pass over the loader",
                   {change::SetSamplerEpoch{}});
  } else if (evidence.reason == Reason::SeedInLoop && evidence.generator == kOwnGenerator) {
    wording.message = "a generator starts from" +
                      first_of({phrase(" the seed {}", evidence.seed), " one seed"}) +
                      " again and again, so every batch gets the same noise";
    wording.symptom_label = "this draws the same numbers each time";
    wording.cause_label =
        same_stretch(fault.cause, fault.symptom) ? wording.symptom_label : "this rewinds the generator";
    wording.advise("make and seed the generator once, before the loop",
                   {change::SetArgument{"have {} draw from PyTorch's own generator, which moves on",
                                        change::At::Symptom, "generator", "None", std::nullopt, true}});
  } else if (evidence.reason == Reason::SeedInLoop) {
    wording.message = "the seed" + phrase(" {}", evidence.seed) +
                      " is set again and again, so the training repeats its random numbers";
    wording.cause_label =
        "this rewinds " + first_of({phrase("the generator of `{}`", evidence.generator), "the generator"});
    wording.advise(
        "seed once, before the loop, or with a seed that differs each time",
        {change::RemoveSeeding{evidence.generator == name_of(Generator::Torch)}, change::VarySeed{}});
    wording.advise(
        "for an evaluation that is to repeat, give it a generator of its own, or restore the state "
        "afterwards");
  } else {
    wording.message = "the loader shuffles every epoch into the same order";
    wording.cause_label = "its generator is in the same state for each pass";
    wording.advise("make and seed its generator once, outside the loop, or add the epoch to the seed",
                   {change::VarySeed{}});
  }
  return wording;
}

constexpr std::array kDetectors{&kLoaders, &kSeedCalls, &kOwnGenerators};

}  // namespace

extern const Rule rule = make_rule<Evidence, explain>("repeated-data", kDetectors);

}  // namespace culprit::probes::repeated_data
