// How a replayed step would divide among threads that the machine has no cores for.

#include <spool/core/debug/thread_shares.h>

#include "bench/bench.h"
#include "bench/timing.h"
#include "bench/workloads.h"

namespace bench {

void run_rehearsal(const std::string& name, const app::RuntimeFlags& flags,
                   const Options& options) {
  const auto workload = std::ranges::find(workloads(), name, &Workload::name);
  if (workload == workloads().end())
    fail("--rehearse is for training steps, and {} is not one", name);
  const app::FlaggedRuntime flagged(flags);
  Runtime& runtime = Runtime::current();
  if (!runtime.backend().device().is_host()) fail("--rehearse is for the CPU");
  const int threads = runtime.threads();
  Inputs inputs;
  const Loss loss_of = workload->make(inputs);
  Adam adam(inputs.parameters());
  auto step = replay([&] {
    Tape tape;
    tape.backward(loss_of());
    adam.step();
  });

  // The two take turns, so that a machine whose speed drifts treats them alike.
  std::vector<double> serial, evenness, bound;
  std::int64_t meetings = 0;
  const auto take_turns = [&] {
    runtime.set_threads(1);
    const double alone = seconds_of(std::ref(step));
    runtime.set_threads(threads);
    const ThreadShares shares = rehearse_threads(std::ref(step));
    serial.push_back(shares.serial_seconds / (shares.serial_seconds + shares.shared_seconds));
    evenness.push_back(
        shares.meetings == 0 ? 0 : shares.shared_seconds / threads / shares.busiest_seconds);
    bound.push_back(alone / (shares.serial_seconds + shares.busiest_seconds));
    meetings = shares.meetings;
  };
  for (int n = 0; n < 2; ++n) take_turns();  // in which the plans are made
  serial = evenness = bound = {};
  repeat_for(options.seconds, take_turns, options.least_steps);
  fmt::print(
      R"({{"workload": "{}", "threads": {}, "serial": {:.4f}, "evenness": {:.3f}, "meetings": {}, "at_most": {:.2f}}})"
      "\n",
      name, threads, median(serial), median(evenness), meetings, median(bound));
  std::fflush(stdout);
}

}  // namespace bench
