// Products that are written with labelled axes, and their relatives.
#include <cctype>

#include "engine/autograd/tape.h"
#include "engine/ops/arithmetic.h"
#include "engine/ops/concat.h"
#include "engine/ops/families.h"
#include "engine/ops/map.h"
#include "engine/ops/matmul.h"
#include "engine/ops/reductions.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"
#include "engine/tensor/errors.h"

namespace culprit::engine::ops {
namespace {

/// A tensor with a character for each axis. The axes of an ellipsis are digits, counted from the last.
struct Term {
  Tensor tensor;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int axis(char label) const { return static_cast<int>(labels.find(label)); }
  Dims sizes(const std::string& some) const {
    Dims result;
    for (const char label : some) result.push_back(tensor.size(axis(label)));
    return result;
  }
  Tensor arranged(const std::string& order) const {
    Dims axes;
    for (const char label : order) axes.push_back(axis(label));
    return permute(tensor, axes);
  }
};

bool contains(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

/// Sums over the axes that nothing later needs.
Term keep_only(Term term, const std::string& needed) {
  Dims unneeded;
  for (const char label : term.labels) {
    if (!contains(needed, label)) unneeded.push_back(term.axis(label));
  }
  if (!unneeded.empty()) term.tensor = sum(term.tensor, unneeded);
  std::erase_if(term.labels, [&](char label) { return !contains(needed, label); });
  return term;
}

/// The labels of `order` that pass a test, each once.
std::string labels_where(const std::string& order, const std::function<bool(char)>& test) {
  std::string chosen;
  for (const char label : order) {
    if (!contains(chosen, label) && test(label)) chosen += label;
  }
  return chosen;
}

/// With an axis for each of `labels`, of size 1 where the term has none.
Tensor aligned(Term term, const std::string& labels) {
  for (const char label : labels) {
    if (!term.has(label)) term = {unsqueeze(term.tensor, -1), term.labels + label};
  }
  return term.arranged(labels);
}

/// Multiplies two terms as a stack of matrices, summing over the axes that are not `needed`. The result keeps
/// the order of `needed` in memory where PyTorch's does.
Term contract(Term a, Term b, const std::string& needed) {
  a = keep_only(a, needed + b.labels);
  b = keep_only(b, needed + a.labels);
  const std::string inner = labels_where(a.labels, [&](char label) { return !contains(needed, label); });
  if (inner.empty()) {
    const std::string all = labels_where(needed, [&](char label) { return a.has(label) || b.has(label); });
    return {aligned(a, all) * aligned(b, all), all};
  }
  const std::string batch = labels_where(needed, [&](char label) { return a.has(label) && b.has(label); });
  std::string rows = labels_where(needed, [&](char label) { return a.has(label) && !b.has(label); });
  std::string columns = labels_where(needed, [&](char label) { return !a.has(label) && b.has(label); });
  if (!rows.empty() && !columns.empty() && needed.find(columns.back()) < needed.find(rows.front())) {
    std::swap(a, b);
    std::swap(rows, columns);
  }
  const std::int64_t count = a.sizes(batch).product(), depth = a.sizes(inner).product();
  const Tensor left = reshape(a.arranged(batch + rows + inner), {count, a.sizes(rows).product(), depth});
  const Tensor right =
      reshape(b.arranged(batch + inner + columns), {count, depth, b.sizes(columns).product()});
  return {reshape(matmul(left, right), joined(a.sizes(batch + rows), b.sizes(columns))),
          batch + rows + columns};
}

std::string spell_out(std::string subscripts, int ellipsis_rank) {
  const std::size_t dots = subscripts.find("...");
  if (dots != std::string::npos) subscripts.erase(dots, 3);
  if (!std::ranges::all_of(subscripts, [](unsigned char c) { return std::isalpha(c) != 0; })) {
    refuse("einsum(): invalid subscript in '{}', subscripts must be in [a-zA-Z]", subscripts);
  }
  for (int axis = 0; dots != std::string::npos && axis < ellipsis_rank; ++axis) {
    subscripts.insert(dots, 1, static_cast<char>('0' + axis));
  }
  return subscripts;
}

std::vector<Term> label_operands(const std::string& inputs, const std::vector<Tensor>& operands) {
  if (const auto count = std::ranges::count(inputs, ',') + 1; count != std::ssize(operands)) {
    refuse("einsum(): {} operands were provided than specified in the equation",
           count < std::ssize(operands) ? "more" : "fewer");
  }
  std::vector<Term> terms;
  std::size_t start = 0;
  for (const Tensor& operand : operands) {
    const std::string subscripts = inputs.substr(start, inputs.find(',', start) - start);
    start += subscripts.size() + 1;
    std::string labels = spell_out(subscripts, operand.dim() + 3 - static_cast<int>(subscripts.size()));
    if (std::ssize(labels) != operand.dim()) {
      refuse(
          "einsum(): the number of subscripts in the equation ({}) does not match the number of dimensions "
          "({}) "
          "for operand {}",
          labels.size(), operand.dim(), terms.size());
    }
    terms.push_back({operand, std::move(labels)});
  }
  return terms;
}

/// Without "->", the result has the ellipsis and then, in alphabetical order, the letters that appear once.
std::string output_labels(const std::vector<Term>& terms, std::optional<std::string> subscripts) {
  std::string all;
  for (const Term& term : terms) all += term.labels;
  std::ranges::sort(all);
  int ellipsis_rank = 0;
  while (contains(all, static_cast<char>('0' + ellipsis_rank))) ++ellipsis_rank;
  if (!subscripts) {
    subscripts = "...";
    std::ranges::copy_if(all, std::back_inserter(*subscripts),
                         [&](char label) { return label > '9' && std::ranges::count(all, label) == 1; });
  }
  std::string labels = spell_out(*subscripts, ellipsis_rank);
  for (const char label : labels) {
    if (!contains(all, label) || std::ranges::count(labels, label) > 1) {
      refuse("einsum(): output subscript {} must appear once in the output, and in some operand", label);
    }
  }
  return labels;
}

/// A label that comes twice in one operand means its diagonal.
void take_diagonals(Term& term) {
  for (const char label : std::string(term.labels)) {
    const std::size_t first = term.labels.find(label), last = term.labels.rfind(label);
    if (first == last) continue;
    if (term.tensor.shape()[first] != term.tensor.shape()[last]) {
      refuse("einsum(): subscript {} is repeated for an operand but the sizes don't match", label);
    }
    term.tensor = diagonal(term.tensor, 0, first, last);
    term.labels.erase(last, 1).erase(first, 1) += label;
  }
}

/// An axis of size 1 broadcasts by leaving its label to the other operands.
void drop_broadcast_axes(Term& term, const Term& other) {
  for (const char label : other.labels) {
    if (!term.has(label)) continue;
    const std::int64_t size = term.tensor.size(term.axis(label)),
                       wanted = other.tensor.size(other.axis(label));
    if (size == wanted || wanted == 1) continue;
    if (size != 1) {
      refuse("einsum(): subscript {} has size {} which does not broadcast with previously seen size {}",
             label > '9' ? std::string(1, label) : "...", wanted, size);
    }
    term.tensor = squeeze(term.tensor, term.axis(label));
    term.labels.erase(term.axis(label), 1);
  }
}

Tensor einsum(const Value& subscripts, const std::vector<Value>& given) {
  if (subscripts.is_tensor()) lacks("einsum() with lists of axes", "write the equation as a string");
  std::string equation = from_value<std::string>(subscripts);
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::vector<Term> terms = label_operands(equation.substr(0, arrow), tensors_among(given));
  const std::string output = output_labels(
      terms, arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));
  for (Term& term : terms) take_diagonals(term);
  for (Term& term : terms) {
    for (const Term& other : terms) drop_broadcast_axes(term, other);
  }
  Term result = terms[0];
  for (std::size_t next = 1; next < terms.size(); ++next) {
    std::string needed = output;
    for (std::size_t later = next + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[next], needed);
  }
  return keep_only(result, output).arranged(output);
}

Tensor contract_axes(const Tensor& a, const Tensor& b, const Dims& of_a, const Dims& of_b) {
  if (of_a.size() != of_b.size()) refuse("both dimension lists should have same length");
  Term left{a, std::string("abcdefgh", a.dim())}, right{b, std::string("ABCDEFGH", b.dim())};
  std::string output = left.labels + right.labels;
  if (!of_a.empty() && (a.dim() == 0 || b.dim() == 0))
    refuse("a tensor without dimensions cannot be contracted");
  const Dims in_a = wrap_axes(of_a, a.dim()), in_b = wrap_axes(of_b, b.dim());
  for (int pair = 0; pair < in_a.size(); ++pair) {
    const std::int64_t first = a.size(in_a[pair]), second = b.size(in_b[pair]);
    if (first != second && first != 1 && second != 1) {
      refuse(
          "contracted dimensions need to match, but first has size {} in dim {} and second has size {} in "
          "dim {}",
          first, in_a[pair], second, in_b[pair]);
    }
    std::erase(output, left.labels[in_a[pair]]);
    std::erase(output, right.labels[in_b[pair]]);
    right.labels[in_b[pair]] = left.labels[in_a[pair]];
  }
  drop_broadcast_axes(left, right);
  drop_broadcast_axes(right, left);
  return contract(left, right, output).tensor;
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Value& dims) {
  if (!is_one_integer(dims)) {
    const auto lists = from_value<std::vector<Dims>>(dims);
    if (lists.size() != 2) refuse("tensordot expects dims to be an int or two lists of dimensions");
    return contract_axes(a, b, lists[0], lists[1]);
  }
  const std::int64_t count = dims.integer();
  if (count < 0 || count > std::min(a.dim(), b.dim())) {
    refuse("tensordot expects 0 <= dims <= the dimensions of each operand, but got dims={}", count);
  }
  return contract_axes(a, b, sizes_between(all_axes(a.dim()), a.dim() - count, a.dim()), all_axes(count));
}

Tensor outer(const Tensor& a, const Tensor& b) {
  if (a.dim() != 1 || b.dim() != 1)
    refuse("outer: Expected 1-D arguments, but got {}-D and {}-D", a.dim(), b.dim());
  return unsqueeze(a, 1) * b;
}

Tensor inner(const Tensor& a, const Tensor& b) {
  return a.dim() == 0 || b.dim() == 0 ? a * b : contract_axes(a, b, {-1}, {-1});
}

Tensor trace(const Tensor& input) {
  if (input.dim() != 2) refuse("trace: expected a matrix, but got tensor with dim {}", input.dim());
  return sum(diagonal(input));
}

Tensor cross_along(const Tensor& a, const Tensor& b, int axis) {
  const auto component = [axis](const Tensor& vectors, int i) {
    return vectors.alias(with_size(vectors.shape(), axis, 1), vectors.strides(),
                         vectors.offset() + i % 3 * vectors.strides()[axis]);
  };
  // The two products of each component are rounded apart, so that parallel vectors give exactly 0.
  Tensor result = Tensor::empty(broadcast_shapes(a.shape(), b.shape()), result_type({a, b}));
  if (result.dtype() == DType::Bool) refuse("\"cross\" not implemented for 'Bool'");
  const Tensor subtracted = Tensor::empty(result.shape(), result.dtype());
  const Value rights[] = {component(b, 0), component(b, 1), component(b, 2)};
  for (int i = 0; i < 3; ++i) {
    const Value left = component(a, i);
    map_into(component(result, i + 2), MapOp::Mul, {left, rights[(i + 1) % 3]});
    map_into(component(subtracted, i + 1), MapOp::Mul, {left, rights[(i + 2) % 3]});
  }
  map_into(result, MapOp::Sub, {result, subtracted});
  if (Tape tape{a, b}) {
    tape.record(result, [axis, left = tape.save_for(1, a), right = tape.save_for(0, b)](Backward& back) {
      if (back.needs(0)) back.give(0, cross_along(back[right], back.grad(), axis));
      if (back.needs(1)) back.give(1, cross_along(back.grad(), back[left], axis));
    });
  }
  return result;
}

Tensor cross(const Tensor& a, const Tensor& b, std::optional<std::int64_t> dim) {
  const std::int64_t axis = dim.value_or(std::ranges::find(a.shape(), 3) - a.shape().begin());
  if (a.dim() != b.dim() || axis >= a.dim() || a.dim() == 0 || a.size(wrap_axis(axis, a.dim())) != 3 ||
      b.size(axis) != 3) {
    refuse("linalg.cross: inputs must have the same number of dimensions, and length 3 along one of them");
  }
  return cross_along(a, b, wrap_axis(axis, a.dim()));
}

}  // namespace

void declare_einsum(OpList& ops) {
  constexpr std::string_view kFactors = "each factor, for the other's gradient";
  ops.push_back({{"einsum(equation, *operands)", einsum},
                 kTorch,
                 {"torch.einsum('ij,kj->ik', x, y)", "torch.einsum('bqd, bkd -> bqk', [x_2x3x4, y_2x2x4])",
                  "torch.einsum('...ij,...jk', x_2x1x3x4, y_2x4x2)", "torch.einsum('ii->i', x_3x3)",
                  "torch.einsum('ij->', x)", "torch.einsum('i,j->ji', x_3, y_4)",
                  "torch.einsum('bi,oij,bj->bo', x_2x3, w_2x3x4, y_2x4)"},
                 kFactors,
                 Autocast::Half});
  ops.push_back({{"tensordot(a, b, dims=2)", tensordot},
                 kTorch,
                 {"torch.tensordot(x_2x3x4, y)", "torch.tensordot(x_2x3x4, y, ([1], [0]))"},
                 kFactors,
                 Autocast::Widest});
  ops.push_back({.function = {"outer(input, vec2)", outer},
                 .spellings = kFunction,
                 .examples = {"torch.outer(x_3, y_4)"},
                 .saves = kFactors,
                 .aliases = {"ger"}});
  ops.push_back({{"inner(input, other)", inner}, kFunction, {"torch.inner(x, y_2x4)"}, kFactors});
  ops.push_back({{"trace(input)", trace}, kFunction, {"x_3x3.trace()"}});
  ops.push_back({{"cross(input, other, dim=None)", cross},
                 kFunction,
                 {"torch.cross(x, y, dim=0)"},
                 kFactors,
                 Autocast::Widest});
  ops.push_back({.function = {"cross(input, other, *, dim=-1)", cross},
                 .examples = {"torch.linalg.cross(x_2x3, y_2x3)"},
                 .saves = kFactors,
                 .also_in = "torch.linalg"});
}

}  // namespace culprit::engine::ops
