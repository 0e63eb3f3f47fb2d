// What grad, jvp, vmap and their relatives promise, beyond what the table checks for each layer.

#include <cmath>
#include <numbers>
#include <thread>

#include "checks.h"

namespace {

using Function = std::function<Tensor(const Tensor&)>;

Tensor doubles(const Numbers& values) {
  return tensor_of(values, {std::ssize(values)}, DType::f64);
}

struct TwoLayers {
  Tensor operator()(const Tensor& x) const { return second(tanh(first(x))); }
  void visit(Visitor& v) {
    v("first", first);
    v("second", second);
  }
  Linear first{3, 4, {.dtype = DType::f64}};
  Linear second{4, 2, {.dtype = DType::f64}};
};

/// The derivative of an element-wise function, in each of three ways.
Function derived(const Function& f, int way) {
  return [f, way](const Tensor& x) {
    if (way == 0) return grad([&](const Tensor& point) { return sum(f(point)); }, x);
    if (way == 1) return jvp(f, x, ones(x.shape(), f64)).second;
    return reshape(vmap([&](const Tensor& one) { return grad(f, one); })(flatten(x, 0)), x.shape());
  };
}

/// Rounds down, and passes the gradient on as if it had not.
struct StraightThrough : Elementwise<StraightThrough> {
  static constexpr LayerInfo info = {.name = "straight_through"};
  static Value value(Value x) { return floor(x); }
  static Value gradient(Value dy, Value /*y*/, Value /*x*/) { return dy; }
};

struct GradientReversal {
  static constexpr LayerInfo info = {.name = "reversal"};
  static void infer(Inference& c) { c.output_like(c.input()); }
  static void forward(Forward& c) { c.set_output(0, c.input()); }
  static void backward(Backward& c) { c.pass(0, -c.output_grad()); }
};

/// x^3, whose backward pass reads a stash that the forward pass has built up in place.
struct Cube {
  static constexpr LayerInfo info = {.name = "cube"};
  static const Formula& product() {
    static const Formula formula = [](Value a, Value b) { return a * b; };
    return formula;
  }
  static void infer(Inference& c) { c.output_like(c.input()); }
  static void forward(Forward& c) {
    const Tensor slope = c.stash(c.input().shape(), c.input().dtype());
    c.run(product(), {c.input(), c.input()}, {slope});
    c.run(product(), {slope, c.input()}, {c.output()});
    c.run(product(), {slope, 3}, {slope});
  }
  static void backward(Backward& c) {
    c.run(product(), {c.output_grad(), c.stashed()}, {c.input_grad()});
  }
};

struct ClipsItsGradient : Elementwise<ClipsItsGradient> {
  static constexpr LayerInfo info = {.name = "clips"};
  static Value value(Value x) { return x; }
  static Value gradient(Value dy, Value /*y*/, Value /*x*/) { return minimum(dy, 1); }
};

struct Peeks {
  static constexpr LayerInfo info = {.name = "peeks"};
  bool takes_address;
  static void infer(Inference& c) { c.output_like(c.input()); }
  void forward(Forward& c) const {
    takes_address ? static_cast<void>(c.input().address()) : static_cast<void>(numbers(c.input()));
    c.copy(c.input(), c.output());
  }
  static void backward(Backward& c) { c.pass(0, c.output_grad()); }
};

}  // namespace

TEST_CASE("derivatives nest in every order") {
  const Tensor x = doubles({0, 0.5, -1});
  const Function f = [](const Tensor& t) { return exp(2 * t) + pow(t, 4); };
  const Numbers third = {8, 8 * std::numbers::e + 12, 8 * std::exp(-2) - 24};
  for (int ways = 0; ways < 27; ++ways) {
    INFO(ways);
    CHECK_CLOSE(derived(derived(derived(f, ways % 3), ways / 3 % 3), ways / 9)(x), 1e-12, third);
  }
  Function sine = [](const Tensor& t) { return sin(t); };
  for (int order = 0; order < 6; ++order) sine = derived(sine, order % 2);
  CHECK_CLOSE(sine(x), 1e-12, numbers(-sin(x)));
}

TEST_CASE("an inner derivative is not confused with an outer one") {
  const Tensor one = ones({}, f64);
  const auto outer = [&](const Tensor& x) {
    return x * grad([&](const Tensor& y) { return x + y; }, x);
  };
  CHECK_VALUES(grad(outer, one), {1});
  CHECK_VALUES(jvp(outer, one, one).second, {1});
  CHECK_VALUES(grad([&](const Tensor& x) { return x * one * detach(x); }, one), {1});
}

TEST_CASE("jacobian and hessian have the result's shape, and then the argument's") {
  const Tensor x = doubles({1, 2});
  const Tensor wide = jacobian([](const Tensor& t) { return stack({t * t, 3 * t}); }, x);
  CHECK_EQ(wide.shape(), Shape{2, 2, 2});
  CHECK_VALUES(wide, {2, 0, 0, 4, 3, 0, 0, 3});
  const Tensor matrix = normal({9, 2}, 0, 1, f64);
  CHECK_VALUES(jacobian([&](const Tensor& t) { return matmul(matrix, t); }, x), numbers(matrix));
  const auto f = [](const Tensor& t) { return select(t, 0, 0) * sum(t * t); };
  CHECK_VALUES(hessian(f, x), {6, 4, 4, 2});
  CHECK_VALUES(hvp(f, x, doubles({1, -1})), {2, 2});
  CHECK_VALUES(hessian([](const Tensor& t) { return sum(t); }, x), {0, 0, 0, 0});
  CHECK_EQ(jacobian([](const Tensor& t) { return t * 2; }, zeros({0})).shape(), Shape{0, 0});
}

TEST_CASE("second derivatives are right where a gradient is 0, and where logits tie") {
  const Tensor zero = zeros({1}, f64);
  CHECK_VALUES(hessian([](const Tensor& x) { return sum(pow(log(1 + x), 2)); }, zero), {2});
  CHECK_VALUES(hessian([](const Tensor& x) { return sum(pow(x / (1 + x), 2)); }, zero), {2});
  const auto loss = [](const Tensor& x) { return cross_entropy(x, zeros({1}, {DType::i64})); };
  CHECK_CLOSE(hessian(loss, zeros({1, 2}, f64)), 1e-14, {0.25, -0.25, -0.25, 0.25});
  const auto guarded = [](const Tensor& x) { return sum(where(x > 0, sqrt(x), x * x)); };
  CHECK_VALUES(hessian(guarded, doubles({0, -1})), {2, 0, 0, 2});
  const Function piecewise = [](const Tensor& x) { return where(x > 0, sqrt(x), x * x * x); };
  for (int ways = 0; ways < 27; ++ways) {
    const Function second = derived(derived(piecewise, ways % 3), ways / 3 % 3);
    CHECK_VALUES(second(doubles({0, -1, 4})), {0, -6, -1.0 / 32});
    CHECK_VALUES(derived(second, ways / 9)(doubles({0, -1, 4})), {6, 6, 3.0 / 256});
  }
}

TEST_CASE("arguments may be several, or trees, or modules") {
  const Tensor a = doubles({2});
  const Tensor b = doubles({3});
  const auto f = [](const Tensor& x, const Tensor& y) { return sum(x * x * y); };
  const auto [value, da, db] = value_and_grad(f, a, b);
  CHECK_VALUES(stack({value, sum(da), sum(db)}), {12, 12, 4});
  CHECK_VALUES(std::get<1>(grad(f, a, a)), {4});
  CHECK_VALUES(jvp(f, std::tuple(a, b), std::tuple(b, a)).second, {44});
  CHECK_VALUES(std::get<1>(vjp(f, std::tuple(a, b), full({}, 2, f64)).second), {8});
  const auto with_extra = [](const Tensor& x) { return std::pair(sum(x * x), x + 1); };
  CHECK_VALUES(std::get<0>(value_and_grad(with_extra, a)).second, {3});

  TwoLayers net;
  net.second.bias.freeze();
  const Tensor x = normal({5, 3}, 0, 1, f64);
  const TensorMap captured = grad([&] { return sum(net(x)); }, net);
  const TensorMap plain =
      grad([&](const TensorMap& w) { return sum(with_weights(net, w)(x)); }, weights_of(net));
  CHECK_EQ(captured.size(), 3);
  CHECK(!net.first.weight.has_grad());
  Tape tape;
  tape.backward(sum(net(x)));
  for (const TensorMap& gradients : {captured, plain})
    CHECK_CLOSE(gradients.at("first.weight"), 1e-14, numbers(net.first.weight.grad()));
  CHECK_EQ(jacobian([&](TwoLayers& given) { return given(x); }, net).at("first.bias").shape(),
           Shape{5, 2, 4});
  CHECK_REFUSED("no parameter 'third'", with_weights(net, {{"third", x}}));
  CHECK_REFUSED("'first.bias' must be [4]", with_weights(net, {{"first.bias", x}}));
}

TEST_CASE("a tape reaches the weights through transforms, and through what they store" * heavy) {
  TwoLayers net;
  const Tensor x = normal({2, 3}, 0, 1, f64);
  const auto loss = [&] {
    const Tensor scale = sin(net.second.bias);
    Tensor stored;
    const auto f = [&](const Tensor& point) { return sum(stored = net(point) * scale); };
    const Tensor g = grad(f, x);
    const Tensor curvature = vmap([&](const Tensor& row) {
      return hessian([&](const Tensor& point) { return sum(net(point)); }, row);
    })(x);
    const Tensor again =
        recompute([&](const Tensor& t) { return jvp(net, t, t).second; }, x * sum(scale));
    const TensorMap inner = grad([&] { return sum(recompute(net, x) * scale); }, net);
    return sum(g * g) + sum(stored * stored) + sum(curvature) + sum(again) +
           sum(sin(inner.at("first.weight")));
  };
  const std::vector<Tensor> weights = {net.first.weight, net.second.weight, net.second.bias};
  for (const Differentiation method : {Differentiation::reverse, Differentiation::forward}) {
    const GradcheckReport report = gradcheck(loss, weights, {.method = method});
    CHECK_MESSAGE(report.passed, to_string(report));
  }

  const auto body = [&] {
    Tape tape;
    tape.backward(loss() * 2);
    Tensor gradient = net.first.weight.grad();
    for (const auto& [name, parameter] : Parameters(net)) parameter.clear_grad();
    return gradient;
  };
  auto replayed = replay(body);
  for (int run = 0; run < 4; ++run) CHECK_CLOSE(replayed(), 1e-12, numbers(body()));
  CHECK_EQ(replayed.statistics().plans, 1);
}

TEST_CASE("a layer's own backward is its derivative, in both modes and at any depth") {
  const Tensor x = doubles({1.5, -0.5});
  const Function rounded = [](const Tensor& t) { return pow(call(StraightThrough{}, {t}), 2); };
  const Function reversed = [](const Tensor& t) {
    return call(GradientReversal{}, {t}) * exp(t * 0) * t;
  };
  const Function cube = [](const Tensor& t) { return call(Cube{}, {t}); };
  for (int ways = 0; ways < 9; ++ways) {
    INFO(ways);
    const auto second = [&](const Function& f) { return derived(derived(f, ways % 3), ways / 3); };
    CHECK_VALUES(derived(rounded, ways % 3)(x), {2, -2});
    CHECK_VALUES(second(rounded)(x), {2, 2});
    CHECK_VALUES(derived(reversed, ways % 3)(x), {0, 0});
    CHECK_VALUES(second(reversed)(x), {-2, -2});
    CHECK_VALUES(second(cube)(x), {9, -3});
    CHECK_VALUES(derived(second(cube), ways % 2)(x), {6, 6});
  }
  CHECK_VALUES(derived([](const Tensor& t) { return relu(t); }, 1)(doubles({0})), {0});
}

TEST_CASE("what a transform cannot follow is refused") {
  const Tensor x = doubles({1, 2});
  for (const bool takes_address : {false, true}) {
    const Function peeks = [=](const Tensor& t) { return call(Peeks{takes_address}, {t}); };
    CHECK_REFUSED("only what a layer asks of the backend", derived(peeks, 0)(x));
    CHECK_REFUSED("stands for each sample", vmap(peeks)(x));
  }
  const Function clips = [](const Tensor& t) { return 3 * call(ClipsItsGradient{}, {t}); };
  CHECK_VALUES(derived(clips, 0)(x), {1, 1});
  CHECK_REFUSED("linear in the gradient", derived(clips, 1)(x));

  const Function same = [](const Tensor& t) { return t; };
  CHECK_REFUSED("grad: the function must return one real number", grad(same, x));
  CHECK_REFUSED("only floating tensors", grad(same, arange(1)));
  CHECK_REFUSED("jvp: v must be [2]", jvp(same, x, doubles({1})));
  CHECK_REFUSED("vjp: dy must be [2]", vjp(same, x, doubles({1})));
  CHECK_REFUSED("2 samples", vmap(std::plus())(x, doubles({1})));
  CHECK_REFUSED("at least one tensor", vmap(same, {.in_axes = {std::nullopt}})(x));
  CHECK_REFUSED("in_axes has 2 entries", vmap(same, {.in_axes = {0, 0}})(x));
  CHECK_REFUSED("index 2 is out of range", numbers(vmap([](const Tensor& row, const Tensor& index) {
                  return index_select(row, 0, index);
                })(stack({x, x}), reshape(2 - arange(2), {2, 1}))));

  Tensor escaped;
  vmap([&](const Tensor& t) { return escaped = t * 2; })(x);
  CHECK_REFUSED("cannot leave the mapped function", numbers(escaped));
  CHECK_REFUSED("cannot leave the mapped function", replay([&] { return escaped + 1; })());
  const Tensor shared = zeros({}, f64);
  CHECK_REFUSED("which they all share", vmap([&](const Tensor& t) {
                  shared.assign(t);
                  return t;
                })(x));

  Tensor watched = x;
  Tape outer;
  Tape inner;
  inner.watch(watched);
  inner.backward(sum(watched * watched));
  CHECK_REFUSED("grad(f, x)", outer.backward(sum(inner.grad(watched))));
}

TEST_CASE("the function runs once, may read values, and keeps the mode") {
  int calls = 0;
  const auto newton = [&](const Tensor& a) {
    ++calls;
    CHECK(current_mode() == Mode::test);
    Tensor root = a;
    while (std::abs((root * root - a).item()) > 1e-14) root = (root + a / root) / 2;
    return root;
  };
  CHECK_CLOSE(hessian(newton, full({}, 4, f64)), 1e-9, {-1.0 / 32});
  CHECK_EQ(calls, 1);

  const auto paused = [](const Tensor& x) {
    Tensor constant;
    {
      const PauseRecording pause;
      constant = reshape(x, {}) * reshape(x, {});
    }
    return x * constant;
  };
  CHECK_VALUES(grad(paused, doubles({3})), {9});
}

TEST_CASE("random layers draw once, and for each sample apart") {
  const ModeScope training(Mode::training);
  const Tensor x = ones({4, 64}, f64);
  const Function drop = [](const Tensor& t) { return dropout(t); };
  const auto [y, dy] = jvp(drop, x, x);
  CHECK_VALUES(dy, numbers(y));
  const auto [kept, gradient] = vmap([&](const Tensor& row) { return vjp(drop, row, row); })(x);
  CHECK_VALUES(gradient, numbers(kept));
  CHECK(numbers(select(kept, 0, 0)) != numbers(select(kept, 0, 1)));
  const Tensor noise = vmap([](const Tensor& /*row*/) { return normal({3}); })(x);
  CHECK(numbers(select(noise, 0, 2)) != numbers(select(noise, 0, 3)));
}

TEST_CASE("running statistics move once") {
  const ModeScope training(Mode::training);
  const Tensor x = tensor_of({0, 2, 4, 10}, {2, 2, 1}, DType::f64);
  const BatchNorm norm(1, {.momentum = 0.5, .dtype = DType::f64});
  hessian([&](const Tensor& t) { return sum(exp(norm(t))); }, select(x, 0, 0));
  CHECK_VALUES(norm.running_mean, {0.5});
  vmap(norm)(x);
  CHECK_VALUES(norm.running_mean, {2.25});
  CHECK_VALUES(norm.num_batches_tracked, {2});
  const auto twice = [&](const Tensor& t) {
    norm(t);
    norm(t * 2);
    return sum(t * norm.running_mean);
  };
  CHECK_VALUES(grad(twice, select(x, 0, 0)), {1.8125, 1.8125});

  const Linear before(1, 1, {.dtype = DType::f64});
  Tape tape;
  tape.backward(sum(vmap([&](const Tensor& t) { return norm(norm(before(t))); })(x)));
  CHECK_VALUES(norm.bias.grad(), {4});
}

TEST_CASE("vmap takes any axes, nests, and gives a shared weight one gradient") {
  const Tensor x = reshape(arange(6, f64), {2, 3});
  const Function total = [](const Tensor& t) { return sum(t); };
  CHECK_VALUES(vmap(total, {.in_axes = {1}})(x), {3, 5, 7});
  CHECK_EQ(vmap([](const Tensor& t) { return t; }, {.out_axis = -1})(x).shape(), Shape{3, 2});
  CHECK_EQ(vmap(total)(zeros({0, 3})).shape(), Shape{0});
  CHECK_VALUES(vmap([](const Tensor& t, int n) { return sum(t) * n; })(x, 2), {6, 24});
  const auto dot = [](const Tensor& a, const Tensor& b) { return matmul(a, b); };
  const auto pairs =
      vmap(vmap(dot, {.in_axes = {std::nullopt, 0}}), {.in_axes = {0, std::nullopt}});
  CHECK_VALUES(pairs(x, x), {5, 14, 14, 50});
  CHECK_VALUES(grad([&](const Tensor& t) { return sum(pairs(t, t)); }, x), {6, 10, 14, 6, 10, 14});

  const Linear wide(64, 64);
  const Tensor rows = normal({256, 64});
  Runtime::current().reset_peak_memory();
  const std::int64_t before = Runtime::current().memory().in_use;
  Tape tape;
  tape.backward(sum(vmap(wide)(rows)));
  CHECK(Runtime::current().memory().peak - before < 256 * 64 * 64);
  CHECK_VALUES(wide.bias.grad(), Numbers(64, 256));
}

TEST_CASE("structs are taken apart, and modules may be captured beside other arguments" * heavy) {
  const Lstm lstm(2, 3);
  const Tensor x = normal({4, 1, 2});
  const Lstm::Result still = jvp([&](const Tensor& t) { return lstm(t); }, x, x * 0).second;
  CHECK_VALUES(still.state.cell, {0, 0, 0});
  CHECK_EQ(vmap([&](const Tensor& t) { return lstm(t); })(stack({x, x})).output.shape(),
           Shape{2, 4, 1, 3});

  const Linear net(2, 1);
  const auto [by_weights, by_x] = grad([&](const Tensor& t) { return sum(net(t)); }, net, x);
  CHECK_VALUES(by_weights.at("bias"), {4});
  CHECK_VALUES(by_x[0], numbers(net.weight));
  CHECK_EQ(grad([&] { return sum(net(x)); }, Parameters{net.bias}).size(), 1);
  CHECK_VALUES(vmap([n = 0](const Tensor& t) mutable { return t * ++n; })(ones({1})), {1});
  CHECK_REFUSED("would be lost", grad([&] { return sum(net.bias.clone()); }, net));
  CHECK_REFUSED("dy has no tensor for 'a'",
                vjp([](const Tensor& t) { return TensorMap{{"a", t}}; }, x, TensorMap{{"b", x}}));

  Numbers on_a_new_thread;
  std::thread([&] { on_a_new_thread = numbers(vmap(std::negate())(x)); }).join();
  CHECK(on_a_new_thread == numbers(-x));
}

TEST_CASE("a tape stays right when the function throws, or its view is detached") {
  const Parameter w(doubles({1, 2}));
  Tape tape;
  Tensor stored;
  const auto fails = [&](const Tensor& t) {
    stored = sum(w * w);
    tape.backward(stored);
    return t;
  };
  CHECK_REFUSED("within a function that it is recording", vmap(fails)(doubles({0})));
  const Tensor constant = detach(vmap([](const Tensor& t) { return t; })(w));
  const Tensor product = vmap([&](const Tensor& t) { return t * sum(constant); })(w);
  tape.backward(stored + sum(product));
  CHECK_VALUES(w.grad(), {5, 7});
}

TEST_CASE("loops of transforms, and writes by index, take memory in proportion" * heavy) {
  const auto peak_of = [](const std::function<void()>& work) {
    Runtime::current().reset_peak_memory();
    const std::int64_t before = Runtime::current().memory().in_use;
    work();
    return Runtime::current().memory().peak - before;
  };
  constexpr std::int64_t rows = 200;
  const Parameter z(normal({rows, 64}, 0, 1, f64));
  const std::int64_t limit = 50 * z.count() * 8;
  CHECK_LT(peak_of([&] {
             Tape tape;
             Tensor q = zeros({64}, f64);
             for (std::int64_t n = 0; n < rows; ++n)
               q = q + grad([&](const Tensor& t) { return sum(t * z[n]); }, q);
             tape.backward(sum(q));
           }),
           limit);
  CHECK_VALUES(z.grad(), Numbers(z.count(), 1));

  // Each row is written twice in one call, and then the first row is overwritten by a constant.
  const auto filled = [&](const Tensor& x) {
    const Tensor cache = zeros(x.shape(), f64);
    for (std::int64_t n = 0; n < rows; ++n)
      index_assign(cache, 0, full({2}, n, {DType::i64}), stack({x[n] * 5, x[n]}));
    index_assign(cache, 0, arange(1), ones({1, 64}, f64));
    return sum(cache * cache);
  };
  Tensor curvature;
  CHECK_LT(peak_of([&] { curvature = hvp(filled, z, ones(z.shape(), f64)); }), limit);
  CHECK_VALUES(sum(curvature, {.axis = 0}), Numbers(64, 2 * (rows - 1)));
}

TEST_CASE("L-BFGS is at home at any scale, and keeps nothing for frozen weights" * heavy) {
  const Parameter frozen(zeros({1000}));
  frozen.freeze();
  for (const double scale : {1e-8, 1e12}) {
    const Parameter x(from_values({1e8F, -3e7F}));
    Lbfgs lbfgs({frozen, x}, {.tolerance_grad = 0, .tolerance_change = 0});
    lbfgs.step([&] {
      Tape tape;
      Tensor loss = scale * sum(x * x * from_values({1.0F, 100.0F}));
      tape.backward(loss);
      return loss;
    });
    CHECK_LT(norm(x).item(), 1);
    CHECK_EQ(state_of(lbfgs).at("changes").size(1), 2);
  }
}

TEST_CASE("L-BFGS finds the floor of Rosenbrock's valley, also replayed and when resumed" * heavy) {
  const auto minimize = [](bool is_resumed) {
    const Parameter x(doubles({-1.2, 1, -1.2, 1}));
    auto evaluate = replay([&] {
      Tape tape;
      const Tensor head = slice(x, {.end = -1});
      Tensor loss = sum(100 * pow(slice(x, {.start = 1}) - head * head, 2) + pow(1 - head, 2));
      tape.backward(loss);
      return loss;
    });
    const LbfgsOptions options = {.max_iterations = 10, .history_size = 6, .tolerance_change = 0};
    std::optional<Lbfgs> lbfgs(std::in_place, Parameters{x}, options);
    double before = inf;
    for (int step = 0; step < 8; ++step) {
      const double loss = lbfgs->step(evaluate);
      CHECK(loss <= before);
      before = loss;
      if (!is_resumed) continue;
      Lbfgs fresh({x}, options);
      for (const auto& [name, state] : state_of(fresh)) state.assign(state_of(*lbfgs).at(name));
      lbfgs = fresh;
    }
    return numbers(x);
  };
  CHECK_EQ(difference(minimize(false), {1, 1, 1, 1}, 1e-7), "");
  CHECK(minimize(true) == minimize(false));
}

TEST_CASE("L-BFGS steps back from a loss that is not finite, and refuses to start at one") {
  const Parameter x(doubles({0.9}));
  const auto evaluate = [&] {
    Tape tape;
    Tensor loss = sum(20 * x - log(x));
    tape.backward(loss);
    return loss;
  };
  Lbfgs lbfgs({x});
  lbfgs.step(evaluate);
  CHECK_CLOSE(x, 1e-4, {0.05});
  CHECK_REFUSED("must call backward", lbfgs.step([&] { return sum(x); }));
  x.assign(doubles({-1}));
  CHECK_REFUSED("must be finite at the start", lbfgs.step(evaluate));
}
