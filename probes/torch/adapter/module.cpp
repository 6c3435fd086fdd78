// The Python module: what the hooks in culprit_watch/hooks.py call. None of it raises.
#include "bounds.h"
#include "guard.h"
#include "harm.h"
#include "in_place.h"
#include "observer.h"
#include "refusals.h"
#include "rnn_mode.h"
#include "taint.h"

namespace culprit::adapter {
namespace {

using Folders = std::vector<std::u32string>;
using Tensors = std::vector<at::Tensor>;

/// A child must not copy the adapter while another thread is changing it.
thread_local std::optional<Turn> fork_turn;

void hooked(const auto& work) {
  if (observer::pauses == 0) guarded(work);
}

Site site_here(const char* op, Pass pass = Pass::Forward) {
  Site site = current_site();
  site.op = op_named(op);
  site.pass = pass;
  return site;
}

void attach(py::object writer, py::object names, Folders framework, Folders libraries, bool repros,
            bool as_device) {
  records = writer.release();
  program = names.release();
  saves_repros = repros;
  treat_cpu_as_device = as_device;
  set_folders(std::move(framework), std::move(libraries));
  observer::start();
}

void before_backward(const Tensors& roots) {
  // A checkpointed block runs a backward of its own, from values that are no loss.
  if (observer::in_backward()) return;
  hooked([&] {
    graph::backward_site = site_here("backward", Pass::Backward);
    ++graph::backward_count;
    observer::failed_node.reset();
    harm::at_boundary();
    for (const at::Tensor& root : roots) {
      if (is_plain(root)) taint::check_loss(root, graph::backward_site);
    }
  });
}

void backward_failed(const Tensors& roots, const std::string& message) {
  hooked([&] {
    const std::optional<Forward>& node = observer::failed_node;
    in_place::explain(message, node.value_or(Forward{.site = graph::backward_site}));
    refusals::note_failed_backward(message, roots, node ? &*node : nullptr);
  });
}

void note_batch(const std::vector<std::pair<std::string, at::Tensor>>& parts,
                std::vector<std::int64_t> samples, bool in_worker) {
  hooked([&] {
    std::vector<NamedTensor> tensors;
    for (const auto& [name, tensor] : parts) {
      if (is_plain(tensor)) tensors.push_back({name, tensor});
    }
    if (in_worker) taint::catch_up();
    const Site site = site_here("DataLoader");
    const auto batch = batches::note(tensors, std::move(samples), site);
    for (const auto& [name, tensor] : tensors) {
      if (in_worker && taint::of(storage_of(tensor)) == nullptr) continue;
      taint::check_batch(tensor, *batch, site);
      const Taint* taint = taint::of(storage_of(tensor));
      if (in_worker && taint != nullptr && taint->origin->is("op")) harm::leaves_process(*taint, site);
    }
  });
}

void note_eval(const py::handle& module) {
  hooked([&] { rnn_mode::note_eval(module.ptr(), site_here("eval")); });
}

/// `message` and `traceback` are those of the exception that ends the program, if one does.
void finish(const std::optional<std::string>& message, const Traceback& traceback) {
  hooked([&] { bounds::poll(); });
  hooked([&] {
    if (message) refusals::explain_death(*message, traceback);
  });
  hooked([&] { harm::at_exit(message.has_value()); });
  hooked(write_progress);
  ++observer::pauses;
}

}  // namespace
}  // namespace culprit::adapter

PYBIND11_MODULE(culprit_adapter, module) {
  using namespace culprit::adapter;
  module.def("attach", attach);
  module.def("before_backward", before_backward);
  module.def("backward_failed", backward_failed);
  module.def("note_batch", note_batch);
  module.def("note_eval", note_eval);
  module.def("finish", finish);
  module.def("pause", [](int change) { observer::pauses += change; });
  module.def("before_fork", [] {
    if (!Turn::is_taken()) fork_turn.emplace();
  });
  module.def("after_fork", [] { fork_turn.reset(); });
}
