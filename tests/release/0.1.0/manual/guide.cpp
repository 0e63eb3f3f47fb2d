#include <spool/spool.h>
using namespace spool;
void tensors() {
  std::vector<float> mine = {1, 2, 3, 4, 5, 6};
  const Tensor a = from_values(mine, {2, 3});        // a copy
  const Tensor b = borrow(std::span(mine), {3, 2});  // no copy: the vector must outlive it
  const Tensor c = matmul(a, b) / 2 + uniform({2});  // also zeros, ones, full, arange, normal
  fmt::print("{}\n", c);

  slice(a, {.axis = 1, .end = 2}).assign(c);  // writes through the view
  mine = a.to_vector<float>();                // also item() and copy_to(span)
}
void tapes() {
  const Parameter w(ones({3}));
  Tensor x = normal({3});
  Tape tape;
  tape.watch(x);
  tape.backward(sum(tanh(w * x)));
  fmt::print("{}\n{}\n", w.grad(), tape.grad(x));
}
struct Regressor {
  std::vector<Linear> layers{{4, 16}, {16, 1}};
  Tensor operator()(const Tensor& x) const { return layers[1](gelu(layers[0](x))); }
  void visit(Visitor& v) { v("layers", layers); }  // layers.0.weight, ...
};

void training() {
  const Tensor x = normal({256, 4});
  Batches batches({x, sum(x, {.axis = 1, .keepdims = true})}, {.size = 32, .shuffle = true});
  Regressor model;
  Sgd sgd(model, {.momentum = 0.9});
  const OneCycle schedule{.peak_lr = 0.05, .steps = 20 * batches.size()};
  for (std::int64_t step = 0; step < schedule.steps; ++step) {
    const auto [input, target] = batches[step];  // or loop over batches, once an epoch
    Tape tape;
    tape.backward(mean(pow(model(input) - target, 2)));
    clip_grad_norm(model, 1);
    sgd.set_lr(schedule(step));
    sgd.step();
  }
  save("regressor.safetensors", model);
  load("regressor.safetensors", model);  // in place; strict, and all or nothing
}
void checking() {
  const auto function = [](const Tensor& x, const Tensor& w) { return softmax(linear(x, w)); };
  const GradcheckReport report = gradcheck(function, {normal({2, 3}), normal({4, 3})});
  if (!report.passed) fail("{}", report);
}
void shapes() {
  const Regressor model;
  ShapeSolver solver;
  const Tensor x = solver.placeholder({unknown, unknown});
  solver.expect(model(x), {1'000'000'000, unknown});
  fmt::print("{}\n", solver.shape(x));  // [1000000000, 4]
}
void runtimes() {
  Runtime runtime({.seed = 7, .threads = 1});
  const RuntimeScope scope(runtime);
  training();
  fmt::print("at most {} bytes\n", runtime.memory().peak);
}

int main() {
  for (const auto part : {tensors, tapes, checking, shapes, runtimes}) part();
}
