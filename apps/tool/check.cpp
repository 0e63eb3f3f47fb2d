// Each case runs on the device, and on the CPU in f64 from the same rounded inputs.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <tuple>

#include "tool/check_cases.h"
#include "tool/commands.h"

namespace tool {
namespace {

using namespace spool;
using Results = std::vector<std::vector<double>>;

/// A few roundings of the dtype, or for f32 and f64 those of a long sum.
double tolerance_of(DType dtype) {
  if (dtype == DType::bf16) return 3e-2;
  if (dtype == DType::f16) return 4e-3;
  return dtype == DType::f32 ? 1e-4 : 1e-9;
}

Tensors converted(const Tensors& tensors, DType dtype, const Device& device) {
  Tensors all;
  for (const Tensor& x : tensors)
    all.push_back((is_floating(x.dtype()) ? cast(x, dtype) : x).to(device));
  return all;
}

/// The result, and then the gradients for the output gradient that is last in `given`.
Tensors with_gradients(const CheckCase& one, const Tensors& given) {
  Tensors inputs(given.begin(), given.end() - 1);
  Tape tape;
  for (Tensor& x : inputs) {
    if (is_floating(x.dtype())) tape.watch(x);
  }
  Tensors results = {one.compute(inputs)};
  tape.backward({results[0]}, {given.back()});
  for (const Tensor& x : inputs) {
    if (is_floating(x.dtype())) results.push_back(tape.grad(x));
  }
  return results;
}

Results numbers_of(const std::function<Tensors()>& compute) {
  seed(1);
  Results all;
  for (const Tensor& x : compute()) all.push_back(x.to_vector<double>());
  return all;
}

/// The largest difference in any tensor, over that tensor's largest element. NaN counts as endless.
double worst_error(const Results& got, const Results& want) {
  double worst = 0;
  for (std::size_t n = 0; n < want.size(); ++n) {
    double largest = 0;
    double difference = 0;
    for (std::size_t i = 0; i < want[n].size(); ++i) {
      const double off = std::abs(got[n][i] - want[n][i]);
      largest = std::max(largest, std::abs(want[n][i]));
      difference = std::max(difference, std::isnan(off) ? HUGE_VAL : off);
    }
    if (difference > 0) worst = std::max(worst, difference / largest);
  }
  return worst;
}

struct Verdict {
  double error = 0;
  std::string problem;  // empty if there is none
};

Verdict judge(const CheckCase& one, DType dtype, Runtime& host) {
  Tensors given;
  Results want;
  {
    const RuntimeScope on_host(host);
    given = one.inputs();
    given.push_back(normal(one.compute(given).shape()));
    given = converted(given, dtype, host.device());
    want = numbers_of(
        [&] { return with_gradients(one, converted(given, DType::f64, host.device())); });
  }
  given = converted(given, dtype, Runtime::current().device());
  const auto eager = [&] { return with_gradients(one, given); };
  const Results got = numbers_of(eager);
  const double error = worst_error(got, want);
  if (error > tolerance_of(dtype)) return {error, "WRONG"};
  if (numbers_of(eager) != got) return {error, "DIFFERS FROM RUN TO RUN"};
  if (!one.is_replayed || dtype != one.dtypes[0]) return {error, ""};

  // On a GPU, only the later runs of a plan are graphs.
  auto plan = replay([&](const Tensors& inputs) { return with_gradients(one, inputs); });
  const Results first = numbers_of([&] { return plan(given); });
  const double replayed_error = std::max(error, worst_error(first, want));
  if (replayed_error > tolerance_of(dtype)) return {replayed_error, "WRONG UNDER REPLAY"};
  for (int run = 0; run < 2; ++run) {
    if (numbers_of([&] { return plan(given); }) != first)
      return {replayed_error, "DIFFERS FROM RUN TO RUN UNDER REPLAY"};
  }
  return {replayed_error, ""};
}

void print_library_uses(std::vector<LibraryUse> uses) {
  if (uses.empty()) return;
  std::ranges::sort(uses, {},
                    [](const LibraryUse& use) { return std::tie(use.method, use.reason); });
  fmt::print("\n{:22}{:>6}  {}\n", "method", "calls", "done by");
  for (const auto& [method, library, reason, calls] : uses)
    fmt::print("{:22}{:6}  {}\n", method, calls,
               library.empty() ? "its default form: " + reason : library);
}

}  // namespace

void check(const CheckOptions& options) {
  std::vector<CheckCase> cases = check_cases(options.small ? CheckSize::small : CheckSize::full);
  std::erase_if(cases, [&](const CheckCase& one) {
    return one.name.find(options.part) == std::string::npos;
  });
  if (cases.empty()) fail("no case has '{}' in its name", options.part);

  const app::FlaggedRuntime flagged(options.runtime);
  Runtime& runtime = Runtime::current();
  Runtime host({.seed = options.runtime.seed, .threads = options.runtime.threads});
  fmt::print("Spool {} on {}, with {} thread(s) on the host\n", SPOOL_TOOL_VERSION,
             runtime.device(), host.threads());
  for (const std::string& line : runtime.backend().library_report().versions)
    fmt::print("{}\n", line);

  fmt::print("\n{:32}{:6}{:10}{}\n", "case", "dtype", "error", "allowed");
  int count = 0;
  int failures = 0;
  for (const CheckCase& one : cases) {
    for (const DType dtype : one.dtypes) {
      // A case that ends the process has at least been named.
      fmt::print("{:32}{:6}", one.name, to_string(dtype));
      std::fflush(stdout);
      Verdict verdict;
      try {
        verdict = judge(one, dtype, host);
      } catch (const Error& error) {
        verdict = {HUGE_VAL, fmt::format("FAILED: {}", error.what())};
      }
      fmt::print("{:<10.1e}{:<9.0e}{}\n", verdict.error, tolerance_of(dtype),
                 verdict.problem.empty() ? "ok" : verdict.problem);
      ++count;
      failures += verdict.problem.empty() ? 0 : 1;
    }
  }
  print_library_uses(runtime.backend().library_report().uses);
  fmt::print("\n{} of {} passed\n", count - failures, count);
  std::fflush(stdout);
  if (failures > 0) fail("{} check(s) failed; please send this report with a bug", failures);
}

}  // namespace tool
