// Bodies that change on the host from call to call: each call must still equal the plain loop's.

#include <latch>
#include <thread>

#include "checks.h"

namespace {

/// Checks a loop against the plain one. `make` gets the mode, and returns all that the loop saw.
void check_loop(const std::function<Numbers(ReplayMode)>& make) {
  const auto seen_in = [&](ReplayMode mode) {
    seed(1);
    return make(mode);
  };
  const Numbers replayed = seen_in(ReplayMode::on);
  CHECK_EQ(difference(replayed, seen_in(ReplayMode::off), 1e-5), "");
  CHECK_EQ(replayed, seen_in(ReplayMode::check));
}

double reversal_strength = 1;

/// It reads a global in backward, which nothing but running it can show.
struct Reversal {
  static constexpr LayerInfo info = {.name = "reversal"};
  void infer(Inference& c) const { c.output_like(c.input()); }
  void forward(Forward& c) const { c.set_output(0, c.input()); }
  void backward(Backward& c) const {
    static const Formula reversed = [](Value dy, Value strength) { return -strength * dy; };
    c.run(reversed, {c.output_grad(), reversal_strength}, {c.input_grad()});
  }
};

/// Its factor is no declared field.
struct Scaled : Elementwise<Scaled> {
  static constexpr LayerInfo info = {.name = "scaled"};
  const double* factor;
  std::array<Scalar, 1> numbers() const { return {*factor}; }
  static Value value(Value x, Value number) { return x * number; }
};

template <bool IsPure>
struct CountedCopy {
  static constexpr LayerInfo info = {.name = "counted_copy"};
  static constexpr bool is_pure = IsPure;
  static inline int forwards = 0;
  void infer(Inference& c) const { c.output_like(c.input()); }
  void forward(Forward& c) const {
    ++forwards;
    c.copy(c.input(), c.output());
  }
};

}  // namespace

TEST_CASE("the body runs once in each call, and its layers only until they are known") {
  const Linear net(2, 2);
  Adam adam({net.weight, net.bias});
  int runs = 0;
  auto step = replay([&](const Tensor& x) {
    ++runs;
    Tape tape;
    tape.backward(sum(tanh(net(x))));
    adam.step();
  });
  for (int n = 0; n < 20; ++n) step(normal({3, 2}));
  CHECK_EQ(runs, 20);
  CHECK_EQ(step.statistics().plans, 1);
  CHECK_EQ(step.statistics().recordings, 2);
}

TEST_CASE("a user's layer runs in each call, unless it says that it is pure") {
  const Tensor x = ones({2});
  auto step = replay([&] { return call(CountedCopy<false>(), {call(CountedCopy<true>(), {x})}); });
  CountedCopy<false>::forwards = CountedCopy<true>::forwards = 0;
  for (int n = 0; n < 9; ++n) CHECK_VALUES(step(), {1, 1});
  CHECK_EQ(CountedCopy<false>::forwards, 9);
  CHECK_EQ(CountedCopy<true>::forwards, 2);

  double factor = 2;
  auto scale = replay([&] { return call(Scaled{{}, &factor}, {x}); });
  for (int n = 0; n < 9; ++n) {
    factor = n < 8 ? 2 : 3;
    CHECK_VALUES(scale(), {factor, factor});
  }
  CHECK_EQ(scale.statistics().recordings, 3);

  const Parameter w(ones({}));
  auto reverse = replay([&] {
    Tape tape;
    tape.backward(call(Reversal(), {w * 2}));
  });
  for (int n = 0; n < 6; ++n) {
    reversal_strength = n < 4 ? 1 : n;
    reverse();
    CHECK_EQ(w.grad().item(), -2 * reversal_strength);
    w.clear_grad();
  }
}

TEST_CASE("numbers that change at every step cost one more plan") {
  check_loop([](ReplayMode mode) {
    Linear net(3, 3);
    Adam adam(net);
    auto step = replay(
        [&](const Tensor& x, double weight, int count) {
          adam.set_lr(0.01 * weight);
          Tape tape;
          const Tensor y = dropout(net(x), {.p = 0.1 + 0.01 * count});
          Tensor loss = mean(attention(y, y, y, {.scale = 1 + weight})) * count +
                        weight * sum(y * from_values({weight, 1., -weight}));
          tape.backward(loss);
          adam.step();
          return loss;
        },
        {.mode = mode});
    Numbers seen;
    for (int n = 0; n < 12; ++n) seen.push_back(step(normal({2, 3}), 0.07 * n, n).item());
    if (mode != ReplayMode::off) CHECK_EQ(step.statistics().plans, 2);
    return seen;
  });
}

TEST_CASE("offsets that change at every step cost few plans") {
  check_loop([](ReplayMode mode) {
    const Tensor data = normal({40, 4});
    const Tensor cache = zeros({12, 4});
    const Parameter places(normal({40, 4}));
    Sgd sgd({places}, {.lr = 0.1});
    auto step = replay(
        [&](int n) {
          Tape tape;
          const Tensor y = slice(data, {.start = n, .end = n + 3}) * select(places, 0, n);
          select(cache, 0, n % 12).assign(detach(select(tanh(y), 0, n % 3)));
          Tensor loss = sum(y * mean(cache, {.axis = 0}));
          tape.backward(loss);
          sgd.step();
          return loss;
        },
        {.mode = mode});
    Numbers seen;
    for (int n = 0; n < 30; ++n) seen.push_back(step(n).item());
    CHECK_LE(step.statistics().plans, 3);
    return seen;
  });
}

TEST_CASE("a slice of a data set needs neither a new plan nor a new backward pass") {
  const Tensor data = normal({50, 2});
  const Linear net(2, 1);
  auto step = replay([&](int n) {
    Tape tape;
    Tensor loss = sum(net(slice(data, {.start = n, .end = n + 4})));
    tape.backward(loss);
    net.weight.clear_grad();
    net.bias.clear_grad();
    return loss;
  });
  for (int n = 0; n < 9; ++n)
    CHECK_CLOSE(step(n), 1e-5, numbers(sum(net(slice(data, {.start = n, .end = n + 4})))));
  CHECK_EQ(step.statistics().plans, 1);
}

TEST_CASE("branches and lengths in rotation keep their plans") {
  enum class Way : std::uint8_t { up, down };
  auto step = replay([](Tensor x, int length, Way way, bool doubles) {
    for (int n = 0; n < length; ++n) x = way == Way::up ? x + 1 : x - 1;
    return doubles ? x * 2 : x;
  });
  const int lengths = tested_device().is_host() ? 150 : 3;
  for (int round = 0; round < 3; ++round) {
    for (int length = 1; length <= lengths; ++length) {
      const Way way = length % 2 == 0 ? Way::up : Way::down;
      CHECK_EQ(step(zeros({}), length, way, length % 3 == 0).item<int>(),
               (way == Way::up ? length : -length) * (length % 3 == 0 ? 2 : 1));
    }
  }
  CHECK_EQ(step.statistics().plans, lengths);

  auto tight = replay([](const Tensor& x) { return x * 2; }, {.max_bytes = 0});
  for (const std::int64_t size : {1, 2, 1, 1}) CHECK_EQ(sum(tight(ones({size}))).item(), 2 * size);
  CHECK_EQ(tight.statistics().plans, 3);
}

TEST_CASE("a rebound handle is seen in that very call, in either mode") {
  for (const ReplayMode mode : {ReplayMode::on, ReplayMode::skip_body}) {
    Linear net(2, 2);
    Linear other(2, 2);
    const Tensor table = normal({2, 2});
    Tensor row = select(table, 0, 0);
    auto owned = std::make_unique<Tensor>(ones({2}));
    const auto body = [&](const Tensor& x) { return net(x) - 2 * other(x) + row * *owned; };
    auto step = replay(body, {.mode = mode});
    const Linear old = net;
    const std::array<std::function<void()>, 5> changes = {
        [&] { std::swap(net, other); }, [&] { other = Linear(2, 2); },
        [&] { row = select(table, 0, 1); }, [&] { owned = std::make_unique<Tensor>(normal({2})); },
        [&] { net = old; }};
    for (const auto& change : changes) {
      for (int n = 0; n < 12; ++n) step(normal({1, 2}));
      change();
      const Tensor x = normal({1, 2});
      const Tensor replayed = step(x);
      CHECK_CLOSE(replayed, 1e-5, numbers(body(x)));
    }
    CHECK_EQ(step.statistics().plans, 1);
  }
}

TEST_CASE("skip_body skips, and its checks meet a change of any period") {
  int runs = 0;
  const Tensor kept = tensor_of({1, 2});
  auto add = replay([&](const Tensor& x) { return ++runs, std::pair(x + kept, x); },
                    {.mode = ReplayMode::skip_body});
  for (int n = 0; n < 200; ++n) {
    const Tensor x = n % 50 == 49 ? kept : tensor_of({1.0 * n, 0});
    const auto [y, same] = add(x);
    CHECK_EQ(same.address(), x.address());
    CHECK_EQ(numbers(y)[0], numbers(x)[0] + 1);
  }
  CHECK_LT(runs, 60);

  for (const int period : {2, 3, 4, 8, 32}) {
    int step = 0;
    auto periodic = replay([&] { return kept * (step > 40 && step % period == 0 ? 2 : 1); },
                           {.mode = ReplayMode::skip_body});
    CHECK_REFUSED("differs from its last run", [&] {
      for (; step < 200'000; ++step) periodic();
    }());
  }
}

TEST_CASE("a tensor that the body stores outside is a result") {
  check_loop([](ReplayMode mode) {
    Parameter w(tensor_of({1, 2}));
    Tensor total = zeros({});
    std::vector<Tensor> history;
    std::optional<Parameter> made;
    auto step = replay(
        [&](const Tensor& x) {
          const Tensor y = x * w;
          total = total + sum(y);
          history.push_back(select(y, 0, 1));
          if (history.size() == 4) made.emplace(y + 1);
          return w;
        },
        {.mode = mode});
    for (int n = 0; n < 6; ++n) step(normal({2}));
    Tape tape;
    const Tensor& later = made.value();  // NOLINT(bugprone-unchecked-optional-access)
    tape.backward(sum(later * w));
    CHECK_LE(step.statistics().plans, 2);
    return numbers(concat({stack(history), unsqueeze(total, 0), w.grad()}));
  });
}

TEST_CASE("a fault in the data leaves the parameters as the plain loop does") {
  if (!tested_device().is_host()) return;  // a device throws later, in either mode
  for (int place = 0; place < 3; ++place) {
    check_loop([&](ReplayMode mode) {
      const Parameter w(tensor_of({1, 2}));
      Sgd sgd({w}, {.lr = 0.1});
      auto step = replay(
          [&](const Tensor& index) {
            for (int here = 0; here < 3; ++here) {
              Tape tape;
              if (here < 2) tape.backward(sum(w * w));
              if (here == 2) sgd.step();
              if (here == place) index_select(ones({2}), 0, index);
            }
          },
          {.mode = mode});
      Numbers seen;
      for (const int index : {0, 9, 0, 0, 9, 9, 0}) {
        CHECK_EQ(
            error_of([&] { step(full({1}, index, {DType::i64})); }).find('9') != std::string::npos,
            index == 9);
        seen.insert(seen.end(), {sum(w).item(), w.has_grad() ? sum(w.grad()).item() : -1});
      }
      return seen;
    });
  }
}

TEST_CASE("a known backward pass still sees that what it needs was overwritten") {
  const Parameter w(tensor_of({1, 2}));
  const Tensor x = tensor_of({3, 4});
  auto step = replay([&](bool overwrites) {
    Tape tape;
    const Tensor loss = sum(w * x);
    (overwrites ? x : zeros({2})).assign(ones({}));
    tape.backward(loss);
    w.clear_grad();
  });
  for (int n = 0; n < 4; ++n) step(false);
  CHECK_REFUSED("overwritten", step(true));
  CHECK_VALUES(x, {3, 4});
}

TEST_CASE("threads that take turns share plans, and two at once are refused") {
  if (!tested_device().is_host()) return;
  std::latch inside(1);
  std::latch refused(1);
  auto step = replay([&](const Tensor& x, bool waits) {
    if (waits) inside.count_down(), refused.wait();
    return x * 2;
  });
  const auto doubled = [&](bool waits) {
    Runtime runtime({.threads = 1});
    const RuntimeScope scope(runtime);
    return step(ones({}), waits).item();
  };
  double theirs = 0;
  std::thread other([&] { theirs = doubled(true); });
  inside.wait();
  CHECK_REFUSED("another thread", doubled(false));
  refused.count_down();
  other.join();
  CHECK_EQ(theirs + doubled(false), 4);
  CHECK_EQ(step.statistics().plans, 1);
}

TEST_CASE("a body can play a tape that was opened outside it") {
  const Parameter w(ones({}));
  auto play = replay([](Tape* tape, const Tensor& loss) { tape->backward(loss); });
  for (int n = 0; n < 5; ++n) {
    Tape tape;
    const Tensor loss = n < 4 ? w * 2 : w * w * w;
    const PauseRecording pause;
    play(&tape, loss);
    CHECK_EQ(w.grad().item(), n < 4 ? 2 : 3);
    w.clear_grad();
  }
}
