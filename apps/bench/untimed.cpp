#include "bench/untimed.h"

#include <algorithm>

namespace bench {
namespace {

Loss loss_of_workload(const std::string& name, const Options& options, Inputs& inputs) {
  const auto workload = std::ranges::find(workloads(), name, &Workload::name);
  if (workload == workloads().end()) fail("this mode needs a training step, and {} is none", name);
  if (options.batch && !workload->is_for_gpus)
    fail("--batch is only for the workloads for GPUs, and {} is not one", name);
  inputs.batch_size = options.batch;
  return workload->make(inputs);
}

}  // namespace

ReplayedTraining::ReplayedTraining(const std::string& name, const Options& options)
    : loss_of_(loss_of_workload(name, options, inputs_)),
      adam_(inputs_.parameters()),
      step_(replay([this] {
        Tape tape;
        Tensor loss = loss_of_();
        tape.backward(loss);
        adam_.step();
        return loss;
      })) {}

Tensor ReplayedTraining::step() {
  Tensor loss = step_();
  if (step_.statistics().plans == 0)
    fail("nothing was replayed, since SPOOL_REPLAY turns that off");
  return loss;
}

void run_bits(const std::string& name, const Options& options) {
  ReplayedTraining training(name, options);
  Tensor loss;
  for (int n = 0; n < options.least_steps; ++n) loss = training.step();
  std::string hashes;
  for (const Parameter& parameter : training.parameters()) {
    const std::vector<double> values = parameter.to_vector<double>();
    hashes += std::to_string(std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(values.data()), values.size() * sizeof values[0]}));
  }
  fmt::print(R"({{"workload": "{}", "steps": {}, "last_loss": "{:.9g}", "weights": "{:016x}"}})"
             "\n",
             name, options.least_steps, loss.item(), std::hash<std::string>()(hashes));
}

}  // namespace bench
