// A launch takes the longest of 2 us, its bytes at 3 TB/s, and its products at 700 TFLOP/s in a
// half type, 350 in TF32 or 50 otherwise. It moves each of its tensors once, whatever a cache
// holds. A call of a library counts as one launch, and launches never overlap.

#include "bench/cost.h"

#include <spool/core/plan/launch_log.h>

#include <map>

#include "bench/workloads.h"

namespace bench {
namespace {

struct Cost {
  std::int64_t launches = 0;
  double bytes = 0;
  double microseconds = 0;
};

/// Of the products in a call, a multiplication and an addition for each term.
double operations_of(const detail::Call& call) {
  const std::string_view name = detail::name_of(call.operation);
  const auto has = [&](std::string_view word) { return name.find(word) != name.npos; };
  const auto count = [](const Shape& shape) { return static_cast<double>(shape.count()); };
  const auto input = [&](int n) { return call.inputs[n].shape(); };
  if (call.is_product() || name.ends_with("linear"))
    return 2 * count(call.outputs[0].shape()) * static_cast<double>(input(0)[-1]);
  if (has("convolve")) {
    const Shape y = has("grad") ? input(0) : call.outputs[0].shape();
    const Shape weight = has("weight_grad") ? call.outputs[0].shape() : input(1);
    return 2 * count(y) * count(weight.without(0));
  }
  if (!has("attend")) return 0;
  const bool is_causal = std::visit(
      [](const auto& settings) {
        if constexpr (requires { settings.causal; }) return settings.causal;
        return false;
      },
      call.operation);
  const double scores = count(input(0).with(-1, input(1)[-2])) / (is_causal ? 2 : 1);
  // Backward has four products for the two of forward, and finds the scores again.
  return 2 * scores * static_cast<double>(input(0)[-1] + input(2)[-1]) * (has("grad") ? 2.5 : 1);
}

double microseconds_of_products(const detail::Call& call, bool allows_tf32) {
  const double operations = operations_of(call);
  if (operations == 0) return 0;
  const DType dtype = call.inputs[0].dtype();
  if (is_half(dtype) && dtype == call.inputs[1].dtype()) return operations / 700e6;
  return operations / (allows_tf32 && dtype != DType::f64 ? 350e6 : 50e6);
}

Cost cost_of(detail::LaunchLog::Entry entry, bool allows_tf32) {
  if (entry.bytes.empty()) return {};
  const bool has_products = entry.call && operations_of(*entry.call) > 0;
  // A library that adds to its output reads that too. Other launches say so themselves.
  if (has_products && entry.bytes.size() == 1) {
    for (const detail::Access& output : entry.call->outputs) {
      if (output.request == Request::add)
        entry.bytes[0] += output.shape().count() * size_of(output.dtype());
    }
  }
  // The launch that moves most is taken to be the one that multiplies.
  std::ranges::sort(entry.bytes, std::greater());
  double products = has_products ? microseconds_of_products(*entry.call, allows_tf32) : 0;
  Cost cost{.launches = std::ssize(entry.bytes)};
  for (const std::int64_t moved : entry.bytes) {
    const auto bytes = static_cast<double>(moved);
    cost.bytes += bytes;
    cost.microseconds += std::max({2.0, bytes / 3e6, std::exchange(products, 0)});
  }
  return cost;
}

std::string kind_of(const detail::LaunchLog::Entry& entry) {
  if (!entry.call) return "other";
  if (entry.call->is_map() && entry.call->map().is_update) return "update";
  return std::string(detail::name_of(entry.call->operation));
}

/// The launches of a step once it has settled. The first two make its plan and its graphs.
template <class Step>
detail::LaunchLog launches_of(Step& step) {
  for (int n = 0; n < 2; ++n) step();
  detail::LaunchLog log;
  const detail::LoggingLaunches logging(log);
  step();
  return log;
}

}  // namespace

void run_cost(const std::string& name, const Options& options) {
  const auto workload = std::ranges::find(workloads(), name, &Workload::name);
  if (workload == workloads().end())
    fail("only a training step has a cost, and '{}' is none", name);
  const Backend& backend = Runtime::current().backend();
  if (backend.device().is_host())
    fail("--mode cost needs --device cuda; `./run cost` gives it one without a GPU");

  Inputs inputs;
  inputs.batch_size = options.batch;
  const Loss loss_of = workload->make(inputs);
  Adam adam(inputs.parameters());
  auto step = replay([&] {
    Tape tape;
    Tensor loss = loss_of();
    tape.backward(loss);
    adam.step();
    return loss;
  });
  const detail::LaunchLog log = launches_of(step);
  if (step.statistics().plans == 0) fail("nothing was replayed, since SPOOL_REPLAY turns that off");

  std::map<std::string, Cost> by_kind;
  for (const detail::LaunchLog::Entry& entry : log.entries) {
    const Cost cost = cost_of(entry, backend.allows_tf32());
    if (cost.launches == 0) continue;
    for (Cost* sum : {&by_kind["all"], &by_kind[kind_of(entry)]})
      *sum = {sum->launches + cost.launches, sum->bytes + cost.bytes,
              sum->microseconds + cost.microseconds};
  }
  std::vector<std::pair<std::string, Cost>> rows(by_kind.begin(), by_kind.end());
  std::ranges::stable_sort(rows, std::greater(),
                           [](const auto& row) { return row.second.microseconds; });
  for (const auto& [kind, cost] : rows) {
    fmt::print(
        R"({{"workload": "{}", "kind": "{}", "launches": {}, "gb": {:.3f}, "best_ms": {:.3f}, "share": {:.2f}}})"
        "\n",
        name, kind, cost.launches, cost.bytes / 1e9, cost.microseconds / 1e3,
        cost.microseconds / by_kind["all"].microseconds);
  }
  std::fflush(stdout);
}

}  // namespace bench
