#include "checks.h"

namespace {

struct NoisyBlock {
  Tensor operator()(const Tensor& x, const Tensor& y) const {
    return out(dropout(gelu(norm(up(x))))) * y;
  }
  void visit(Visitor& v) {
    v("up", up);
    v("norm", norm);
    v("out", out);
  }
  Linear up{4, 64};
  BatchNorm norm{64};
  Linear out{64, 4};
};

}  // namespace

TEST_CASE(
    "recompute gives the same gradients, statistics and later random numbers in less memory") {
  const auto outcome = [](int depth) {
    seed(1);
    NoisyBlock block;
    Tensor start = normal({32, 4});
    const std::int64_t before = Runtime::current().memory().in_use;
    Tape tape;
    tape.watch(start);
    const auto plain = [&](const Tensor& x, const Tensor& y) { return block(x, y); };
    const auto once = [&](const Tensor& x, const Tensor& y) { return recompute(plain, x, y); };
    Tensor x = start;
    for (int n = 0; n < 3; ++n)
      x = depth == 0 ? plain(x, start) : (depth == 1 ? once(x, start) : recompute(once, x, start));
    const std::int64_t held = Runtime::current().memory().in_use - before;
    tape.backward(sum(dropout(x)));
    return std::pair(held, numbers(concat({flatten(tape.grad(start)),
                                           flatten(block.up.weight.grad()), block.norm.running_var,
                                           uniform({2}) + block.norm.num_batches_tracked})));
  };
  const auto [kept, want] = outcome(0);
  for (const int depth : {1, 2}) {
    const auto [held, got] = outcome(depth);
    CHECK_EQ(difference(got, want, 1e-5), "");
    CHECK(held < kept / 10);
  }
}

TEST_CASE("recompute loses no gradient silently") {
  const Parameter w(ones({2}));
  Tape tape;
  const Tensor outside = 2 * w;
  CHECK_REFUSED("must be one of the arguments",
                recompute([&](const Tensor& x) { return x * outside; }, w));
  CHECK_REFUSED("must be one of the arguments",
                recompute([&]() -> const Tensor& { return outside; }));
  const auto nested = [&](const Tensor& x) {
    return recompute([&](const Tensor& y) { return y * outside; }, x);
  };
  CHECK_REFUSED("must be one of the arguments", recompute(nested, w));
  const Tensor of_constant = recompute([&](const Tensor& x) { return x * w; }, full({2}, 3));
  const Tensor both_ways = recompute([&](const Tensor& x) { return x * w; }, w);
  tape.backward(sum(of_constant + both_ways + recompute([&]() -> const Tensor& { return w; })));
  CHECK_VALUES(w.grad(), {6, 6});
}

TEST_CASE("recompute refuses a function that has changed by the time of backward") {
  for (const ReplayMode mode : {ReplayMode::off, ReplayMode::on}) {
    const Parameter w(ones({2}));
    Tensor mask = ones({2});
    Tensor cached;
    double factor = 1;
    std::vector<float> host = {1, 2};
    Dropout drop(0.5);
    const auto function = [&](const Tensor& x) {
      if (!cached.defined()) cached = arange(2, {});
      return drop(x * mask * factor * from_values(host) + cached);
    };
    const auto error_after = [&](const std::function<void()>& change) {
      return error_of([&] {
        replay(
            [&] {
              cached = Tensor();
              Tape tape;
              const Tensor loss = sum(recompute(function, w));
              change();
              tape.backward(loss);
            },
            {.mode = mode})();
      });
    };
    const Tensor other = ones({2});
    const std::array<std::function<void()>, 5> changes = {
        [&] { mask.assign(zeros({})); }, [&] { mask = other; }, [&] { ++factor; },
        [&] { ++host[1]; }, [&] { set_mode(drop, Mode::test); }};
    const std::string without_change = error_after([] {});
    CHECK(w.has_grad());
    for (const auto& change : changes) {
      const std::string message = error_after(change);
      CHECK_NE(message, without_change);
      CHECK_MESSAGE(message.find("did not do the same again") != std::string::npos, message);
    }
  }
}
