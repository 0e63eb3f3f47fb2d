// Seeded random loops whose bodies change on the host, against the plain loop.

#include <random>

#include "checks.h"

namespace {

/// A training loop in which each of a random list of settings is redrawn every so many steps.
class RandomLoop {
 public:
  RandomLoop(unsigned number, std::int64_t batch, std::int64_t width)
      : number_(number),
        batch_(batch),
        online_(width, width),
        target_(width, width),
        norm_(width),
        places_(normal({8, width})),
        data_(normal({batch + 8, width})),
        cache_(zeros({4, width})),
        state_(zeros({batch, width})),
        sgd_({online_.weight, online_.bias, target_.weight, places_, norm_.weight},
             {.lr = 0.02, .momentum = 0.5}) {}

  Tensor body(const Tensor& x, int step) {
    step_ = step;
    settings_ = 0;
    std::mt19937 layout(number_);
    if (setting(6) == 0) std::swap(online_, target_);
    sgd_.set_lr(0.01 * (1 + setting(50) / 50.0));
    setting(4) == 0 ? places_.freeze() : places_.unfreeze();

    Tape tape;
    Tensor watched = detach(state_);
    tape.watch(watched);
    std::vector<Tensor> values = {x, tanh(online_(x + watched))};
    for (unsigned n = 2 + layout() % 6; n > 0; --n) {
      const Tensor a = values[values.size() - 1 - layout() % 2];
      const Tensor b = values[layout() % values.size()];
      values.push_back(operation(layout(), a, b));
    }
    Tensor loss =
        mean(values.back() * values[1]) + 0.02 * setting(50) * mean(values[1] * values[1]);
    tape.backward(loss);
    if (setting(3) > 0) {
      clip_grad_norm(sgd_, 0.5 + setting(2));
      sgd_.step();
    }
    if (setting(3) > 0) state_ = tanh(values.back() + tape.grad(watched));
    total_ = total_ + loss;
    return loss;
  }

  Numbers ending() const {
    Numbers all;
    for (const Tensor& x :
         std::initializer_list<Tensor>{online_.weight, target_.weight, places_, norm_.running_mean,
                                       cache_, state_, total_, uniform({2})})
      std::ranges::copy(numbers(x + 2), back_inserter(all));
    return all;
  }

 private:
  /// From 0 to below `count`. Some settings change at every step, and some never.
  int setting(int count) {
    constexpr std::array periods = {1, 3, 5, 7, 100, 100, 100, 100};
    std::mt19937 draws(number_ * 1000 + settings_++);
    const int period = periods.at(draws() % periods.size());
    draws.discard(step_ / period);
    return static_cast<int>(draws() % count);
  }

  Tensor operation(unsigned choice, const Tensor& a, const Tensor& b) {
    const int n = setting(8);
    switch (choice % 15) {
      case 0: return a * (0.25 * n) + b;
      case 1: return n % 2 == 0 ? tanh(a) : sigmoid(a + b);
      case 2: return a + select(places_, 0, n);
      case 3: return a * slice(data_, {.start = n, .end = n + batch_});
      case 4: return a + select(tanh(b), 0, n % batch_);
      case 5: return dropout(a + b, {.p = n / 16.0});
      case 6: return tanh(target_(a));
      case 7: return b + from_values(std::vector(a.size(1), 0.1F * static_cast<float>(n)));
      case 8: return repeated(a, n % 3);
      case 9: return cached(a, n % 4) + b;
      case 10: set_mode(norm_, n < 2 ? Mode::test : Mode::training); return norm_(a + b * b);
      case 11: return a + full({}, n) * 0.1 + (arange(a.size(1)) < n);
      case 12: return recompute([this, n](const Tensor& y) { return tanh(online_(y) * n); }, a);
      case 13: return a + inner_gradient(b, n);
      default: return shifted(a, n % 2);
    }
  }

  Tensor repeated(Tensor x, int times) const {
    for (int n = 0; n < times; ++n) x = tanh(online_(x));
    return x;
  }

  Tensor cached(const Tensor& x, int place) const {
    select(cache_, 0, place).assign(mean(detach(x), {.axis = 0}));
    return x + select(cache_, 0, 1) * 1 + mean(cache_, {.axis = 0});
  }

  static Tensor inner_gradient(const Tensor& x, int factor) {
    Tape tape;
    Tensor input = detach(x);
    tape.watch(input);
    tape.backward(sum(sin(input * (0.1 * factor))));
    return tape.grad(input);
  }

  /// Writes through a view that overlaps another at some offsets and not at others.
  static Tensor shifted(const Tensor& x, int start) {
    const Tensor y = detach(x) * 0.5;
    select(y, 1, start).assign(select(y, 1, 2) + 1);
    return x + unsqueeze(select(y, 1, 0), 1) + y;
  }

  unsigned number_;
  std::int64_t batch_;
  Linear online_;
  Linear target_;
  BatchNorm norm_;
  Parameter places_;
  Tensor data_;
  Tensor cache_;
  Tensor state_;
  Tensor total_ = zeros({});
  Sgd sgd_;
  int step_ = 0;
  unsigned settings_ = 0;
};

/// With `restarts`, each step has a `Replay` of its own, as if the run were resumed there.
Numbers run_random_loop(unsigned number, ReplayMode mode, bool restarts) {
  const auto [batch, width] = number % 6 == 5 ? std::pair(64, 96) : std::pair(5, 6);
  Runtime runtime(
      {.device = tested_device(), .seed = number, .threads = 1 + static_cast<int>(number % 2)});
  const RuntimeScope scope(runtime);
  RandomLoop loop(number, batch, width);
  const auto make = [&] {
    return replay([&](const Tensor& x, int step) { return loop.body(x, step); }, {.mode = mode});
  };
  auto step = make();
  Numbers seen;
  for (int n = 0; n < 16; ++n) {
    if (restarts) step = make();
    seen.push_back(2 + step(normal({batch, width}), n).item());
  }
  std::ranges::copy(loop.ending(), back_inserter(seen));
  return seen;
}

void check_random_loop(unsigned number) {
  CAPTURE(number);
  const Numbers replayed = run_random_loop(number, ReplayMode::on, false);
  CHECK_EQ(difference(replayed, run_random_loop(number, ReplayMode::off, false), 2e-4), "");
  CHECK_EQ(difference(replayed, run_random_loop(number, ReplayMode::on, true), 0), "");
}

}  // namespace

TEST_CASE("random loops that change on the host equal the plain loop, and resume exactly" * heavy) {
  const unsigned end = tested_device().is_host() ? 120 : 2;
  for (unsigned number = 0; number < end; ++number) check_random_loop(number);
}
