// docs/ops.md is written from the declarations. To refresh it, run this test with CULPRIT_UPDATE_DOCS=1.
#include <fmt/format.h>

#include <map>

#include "engine/ops/op.h"
#include "tests/support/generated.h"

namespace culprit::engine {
namespace {

constexpr std::string_view kIntroduction = R"(# Ops

These are the functions and tensor methods that a [config](config.md) may call. Each has the values, views,
saved tensors and errors that it has in PyTorch on a GPU. This page is generated from the declarations in
`engine/ops`; `CULPRIT_UPDATE_DOCS=1 build/tests/test_engine_ops "*reference*"` refreshes it.

| Column | Meaning |
|---|---|
| Written as | `torch.` and `F.` are functions, `x.` is a method, and `_` means that the op also has an in-place form, such as `x.add_(y)` |
| Saves | What backward reads. Writing one of these in place before backward is an `inplace-conflict` |
| Autocast | What `torch.autocast` does to the floating operands. `widest` is float32 if any of them is |
| NaN | Why a NaN in an operand may not reach a floating result. Where this is empty, it does |

The dtypes are `bool`, `uint8`, `int32`, `int64`, `float16`, `bfloat16`, `float32` and `float64`, and a tensor has at
most 8 axes. `device=` is accepted and changes nothing. `torch.empty` and its relatives give zeros, and random ops draw
other values than PyTorch's from the same distributions. There are no second derivatives (`create_graph=True`), no
`out=` or `generator=`, no complex or sparse tensors, no FFT, and no matrix inverses or decompositions.
A signature with `...` takes more positional arguments in PyTorch, and culprit refuses those.
Indexing with tensors always gives a contiguous result, so a `view` of it can work where PyTorch would refuse.

| Op | Written as | Saves | Autocast | NaN |
|---|---|---|---|---|
)";

/// A second name for a parameter, as in "dim|axis", is left out.
std::string plain_signature(std::string_view text) {
  std::string signature(text);
  for (std::size_t bar = 0; (bar = signature.find('|')) != std::string::npos;) {
    signature.erase(bar, signature.find_first_of("=,)", bar) - bar);
  }
  return signature;
}

std::string written_as(const Op& op) {
  std::vector<std::string> forms;
  for (const auto& [spelling, form] : {std::pair(kTorch, "`torch.`"),
                                       {kFunctional, "`F.`"},
                                       {kMethod, "`x.`"},
                                       {kProperty, "property"},
                                       {kInPlace, "`_`"}}) {
    if ((op.spellings & spelling) != 0) forms.emplace_back(form);
  }
  if (!op.also_in.empty()) forms.push_back(fmt::format("`{}.`", op.also_in));
  for (const std::string_view alias : op.aliases) forms.push_back(fmt::format("or `{}`", alias));
  return fmt::format("{}", fmt::join(forms, " "));
}

std::string reference() {
  constexpr std::string_view kAutocast[] = {"", "half", "float32", "widest", "refused"};
  std::multimap<std::string, std::string> rows;
  for (const Op& op : all_ops()) {
    rows.emplace(
        op.name.text(),
        fmt::format("| `{}` | {} | {} | {} | {} |\n", plain_signature(op.function.signature().text()),
                    written_as(op), op.saves, kAutocast[static_cast<int>(op.autocast)], op.drops_nan));
  }
  std::string page(kIntroduction);
  for (const auto& [name, row] : rows) page += row;
  return page;
}

TEST_CASE("the op reference is current") { testing::check_generated("docs/ops.md", reference()); }

}  // namespace
}  // namespace culprit::engine
