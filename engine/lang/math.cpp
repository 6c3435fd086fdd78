// `math`, and the constants of `torch`.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "engine/lang/library.h"
#include "engine/lang/numbers.h"
#include "engine/lang/operators.h"
#include "engine/tensor/errors.h"
#include "engine/values/containers.h"

namespace culprit::engine {
namespace {

double in_domain(bool allowed, const Value& x) {
  return allowed ? x.number() : outside_domain(x, fmt::format("math domain error: {}", x.number()));
}

double positive(const Value& x) { return in_domain(!(x.number() <= 0), x); }

double logarithm(const Value& x, const Value& base) {
  return std::log(positive(x)) / (base.is_none() ? 1 : std::log(positive(base)));
}

Value product(const std::vector<Value>& factors, Value total) {
  for (const Value& factor : factors) total = apply(ast::BinaryOp::Mul, total, factor);
  return total;
}

void add_math_functions(Namespace& math) {
  for (const Native& function : std::initializer_list<Native>{
           {"sqrt(x)", [](const Value&x) { return std::sqrt(in_domain(!(x.number() < 0), x)); }},
           {"log(x, base=None)", logarithm},
           {"log2(x)", [](const Value&x) { return std::log2(positive(x)); }},
           {"log10(x)", [](const Value&x) { return std::log10(positive(x)); }},
           {"log1p(x)", [](const Value&x) { return std::log1p(in_domain(!(x.number() <= -1), x)); }},
           {"exp(x)", [](double x) { return std::exp(x); }},
           {"pow(x, y)", [](double x, double y) { return std::pow(x, y); }},
           {"sin(x)", [](double x) { return std::sin(x); }},
           {"cos(x)", [](double x) { return std::cos(x); }},
           {"tan(x)", [](double x) { return std::tan(x); }},
           {"tanh(x)", [](double x) { return std::tanh(x); }},
           {"fabs(x)", [](double x) { return std::abs(x); }},
           {"floor(x)", [](double x) { return to_int(std::floor(x)); }},
           {"ceil(x)", [](double x) { return to_int(std::ceil(x)); }},
           {"isnan(x)", [](double x) { return std::isnan(x); }},
           {"isinf(x)", [](double x) { return std::isinf(x); }},
           {"isfinite(x)", [](double x) { return std::isfinite(x); }},
           {"prod(factors, *, start=1)", product},
       }) {
    math.add(function);
  }
}

Value float_limits(std::optional<DType> given) {
  const DType dtype = given.value_or(DType::Float32);
  const auto limits = [](double max, double eps, double tiny) {
    return make_tuple({max, -max, eps, tiny, tiny}, {"max", "min", "eps", "tiny", "smallest_normal"});
  };
  switch (dtype) {
    case DType::Float16: return limits(65504, 0x1p-10, 0x1p-14);
    case DType::BFloat16: return limits(0x1.fep127, 0x1p-7, FLT_MIN);
    case DType::Float32: return limits(FLT_MAX, FLT_EPSILON, FLT_MIN);
    case DType::Float64: return limits(DBL_MAX, DBL_EPSILON, DBL_MIN);
    default: refuse("torch.finfo() requires a floating point type, not {}", dtype);
  }
}

void add_dtypes(Namespace& torch) {
  using enum DType;
  for (const DType dtype : {Bool, UInt8, Int32, Int64, Float16, BFloat16, Float32, Float64}) {
    torch.add(name_of(dtype), dtype);
  }
  for (const auto& [name, dtype] : {std::pair("int", Int32),
                                    {"long", Int64},
                                    {"half", Float16},
                                    {"float", Float32},
                                    {"double", Float64}}) {
    torch.add(name, dtype);
  }
  torch.add({"finfo(type=None)", float_limits});
}

}  // namespace

void add_math(Namespace& library) {
  for (Namespace* names : {&library.at("math"), &library.at("torch")}) {
    names->add("pi", std::numbers::pi);
    names->add("e", std::numbers::e);
    names->add("inf", HUGE_VAL);
    names->add("nan", std::nan(""));
  }
  add_math_functions(library.at("math"));
  add_dtypes(library.at("torch"));
}

}  // namespace culprit::engine
