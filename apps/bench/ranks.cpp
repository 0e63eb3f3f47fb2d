// How the throughput of cnn grows with the ranks, each of which has a batch of its own. One rank
// and all ranks take turns, so that both meet the machine in the same state.

#include "bench/bench.h"
#include "bench/timing.h"
#include "bench/workloads.h"

namespace bench {
namespace {

void compare_with_one_rank(const Ranks& ranks, ReplayMode mode, double seconds) {
  constexpr int steps_in_a_turn = 10;
  Inputs inputs;
  const Loss loss_of = std::ranges::find(workloads(), "cnn", &Workload::name)->make(inputs);
  Adam adam(inputs.parameters());
  const DataParallel parallel(ranks, inputs.parameters());
  const auto step_that = [&](auto backward) {
    return replay(
        [&, backward] {
          Tape tape;
          backward(tape, loss_of());
          adam.step();
        },
        {.mode = mode});
  };
  auto apart = step_that([](Tape& tape, const Tensor& loss) { tape.backward(loss); });
  auto together =
      step_that([&](Tape& tape, const Tensor& loss) { parallel.backward(tape, loss, 1); });
  const auto turn = [&](auto& step, bool takes_part) {
    ranks.barrier();
    const double total = seconds_of([&] {
      for (int n = 0; takes_part && n < steps_in_a_turn; ++n) step();
      ranks.barrier();
    });
    return total / steps_in_a_turn;
  };

  turn(apart, true);
  turn(together, true);
  double alone = 0, connected = 0, unconnected = 0;
  int rounds = 0;
  const app::Stopwatch stopwatch;
  do {
    alone += turn(apart, ranks.rank() == rounds++ % ranks.count());
    connected += turn(together, true);
    unconnected += turn(apart, true);
  } while (ranks.mean(full({}, stopwatch.seconds())).item() < seconds);

  if (!ranks.is_root()) return;
  fmt::print(
      R"({{"workload": "cnn", "ranks": {}, "threads": {}, "replay": {}, "gradient_bytes": {}, )"
      R"("alone_ms": {:.2f}, "unconnected_ms": {:.2f}, "ms": {:.2f}, "speedup": {:.2f}}})"
      "\n",
      ranks.count(), Runtime::current().threads(), mode == ReplayMode::on,
      adam.parameters().count() * sizeof(float), 1e3 * alone / rounds, 1e3 * unconnected / rounds,
      1e3 * connected / rounds, ranks.count() * alone / connected);
  std::fflush(stdout);
}

}  // namespace

void run_ranks(const app::RuntimeFlags& flags, const Options& options) {
  const Ranks ranks;
  const app::FlaggedRuntime runtime(flags, ranks);
  for (const ReplayMode mode : {ReplayMode::off, ReplayMode::on})
    compare_with_one_rank(ranks, mode, options.seconds);
}

}  // namespace bench
