#include <thread>

#include "checks.h"

namespace {

struct ThrowsInBackward {
  static constexpr LayerInfo info = {.name = "throws_in_backward"};
  void infer(Inference& c) const { c.output_like(c.input()); }
  void forward(Forward& c) const { c.copy(c.input(), c.output()); }
  void backward(Backward& /*c*/) const { fail("as promised"); }
};

std::int64_t bytes_in_use() { return Runtime::current().memory().in_use; }

}  // namespace

TEST_CASE("gradients accumulate over tapes and over tied copies") {
  const Parameter w(tensor_of({2}));
  const Parameter tied = w;  // NOLINT(performance-unnecessary-copy-initialization)
  CHECK_FALSE(w.has_grad());
  CHECK_REFUSED("no gradient", w.grad());
  for (int n = 0; n < 2; ++n) {
    Tape tape;
    tape.backward(w * tied + w);
  }
  CHECK_VALUES(tied.grad(), {10});
  w.clear_grad();
  CHECK_FALSE(tied.has_grad());
}

TEST_CASE("parameters never share a gradient or their initial values") {
  const Tensor initial = ones({3});
  const Parameter a(initial);
  const Parameter b(initial);
  const Tensor seed_gradient = ones({3});
  Tape tape;
  tape.backward({a + b}, {seed_gradient});
  a.grad().assign(zeros({}));
  a.assign(zeros({}));
  CHECK_VALUES(b.grad(), {1, 1, 1});
  CHECK_VALUES(seed_gradient, {1, 1, 1});
  CHECK_VALUES(initial, {1, 1, 1});
}

TEST_CASE("the result of an earlier tape is a constant") {
  const Parameter w(tensor_of({3}));
  Tensor state = ones({1});
  for (const double want : {1, 3}) {
    Tape tape;
    state = state * w;
    tape.backward(state);
    CHECK_VALUES(w.grad(), {want});
    w.clear_grad();
  }
}

TEST_CASE("tapes nest and pause, and set the mode") {
  const Parameter w(tensor_of({3}));
  CHECK(current_mode() == Mode::test);
  Tape outer;
  const Tensor y = w * w;
  {
    Tape inner;
    CHECK_REFUSED("not on this tape", inner.backward(y));
    inner.backward(y * w);
    CHECK_VALUES(w.grad(), {9});
    w.clear_grad();
  }
  Tensor constant;
  {
    const PauseRecording pause;
    CHECK(current_mode() == Mode::training);
    const ModeScope test(Mode::test);
    CHECK(current_mode() == Mode::test);
    constant = w * 2;
  }
  outer.backward(y * constant + detach(w));
  CHECK_VALUES(w.grad(), {36});
}

TEST_CASE("mistakes with a tape are refused") {
  Tensor x = ones({2});
  Tensor whole = arange(2);
  Tape tape;
  CHECK_REFUSED("not on this tape", tape.backward(sum(x)));
  CHECK_REFUSED("does not watch", tape.grad(x));
  CHECK_REFUSED("floating", tape.watch(whole));
  tape.watch(x);
  CHECK_REFUSED("no backward pass", tape.grad(x));
  CHECK_REFUSED("one element", tape.backward(x * 2));
  CHECK_REFUSED("a gradient of [3]", tape.backward({x}, {ones({3})}));
  const Tensor loss = sum(x);
  tape.backward(loss);
  CHECK_REFUSED("played already", tape.backward(loss));
}

TEST_CASE("a watched intermediate keeps its gradient, and an unused tensor gets zeros") {
  Tensor x = tensor_of({-1, 2});
  Tensor unused = ones({1});
  Tape tape;
  tape.watch(x);
  tape.watch(unused);
  Tensor y = relu(x);
  tape.watch(y);
  tape.backward(sum(y * 3));
  CHECK_VALUES(tape.grad(y), {3, 3});
  CHECK_VALUES(tape.grad(x), {0, 3});
  CHECK_VALUES(tape.grad(unused), {0});
}

TEST_CASE("backward refuses a value that has changed, if it needs it") {
  const Parameter w(ones({2}));
  const Tensor x = ones({2});
  {
    Tape tape;
    const Tensor loss = sum(w * x);
    select(x, 0, 1).assign(zeros({}));
    CHECK_REFUSED("mul: backward needs rhs, which was overwritten", tape.backward(loss));
  }
  Tape tape;
  const Tensor loss = sum(w + x);
  x.assign(zeros({}));
  tape.backward(loss);
  CHECK_VALUES(w.grad(), {1, 1});
}

TEST_CASE("a backward pass that throws changes no gradient") {
  const Parameter w(ones({1}));
  const Parameter fresh(ones({1}));
  {
    Tape tape;
    tape.backward(w * 5);
  }
  Tape tape;
  CHECK_REFUSED("throws_in_backward: as promised",
                tape.backward(call(ThrowsInBackward{}, {w}) * w * fresh));
  CHECK_VALUES(w.grad(), {5});
  CHECK_FALSE(fresh.has_grad());
}

TEST_CASE("a refused call leaves the tape usable, and nodes without a gradient do not run") {
  const Parameter w(tensor_of({-1}));
  Tape tape;
  CHECK_REFUSED("must be positive", sum_to_one_norm(w));
  call(ThrowsInBackward{}, {w});
  tape.backward(w * 2);
  CHECK_VALUES(w.grad(), {2});
}

TEST_CASE("only what backward needs stays alive, and only until it has run") {
  constexpr std::int64_t megabyte = 1 << 20;
  const Parameter w(ones({megabyte / 4}));
  const auto held = [start = bytes_in_use()] { return (bytes_in_use() - start) / megabyte; };
  Tape tape;
  const Tensor linear_part = sum(-(w + 1) * 2);
  CHECK_EQ(held(), 0);
  const Tensor loss = linear_part + sum(tanh(w + 1));
  CHECK_EQ(held(), 1);
  tape.backward(loss);
  w.clear_grad();
  CHECK_EQ(held(), 0);
}

TEST_CASE("a frozen parameter is a constant") {
  const Parameter w(ones({1}));
  const Parameter frozen(ones({1}));
  frozen.freeze();
  Tape tape;
  tape.backward(w * frozen);
  CHECK(w.has_grad());
  CHECK_FALSE(frozen.has_grad());
}

TEST_CASE("an input is overwritten only if it was moved in, has one owner and is not kept") {
  const auto is_reused = [](const auto& function, Tensor x) {
    const void* address = x.address();
    return function(std::move(x)).address() == address;
  };
  const auto rectify = [](Tensor x) { return relu(std::move(x)); };
  const auto shifted = [](Tensor x) { return shift_relu(std::move(x)); };
  const Tensor shared = ones({2, 2});
  CHECK(is_reused(rectify, ones({2, 2})));
  CHECK(is_reused(shifted, ones({2, 2})));
  CHECK_FALSE(is_reused(rectify, shared));
  CHECK_FALSE(is_reused(rectify, broadcast_to(ones({1}), {4})));
  CHECK_NE((shared + 1).address(), shared.address());

  const Parameter w(shared);
  const Tape tape;
  CHECK(is_reused(rectify, w + 1));
  CHECK_FALSE(is_reused(shifted, w + 1));
}

TEST_CASE("a chain of in-place layers needs one buffer for its gradient") {
  constexpr std::int64_t megabyte = 1 << 20;
  const Parameter w(ones({megabyte / 4}));
  Tape tape;
  const Tensor loss = sum(-(-(-(w * 2))));
  Runtime::current().reset_peak_memory();
  const std::int64_t before = bytes_in_use();
  tape.backward(loss);
  CHECK_EQ((Runtime::current().memory().peak - before) / megabyte, 1);
}

TEST_CASE("threads share weights, each on a tape of its own") {
  const Parameter w(ones({100}));
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int n = 0; n < 50; ++n) {
        Tape tape;
        tape.backward(sum(w * w));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK_VALUES(w.grad(), Numbers(100, 400));
}

TEST_CASE("scopes may end in any order") {
  const Parameter w(ones({1}));
  Runtime other;
  auto tape = std::make_unique<Tape>();
  auto scope = std::make_unique<RuntimeScope>(Runtime::current());
  auto mode = std::make_unique<ModeScope>(Mode::test);
  tape = std::make_unique<Tape>();
  scope = std::make_unique<RuntimeScope>(other);
  mode = std::make_unique<ModeScope>(Mode::training);
  CHECK_EQ(&Runtime::current(), &other);
  tape->backward(w * 2);
  tape.reset();
  scope.reset();
  mode.reset();
  CHECK(current_mode() == Mode::test);
  CHECK_NE(&Runtime::current(), &other);
  CHECK_VALUES(w * w.grad(), {2});
}

TEST_CASE("what is not recorded refuses to lose a gradient") {
  const Parameter w(ones({2}));
  Tape tape;
  Tensor y = w * 2;
  CHECK_REFUSED("clone: the open tape follows", y.clone());
  CHECK_REFUSED("assign: the open tape follows", zeros({2}).assign(y));
  CHECK_REFUSED("assign: the open tape follows", select(y, 0, 0).assign(zeros({})));
  CHECK_REFUSED("Batches: the open tape follows", Batches({y})[0]);
  CHECK_VALUES(detach(y).clone(), {2, 2});
  {
    Tape inner;
    CHECK_REFUSED("another open tape follows", inner.watch(y));
  }
  tape.backward(sum(y));
  CHECK_VALUES(w.grad(), {2, 2});
}

TEST_CASE("a tape that has been played no longer sets training mode, but an outer one does") {
  const Parameter w(ones({}));
  Tape outer;
  const Tensor loss = w * 2;
  {
    Tape inner;
    inner.backward(w * 3);
    CHECK(current_mode() == Mode::training);
  }
  CHECK(current_mode() == Mode::training);
  outer.backward(loss);
  CHECK(current_mode() == Mode::test);
  {
    const Tape later;
    CHECK(current_mode() == Mode::training);
  }
  CHECK(current_mode() == Mode::test);
}
