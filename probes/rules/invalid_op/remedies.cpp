// What makes operands fit: a cast, other axes, or a layer of another size.
#include "probes/core/loss_shapes.h"
#include "probes/rules/invalid_op/evidence.h"

namespace culprit::probes::invalid_op {
namespace {

bool is_float(std::string_view dtype) { return dtype.find("float") != std::string::npos; }
bool says_indices(const std::string& reason) { return says(reason, "for index", "as indices"); }

/// Which operand should have which dtype.
std::pair<std::size_t, std::string> wanted_dtype(const Fault<Evidence>& fault) {
  const Op& op = op_at(fault.symptom);
  const std::vector<std::string>& dtypes = fault.evidence.dtypes;
  if (const auto place = place_of_indices(op, fault.evidence)) return {*place, "int64"};
  if (op.has(kMaskFirst | kMaskSecond)) return {op.has(kMaskSecond), "bool"};
  if (dtypes.size() == 1) return {0, is_float(dtypes[0]) ? dtypes[0] : "float32"};
  // The values to be stored come last.
  if (op.has(kIndexed) && !op.has(kSelects)) return {dtypes.size() - 1, dtypes[0]};
  if (op.has(kSelects)) return {1, is_float(dtypes[1]) ? "int64" : dtypes[1]};
  // A target follows the prediction, and an input follows the weights.
  if (op.has(kLoss)) return {1, dtypes[0]};
  if (is_float(dtypes[1]) && (dtypes[1] != "float64" || !fault.symptom.module.empty())) return {0, dtypes[1]};
  return is_float(dtypes[0]) ? std::pair(1, dtypes[0]) : std::pair(0, std::string("float32"));
}

void advise_on_fractions(const Fault<Evidence>& fault, Wording& wording) {
  const bool are_labels = op_at(fault.symptom).has(kClassLoss);
  wording.note(fmt::format("the {} have fractions, so .long() would silence the error and spoil them",
                           are_labels ? "labels" : "indices"));
  if (op_at(fault.symptom).has(kIndexed))
    return wording.advise(
        "compute them in whole numbers, as with // in place of /, or round them on purpose");
  if (!are_labels)
    return wording.advise(
        "keep whole-number ids out of any scaling or averaging, and give measurements to a Linear");
  wording.advise(
      "if mixup blended them, blend the two losses instead, or give cross_entropy a row of probabilities");
  wording.advise("if ToTensor scaled a mask to 0..1, load it with PILToTensor");
  wording.advise("if they are amounts and not classes, use a loss such as mse_loss");
}

const char* role_of(const Op& op, std::size_t place, const std::string& reason) {
  if (place == 0) return "first operand";
  if (!op.has(kIndexed)) return "second operand";
  return says_indices(reason) ? "indices" : "values";
}

void advise_cast(const Fault<Evidence>& fault, Wording& wording) {
  const std::vector<std::string>& dtypes = fault.evidence.dtypes;
  const std::string& reason = fault.evidence.reason;
  if (dtypes.empty() ||
      !says(reason, "type", "Double", "Float", "Half", "Long", "long", "Bool", "bool", "Byte", "Int'"))
    return;
  const auto [place, dtype] = wanted_dtype(fault);
  if (dtype == "int64" && fault.evidence.fractions == true) return advise_on_fractions(fault, wording);
  if (place >= dtypes.size() || dtypes[place] == dtype) return;
  if (op_at(fault.symptom).has(kIndexed) && !says_indices(reason) && is_float(dtypes[place]) &&
      !is_float(dtype))
    return wording.advise("make the tensor that is written " + dtypes[place] +
                          ": a cast of the values would drop their fractions");
  const std::string cast = dtype == "int64"     ? ".long()"
                           : dtype == "float32" ? ".float()"
                                                : ".to(torch." + dtype + ")";
  if (dtype == "int64" && is_float(dtypes[place]) && op_at(fault.symptom).has(kClassLoss) &&
      !fault.evidence.fractions)
    wording.note(
        "a cast drops fractions, so it is no cure for labels that mixup has blended or ToTensor scaled");
  if (dtypes[place] == "uint8" && op_at(fault.symptom).has(kConvolves))
    wording.note("images of 0..255 should also be scaled, as by / 255");
  const bool follows_axis = place > 0 && op_at(fault.symptom).has(kIndexesAxis);
  wording.advise(
      fault.evidence.hint.empty() ? fmt::format("convert the {} to {}, with {}",
                                                role_of(op_at(fault.symptom), place, reason), dtype, cast)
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

bool says_shape(const std::string& reason) {
  return says(reason, "shape", "size", "Size", "dim", "Dim", "D ", "channel", "element");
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
                           says_shape(evidence.reason) ? "mend the shape where it is made"
                                                       : "check the operands against PyTorch's message"}) +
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

/// To drop the short batch would only hide it.
void advise_on_squeeze(const Evidence& evidence, Wording& wording) {
  wording.advise(evidence.hint);
  if (evidence.axis)
    wording.advise("", {change::SetArgument{"squeeze only the second axis", change::At::Cause, "dim",
                                            text_of(evidence.axis), 1}});
}

/// `summary` has {} for the `subject`, which is the operand at `place`.
Remedy call_on_operand(const char* summary, const char* subject, std::size_t place, const std::string& method,
                       bool outside_layer) {
  return {fmt::format(fmt::runtime(summary), subject) + ", with " + method,
          {change::WrapOperand{summary, change::At::Symptom, place, "{}" + method, outside_layer}}};
}

/// The change in words, with {} for the input, and as a method.
std::pair<const char*, const char*> rearrangement(Layout layout) {
  switch (layout) {
    case Layout::Flatten: return {"flatten each sample of {}", ".flatten(1)"};
    case Layout::ChannelsFirst:
      return {"move the channels of {} from the last axis to the second", ".movedim(-1, 1).contiguous()"};
    case Layout::FeaturesLast:
      return {"move the features of {} from the second axis to the last", ".movedim(1, -1)"};
    case Layout::Pool: return {"average each channel of {} over its pixels", ".mean((2, 3))"};
    case Layout::AddChannels: return {"give {} an axis for its one channel", ".unsqueeze(1)"};
    default: break;
  }
  return {"give {} an axis for its one feature", ".unsqueeze(-1)"};
}

void advise_on_layout(const Fault<Evidence>& fault, Layout layout, Wording& wording) {
  const auto& [cause, symptom, evidence] = fault;
  if (layout == Layout::JoinFeatures) {
    wording.cause_label = "this joins along the samples";
    const std::string advice = "join the features of each sample, with dim=1";
    return wording.advise(advice, {change::SetArgument{advice, change::At::Cause, "dim", "1", 1}});
  }
  if (layout == Layout::ChannelsFirst && op_at(symptom).has(kKeepsStatistics)) {
    show_makers(fault, wording);
    // The code after it expects the axes as they were, and no edit of the operand gives it those.
    return wording.advise(
        "move the features to the second axis and back again, as in `norm(x.movedim(-1, 1)).movedim(1, -1)`");
  }
  const auto [summary, method] = rearrangement(layout);
  Remedy& remedy =
      wording.remedies.emplace_back(call_on_operand(summary, "the input", 0, method, /*outside_layer=*/true));
  if (!same_stretch(cause, symptom)) {
    wording.cause_label = "this spreads the samples over another number of rows";
    remedy.changes = {change::InferSize{change::At::Cause, /*of_batch=*/false}};
    return;
  }
  // What is made within the call, as in a Sequential, is not what the call is given.
  if (std::ranges::any_of(evidence.made_at,
                          [&](const Site& site) { return same_stretch(site, fault.symptom); }))
    remedy.changes.clear();
  show_makers(fault, wording);
  // A layer of the other size would run, and learn from the wrong axis, so that is never an edit.
  if (layout == Layout::ChannelsFirst || layout == Layout::FeaturesLast)
    advise_resize(wording, evidence.layer, "or, if its axes are as they should be, ", /*is_shared=*/false,
                  /*may_edit=*/false);
}

/// False unless a loss over classes is given something else than scores and labels, in that order.
bool advise_on_class_loss(const Fault<Evidence>& fault, Wording& wording) {
  const Op& op = op_at(fault.symptom);
  const auto& [shapes, dtypes] = std::tie(fault.evidence.shapes, fault.evidence.dtypes);
  if (!op.has(kClassLoss) || shapes.size() < 2 || dtypes.size() < 2) return false;
  const Shape &scores = shapes[0], &labels = shapes[1];
  const auto wrap = [&](const char* summary, const char* subject, std::size_t place,
                        const std::string& method) {
    wording.remedies.push_back(call_on_operand(summary, subject, place, method, /*outside_layer=*/false));
  };
  if (!is_float(dtypes[0]) && is_float(dtypes[1]) && labels.size() > scores.size()) {
    wording.advise("swap the arguments: PyTorch's losses take the scores first, and then the labels");
  } else if (!is_float(dtypes[0])) {
    wording.advise("give the loss the raw scores: predicted classes, as from argmax, have no gradient");
  } else if (op.has(kTakesLogs) && scores == labels && labels.size() > 1) {
    wrap("if {} is one-hot, turn it into class numbers", "the target", 1, ".argmax(1)");
  } else if (scores.size() > 2 && labels == Shape(scores.begin(), scores.end() - 1) &&
             scores[1] != scores.back()) {
    wrap("move the classes of {} from the last axis to the second", "the scores", 0, ".movedim(-1, 1)");
  } else {
    return false;
  }
  show_makers(fault, wording);
  return true;
}

}  // namespace

std::optional<std::size_t> place_of_indices(const Op& op, const Evidence& evidence) {
  const auto& [shapes, dtypes] = std::tie(evidence.shapes, evidence.dtypes);
  if (op.has(kLooksUp) && !dtypes.empty()) return 0;
  if (dtypes.size() < 2) return std::nullopt;
  // A target with the shape of the scores holds probabilities.
  if (op.has(kClassLoss) && shapes[0] != shapes[1]) return 1;
  if (!op.has(kIndexed) || !says_indices(evidence.reason)) return std::nullopt;
  const auto floats = std::find_if(dtypes.begin() + 1, dtypes.end(), is_float);
  return floats != dtypes.end() ? floats - dtypes.begin() : 1;
}

void show_makers(const Fault<Evidence>& fault, Wording& wording) {
  for (const Site& site : fault.evidence.made_at) {
    if (site.line > 0 && site.line != fault.symptom.line) wording.related.push_back(site);
  }
}

void advise_on_operands(const Fault<Evidence>& fault, Wording& wording) {
  const auto& [cause, symptom, evidence] = fault;
  const Op& op = op_at(symptom);
  if (evidence.fixed_rows) return advise_on_fixed_batch(fault, wording);
  if (evidence.layout) return advise_on_layout(fault, *evidence.layout, wording);
  if (op_at(cause).has(kSqueezes) && !same_stretch(cause, symptom))
    return advise_on_squeeze(evidence, wording);
  if (evidence.fitted == true) {
    show_makers(fault, wording);
    wording.advise(
        "an earlier input has fitted this layer: prepare both alike, or check that this is the layer meant");
    advise_resize(wording, evidence.layer, "or, if the earlier one was only a trial, ", /*is_shared=*/false,
                  /*may_edit=*/false);
    return;
  }
  if (same_stretch(cause, symptom) && advise_on_class_loss(fault, wording)) return;

  const bool resizes = advise_resize(wording, evidence.layer, "", /*is_shared=*/false);
  if (resizes && op.has(kConvolves) && evidence.layer->size == 3 && evidence.layer->needed == 1)
    wording.advise("or, to keep pretrained weights, repeat the grey channel three times");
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
}

}  // namespace culprit::probes::invalid_op
