#include <spool/spool.h>
using namespace spool;

struct Net {
  Linear hidden{2, 64}, out{64, 2};
  Tensor operator()(const Tensor& x) const { return out(shift_relu(hidden(x), {.range = 0.1})); }
  void visit(Visitor& v) { v("hidden", hidden); v("out", out); }
};

int main() {
  const Tensor points = normal({4096, 2});  // which of them lie in the unit circle?
  const Tensor labels = cast(norm(points, {.axis = 1}) < 1, DType::i64);
  Net net;
  Adam adam(net, {.lr = 1e-2});
  for (int epoch = 0; epoch < 10; ++epoch) {
    for (auto [x, label] : Batches({points, labels}, {.size = 128, .shuffle = true})) {
      Tape tape;  // records while it lives
      tape.backward(cross_entropy(net(x), label));
      adam.step();  // applies and clears the gradients
    }
  }
  fmt::print("{} of 4096 right\n", sum(argmax(net(points), {.axis = 1}) == labels).item());
  save("net.safetensors", net);
}
