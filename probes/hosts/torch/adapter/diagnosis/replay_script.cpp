#include "replay_script.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/strides.h>

#include <charconv>
#include <numeric>

#include "probes/core/secrets.h"
#include "replay.h"
#include "torch_host.h"

namespace culprit::probes::adapter {

/// How a slot's values are laid out in the script's tensor for it.
struct Variable {
  std::string text;
  Shape sizes, strides;
  std::int64_t offset = 0;  ///< Of its first element, in the program's storage.
  bool is_cut_out = false;  ///< Its own storage begins there.
};

namespace {

std::string python_list(c10::IntArrayRef numbers) { return c10::str(numbers); }

std::string python_number(double number) {
  if (!std::isfinite(number)) return c10::str("float(\"", number, "\")");
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string python_device(c10::Device device) { return device.is_cpu() ? "\"cpu\"" : "DEVICE"; }

/// PyTorch boxes some enums as integers, which only the argument's type tells apart.
std::string python_value(const c10::IValue& value, c10::TypePtr type) {
  if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
  if (value.isNone() || value.isGenerator()) return "None";
  if (value.isTensor()) return python_value(value.toTensor().item(), type);
  if (value.isDevice()) return python_device(value.toDevice());
  if (value.isDouble()) return python_number(value.toDouble());
  if (type->kind() == c10::TypeKind::ScalarTypeType) return "torch." + dtype_name(value.toScalarType());
  if (type->kind() == c10::TypeKind::LayoutType) return "torch.strided";
  if (type->kind() == c10::TypeKind::MemoryFormatType) {
    constexpr const char* kFormats[] = {"contiguous_format", "preserve_format", "channels_last",
                                        "channels_last_3d"};
    return std::string("torch.") + kFormats[value.toInt()];
  }
  if (value.isList()) {
    std::vector<std::string> items;
    for (const c10::IValue& item : value.toListRef()) items.push_back(python_value(item, item.type()));
    return "[" + c10::Join(", ", items) + "]";
  }
  std::ostringstream text;
  value.repr(text, [](std::ostream&, const c10::IValue&) { return false; });
  return text.str();
}

std::string with_only(std::string text, const auto& is_allowed) {
  std::ranges::replace_if(text, std::not_fn(is_allowed), '_');
  return text;
}

/// "the backward of `log` in model.head, at train.py:31, in step 7", and the line's text.
std::string fault_at(TorchHost& host, const CallSite& call) {
  const Site site = host.describe(call);
  const std::size_t indent = std::min(site.source.find_first_not_of(" \t"), site.source.size());
  return mask_secrets(c10::str(site.pass == "backward" ? "the backward of `" : "`", site.op, "`",
                               site.module.empty() ? "" : " in ", site.module, ", at ", site.file, ":",
                               site.line, ", in step ", site.step.value_or(0), "\n    ",
                               site.source.substr(indent)));
}

/// The plainest expression for a view of a variable.
std::string view_text(const Variable& base, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                      std::int64_t offset) {
  if (offset == base.offset && c10::multiply_integers(sizes) == c10::multiply_integers(base.sizes)) {
    Shape axes;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      for (std::int64_t axis = 0; axis < std::ssize(base.sizes) && axes.size() == i; ++axis) {
        const bool fits = base.sizes[axis] == sizes[i] && (base.strides[axis] == strides[i] || sizes[i] == 1);
        if (fits && std::ranges::count(axes, axis) == 0) axes.push_back(axis);
      }
    }
    if (axes.size() == sizes.size() && axes.size() == base.sizes.size()) {
      if (std::ranges::is_sorted(axes)) return base.text;
      return base.text + (axes.size() == 2 ? ".t()" : ".permute(" + python_list(axes) + ")");
    }
    if (strides == c10::IntArrayRef(c10::contiguous_strides(sizes)) &&
        c10::IntArrayRef(base.strides) == c10::IntArrayRef(c10::contiguous_strides(base.sizes))) {
      return base.text + ".view(" + python_list(sizes) + ")";
    }
  }
  return c10::str(base.text, ".as_strided(", sizes, ", ", strides, ", ",
                  offset - (base.is_cut_out ? base.offset : 0), ")");
}

}  // namespace

class ReplayScripts::Writer {
 public:
  explicit Writer(ReplayScripts& scripts) : scripts_(scripts), host_(scripts.host_), tape_(host_.tape) {}

  /// `check` is a statement about the target, for which it has {}.
  Repro write(Tape::Index place, const Tape::View& target, std::string check, const CallSite& site) {
    const Unobserved unobserved;
    if (!choose_kernels(place, target)) return {};
    names_ = host_.tensor_names();
    for (const auto& [slot, input] : inputs_) {
      if (!add_input(slot, input)) return {};
    }
    for (const Tape::Index kernel : kernels_) add_statement(kernel);
    if (!is_expressible_) return {};
    repro_.script += check.replace(check.find("{}"), 2, text_of(target)) + "\n";
    repro_.fault = fault_at(host_, site);
    return std::move(repro_);
  }

 private:
  struct Input {
    Tape::Index written_at = -1;  ///< The write after which it is taken, or -1 for the tape's start.
    std::vector<const Tape::View*> views;
  };

  void need(const Tape::View& view) {
    if (view.slot >= 0) needed_[view.slot].push_back(&view);
  }

  void take_as_input(Tape::Index slot, Tape::Index written_at) {
    inputs_[slot] = {written_at, std::move(needed_.extract(slot).mapped())};
  }

  /// The statements need not go back past weights, batches, and what no kernel was seen to write.
  bool stop_at(const Tape::Called& called, Tape::Index place, bool is_target) {
    for (const Tape::IndexRange range : {called.operands, called.results}) {
      for (const Tape::View& view : tape_.views(range)) {
        if (!needed_.contains(view.slot) || !(view.is_written || view.is_unseen)) continue;
        const Tape::Slot& slot = tape_.slots()[view.slot];
        const Write* write = host_.history().at(view.write);
        const bool is_given = slot.start != Tape::Slot::Start::Made || view.is_unseen ||
                              (write != nullptr && write->change == Change::Loaded);
        if (is_given && !is_target && slot.written_at == place && tape_.original_of(slot)) {
          take_as_input(view.slot, place);
        } else if (view.is_unseen) {
          return false;
        }
      }
    }
    return true;
  }

  bool choose_kernels(Tape::Index last, const Tape::View& target) {
    need(target);
    for (Tape::Index place = last; place >= 0 && !needed_.empty(); --place) {
      const auto* called = std::get_if<Tape::Called>(&tape_.entries()[place]);
      if (called != nullptr && !stop_at(*called, place, place == last)) return false;
      if (called != nullptr) site_ = &called->facts.site;
      const auto* kernel = std::get_if<Tape::Kernel>(&tape_.entries()[place]);
      if (kernel == nullptr) continue;
      const auto is_needed = [&](const Tape::View& view) {
        return view.is_written && needed_.contains(view.slot);
      };
      if (std::ranges::none_of(tape_.views(kernel->inputs), is_needed) &&
          std::ranges::none_of(tape_.views(kernel->outputs), is_needed)) {
        continue;
      }
      if (!kernel->can_run) return false;
      kernels_.push_front(place);
      sites_[place] = site_;
      for (const Tape::View& view : tape_.views(kernel->outputs)) needed_.erase(view.slot);
      for (const Tape::View& view : tape_.views(kernel->inputs)) {
        if (view.is_read || view.is_written) need(view);
      }
    }
    while (!needed_.empty()) take_as_input(needed_.begin()->first, -1);
    return true;
  }

  std::string key_for(const std::string& name) {
    std::string key =
        with_only(name, [](unsigned char letter) { return std::isalnum(letter) || letter == '.'; });
    if (key.empty() || std::ranges::count(repro_.tensors, key, &NamedTensor::name) != 0)
      key += (key.empty() ? "input." : ".") + std::to_string(repro_.tensors.size());
    return key;
  }

  /// Saves the part of a storage that the statements use, in its own shape if one view covers that.
  bool add_input(Tape::Index index, const Input& input) {
    const Tape::Slot& slot = tape_.slots()[index];
    const Tape::View& first = *input.views.back();
    std::int64_t begin = first.offset, end = 0;
    for (const Tape::View* view : input.views) {
      is_expressible_ &= view->dtype == first.dtype;
      begin = std::min(begin, view->offset);
      end = std::max<std::int64_t>(end, at::detail::computeStorageNbytes(
                                            tape_.sizes_of(*view), tape_.strides_of(*view), 1, view->offset));
    }
    at::Tensor& values = scripts_.inputs_[{index, input.written_at, begin, end}];
    if (!values.defined()) {
      const bool is_blank = input.written_at < 0 && slot.start == Tape::Slot::Start::Unneeded;
      const c10::Storage storage =
          input.written_at >= 0 || is_blank ? tape_.original_of(slot) : first_values_of(host_, tape_, slot);
      if (!storage) return false;
      values = tensor_on(storage, first.dtype, {end - begin}, {1}, begin).to(at::kCPU, false, /*copy=*/true);
    }
    Shape sizes{end - begin};
    if (c10::multiply_integers(tape_.sizes_of(first)) == end - begin && first.offset == begin) {
      Shape axes(first.rank);
      std::iota(axes.begin(), axes.end(), 0);
      std::ranges::stable_sort(axes, std::greater(),
                               [&](auto axis) { return tape_.strides_of(first)[axis]; });
      sizes.clear();
      for (const std::int64_t axis : axes) sizes.push_back(tape_.sizes_of(first)[axis]);
    }
    const std::string key = key_for(names_[slot.original]);
    repro_.tensors.push_back({key, values.view(sizes)});
    const c10::DimVector strides = c10::contiguous_strides(sizes);
    const std::string text = c10::str(first.device.is_cpu() ? "host" : "device", "[\"", key, "\"]");
    variables_[index] = {text, sizes, {strides.begin(), strides.end()}, begin, /*is_cut_out=*/true};
    if (!first.device.is_cpu()) repro_.device = first.device.type();
    return true;
  }

  std::string text_of(const Tape::View& view) {
    if (view.slot == Tape::kAbsent) return "None";
    const c10::IntArrayRef sizes = tape_.sizes_of(view), strides = tape_.strides_of(view);
    if (!view.device.is_cpu()) repro_.device = view.device.type();
    if (view.slot == Tape::kEmpty || (!view.is_read && !view.is_written)) {
      return c10::str("torch.empty_strided(", sizes, ", ", strides, ", dtype=torch.", dtype_name(view.dtype),
                      ", device=", python_device(view.device), ")");
    }
    is_expressible_ &= !c10::isComplexType(view.dtype) && !view.is_negated;
    return view_text(variables_[view.slot], sizes, strides, view.offset);
  }

  std::string arguments_text(const Tape::Kernel& kernel) {
    using Kind = Tape::Argument::Kind;
    std::vector<std::string> given;
    bool names_the_rest = false;
    const Tape::View* view = tape_.views(kernel.inputs).data();
    const c10::Argument* declared = kernel.schema->handle->schema().arguments().data();
    for (const Tape::Argument& argument : tape_.arguments(kernel.arguments)) {
      std::vector<std::string> tensors(argument.tensors);
      for (std::string& tensor : tensors) tensor = text_of(*view++);
      std::string text = c10::Join(", ", tensors);
      if (argument.is_value()) text = python_value(tape_.value_of(argument), declared->real_type());
      if (argument.kind == Kind::Tensors || argument.kind == Kind::OptionalTensors)
        text = c10::str("[", text, "]");
      const std::optional<c10::IValue>& usual = declared->default_value();
      const bool is_usual = usual && text == python_value(*usual, declared->real_type());
      names_the_rest |= is_usual || declared->kwarg_only();
      // As `from`, a name may be one of Python's keywords.
      if (!is_usual && (!names_the_rest || declared->name() == "from")) {
        given.push_back(text);
      } else if (!is_usual) {
        given.push_back(declared->name() + "=" + text);
      }
      ++declared;
    }
    return c10::Join(", ", given);
  }

  void add_statement(Tape::Index place) {
    const auto& kernel = std::get<Tape::Kernel>(tape_.entries()[place]);
    std::string& script = repro_.script;
    if (const CallSite* call = sites_[place]) {
      const Site site = host_.describe(*call);
      const std::string comment =
          c10::str(site.file, ":", site.line, site.module.empty() ? "" : ", in ", site.module,
                   site.pass == "backward" ? ", backward of " + site.op : "");
      if (comment != std::exchange(comment_, comment))
        script += "# " +
                  with_only(mask_secrets(comment), [](unsigned char letter) { return letter >= ' '; }) + "\n";
    }
    if (kernel.generator.defined()) {
      const std::string key = key_for("random");
      repro_.tensors.push_back({key, kernel.random_state});
      script +=
          c10::str("set_random_state(", python_device(kernel.generator.device()), ", host[\"", key, "\"])\n");
    }
    const std::string call = c10::str("aten.", kernel.schema->op->name, "(", arguments_text(kernel), ")");
    const std::span<const Tape::View> outputs = tape_.views(kernel.outputs);
    std::vector<std::string> names;
    for (const Tape::View& view : outputs) {
      names.push_back(view.slot >= 0 ? "t" + std::to_string(++results_) : "_");
      if (view.slot >= 0)
        variables_[view.slot] = {names.back(), tape_.sizes_of(view).vec(), tape_.strides_of(view).vec(),
                                 view.offset};
    }
    const auto& returns = kernel.schema->handle->schema().returns();
    if (std::ranges::count(names, "_") == std::ssize(names)) {
      script += call + "\n";
    } else if (returns.size() == 1 && returns[0].type() == c10::TensorType::get()) {
      script += names[0] + " = " + call + "\n";
    } else {
      script += "[" + c10::Join(", ", names) + "] = tensors_in(" + call + ")\n";
    }
  }

  ReplayScripts& scripts_;
  TorchHost& host_;
  const Tape& tape_;
  Repro repro_;
  std::map<Tape::Index, std::vector<const Tape::View*>> needed_;  ///< By slot, the latest use first.
  std::map<Tape::Index, Input> inputs_;
  std::deque<Tape::Index> kernels_;
  std::map<Tape::Index, const CallSite*> sites_;  ///< Of the kernels.
  const CallSite* site_ = nullptr;
  std::string comment_;
  std::map<Handle, std::string> names_;
  std::map<Tape::Index, Variable> variables_;
  int results_ = 0;
  bool is_expressible_ = true;
};

Repro ReplayScripts::leading_to(const Call& call, const at::Tensor& result) {
  const Tape& tape = host_.tape;
  if (call.place < 0) return {};
  const auto place = static_cast<Tape::Index>(call.place);
  for (const Tape::IndexRange range : tape.ranges_of(tape.entries()[place])) {
    for (const Tape::View& view : tape.views(range)) {
      if ((view.is_written || view.is_statistic) && view.write == host_.last_write(result))
        return Writer(*this).write(place, view, "expect_finite({})", call.site);
    }
  }
  return {};
}

Repro ReplayScripts::leading_to(const Call& call, const at::Tensor& operand, const Bounds& bounds) {
  Tape& tape = host_.tape;
  const Tape::Index place = tape.add_reading(operand);
  const std::string check =
      c10::str("expect_within({}, ", python_number(bounds.low), ", ", python_number(bounds.high),
               bounds.ignored ? ", ignored=" + python_number(*bounds.ignored) : "", ")");
  return Writer(*this).write(place, tape.views(tape.ranges_of(tape.entries()[place])[0])[0], check,
                             call.site);
}

Repro ReplayScripts::showing(const at::Tensor& batch, const CallSite& site) {
  const Unobserved unobserved;
  return {.tensors = {{"input", batch.to(at::kCPU, false, /*copy=*/true)}},
          .script = "expect_finite(host[\"input\"])\n",
          .fault = fault_at(host_, site)};
}

}  // namespace culprit::probes::adapter
