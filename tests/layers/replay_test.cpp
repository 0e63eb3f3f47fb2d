#include <cstdlib>

#include "checks.h"
#include "core/folder.h"

namespace {

struct Small {
  Linear hidden{4, 6};
  BatchNorm norm{6};
  Dropout drop{0.3};
  Linear out{6, 3};

  Tensor operator()(const Tensor& x) const { return out(drop(tanh(norm(hidden(x))))); }
  void visit(Visitor& v) {
    v("hidden", hidden);
    v("norm", norm);
    v("drop", drop);
    v("out", out);
  }
};

/// A model with its optimizer, and the steps that a user might replay.
struct Trainer {
  explicit Trainer(ReplayMode mode)
      : accumulate(replay([this](const Tensor& x, const Tensor& y) { return gradients(x, y); },
                          {.mode = mode})),
        learn(replay(
            [this](const Tensor& x, const Tensor& y) {
              const Tensor loss = gradients(x, y);
              const Tensor norm = clip_grad_norm(net, 0.5);
              sgd.step();
              return std::pair(loss, norm);
            },
            {.mode = mode})),
        predict(replay([this](const Tensor& x) { return net(x); }, {.mode = mode})) {}

  Tensor gradients(const Tensor& x, const Tensor& y) const {
    Tape tape;
    Tensor loss = cross_entropy(net(x), y);
    tape.backward(loss);
    return loss;
  }
  void visit(Visitor& v) {
    v("net", net);
    v("sgd", sgd);
  }

  Small net;
  Sgd sgd{net, {.lr = 0.1, .momentum = 0.5}};
  Replay<Tensor(const Tensor&, const Tensor&)> accumulate;
  Replay<std::pair<Tensor, Tensor>(const Tensor&, const Tensor&)> learn;
  Replay<Tensor(const Tensor&)> predict;
};

/// Everything seen on a seeded walk through what users do between steps.
Numbers seen_in_training(ReplayMode mode, int walk) {
  seed(walk);
  const Folder folder;
  Trainer trainer(mode);
  save(folder.file, state_of(trainer));
  const OneCycle schedule{.peak_lr = 0.2, .steps = 40};
  Numbers seen;
  const auto see = [&](const Tensor& x) { std::ranges::copy(numbers(x), back_inserter(seen)); };
  int step = 0;
  for (const std::int64_t choice : random_integers({40}, 0, 14).to_vector<std::int64_t>()) {
    const std::int64_t rows = 5 + 2 * (choice % 2);
    const Tensor x = normal({rows, 4});
    const Tensor y = random_integers({rows}, 0, 3);
    trainer.sgd.set_lr(schedule(step++));
    if (choice == 0) trainer.net.hidden.weight.freeze();
    if (choice == 1) trainer.net.hidden.weight.unfreeze();
    if (choice == 2) set_mode(trainer.net, Mode::test);
    if (choice == 3) set_mode(trainer.net, std::nullopt);
    if (choice == 4) save(folder.file, state_of(trainer));
    if (choice == 5) load(folder.file, state_of(trainer));
    if (choice == 6 || choice == 7) see(trainer.accumulate(x, y));
    if (choice == 8) see(trainer.gradients(x, y));
    if (choice == 9) see(trainer.predict(x));
    if (choice == 10) {
      const ModeScope training(Mode::training);
      see(trainer.predict(x));
    }
    const auto [loss, norm] = trainer.learn(x, y);
    see(loss);
    see(norm);
  }
  for (const auto& [name, tensor] : state_of(trainer)) see(tensor);
  see(uniform({4}));
  return seen;
}

}  // namespace

TEST_CASE("replay follows shapes, schedules, freezing, modes, held gradients and loading") {
  for (const int walk : {1, 2, 3}) {
    CAPTURE(walk);
    const Numbers eager = seen_in_training(ReplayMode::off, walk);
    const Numbers replayed = seen_in_training(ReplayMode::on, walk);
    CHECK_EQ(difference(replayed, eager, 1e-4), "");
    CHECK_EQ(seen_in_training(ReplayMode::check, walk), replayed);
    CHECK_EQ(seen_in_training(ReplayMode::skip_body, walk), replayed);
  }
}

TEST_CASE("replay draws the very numbers that eager mode does") {
  const auto draws = [](ReplayMode mode) {
    seed(7);
    auto draw = replay(
        [] {
          static_cast<void>(uniform({5}));  // unused, and still drawn
          return std::array{uniform({9}), random_integers({3}, 0, 1000)};
        },
        {.mode = mode});
    std::vector<Numbers> all;
    for (int n = 0; n < 3; ++n) {
      for (const Tensor& x : draw()) all.push_back(numbers(x));
    }
    return all;
  };
  CHECK_EQ(draws(ReplayMode::on), draws(ReplayMode::off));
}

TEST_CASE("a plan serves arguments of one layout, and its results belong to the caller") {
  auto twice = replay([](const Tensor& x) { return x * 2; });
  const Tensor data = tensor_of({1, 2, 3, 4}, {2, 2});
  const Tensor first = twice(select(data, 0, 0));
  const Tensor second = twice(select(data, 0, 1));
  CHECK_EQ(twice.statistics().plans, 1);
  CHECK_VALUES(twice(select(data, 1, 1)), {4, 8});
  CHECK_VALUES(twice(cast(first, DType::f64)), {4, 8});
  CHECK_EQ(twice.statistics().plans, 3);
  CHECK_VALUES(first, {2, 4});
  CHECK_VALUES(second, {6, 8});
}

TEST_CASE("replay takes and returns vectors, undefined tensors and its own arguments") {
  auto step = replay([](const std::vector<Tensor>& xs, const Tensor& bias) {
    std::vector<Tensor> ys;
    ys.reserve(xs.size());
    for (const Tensor& x : xs) ys.push_back(bias.defined() ? x + bias : x);
    return std::tuple(ys, Tensor(), from_values({5.0F, 6.0F}));
  });
  const Tensor x = tensor_of({1, 2});
  for (int n = 0; n < 3; ++n) {
    const auto [ys, none, constant] = step({x, x * 2, x}, x);
    REQUIRE_EQ(ys.size(), 3);
    CHECK_VALUES(ys[1], {3, 6});
    CHECK_FALSE(none.defined());
    CHECK_VALUES(constant, {5, 6});
    constant.assign(x);
    CHECK_EQ(std::get<0>(step({x}, {}))[0].address(), x.address());
  }
}

TEST_CASE("a plan is right when an argument shares memory with what the body writes") {
  const Tensor kept = tensor_of({1, 2});
  auto step = replay([&](const Tensor& a, const Tensor& b) {
    a.assign(a + 1);
    kept.assign(kept * 2);
    return b * 10;
  });
  const Tensor x = tensor_of({5, 6});
  for (int n = 0; n < 3; ++n) {
    CHECK_VALUES(step(x, tensor_of({7, 8})), {70, 80});
    const Tensor same = step(x, x);
    CHECK_VALUES(same, numbers(x * 10));
    const Tensor captured = step(x, kept);
    CHECK_VALUES(captured, numbers(kept * 10));
  }
  CHECK_VALUES(x, {14, 15});
}

TEST_CASE("a parameter that is an argument gets its gradient") {
  auto step = replay([](const Tensor& w) {
    Tape tape;
    tape.backward(sum(w * w));
  });
  const Parameter a(tensor_of({1, 2}));
  const Parameter b(tensor_of({3, 4}));
  for (const Parameter& w : {a, b, a, a}) step(w);
  CHECK_VALUES(a.grad(), {6, 12});
  CHECK_VALUES(b.grad(), {6, 8});
}

TEST_CASE("a plan advances the versions of the tensors that it writes") {
  Parameter w(tensor_of({1, 2}));
  auto shrink = replay([&] { w.assign(view::of(w) / 2); });
  for (int n = 0; n < 3; ++n) shrink();
  Tape tape;
  const Tensor loss = sum(w * w);
  {
    const PauseRecording pause;
    const ModeScope test(Mode::test);
    for (int n = 0; n < 2; ++n) shrink();
  }
  CHECK_REFUSED("overwritten", tape.backward(loss));
}

TEST_CASE("replay carries a recurrent state") {
  const auto cell = [](const Tensor& gates, const LstmState& state) {
    return lstm_cell(gates, state.cell + state.hidden);
  };
  auto step = replay(cell);
  const Tensor gates = normal({2, 8});
  const LstmState start{ones({2, 2}), zeros({2, 2})};
  const LstmState end = step(gates, step(gates, start));
  CHECK_CLOSE(end.hidden, 1e-5, numbers(cell(gates, cell(gates, start)).hidden));
}

TEST_CASE("loading an optimizer's settings and regrouping reach a plan") {
  const Folder folder;
  const Parameter w(ones({1}));
  Sgd decaying({w}, {.lr = 1, .weight_decay = 0.5});
  save(folder.file, decaying);
  Sgd sgd({w}, {.lr = 1});
  auto step = replay([&] {
    Tape tape;
    tape.backward(sum(w * 0));
    sgd.step();
  });
  for (int n = 0; n < 3; ++n) step();
  load(folder.file, sgd);
  step();
  CHECK_VALUES(w, {0.5});
  sgd.set_group({w}, {.lr_scale = 0.5});
  step();
  CHECK_VALUES(w, {0.375});
}

TEST_CASE("what a plan cannot repeat is refused, and changes nothing") {
  const Parameter w(tensor_of({1, 2}));
  const auto refusal = [&](const std::function<void(const Tensor&)>& rest) {
    const std::string message = error_of([&] {
      replay([&] {
        Tape tape;
        const Tensor loss = sum(w * w);
        tape.backward(loss);
        w.assign(zeros({}));
        rest(loss);
      })();
    });
    CHECK_FALSE(w.has_grad());
    CHECK_VALUES(w, {1, 2});
    return message;
  };
  const auto says = [](const std::string& message, const char* words) {
    CHECK_MESSAGE(message.find(words) != std::string::npos, message);
  };
  says(refusal([](const Tensor& loss) { loss.item(); }), "on the host");
  says(refusal([](const Tensor& loss) { loss.address(); }), "has no memory");
  Tensor escaped;
  const auto escape_and_throw = [&](const Tensor& loss) {
    escaped = loss;
    fail("the body's own");
  };
  CHECK_EQ(refusal(escape_and_throw), "the body's own");
  CHECK_REFUSED("the replayed call that was to compute it failed", escaped.item());
  CHECK_REFUSED("the replayed call that was to compute it failed",
                replay([&] { return -escaped; })());
  says(refusal([](const Tensor& loss) { error_of([&] { loss.item(); }); }), "on the host");
  says(refusal([](const Tensor& loss) { error_of([&] { loss.address(); }); }), "has no memory");
  says(refusal([&](const Tensor&) { error_of([&] { save("never-written", {{"w", w}}); }); }),
       "save outside");
  std::optional<Tape> open;
  CHECK_REFUSED("must be played or closed", replay([&] { open.emplace(); })());
  open.reset();
  Runtime other;
  says(refusal([&](const Tensor&) { other.random().uniform({1}); }), "one runtime");
  if (tested_device().is_host()) {
    says(refusal([&](const Tensor&) {
           std::array local = {1.0F, 2.0F};
           w.assign(borrow(std::span(local), {2}));
         }),
         "borrows memory");
    std::array memory = {1.0F, 2.0F, 3.0F};
    const Tensor front = borrow(std::span(memory).first(2), {2});
    CHECK_REFUSED("changes borrowed memory", replay([&] {
                    Tensor y = front * 2;
                    memory[0] = 5;
                    return y + front;
                  })());
    CHECK_REFUSED("overlaps another", replay([&](const Tensor& x) { front.assign(x + 1); })(
                                          borrow(std::span(memory).last(2), {2})));
  }
  CHECK_REFUSED("max_plans", replay([] {}, {.max_plans = 0}));
}

TEST_CASE("a fault in the data reads as in eager mode, and stops the update") {
  for (const std::int64_t rows : {4, 4096}) {
    const Parameter w(ones({rows, 64}));
    Sgd sgd({w}, {.lr = 1});
    const auto body = [&](const Tensor& x) {
      Tape tape;
      tape.backward(sum(sum_to_one_norm(exp(w) * x)));
      sgd.step();
    };
    const Tensor x = ones({rows, 64});
    select(x, 0, rows - 1).assign(zeros({}));
    const std::string eager = error_of([&] { body(x); });
    CHECK_NE(eager.find("must be positive"), std::string::npos);
    sgd.clear_grads();
    Runtime& runtime = Runtime::current();
    const int threads = runtime.threads();
    runtime.set_threads(2);
    CHECK_EQ(error_of([&] { replay(body)(x); }), eager);
    runtime.set_threads(threads);
    CHECK_EQ(sum(w != 1).item(), 0);
  }
}

TEST_CASE("the body runs as it is under a tape, a check or another replay") {
  const Parameter w(tensor_of({1, 2}));
  auto square = replay([&] { return sum(w * w); });
  {
    Tape tape;
    tape.backward(square());
  }
  CHECK_VALUES(w.grad(), {2, 4});
  {
    const FiniteCheck check;
    CHECK_VALUES(square(), {5});
  }
  CHECK_VALUES(replay([&] { return square() + 1; })(), {6});
  CHECK_EQ(square.statistics().runs, 0);
}

TEST_CASE("SPOOL_REPLAY overrides the mode") {
  const auto runs_with = [](const char* value) {
    setenv("SPOOL_REPLAY", value, 1);
    const std::unique_ptr<const char, int (*)(const char*)> unset("SPOOL_REPLAY", unsetenv);
    auto step = replay([] { return ones({}); });
    step();
    return step.statistics().runs;
  };
  CHECK_EQ(runs_with("off"), 0);
  CHECK_EQ(runs_with("check"), 1);
  CHECK_EQ(runs_with("skip_body"), 1);
  CHECK_REFUSED("on, check or off, not 'no'", runs_with("no"));
}

TEST_CASE("the cache of plans is bounded, and a plan allocates only its results") {
  auto step = replay([](const Tensor& x) { return sum(exp(x) * x); }, {.max_plans = 2});
  for (const std::int64_t size : {2, 3, 2, 4, 2, 3}) step(ones({size}));
  CHECK_EQ(step.statistics().plans, 4);
  auto total = replay([](const Tensor& x) { return sum(x); }, {.max_plans = 1});
  for (const std::int64_t size : {2, 3, 2}) CHECK_EQ(total(ones({size})).item<int>(), size);

  const Tensor x = ones({100'000});
  for (int n = 0; n < 2; ++n) step(x);
  Runtime& runtime = Runtime::current();
  runtime.reset_peak_memory();
  const std::int64_t before = runtime.memory().in_use;
  step(x);
  CHECK_LT(runtime.memory().peak - before, 10'000);
}
