// Learns which points lie in the unit circle. usage: consumer [DEVICE]

#include <spool/spool.h>
using namespace spool;

struct Net {
  Linear hidden{2, 64};
  Linear out{64, 2};
  Tensor operator()(const Tensor& x) const { return out(relu(hidden(x))); }
  void visit(Visitor& v) {
    v("hidden", hidden);
    v("out", out);
  }
};

int main(int argc, char** argv) try {
  const RuntimeScope scope(Runtime::on(argc > 1 ? argv[1] : "cpu"));
  const auto labels_of = [](const Tensor& x) { return cast(norm(x, {.axis = 1}) < 1, DType::i64); };
  Net net;
  Adam adam(net, {.lr = 1e-2});
  for (int step = 0; step < 300; ++step) {
    const Tensor points = normal({128, 2});
    Tape tape;
    tape.backward(cross_entropy(net(points), labels_of(points)));
    adam.step();
  }
  const Tensor fresh = normal({1000, 2});
  const int right = sum(argmax(net(fresh), {.axis = 1}) == labels_of(fresh)).item<int>();
  fmt::print("{} of 1000 fresh points right\n", right);
  return right >= 950 ? 0 : 1;
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
