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

/// The weight after a step for each gradient, from 1.
template <class Kind, class Options>
double after_steps(const Options& options, DType dtype, const Numbers& gradients) {
  const Parameter w(ones({11}, {dtype}));
  Kind optimizer({w}, options);
  auto step = replay([&](const Tensor& gradient) {
    Tape tape;
    tape.backward({w * 1}, {gradient});
    optimizer.step();
  });
  for (const double gradient : gradients) step(full({11}, gradient, {dtype}));
  return numbers(w).back();
}

/// f64 holds the squares of all of f32's numbers, so it gives the right answers.
template <class Kind, class Options>
void check_like_f64(const Options& options, const Numbers& gradients) {
  CAPTURE(gradients[0]);
  CHECK_EQ(difference({after_steps<Kind>(options, DType::f32, gradients)},
                      {after_steps<Kind>(options, DType::f64, gradients)}, 1e-6),
           "");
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

TEST_CASE("gradients whose squares overflow give the steps that they should") {
  CHECK_EQ(
      difference({after_steps<Adam>(AdamOptions{}, DType::f32, {3e19, 1, 1})}, {0.997812}, 1e-6),
      "");
  for (const Numbers& gradients : std::vector<Numbers>{
           {3e19, 1, 1}, {1e20, -3e19, 1}, {1, -1e30, 1, 1}, {3e38, 3e38, -3e38, 0}, {0, 0, 1}}) {
    check_like_f64<Adam>(AdamOptions{.weight_decay = 0.1}, gradients);
    check_like_f64<AdamW>(AdamWOptions{}, gradients);
    check_like_f64<Rmsprop>(RmspropOptions{}, gradients);
    check_like_f64<Rmsprop>(RmspropOptions{.momentum = 0.9}, gradients);
  }
  check_like_f64<Adam>(AdamOptions{.beta1 = 0, .beta2 = 0}, {1e18, 1, -2});
  CHECK_EQ(
      difference({after_steps<Adam>(AdamOptions{}, DType::f64, {1e300, 1, 1})}, {0.997812}, 1e-6),
      "");
  CHECK_EQ(after_steps<Rmsprop>(RmspropOptions{.lr = 0.025}, DType::bf16, {1e38, 1}), 0.75);
  CHECK_EQ(after_steps<Adam>(AdamOptions{.lr = 0.25}, DType::f16, {65504, 65504}), 0.5);
  // A gradient that is not finite is a fault of the run, and must show.
  CHECK(std::isnan(after_steps<Adam>(AdamOptions{}, DType::f32, {inf})));
  CHECK(std::isnan(after_steps<Rmsprop>(RmspropOptions{}, DType::f32, {nan_value})));
}

TEST_CASE("a sum of gradients that is too large for f16 still gives its step") {
  const Parameter w(ones({1}, {DType::f16}));
  Sgd sgd({w}, {.lr = 0x1p-18});
  for (int n = 0; n < 4; ++n) {
    Tape tape;
    tape.backward(sum(w * 0x1p15));
  }
  sgd.step();
  CHECK_VALUES(w, {0.5});
}

TEST_CASE("an eps that rounds to 0 gives no NaN, and no leap where the square underflows") {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    CHECK_EQ(after_steps<Adam>(AdamOptions{.eps = 5e-324}, dtype, {0, 0}), 1);
    CHECK_EQ(after_steps<Rmsprop>(RmspropOptions{.eps = 5e-324}, dtype, {0, 0}), 1);
    for (const double tiny : {1e-18, 1e-22, 1e-30, 1e-200}) {
      CHECK_LT(1 - after_steps<Adam>(AdamOptions{.eps = 5e-324}, dtype, {tiny}), 2e-3);
      CHECK_LT(1 - after_steps<Rmsprop>(RmspropOptions{.eps = 5e-324}, dtype, {tiny}), 0.11);
    }
  }
}

TEST_CASE("optimizers pass over empty parameters, and keep an infinite weight") {
  const Parameter none(ones({0, 3}));
  const Parameter mask(tensor_of({-inf}));
  Sgd sgd({none, mask});
  Sgd with_momentum({none, mask}, {.momentum = 0.5});
  Rmsprop rmsprop({none, mask});
  Adam adam({none, mask});
  AdamW adamw({none, mask}, {.weight_decay = 0});
  for (Optimizer* optimizer :
       std::initializer_list<Optimizer*>{&sgd, &with_momentum, &rmsprop, &adam, &adamw}) {
    Tape tape;
    tape.backward(sum(none) + sum(exp(mask)));
    optimizer->step();
    CHECK_VALUES(mask, {-inf});
    CHECK_FALSE(none.has_grad());
  }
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
