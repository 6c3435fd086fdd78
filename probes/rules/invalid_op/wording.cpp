#include "probes/core/loss_shapes.h"
#include "probes/rules/invalid_op/evidence.h"

namespace culprit::probes::invalid_op {
namespace {

bool is_float(std::string_view dtype) { return dtype.find("float") != std::string::npos; }

/// Which operand should have which dtype.
std::pair<std::size_t, std::string> wanted_dtype(const Fault<Evidence>& fault) {
  const Op& op = op_at(fault.symptom);
  const auto& [shapes, dtypes] = std::tie(fault.evidence.shapes, fault.evidence.dtypes);
  if (op.has(kLooksUp)) return {0, "int64"};
  if (op.has(kClassLoss) && (shapes.size() < 2 || shapes[0] != shapes[1])) return {1, "int64"};
  if (op.has(kMaskFirst | kMaskSecond)) return {op.has(kMaskSecond), "bool"};
  if (dtypes.size() == 1) return {0, is_float(dtypes[0]) ? dtypes[0] : "float32"};
  if (op.has(kSelects)) return {1, is_float(dtypes[1]) ? "int64" : dtypes[1]};
  // A target follows the prediction, and an input follows the weights.
  if (op.has(kLoss)) return {1, dtypes[0]};
  if (is_float(dtypes[1]) && (dtypes[1] != "float64" || !fault.symptom.module.empty())) return {0, dtypes[1]};
  return is_float(dtypes[0]) ? std::pair(1, dtypes[0]) : std::pair(0, std::string("float32"));
}

void advise_cast(const Fault<Evidence>& fault, Wording& wording) {
  const std::vector<std::string>& dtypes = fault.evidence.dtypes;
  if (dtypes.empty()) return;
  const auto [place, dtype] = wanted_dtype(fault);
  if (place >= dtypes.size() || dtypes[place] == dtype) return;
  const std::string cast = dtype == "int64"     ? ".long()"
                           : dtype == "float32" ? ".float()"
                                                : ".to(torch." + dtype + ")";
  const bool is_the_reason = says_type(fault.evidence.reason);
  // gather() and index_select() take an axis before their index.
  const bool follows_axis = op_at(fault.symptom).has(kSelects) && says(fault.evidence.reason, "for index");
  wording.advise(
      is_the_reason && fault.evidence.hint.empty()
          ? fmt::format("convert the {} operand to {}, with {}", place == 0 ? "first" : "second", dtype, cast)
          : "",
      {change::WrapOperand{"convert {} to " + dtype, change::At::Symptom, place + follows_axis, "{}" + cast,
                           /*outside_layer=*/true}});
}

/// Names the sizes on the last axis on which two operands cannot be broadcast.
std::string clash_of(const std::vector<Shape>& shapes) {
  if (shapes.size() != 2) return {};
  const auto [first, second] =
      std::mismatch(shapes[0].rbegin(), shapes[0].rend(), shapes[1].rbegin(), shapes[1].rend(),
                    [](std::int64_t a, std::int64_t b) { return a == b || a == 1 || b == 1; });
  if (first == shapes[0].rend() || second == shapes[1].rend()) return {};
  return fmt::format("shapes line up from their last axes, so {} meets {}", *first, *second);
}

void show_makers(const Fault<Evidence>& fault, Wording& wording) {
  for (const Site& site : fault.evidence.made_at) {
    if (site.line > 0 && site.line != fault.symptom.line) wording.related.push_back(site);
  }
}

/// For operands that no one layer or cast would mend.
void advise_on_makers(const Fault<Evidence>& fault, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  std::vector<std::string> origins;
  for (const Site& site : evidence.made_at) {
    origins.push_back(site.label + (site.line > 0 ? fmt::format(" on line {}", site.line) : ""));
  }
  if (origins.empty()) wording.note("the trail breaks here: what made the operands was not seen");
  const std::string clash =
      op_at(fault.symptom).has(kAdds | kMultiplies | kDivides | kBroadcasts | kMaskSecond)
          ? clash_of(evidence.shapes)
          : "";
  wording.advise(first_of({phrase("{}: if those are different axes, add the missing one with unsqueeze() or "
                                  "transpose; if they are the same, make both from one size",
                                  clash),
                           "mend the shape where it is made"}) +
                 phrase("; {}", listing(origins)));
}

void advise_on_fixed_batch(const Fault<Evidence>& fault, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  wording.cause_label = phrase("this is sized for {} samples, whatever the batch has", evidence.fixed_rows);
  wording.advise("take the batch size from the input's shape, as with x.size(0)");
  if (op_at(fault.cause).has(kReshapes))
    wording.remedies.back().changes.emplace_back(change::InferSize{change::At::Cause, /*of_batch=*/true});
  if (evidence.batch_size)
    wording.advise("or drop the short batch with drop_last", {change::DropLastBatch{*evidence.batch_size}});
}

/// The change in words, with {} for the input, and as a method.
std::pair<const char*, const char*> rearrangement(Layout layout) {
  switch (layout) {
    case Layout::Flatten: return {"flatten each sample of {}", ".flatten(1)"};
    case Layout::ChannelsFirst:
      return {"move the channels of {} from the last axis to the second", ".movedim(-1, 1).contiguous()"};
    case Layout::FeaturesLast:
      return {"move the features of {} from the second axis to the last", ".movedim(1, -1)"};
    case Layout::AddChannels: return {"give {} an axis for its one channel", ".unsqueeze(1)"};
    case Layout::AddFeatures: break;
  }
  return {"give {} an axis for its one feature", ".unsqueeze(-1)"};
}

void advise_on_layout(const Fault<Evidence>& fault, Layout layout, Wording& wording) {
  const auto& [cause, symptom, evidence] = fault;
  const auto [summary, method] = rearrangement(layout);
  wording.advise(fmt::format(fmt::runtime(summary), "the input") + ", with " + method);
  std::vector<change::Any>& changes = wording.remedies.back().changes;
  if (!same_stretch(cause, symptom)) {
    wording.cause_label = "this spreads the samples over another number of rows";
    changes.emplace_back(change::InferSize{change::At::Cause, /*of_batch=*/false});
    return;
  }
  // What is made within the call, as in a Sequential, is not what the call is given.
  if (std::ranges::none_of(evidence.made_at,
                           [&](const Site& site) { return same_stretch(site, fault.symptom); })) {
    changes.emplace_back(change::WrapOperand{summary, change::At::Symptom, 0, std::string("{}") + method,
                                             /*outside_layer=*/true});
  }
  show_makers(fault, wording);
  // A layer of the other size would run, and learn from the wrong axis, so that is never an edit.
  if (layout == Layout::ChannelsFirst || layout == Layout::FeaturesLast)
    advise_resize(wording, evidence.layer, "or, if its axes are as they should be, ", /*is_shared=*/false,
                  /*may_edit=*/false);
}

Wording explain_objection(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{.symptom_label = "autograd refuses this", .identity = symptom.op};
  if (evidence.objection == Objection::InferenceTensor) {
    wording.message =
        actor(symptom) + " is given a tensor that was made under inference_mode, which training cannot use";
    if (same_stretch(cause, symptom)) {
      wording.note("the trail breaks here: what made it is older than culprit remembers");
    } else {
      wording.cause_label = "made here under inference_mode, and kept";
    }
    wording.advise(
        "make what is kept under torch.no_grad() in place of inference_mode, or clone() it outside",
        {change::ReplaceInferenceMode{}});
    return wording;
  }
  const char* view =
      evidence.objection == Objection::OneOfManyViews ? "one of several views, as from split or unbind"
      : evidence.objection == Objection::FunctionView ? "a view that a custom Function returned"
                                                      : "a view that was taken with gradients off";
  wording.message = fmt::format("{} writes in place to {}", actor(symptom), view);
  wording.advise("make a new tensor, or write to a clone() of the view",
                 {change::WriteOutOfPlace{.of_leaf = false}});
  return wording;
}

/// A distribution has been given finite values that it does not allow.
Wording explain_constraint(const Fault<Evidence>& fault) {
  const std::string& reason = fault.evidence.reason;
  Wording wording{.message = "a distribution is given values that it does not allow",
                  .symptom_label = "refused here",
                  .notes = {reason.substr(0, reason.rfind(", but"))}};
  show_makers(fault, wording);
  if (reason.starts_with("Expected value")) {
    wording.advise(
        "bring the values into its support, as by scaling or rounding, or use a distribution that has "
        "theirs");
  } else if (reason.starts_with("Expected parameter probs")) {
    wording.advise("pass raw scores as logits=, or make probabilities of them with softmax or sigmoid");
  } else if (says(reason, "GreaterThan")) {
    wording.advise("keep the parameter positive where it is made, as with `F.softplus(x) + 1e-6`");
  } else {
    wording.advise(
        "make the parameter in a way that meets this constraint, as torch.distributions.transform_to does");
  }
  return wording;
}

bool says_ill_conditioned(const std::string& reason) {
  return std::ranges::any_of(std::array{"positive-definite", "singular", "converge"},
                             [&](const char* words) { return says(reason, words); });
}

void advise_on_matrix(const Fault<Evidence>& fault, Wording& wording) {
  show_makers(fault, wording);
  wording.advise(
      "if a learned variance or noise goes into it, keep that positive, as with `F.softplus(raw) + 1e-4`");
  wording.advise(
      "if it is only nearly singular, add a small multiple of torch.eye to it, or compute it in float64");
}

Wording explain_gradient(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{.identity = symptom.op, .notes = {evidence.reason}};
  if (says_no_derivative(evidence.reason)) {
    wording.message = "backward() needs a gradient that " + actor(symptom) + " does not have";
    wording.symptom_label = "the loss depends on this";
    wording.advise("if the layers before it should learn through it, use an op that has a gradient");
    wording.advise("if it only makes an index, a target or a mask, give it a detach()ed operand");
  } else {
    wording.message = "the gradients that " + actor(symptom) + " returns do not fit its arguments";
    wording.symptom_label = "it is applied here";
    wording.advise(
        "return one gradient for each argument of forward(), with that argument's shape, or None for one "
        "that "
        "needs none");
  }
  return wording;
}

}  // namespace

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  if (evidence.objection) return explain_objection(fault);
  if (says_constraint(evidence.reason)) return explain_constraint(fault);
  if (says_no_derivative(evidence.reason) || says_wrong_gradients(evidence.reason))
    return explain_gradient(fault);
  const Op& op = op_at(symptom);
  Wording wording{.message = actor(symptom) + " cannot run" + phrase(": {}", evidence.reason),
                  .cause_label = same_stretch(cause, symptom) ? "" : "what it is given comes from here",
                  .symptom_label = first_of({phrase("given {}", listing(evidence.shapes)), "refused here"}),
                  .identity = symptom.op};
  // Labels and indices are meant to differ from the values beside them.
  const bool may_differ = op.has(kClassLoss | kSelects) && !says_type(evidence.reason);
  if (evidence.dtypes.size() > 1 && evidence.dtypes.front() != evidence.dtypes.back() && !may_differ) {
    wording.note("the dtypes are " + listing(evidence.dtypes));
  }
  wording.note(phrase("this is the split's last batch, whose size is only {}", evidence.batch_size));

  if (says_many_losses(evidence.reason)) {
    show_makers(fault, wording);
    wording.advise(evidence.hint,
                   {change::WrapOperand{"take the mean of {}", change::At::Symptom, 0, "{}.mean()"}});
    return wording;
  }

  if (op.has(kWantsFinite) && says_ill_conditioned(evidence.reason)) {
    advise_on_matrix(fault, wording);
    return wording;
  }

  if (evidence.length) {
    wording.note(first_of({phrase("sample {}", evidence.sample), "the batch"}) +
                 phrase(" is {} long, and the model has fewer positions", evidence.length));
    wording.advise("truncate or split the sequences that are too long");
    advise_resize(wording, evidence.layer, "or ", /*is_shared=*/true);
    return wording;
  }

  if (evidence.fixed_rows) {
    advise_on_fixed_batch(fault, wording);
    return wording;
  }

  if (evidence.layout) {
    advise_on_layout(fault, *evidence.layout, wording);
    return wording;
  }

  const bool resizes = advise_resize(wording, evidence.layer, "", /*is_shared=*/false);
  if (op.has(kReshapes) && says(evidence.reason, "stride")) {
    const std::string advice = "use reshape, which copies where view cannot do without";
    wording.advise(advice, {change::ReplaceOp{advice, change::At::Symptom, "reshape"}});
  } else {
    wording.advise(evidence.hint);
    if (op.has(kReshapes))
      wording.advise(
          "", {change::InferSize{.at = change::At::Symptom, .of_batch = evidence.batch_size.has_value()}});
  }
  if (evidence.batch_size) {
    wording.advise("take the batch size from the input's shape, or drop the short batch with drop_last",
                   {change::DropLastBatch{*evidence.batch_size}});
  }
  if (op.has(kLoss) && evidence.shapes.size() > 1) {
    wording.advise("", squeeze_to_fit(op, evidence.shapes[0], evidence.shapes[1]));
  }
  if (!resizes) {
    if (same_stretch(cause, symptom)) show_makers(fault, wording);
    advise_cast(fault, wording);
  }
  if (std::ranges::all_of(wording.remedies, &std::string::empty, &Remedy::advice)) {
    advise_on_makers(fault, wording);
  }
  return wording;
}

}  // namespace culprit::probes::invalid_op
