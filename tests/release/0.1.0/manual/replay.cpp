#include <spool/spool.h>
using namespace spool;

int main() {
  Linear net(4, 3);
  Adam adam(net);
  auto step = replay([&](const Tensor& x, const Tensor& label) {
    Tape tape;
    Tensor loss = cross_entropy(net(x), label);
    tape.backward(loss);
    adam.step();
    return loss;
  });
  auto predict = replay([&](const Tensor& x) { return softmax(net(x)); });

  const OneCycle schedule{.peak_lr = 1e-2, .steps = 100};
  for (int n = 0; n < 100; ++n) {
    const Tensor x = normal({32, 4});
    adam.set_lr(schedule(n));  // what changes on the host stays outside
    const Tensor loss = step(x, argmax(slice(x, {.axis = 1, .end = 3}), {.axis = 1}));
    if (n % 50 == 0) fmt::print("{}\n", loss.item());  // and so does reading a value
  }
  predict(ones({1, 4}));
  fmt::print("{}", predict.describe_last_plan());
}
