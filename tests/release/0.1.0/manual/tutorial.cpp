#include <spool/spool.h>

#include <filesystem>
using namespace spool;

struct Net {
  Linear hidden{2, 64}, out{64, 2};
  Tensor operator()(const Tensor& x) const { return out(dropout(relu(hidden(x)), {.p = 0.1})); }
  void visit(Visitor& v) { v("hidden", hidden); v("out", out); }
};
Tensor labels_of(const Tensor& points) {
  return cast(select(points, 1, 0) * select(points, 1, 1) > 0, DType::i64);
}
struct Run {
  explicit Run(const Tensor& points)
      : batches({points, labels_of(points)}, {.size = 64, .shuffle = true}) {}

  void train_until(std::int64_t last) {
    auto learn = replay([&](const Tensor& x, const Tensor& label) {
      Tape tape;
      tape.backward(cross_entropy(net(x), label));
      adam.step();
    });
    for (; step < last; ++step) {
      const auto [x, label] = batches[step];
      adam.set_lr(schedule(step));
      learn(x, label);
    }
  }

  void visit(Visitor& v) {
    v("model", net);
    v("optimizer", adam);
    v("schedule", schedule);
    v("batches", batches);
    v("step", step);
  }

  Net net;
  AdamW adam{net};
  OneCycle schedule{.peak_lr = 0.02, .steps = 400};
  Batches<2> batches;
  std::int64_t step = 0;
};
int main() {
  Run run(normal({2048, 2}));
  if (std::filesystem::exists("run.safetensors")) load_checkpoint("run.safetensors", run);
  while (run.step < run.schedule.steps) {
    run.train_until(run.step + 100);
    save_checkpoint("run.safetensors", run, {{"task", "signs"}});
  }

  Net trained;
  load_checkpoint("run.safetensors", trained, {.part = "model"});
  const Tensor fresh = normal({1000, 2});
  const int right = sum(argmax(trained(fresh), {.axis = 1}) == labels_of(fresh)).item<int>();
  fmt::print("{} of 1000 right\n", right);
  return right > 950 ? 0 : 1;
}
