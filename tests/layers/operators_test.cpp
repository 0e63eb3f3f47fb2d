// The functions against a stored sample of PyTorch's own cases. `./run conformance` runs them all.

#include <algorithm>

#include "checks.h"
#include "conformance/case.h"

namespace {

using conformance::Case;

const std::vector<Case>& sampled_cases() {
  static const std::vector<Case> cases =
      conformance::read_cases(data_file("layers/data/operators.safetensors"));
  return cases;
}

bool is_one_of(const Case& given, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, given.name.substr(0, given.name.find('#'))) > 0;
}

/// The case's first result, as a function of its first argument.
auto of_first_argument(const Case& given) {
  return [&given](const Tensor& x) {
    conformance::Arguments arguments = given.arguments;
    for (auto& [key, other] : arguments.tensors) other = key == "0" ? x : other.clone();
    return given.call(arguments).at(0);
  };
}

}  // namespace

TEST_CASE("functions and their gradients are PyTorch's" * heavy) {
  CHECK(sampled_cases().size() > 300);
  for (const Case& given : sampled_cases()) {
    const auto [verdict, why] = conformance::judge(given);
    CHECK_MESSAGE(verdict == conformance::Verdict::passed, given.name, ": ", why);
  }
}

TEST_CASE("functions give the same replayed, unless they must read values" * heavy) {
  for (const Case& given : sampled_cases()) {
    INFO(given.name);
    auto replayed = replay([&] { return given.answers(); });
    const bool reads_counts =
        given.arguments.is_tensor("repeats") ||
        (is_one_of(given, {"narrow", "narrow_copy"}) && given.arguments.is_tensor("2"));
    if (reads_counts || is_one_of(given, {"nonzero", "masked_select"})) {
      CHECK_NE(error_of(std::ref(replayed)), "(nothing was thrown)");
    } else {
      CHECK_EQ(conformance::compare(replayed(), given.wanted, 1e-10).why, "");
    }
  }
}

TEST_CASE("functions pass gradcheck, also forward and at second order" * heavy) {
  using enum Differentiation;
  for (const Case& given : sampled_cases()) {
    // Rounding to a narrow dtype has no slope to measure.
    if (!given.wanted.contains("d0") || is_one_of(given, {"float", "half", "bfloat16"})) continue;
    INFO(given.name);
    for (const auto& [method, order] : {std::pair{reverse, 1}, {forward, 1}, {reverse, 2}}) {
      // The work grows with the number of elements, times that of the results.
      const std::int64_t work = given.wanted.at("d0").count() * given.wanted.at("0").count();
      if (work > (order == 1 ? 1000 : 250)) continue;
      INFO("order ", order, method == forward ? ", forward" : ", reverse");
      GradcheckReport report;
      CHECK_EQ(error_of([&] {
                 report = gradcheck(of_first_argument(given), {given.arguments.tensors.at("0")},
                                    {.method = method, .order = order});
               }),
               "(nothing was thrown)");
      CHECK_MESSAGE(report.passed, to_string(report));
    }
  }
}

TEST_CASE("functions under vmap equal a loop" * heavy) {
  for (const Case& given : sampled_cases()) {
    // The size of nonzero's result depends on the sample, and statistics are updated in place.
    if (!given.arguments.is_tensor("0") || given.name.find("batch_norm") != std::string::npos ||
        is_one_of(given, {"nonzero"}))
      continue;
    INFO(given.name);
    const auto f = of_first_argument(given);
    const Tensor& x = given.arguments.tensors.at("0");
    const Tensor other = is_floating(x.dtype()) ? x * 0.75 : x;
    CHECK_EQ(error_of([&] {
               CHECK_CLOSE(vmap(f)(stack({x, other})), 1e-10, numbers(stack({f(x), f(other)})));
             }),
             "(nothing was thrown)");
  }
}

TEST_CASE("functions keep a half dtype, and round about once" * heavy) {
  for (Case given : sampled_cases()) {
    INFO(given.name);
    if (is_one_of(given, {"double", "float", "half", "bfloat16"})) continue;
    const auto in = [&](DType dtype) {
      for (auto& [key, x] : given.arguments.tensors)
        x = is_floating(x.dtype()) ? cast(x, dtype) : x;
      conformance::Arguments arguments = given.arguments;
      for (auto& [key, x] : arguments.tensors) x = x.clone();
      return given.call(arguments);
    };
    const std::vector<Tensor> got = in(DType::bf16);
    const std::vector<Tensor> want = in(DType::f64);
    for (std::size_t n = 0; n < got.size(); ++n) {
      CHECK(got[n].dtype() == (want[n].dtype() == DType::f64 ? DType::bf16 : want[n].dtype()));
      CHECK_CLOSE(got[n], 8e-3, numbers(want[n]));
    }
  }
}
