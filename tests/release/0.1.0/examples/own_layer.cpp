// A layer of one's own, with parameters and random numbers. It runs on every backend, and Spool
// derives its gradient. usage: own_layer [DEVICE]

#include <spool/spool.h>
using namespace spool;

// In training, the slope below 0 is drawn for each element; otherwise it is the mean of its range.
struct RandomLeak : Elementwise<RandomLeak> {
  static constexpr LayerInfo info = {.name = "random_leak", .resources = {.random = true}};
  double lower = 0.1;
  double upper = 0.3;
  void declare(Fields& f) {
    f("lower", lower, "The least slope.", {.min = 0});
    f("upper", upper, "The greatest slope.", {.min = 0});
  }
  std::array<Scalar, 2> numbers() const { return {lower, upper - lower}; }
  static Value value(Value x, Value chance, Value least, Value span) {
    return select(x > 0, x, x * (least + chance * span));
  }
};

int main(int argc, char** argv) try {
  const RuntimeScope scope(Runtime::on(argc > 1 ? argv[1] : "cpu"));
  const auto leak = [](const Tensor& x) { return call(RandomLeak{{}, 0.1, 0.5}, {x}); };
  fmt::print("{}\n", leak(from_values({-10.0, 10.0})));
  const GradcheckReport report = gradcheck(leak, {normal({4, 5})});
  fmt::print("{}\n", report);
  return report.passed ? 0 : 1;
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
