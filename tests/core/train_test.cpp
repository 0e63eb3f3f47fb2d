#include <algorithm>
#include <cmath>

#include "checks.h"

namespace {

/// Three steps on w^2 from w = 1, in f64 and in f32.
template <class Kind, class Options>
void check_descent(const Options& options,
                   const std::function<double(double gradient, int step)>& update) {
  double want = 1;
  for (int step = 1; step <= 3; ++step)
    want -= options.lr * update((2 + options.weight_decay) * want, step);
  for (const auto& [dtype, tolerance] : {std::pair{DType::f64, 1e-14}, {DType::f32, 1e-6}}) {
    const Parameter w(ones({20}, {dtype}));
    const Parameter idle(ones({1}, {dtype}));
    Kind optimizer({w, idle, w}, options);
    for (int step = 0; step < 3; ++step) {
      Tape tape;
      tape.backward(sum(w * w));
      optimizer.step();
      CHECK_FALSE(w.has_grad());
    }
    CHECK_CLOSE(w, tolerance, Numbers(20, want));
    CHECK_VALUES(idle, {1});
  }
}

}  // namespace

TEST_CASE("optimizers follow their textbook rules") {
  check_descent<Sgd>(SgdOptions{.lr = 0.1, .weight_decay = 0.5}, [](double g, int) { return g; });
  check_descent<Sgd>(SgdOptions{.lr = 0.1, .momentum = 0.9},
                     [v = 0.0](double g, int) mutable { return v = 0.9 * v + g; });
  check_descent<Sgd>(SgdOptions{.lr = 0.01, .momentum = 0.9, .nesterov = true},
                     [v = 0.0](double g, int) mutable {
                       v = 0.9 * v + g;
                       return g + 0.9 * v;
                     });
  for (const double momentum : {0.0, 0.5}) {
    check_descent<Rmsprop>(RmspropOptions{.eps = 0.1, .weight_decay = 0.5, .momentum = momentum},
                           [=, square = 0.0, v = 0.0](double g, int) mutable {
                             square = 0.99 * square + 0.01 * g * g;
                             return v = momentum * v + g / (std::sqrt(square) + 0.1);
                           });
  }
  check_descent<Adam>(AdamOptions{.lr = 0.1, .eps = 0.1, .weight_decay = 0.5},
                      [m = 0.0, v = 0.0](double g, int step) mutable {
                        m = 0.9 * m + 0.1 * g;
                        v = 0.999 * v + 0.001 * g * g;
                        return m / (1 - std::pow(0.9, step)) /
                               (std::sqrt(v / (1 - std::pow(0.999, step))) + 0.1);
                      });
}

TEST_CASE("optimizers refuse bad settings") {
  const Parameter w(ones({1}));
  CHECK_REFUSED("lr must be", Adam({w}, {.lr = -1}));
  CHECK_REFUSED("beta2 must be", Adam({w}, {.beta2 = 1}));
  CHECK_REFUSED("needs a momentum", Sgd({w}, {.nesterov = true}));
  CHECK_REFUSED("no parameters", Sgd(std::vector<Parameter>()));
  CHECK_REFUSED("floating dtype", Parameter(arange(2)));
}

TEST_CASE("clipping") {
  const Parameter a(ones({1}));
  const Parameter b(ones({1}));
  const Parameter idle(ones({1}));
  Tape tape;
  tape.backward(3 * a - 4 * b);
  CHECK_VALUES(clip_grad_norm({a, b, idle, a}, 10), {5});
  CHECK_VALUES(a.grad(), {3});
  clip_grad_norm({a, b}, 1);
  CHECK_CLOSE(concat({a.grad(), b.grad()}), 1e-6, {0.6, -0.8});
  clip_grad_value({a, b, idle}, 0.25);
  CHECK_VALUES(concat({a.grad(), b.grad()}), {0.25, -0.25});
}

TEST_CASE("the one-cycle schedule") {
  const OneCycle schedule{.peak_lr = 2, .steps = 101, .warmup = 0.2, .start = 0.1, .end = 0};
  CHECK_EQ(difference({schedule(0), schedule(10), schedule(20), schedule(60), schedule(100),
                       schedule(999)},
                      {0.2, 1.1, 2, 1, 0, 0}, 1e-12),
           "");
  CHECK_REFUSED("steps must be", OneCycle{}(0));
}

TEST_CASE("each epoch of batches has every row once, with its label") {
  Batches batches({reshape(arange(20), {10, 2}), arange(10, {DType::u8})},
                  {.size = 4, .shuffle = true, .seed = 1});
  std::vector<Numbers> epochs(2);
  for (Numbers& seen : epochs) {
    for (const auto& [x, label] : batches) {
      CHECK_VALUES(select(x, 1, 0) / 2, numbers(label));
      std::ranges::copy(numbers(label), std::back_inserter(seen));
    }
    CHECK(std::ranges::is_permutation(seen, numbers(arange(10))));
  }
  CHECK(epochs[0] != epochs[1]);
  CHECK_VALUES(batches[2][1], {epochs[0][8], epochs[0][9]});
  CHECK_VALUES(batches[5][1], {epochs[1][8], epochs[1][9]});
}

TEST_CASE("batches without a shuffle, and bad ones") {
  Batches whole({arange(5)}, {.size = 2, .drop_last = true});
  CHECK_EQ(whole.size(), 2);
  CHECK_VALUES(whole[1][0], {2, 3});
  CHECK_EQ(Batches({arange(0)}).size(), 0);
  CHECK_REFUSED("equally many rows", Batches({arange(5), arange(4)}));
  CHECK_REFUSED("at least 1", Batches({arange(5)}, {.size = 0}));
}

TEST_CASE("a replayed body may make an optimizer of its own, but not steer or save one") {
  const Parameter w(ones({1}));
  Sgd outside({w});
  replay([&] { outside.set_lr(0.5); })();
  CHECK_EQ(outside.lr(), 0.5);
  CHECK_REFUSED("save outside", replay([&] { save("never-written", outside); })());
  auto adapted = replay([&] {
    const Parameter own(w.clone());
    Sgd inside({own}, {.lr = 0.25});
    inside.set_group({own}, {.lr_scale = 2});
    Tape tape;
    tape.backward(sum(own * 3));
    inside.step();
    return detach(own);
  });
  for (int n = 0; n < 3; ++n) CHECK_VALUES(adapted(), {-0.5});
}
