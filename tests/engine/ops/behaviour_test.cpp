// What finite differences cannot show: saved tensors, views, refusals, and gradients at kinks. The expected
// values are PyTorch's.
#include <numeric>

#include "base/input_error.h"
#include "engine/autograd/node.h"
#include "engine/lang/examples.h"
#include "engine/tensor/errors.h"
#include "tests/support/catch.h"
#include "tests/support/cpu.h"

namespace culprit::engine::ops {
namespace {

using Values = std::vector<double>;

using testing::cpu;

std::vector<Sample> results_of(const std::string& code) {
  return run_example(code, example_operands(code, DType::Float32), cpu(), false).results;
}

/// Every number in the value of some code, in order.
Values values_of(const std::string& code) {
  Values all;
  for (const Sample& result : results_of(code))
    all.insert(all.end(), result.values.begin(), result.values.end());
  return all;
}

/// The gradient of the sum of `expression`, in which `t` holds `values`.
Values gradient(const std::string& values, const std::string& expression) {
  return values_of("t = torch.tensor(" + values + ", requires_grad=True); (" + expression +
                   ").sum().backward(); t.grad");
}

/// The operands, and "result", that the last op of an expression saves.
std::string saved_by(const std::string& code) {
  const ExampleRun run(code, example_operands(code, DType::Float32), cpu());
  const Tensor& result = run.results().front();
  const auto is_saved = [&](const Tensor& tensor) {
    return std::ranges::any_of(gradient_edge(result).node->saved, [&](const SavedTensor& saved) {
      return saved.value->version == tensor->version;
    });
  };
  std::string names;
  for (const Tensor& input : run.inputs()) names += is_saved(input) ? input->name.text() + " " : "";
  return names + (is_saved(result) ? "result" : "");
}

TEST_CASE("equal, isin and repeat_interleave take no wrong shortcut") {
  CHECK(values_of("t = torch.arange(5000); (t.equal(t + 0), t.equal(t + 1), t.equal(t.clamp(max=4998)))") ==
        Values{1, 0, 0});
  const std::string odd = "t = torch.tensor([math.nan, math.inf, 2, math.nan, -0.0]); ";
  CHECK(values_of(odd + "t.equal(t)") == Values{0});
  CHECK(values_of(odd + "torch.isin(torch.tensor([0, 1, 2, math.inf, math.nan]), t)") ==
        Values{1, 0, 1, 1, 0});
  CHECK(values_of(odd + "torch.isin(torch.tensor([0, 1, 2, math.inf, math.nan]), t.repeat(99))") ==
        Values{1, 0, 1, 1, 0});
  CHECK(values_of(odd + "torch.isin(t[:2], t[:0], invert=True)") == Values{1, 1});
  CHECK(values_of("torch.repeat_interleave(torch.tensor([0, 2, 0, 0, 1, 0]))") == Values{1, 1, 4});
  CHECK(values_of("torch.repeat_interleave(torch.tensor([0, 0]))").empty());
}

TEST_CASE("an op saves only what the wanted gradients read") {
  const auto [code, saved] = GENERATE(table<const char*, const char*>({
      {"x + y", ""},
      {"x * c", "c "},
      {"x * y", "x y "},
      {"x / c", "c "},
      {"c / x", "c x "},
      {"2 / x", ""},
      {"x.exp()", "result"},
      {"p.log()", "p "},
      {"x ** 2", "x "},
      {"p ** c", "c p result"},
      {"x @ c_4x2", "c_4x2 "},
      {"x.max()", "x result"},
      {"x.max(1).values", ""},
      {"x.std()", "x result"},
      {"x.gather(1, i)", "i x "},
      {"x[i_2]", "i_2 "},
      {"torch.where(m, x, y)", "m "},
  }));
  INFO(code);
  CHECK(saved_by(code) == saved);
}

TEST_CASE("backward runs twice only through ops that saved nothing") {
  const auto twice = [](const std::string& code) {
    return results_of(code + "; s.backward(); s.backward(); x.grad");
  };
  CHECK_NOTHROW(twice("s = (x.t()[1:] + 2).tril().sum()"));
  CHECK_THROWS_WITH(twice("s = (x * 2).sum()"), has_text("a second time"));
  CHECK_THROWS_WITH(twice("t = x + 1; t[0] = 0; s = t.sum()"), has_text("a second time"));
}

TEST_CASE("gradients at ties, kinks and zeros") {
  CHECK(gradient("[1.0, 3.0, 3.0]", "t.max()") == Values{0, 0.5, 0.5});
  CHECK(gradient("[1.0, 3.0, 3.0]", "t.max(0).values") == Values{0, 1, 0});
  CHECK(gradient("[0.0, 1.0, 2.0]", "torch.maximum(t, torch.ones(3))") == Values{0, 0.5, 1});
  CHECK(gradient("[-1.0, 0.0, 1.0, 2.0]", "t.clamp(0, 1)") == Values{0, 1, 1, 0});
  CHECK(gradient("[0.0, 0.0]", "t.norm() + t.std() + t.abs()") == Values{0, 0});
  CHECK(gradient("[0.0]", "t.sqrt()") == Values{HUGE_VAL});
  CHECK(gradient("[2.0, 0.0, 3.0]", "t.prod()") == Values{0, 6, 0});
  CHECK(gradient("[2.0, 0.0, 3.0, 0.0]", "t.cumprod(0)") == Values{1, 8, 0, 0});
}

TEST_CASE("gradients of overlapping parts add up") {
  CHECK(gradient("[1.0, 1.0, 1.0]", "t[0] + t[:2].sum() * 2 + t.sum() * 4 + t[[0, 0, 2]].sum() * 8") ==
        Values{23, 6, 12});
}

TEST_CASE("numbers and tensors without axes promote only to a higher kind") {
  const auto [code, dtype] = GENERATE(table<const char*, DType>({
      {"k.int() + 1", DType::Int32},
      {"k.int() + k_0d", DType::Int32},
      {"k * 0.5", DType::Float32},
      {"k / n", DType::Float32},
      {"m + 1", DType::Int64},
      {"m.sum()", DType::Int64},
      {"c.half() * d_0d.double()", DType::Float16},
      {"k * d_0d.double()", DType::Float64},
      {"c.half() + d.bfloat16()", DType::Float32},
  }));
  INFO(code);
  CHECK(results_of(code).front().dtype == dtype);
}

TEST_CASE("results have PyTorch's strides") {
  CHECK(values_of("(x.t() * 2).stride()") == Values{1, 4});
  CHECK(values_of("(x_4x2 + y_3x2x4.permute(0, 2, 1)).stride()") == Values{8, 2, 1});
  CHECK(values_of("torch.einsum('ij,kj->ki', x, y_2x4).stride()") == Values{3, 1});
  CHECK(values_of("x_2x3x4[:, 1:].view(2, 8).stride()") == Values{12, 1});
}

TEST_CASE("subscripts read and write the right elements") {
  const std::string cube = "t = torch.arange(24).view(2, 3, 4); ";
  CHECK(values_of(cube + "t[1, -1, ::2]") == Values{20, 22});
  CHECK(values_of(cube + "t[[1, 0], :, [0, -1]]") == Values{12, 16, 20, 3, 7, 11});
  CHECK(values_of(cube + "t[range(2)].shape") == Values{2, 3, 4});
  CHECK(values_of(cube + "t[t % 10 == 3]") == Values{3, 13, 23});
  CHECK(values_of(cube + "t[[1, 0], :, [0, -1]] = -1; t[:, 0]") == Values{0, 1, 2, -1, -1, 13, 14, 15});
}

TEST_CASE("few indices on axes that lie apart pick what slices do") {
  const std::string block = "t = torch.arange(1080.).view(2, 6, 3, 10, 3); ";
  const std::string layout =
      GENERATE("", "t = t.transpose(1, 3).contiguous().transpose(1, 3); ", "t = t[:, :, 1:]; ");
  CHECK(values_of(block + layout + "t[:, [4, -1], :, [-2, 0]]") ==
        values_of(block + layout + "torch.stack([t[:, 4, :, -2], t[:, -1, :, 0]])"));
  CHECK(
      values_of(block + layout + "t[:, [4, -1], :, [-2, 0]] = torch.arange(3.); t") ==
      values_of(block + layout + "t[:, 4, :, -2] = torch.arange(3.); t[:, -1, :, 0] = torch.arange(3.); t"));
}

TEST_CASE("a write by index through a view reaches its base's gradient") {
  CHECK(values_of("t = torch.ones(2, 3, requires_grad=True); s = t * 2; s[1][[0, 2]] = s[0, 1:] * 5; "
                  "s.sum().backward(); (s, t.grad)") == Values{2, 2, 2, 10, 2, 10, 2, 12, 12, 0, 2, 0});
}

TEST_CASE("an empty tensor reads as zeros wherever it was not written") {
  const std::string dirty = "torch.ones(4).sum(); ";
  CHECK(values_of(dirty + "torch.empty(4)") == Values{0, 0, 0, 0});
  CHECK(values_of(dirty + "t = torch.empty(4); t[1:3] = 2; t") == Values{0, 2, 2, 0});
  CHECK(values_of(dirty + "t = torch.empty(4); t += 3; t") == Values{3, 3, 3, 3});
  CHECK(values_of(dirty + "t = torch.empty(4); t.copy_(t)") == Values{0, 0, 0, 0});
  CHECK(values_of(dirty + "torch.empty(4).fill_(5)") == Values{5, 5, 5, 5});
}

TEST_CASE("cdist of many rows has the values and gradients of its definition") {
  const std::string rows =
      "s = torch.randn(2, 70, 90, requires_grad=True); t = torch.randn(100, 90, requires_grad=True); ";
  const auto with_gradients = [&](const std::string& distances) {
    return values_of(rows + "r = " + distances + "; r.sum().backward(); (r.round(), s.grad, t.grad)");
  };
  CHECK(with_gradients("torch.cdist(s, t, p=1)") == with_gradients("(s.unsqueeze(2) - t).norm(1, -1)"));
}

TEST_CASE("what PyTorch refuses is an OpError in its words") {
  const auto [code, words] = GENERATE(table<const char*, const char*>({
      {"x + y_3", "The size of tensor a (4) must match the size of tensor b (3)"},
      {"x @ y", "mat1 and mat2 shapes cannot be multiplied (3x4 and 3x4)"},
      {"x.view(5, -1)", "shape '[5, -1]' is invalid for input of size 12"},
      {"x.t().view(12)", "Use .reshape(...) instead"},
      {"x.sum(2)", "Dimension out of range"},
      {"k.mean()", "could not infer output dtype"},
      {"torch.cat([x, y_3x3])", "Expected size 4 but got size 3"},
      {"x[3]", "index 3 is out of bounds for dimension 0 with size 3"},
      {"x[m_4]", "The shape of the mask [4]"},
      {"c.half().masked_fill(m, -1e9)", "without overflow"},
      {"t = c.clone(); t[1:] += t[:-1]; t", "refer to a single memory location"},
  }));
  INFO(code);
  CHECK_THROWS_AS(results_of(code), OpError);
  CHECK_THROWS_WITH(results_of(code), has_text(words));
}

TEST_CASE("what a GPU kernel would assert on is a RangeError") {
  const std::string code =
      GENERATE("x[i + 1]", "x[i_2, j_2 - 7]", "x.gather(1, i - 1)", "x.index_select(0, i_9 + 1)",
               "x.take(k * 9)", "x.scatter(1, i + 2, 0)", "x.index_add(0, i_3 + 3, y)",
               "t = c.clone(); t[i + 1] = 0; t", "F.one_hot(i, 2)", "torch.multinomial(x, 1)",
               "torch.multinomial(c * 0, 1)", "torch.multinomial(c * 0, 1, True)", "torch.bernoulli(p)");
  INFO(code);
  CHECK_THROWS_AS(results_of(code), RangeError);
}

TEST_CASE("second derivatives are refused as something that the engine lacks") {
  CHECK_THROWS_AS(results_of("torch.autograd.grad(x.sum(), x, create_graph=True)"), InputError);
}

TEST_CASE("random ops draw from their distributions") {
  const auto [code, mean] = GENERATE(table<const char*, double>({
      {"torch.randn(40000) ** 2", 1},
      {"torch.empty(40000).uniform_(1, 2)", 1.5},
      {"torch.normal(torch.ones(40000), 0.5) ** 2", 1.25},
      {"torch.randint(-1, 3, (40000,))", 0.5},
      {"torch.bernoulli(torch.full((40000,), 0.25))", 0.25},
      {"torch.multinomial(torch.tensor([3.0, 0.0, 1.0]), 40000, True)", 0.5},
      {"torch.multinomial(torch.tensor([3.0, 0.0, 1.0]).expand(40000, 3), 1)", 0.5},
      {"torch.randperm(40000).sort().values == torch.arange(40000)", 1},
      {"torch.randperm(40000).diff() > 0", 0.5},
  }));
  INFO(code);
  const Values draws = values_of(code);
  CHECK(std::reduce(draws.begin(), draws.end()) / static_cast<double>(draws.size()) ==
        Approx(mean).margin(0.025));
}

}  // namespace
}  // namespace culprit::engine::ops
