#include <spool/spool.h>
using namespace spool;

int main() try {
  const Ranks ranks;  // new
  const Tensor inputs = normal({1000, 8});
  const Tensor labels = argmax(inputs, {.axis = 1});

  Linear net(8, 8);
  Adam adam(net, {.lr = 0.1});
  const DataParallel parallel(ranks, net);  // new
  for (auto [x, label] : Batches({inputs, labels}, {.size = 64, .shuffle = true, .ranks = &ranks})) {
    Tape tape;
    const Tensor loss = parallel.backward(tape, cross_entropy(net(x), label), x.size(0));  // changed
    adam.step();
    if (ranks.is_root()) fmt::print("{:.3f}\n", loss.item());
  }
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
