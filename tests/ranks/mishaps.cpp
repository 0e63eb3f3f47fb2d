// usage: spool-mishaps MISHAP. Trains and saves at every step, until that befalls rank 1.

#include <spool/spool.h>

#include <csignal>

using namespace spool;

int main(int /*argc*/, char** argv) try {
  const std::string mishap = argv[1];
  const Ranks ranks;
  Linear net(300, 300);
  Sgd sgd(net, {.lr = 0.1});
  const DataParallel parallel(ranks, net);
  for (int step = 0; step < 5; ++step) {
    const auto befalls = [&](std::string_view name) {
      return step == 3 && ranks.rank() == 1 && mishap == name;
    };
    if (befalls("throws")) fail("the data is bad");
    if (befalls("killed")) std::raise(SIGKILL);
    if (befalls("returns")) return 0;
    if (befalls("sums")) ranks.sum(ones({2}));
    if (befalls("freezes")) net.bias.freeze();
    Tape tape;
    parallel.backward(tape, mean(tanh(net(normal({2, 300})))), 2);
    sgd.step();
    save_checkpoint(ranks, "checkpoint", net, {{"step", std::to_string(step)}});
  }
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
