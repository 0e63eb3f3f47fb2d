#include <fstream>
#include <numeric>

#include "bench/bench.h"
#include "bench/timing.h"
#include "bench/workloads.h"

namespace bench {
namespace {

/// The step that every benchmark here times. It returns the loss.
Loss training_step(const Loss& loss_of, Adam& adam) {
  return [loss_of, &adam] {
    Tape tape;
    Tensor loss = loss_of();
    tape.backward(loss);
    adam.step();
    return loss;
  };
}

/// An eager step on one number, as in run_torch.py: what it loads belongs to no workload.
void start_up() {
  const Parameter weight(ones({1}));
  Adam adam({weight});
  training_step([&] { return sum(weight); }, adam)();
}

std::vector<double> times_of(const Loss& step, const Options& options) {
  for (int n = 0; n < std::min(3, options.least_steps - 1); ++n) step();
  std::vector<double> times;
  repeat_for(options.seconds, [&] { times.push_back(seconds_of(step)); }, options.least_steps);
  return times;
}

/// "VmRSS:" for now, or "VmHWM:" for the most so far.
std::int64_t resident_bytes(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (std::int64_t kib = 0; word == field && status >> kib) return 1024 * kib;
  }
  return 0;
}

/// As members of a JSON object.
std::string plan_figures(const ReplayStatistics& statistics) {
  if (statistics.plans == 0) fail("nothing was replayed, since SPOOL_REPLAY turns that off");
  return fmt::format(
      R"("recorded_calls": {}, "planned_calls": {}, "planning_ms": {:.2f}, "planned_bytes": {}, "live_bytes": {})",
      statistics.recorded_calls, statistics.planned_calls, 1e3 * statistics.planning_seconds,
      statistics.planned_bytes, statistics.live_bytes);
}

void print_line(const std::string& members) {
  fmt::print("{{{}}}\n", members);
  std::fflush(stdout);
}

void report_plan(std::string_view body, std::int64_t length,
                 const std::function<Loss(Inputs&)>& make) {
  Inputs inputs;
  const Loss loss_of = make(inputs);
  Adam adam(inputs.parameters());
  auto step = replay(training_step(loss_of, adam));
  step();
  print_line(fmt::format(R"("body": "{}", "length": {}, {})", body, length,
                         plan_figures(step.statistics())));
}

struct Measurement {
  double first_seconds = 0;
  Tensor first_loss;
  std::string plan;  ///< its figures, if there is one
  std::vector<double> times;
};

Measurement measure_training(const Workload& workload, Inputs& inputs, Execution execution,
                             const Options& options) {
  const Loss loss_of = workload.make(inputs);
  Adam adam(inputs.parameters());
  const Loss eager = training_step(loss_of, adam);
  auto replayed = replay(eager);
  const Loss step = execution == Execution::replayed ? Loss(std::ref(replayed)) : eager;

  Measurement result;
  result.first_seconds = seconds_of([&] { result.first_loss = step(); });
  inputs.check_first_step(result.first_loss, adam);
  if (execution == Execution::replayed) result.plan = ", " + plan_figures(replayed.statistics());
  result.times = times_of(step, options);
  return result;
}

/// One row through 17-64-64-6 with tanh, and no training. The squares of the actions stand for a
/// loss. One call is too short for the clock, so each time is the mean of many.
Measurement measure_policy(Inputs& inputs, Execution execution, const Options& options) {
  constexpr int calls = 256;
  const std::array layers = {inputs.linear("fc0", 17, 64), inputs.linear("fc1", 64, 64),
                             inputs.linear("fc2", 64, 6)};
  const Tensor row = inputs.batch("x", normal({1, 17}));
  const auto eager = [&](const Tensor& x) {
    return layers[2](tanh(layers[1](tanh(layers[0](x)))));
  };
  auto replayed = replay(eager, {.mode = ReplayMode::skip_body});
  const auto act = [&] { return execution == Execution::replayed ? replayed(row) : eager(row); };

  Measurement result;
  Tensor actions;
  result.first_seconds = seconds_of([&] { actions = act(); });
  result.first_loss = sum(actions * actions);
  inputs.check_loss(result.first_loss);
  if (execution == Execution::replayed) result.plan = ", " + plan_figures(replayed.statistics());
  const auto act_often = [&] {
    for (int n = 0; n < calls; ++n) actions = act();
    return actions;
  };
  result.times = times_of(act_often, options);
  for (double& time : result.times) time /= calls;
  inputs.check_loss(sum(actions * actions));  // of a call that may have skipped the body
  return result;
}

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names;
  for (const Workload& workload : workloads()) {
    if (!workload.is_for_gpus) names.emplace_back(workload.name);
  }
  names.emplace_back("policy");
  return names;
}

std::vector<std::string> gpu_workload_names() {
  std::vector<std::string> names;
  for (const Workload& workload : workloads()) {
    if (workload.is_for_gpus) names.emplace_back(workload.name);
  }
  return names;
}

void run_workload(const std::string& name, Execution execution, const Options& options) {
  const auto workload = std::ranges::find(workloads(), name, &Workload::name);
  const bool trains = workload != workloads().end();
  if (!trains && name != "policy") fail("there is no workload '{}'", name);
  if (options.batch && !(trains && workload->is_for_gpus))
    fail("--batch is only for the workloads for GPUs, and {} is not one", name);
  start_up();
  const std::int64_t resident = resident_bytes("VmRSS:");
  Inputs inputs = options.inputs.empty()
                      ? Inputs()
                      : Inputs(fmt::format("{}/{}.safetensors", options.inputs, name));
  inputs.batch_size = options.batch;
  const auto [first, first_loss, plan, times] =
      trains ? measure_training(*workload, inputs, execution, options)
             : measure_policy(inputs, execution, options);

  print_line(fmt::format(
      R"("peer": "{}", "workload": "{}", "ms": {:.6g}, "mean_ms": {:.6g}, "first_ms": {:.4g}, "first_loss": {:.9g}, "resident_bytes": {}{})",
      execution == Execution::replayed ? "spool-replay" : "spool", name, 1e3 * median(times),
      1e3 * std::reduce(times.begin(), times.end()) / static_cast<double>(times.size()),
      1e3 * first, first_loss.item(), resident_bytes("VmHWM:") - resident, plan));
}

void run_lengths(const Options& options) {
  for (const std::int64_t length : {20, 200}) {
    Inputs inputs;
    const Loss loss_of = copying(inputs, 8, length);
    Adam adam(inputs.parameters());
    Runtime& runtime = Runtime::current();
    runtime.reset_peak_memory();
    const std::int64_t before = runtime.memory().in_use;
    const double seconds = median(times_of(training_step(loss_of, adam), options));
    print_line(fmt::format(R"("length": {}, "ms": {:.2f}, "peak_bytes": {})", length, 1e3 * seconds,
                           runtime.memory().peak - before));
  }
}

void run_planning() {
  for (const std::int64_t length : {200, 2'000, 20'000})
    report_plan("chain", length, [=](Inputs& inputs) { return chain(inputs, length); });
  for (const std::int64_t length : {6, 60, 600})
    report_plan("ntm-8", length, [=](Inputs& inputs) { return copying(inputs, 8, length); });
}

}  // namespace bench
