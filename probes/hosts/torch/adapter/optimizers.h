// Tells the rules of optimizers and their steps.
//
// Most ops of a small step are an optimizer's bookkeeping, and all that matters of those is which parameters
// they write. So once a step() is known to end in nothing else, that part runs unobserved, and counts as one
// call.
#pragma once

#include <unordered_map>

#include "probes/core/events.h"
#include "program.h"
#include "sites.h"

namespace culprit::probes::adapter {

class Optimizers {
 public:
  /// One step() that is running, on one thread.
  class Step {
   public:
    Step(Optimizers& optimizers, std::string_view name);
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
    ~Step();

    /// The calling thread's innermost, or null.
    static Step* current();
    bool is_outermost() const { return outer_ == nullptr; }

    /// After each op that it runs.
    void note_call(const Call& call);
    void after_backward() { is_in_forward_ = false; }
    /// Whether an op without gradients is still the forward's, as a teacher's or a metric's is. Lightning
    /// runs all of a training step as a closure.
    bool is_in_closure(const CallSite& site) const { return is_in_forward_ || site.module != module_; }

   private:
    friend Optimizers;

    Optimizers& optimizers_;
    Step* outer_;
    std::size_t name_;
    Handle module_;                        ///< In whose forward it was called, if any.
    std::optional<CallSite> bookkeeping_;  ///< Where that began.
    const Schema* writer_ = nullptr;       ///< The first op of it to write a parameter.
    bool does_more_ = false;               ///< Another op has come since.
    bool is_in_forward_ = false;           ///< Its closure has run a layer, and has yet to call backward().
    std::optional<at::DisableRecordFunctionGuard> unobserved_;
  };

  explicit Optimizers(TorchHost& host) : host_(host) {}

  void note_group(const py::handle& optimizer, const py::handle& group);
  /// At the end of the calling thread's step.
  void note_step(const py::handle& optimizer);
  /// A GradScaler has left it out.
  void note_skipped_step(const py::handle& optimizer);
  void note_schedule(const py::handle& optimizer, const ScheduleMade& event);

  /// The program has run unwatched, and may have done anything.
  void note_gap();
  /// Tells the rules of those that earlier sessions made for the parameters of this one. It needs the GIL.
  void recall_those_in_use();
  /// Whether the rules know of one that has stepped in earlier sessions only, which is no forgotten step.
  bool has_one_at_rest() const;

 private:
  /// What the steps of one class of optimizer, called from one line, have been seen to do.
  struct Habit {
    const Schema* writer = nullptr;
    int plain_steps = 0;
    bool does_more = false;
  };

  struct Known {
    std::vector<std::pair<CallSite, double>> groups;  ///< Where each was added, and with what rate.
    std::vector<ScheduleMade> schedules;              ///< Until its first step.
    std::optional<int> stepped_in;                    ///< The last such session.
    int announced_in = 0;
  };

  /// The rules of this session are told of it, if they have not been.
  Known& recalled(const py::handle& optimizer);
  void add_to_curves(const py::handle& optimizer, const std::vector<at::Tensor>& parameters,
                     const std::vector<double>& rates);
  void announce(const py::handle& optimizer, const py::handle& group, const CallSite& site, bool is_first,
                double rate);
  Habit& habit_of(const Step& step) { return habits_[{step.name_, line_at(*step.bookkeeping_)}]; }
  void record_unobserved(const Step& step, const std::vector<at::Tensor>& parameters);
  std::vector<Handle> handles_of(const std::vector<at::Tensor>& parameters);

  TorchHost& host_;
  std::map<std::pair<std::size_t, Handle>, Habit> habits_;
  std::unordered_map<Handle, Known> known_;
};

}  // namespace culprit::probes::adapter
