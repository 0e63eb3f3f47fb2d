// Seeded random formulas on random layouts, replayed against the interpreter.

#include <hwy/targets.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "checks.h"
#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/large_formula.h"
#include "spool/backends/cpu/range.h"
#include "spool/backends/cpu/replay/machine_code.h"

namespace {

class Draws {
 public:
  explicit Draws(unsigned seed) : engine_(seed) {}
  int below(std::size_t count) { return static_cast<int>(engine_() % count); }
  template <class Items>
  auto one_of(const Items& items) {
    return items[below(items.size())];
  }

 private:
  std::mt19937 engine_;
};

/// Only small whole numbers are compared, so rounding cannot change which way a choice goes.
Values random_outputs(Draws& draws, const Values& inputs, bool has_rows) {
  Values whole = inputs;
  Values smooth = {to_real(inputs[0])};
  for (int n = draws.below(30); n >= 0; --n) {
    const Value a = draws.one_of(whole);
    const Value b = draws.one_of(whole);
    const Value x = draws.one_of(smooth);
    const Value y = draws.one_of(smooth);
    const Value input = to_real(draws.one_of(inputs));
    switch (draws.below(has_rows ? 22 : 16)) {
      case 0: whole.push_back(to_real(a) + b); break;
      case 1: whole.push_back(input * inputs[1] - a); break;
      case 2: whole.push_back(maximum(to_real(a), b)); break;
      case 3: whole.push_back(minimum(-to_real(a), abs(input))); break;
      case 4: whole.push_back(select(input < b, to_real(a), 2)); break;
      case 5: whole.push_back((input <= a && !(input == b)) || is_nan(a)); break;
      case 6: whole.push_back(floor(a / 2)); break;
      case 7: smooth.push_back(tanh(x + a)); break;
      case 8: smooth.push_back(sigmoid(x * y)); break;
      case 9: smooth.push_back(x - y * input / 4); break;
      case 10: smooth.push_back(log(1 + sqrt(x * x + 1)) + y); break;
      case 11: smooth.push_back(select(a, x, softplus(y))); break;
      case 12: smooth.push_back(sin(x) * cos(input * 3e5)); break;
      case 13: smooth.push_back(erf(x) + erfc(y)); break;
      case 14: smooth.push_back(pow(1 + abs(tanh(x)), tanh(y)) + pow(input, inputs[4])); break;
      case 15: smooth.push_back(x + input * 0.3); break;
      case 16: whole.push_back(max(to_real(a))); break;
      case 17: whole.push_back(min(to_real(a))); break;
      case 18: whole.push_back(index_in_row() == inputs[2]); break;
      case 19: smooth.push_back(mean(x * y)); break;
      case 20: smooth.push_back(exp(tanh(x)) / mean(exp(tanh(x)))); break;
      default: smooth.push_back(x + index_in_row() / row_size());
    }
  }
  const Value exact = to_real(draws.one_of(whole));
  return {smooth.back() + whole.back(), draws.one_of(smooth),
          draws.below(2) == 0 ? exact > 0 : exact / 3,
          has_rows ? mean(tanh(smooth.back())) : draws.one_of(smooth)};
}

/// Small whole numbers with the axes in any order, and sometimes gaps, or an axis backwards.
Tensor random_tensor(Draws& draws, const Shape& shape, DType dtype) {
  Tensor x = view::strided(zeros({4 * shape.count()}, {dtype}), shape, contiguous_strides(shape));
  const int kind = draws.below(8);
  if (kind < 2) {
    Strides order = shape;
    for (int axis = 0; axis < shape.rank(); ++axis) order[axis] = 1 + draws.below(9);
    x = view::strided(x, shape, dense_strides(shape, order));
  }
  if (kind == 2 || kind == 3) {
    const int axis = draws.below(shape.rank());
    const Shape wide = shape.with(axis, 2 * shape[axis]);
    const Tensor all = view::strided(x, wide, contiguous_strides(wide));
    x = kind == 2 ? view::slice(all, axis, 1, shape[axis], 1 + draws.below(2))
                  : view::slice(all, axis, shape[axis], shape[axis], -1);
  }
  x.assign(random_integers(shape, dtype == DType::u8 ? 0 : -2, 4));
  if (is_floating(dtype) && draws.below(12) == 0)
    view::strided(x, {}, {}).assign(full({}, nan_value));
  return x;
}

/// A random formula with random operands.
class RandomCall {
 public:
  explicit RandomCall(unsigned number) : draws_(number) {
    seed(number);
    constexpr std::array sizes = {1, 2, 3, 5, 7, 8, 9, 13, 16, 20, 33, 70};
    for (int rank = 1 + draws_.below(3); rank > 0; --rank) shape_.push_back(draws_.one_of(sizes));
    along_ = draws_.below(shape_.rank());
    if (draws_.below(4) == 0) along_ = Axes::range(draws_.below(shape_.rank()), shape_.rank());

    constexpr std::array dtypes = {DType::f32, DType::f32, DType::f32, DType::f32,     DType::bf16,
                                   DType::f16, DType::i32, DType::i64, DType::boolean, DType::u8};
    in_[0] = random_tensor(draws_, shape_, DType::f32);
    for (Tensor& input : std::span(in_).subspan(1)) {
      input = random_tensor(draws_, collapse(shape_, draws_.below(8) & draws_.below(8)),
                            draws_.one_of(dtypes));
    }
    summed_ = has_rows_ ? along_.resolve(shape_) : draws_.below(8);
    out_[0] = draws_.below(3) == 0 ? in_[0] : random_tensor(draws_, shape_, DType::f32);
    out_[1] = draws_.below(5) == 0 ? out_[0] : random_tensor(draws_, shape_, DType::f32);
    out_[2] = random_tensor(draws_, shape_,
                            draws_.one_of(std::array{DType::boolean, DType::bf16, DType::f16}));
    out_[3] = random_tensor(draws_, collapse(shape_, summed_), DType::f32);
    for (const int n : {1, 3}) requests_[n] = static_cast<Request>(draws_.below(3));
  }

  void run_whole(ReplayMode mode) const { run_part(0, {0, shape_[0]}, mode); }

  /// Replayed, and cut at random along an axis that no sum runs over.
  void run_in_parts() {
    const int axis = draws_.below(shape_.rank());
    if (has_axis(summed_, axis)) return run_whole(ReplayMode::on);
    for (std::int64_t start = 0, end = 0; start < shape_[axis]; start = end) {
      end = std::min<std::int64_t>(start + draws_.one_of(std::array{1, 1, 2, 7, 17, 40}),
                                   shape_[axis]);
      run_part(axis, {start, end}, ReplayMode::on);
    }
  }

  /// All the memory of the outputs, gaps included.
  Numbers memory() const {
    Numbers all;
    for (const Tensor& output : out_) {
      Tensor whole = view::strided(output, {4 * output.count()}, {1});
      detail::fields(whole).offset = 0;
      std::ranges::copy(numbers(whole), back_inserter(all));
    }
    return all;
  }

 private:
  void run_part(int axis, detail::cpu::Range range, ReplayMode mode) const {
    const auto part = [&](const Tensor& x) {
      return x.size(axis) == 1 ? x : view::slice(x, axis, range.begin, range.size(), 1);
    };
    std::array<Destination, 4> targets;
    std::array<Tensor, 4> parts;
    for (int n = 0; n < 4; ++n) targets[n] = {parts[n] = part(out_[n]), requests_[n]};
    const auto body = [&] {
      run(Runtime::current().backend(), formula_,
          {part(in_[0]), part(in_[1]), part(in_[2]), part(in_[3]), 2.0}, targets,
          {.along = along_});
    };
    replay(body, {.mode = mode})();
  }

  Draws draws_;
  bool has_rows_ = draws_.below(3) > 0;
  Formula formula_ = [this](Value a, Value b, Value c, Value d, Value e) {
    return random_outputs(draws_, {a, b, c, d, e}, has_rows_);
  };
  Shape shape_;
  Axes along_;
  AxisMask summed_ = 0;
  std::array<Tensor, 4> in_;
  std::array<Tensor, 4> out_;
  std::array<Request, 4> requests_ = {Request::write, Request::write, Request::write,
                                      Request::write};
};

/// Runs `check` on one thread with the processor's widest vectors, and again without AVX-512.
void at_each_width(const std::function<void()>& check) {
  const std::int64_t all = hwy::SupportedTargets();
  const std::int64_t narrow = all & ~(HWY_AVX2 - 1);
  for (const std::int64_t targets : {all, narrow}) {
    CAPTURE(targets);
    hwy::SetSupportedTargetsForTest(targets);
    Runtime runtime({.device = tested_device(), .threads = 1});
    const RuntimeScope scope(runtime);
    check();
    if (all == narrow || !tested_device().is_host()) break;
  }
  hwy::SetSupportedTargetsForTest(0);
}

std::int64_t interpreted_so_far() {
  return dynamic_cast<const detail::cpu::CpuBackend&>(Runtime::current().backend())
      .interpreted_formulas();
}

bool has_machine_code() {
  return tested_device().is_host() && detail::cpu::MachineCode::is_in_this_build &&
         (hwy::SupportedTargets() & HWY_AVX2) != 0;
}

/// How many formulas the interpreter runs in one call of `body`, once that has a plan.
std::int64_t interpreted_by(const std::function<void()>& body) {
  auto replayed = replay(body);
  for (int n = 0; n < 3; ++n) replayed();
  const std::int64_t before = interpreted_so_far();
  replayed();
  return interpreted_so_far() - before;
}

}  // namespace

TEST_CASE("random formulas give the same replayed" * heavy) {
  const unsigned count = tested_device().is_host() ? 1500 : 50;  // a device compiles each
  at_each_width([&] {
    for (unsigned number = 0; number < count; ++number) {
      CAPTURE(number);
      const RandomCall replayed(number);
      const RandomCall eager(number);
      replayed.run_whole(ReplayMode::on);
      eager.run_whole(ReplayMode::off);
      CHECK_EQ(difference(replayed.memory(), eager.memory(), 1e-4), "");
    }
  });
}

TEST_CASE("machine code gives the same bits wherever a call is cut") {
  if (!has_machine_code()) return;
  at_each_width([] {
    int compiled = 0;
    for (unsigned number = 0; number < 1000; ++number) {
      CAPTURE(number);
      const RandomCall whole(number);
      const std::int64_t before = interpreted_so_far();
      whole.run_whole(ReplayMode::on);
      if (interpreted_so_far() > before) continue;
      ++compiled;
      RandomCall parts(number);
      parts.run_in_parts();
      CHECK_EQ(difference(parts.memory(), whole.memory(), 0), "");
    }
    CHECK_GT(compiled, 800);
  });
}

TEST_CASE("a replayed formula may have more operands and values than there are registers") {
  at_each_width([] {
    const Tensor x = normal({18, 3, 45});
    // So large an angle has the kernel call the standard library, while all those values are held.
    const Tensor angle = where(normal({3, 45}) > 1, 1e9, normal({3, 45}));
    const auto body = [&] {
      std::vector<Tensor> terms;
      for (int n = 0; n < x.size(0); ++n) {
        terms.push_back(tanh(select(x, 0, n)));
        terms.push_back(terms.back() * 0.75);
      }
      Tensor y = sin(angle + 0 * terms.back());
      for (const Tensor& term : terms) y = y / 2 + term;
      for (const Tensor& term : terms) y = y * term + term;
      return softmax(y);
    };
    CHECK_CLOSE(replay(body)(), 1e-5, numbers(body()));
  });
}

TEST_CASE("machine code reaches elements that lie gigabytes apart") {
  if (!has_machine_code() || HWY_IS_ASAN + HWY_IS_TSAN > 0) return;
  constexpr std::int64_t gap = 300'000'000;
  const Tensor x =
      view::strided(empty({2 * gap + 40}), {3, 40}, {gap, 1});  // most is never touched
  x.assign(normal({3, 40}));
  at_each_width([&] {
    for (const int axis : {0, 1}) {
      const auto body = [&] { return tanh(axis == 0 ? x : slice(x, {.axis = 1, .end = 1})); };
      CHECK_CLOSE(replay(body)(), 1e-6, numbers(body()));
      CHECK_EQ(interpreted_by(body), 0);
    }
  });
}

TEST_CASE("machine code sums long columns in blocks, however many there are") {
  if (!has_machine_code()) return;
  const Formula formula = [](Value x) {
    return Values{sum((x - mean(x)) * (x - mean(x))), max(x)};
  };
  at_each_width([&] {
    // The gap between the two summed axes keeps them from being merged. Larger calls than these go
    // to the interpreter's threads.
    for (const Shape& shape : {Shape{1, 513, 70}, {1, 7'500, 20}, {50, 30, 33}, {3, 300, 16}}) {
      CAPTURE(shape);
      const Tensor x = slice(uniform(shape.with(1, shape[1] + 1)), {.axis = 1, .start = 1});
      const auto statistics = [&](const Tensor& columns) {
        const Tensor y = empty({2, 1, 1, columns.size(2)}, {columns.dtype()});
        run(Runtime::current().backend(), formula, {columns}, {select(y, 0, 0), select(y, 0, 1)},
            {.along = Axes::range(0, 2)});
        return y;
      };
      CHECK_EQ(interpreted_by([&] { x.assign(x + 0 * select(statistics(x), 0, 0)); }), 0);
      auto replayed = replay(statistics);
      const Tensor whole = replayed(x);
      CHECK_CLOSE(whole, 1e-6, numbers(statistics(cast(x, DType::f64))));
      for (const std::int64_t end : {1, 7}) {
        CHECK_VALUES(replayed(slice(x, {.axis = 2, .end = end})),
                     numbers(slice(whole, {.axis = 3, .end = end})));
      }
    }
  });
}

TEST_CASE("a large formula's machine code gives the same bits on any number of threads") {
  if (!has_machine_code()) return;
  const Formula formula = [](Value x, Value scale, Value number) {
    require(x < 100, "{} is too large", x);
    return Values{exp(x * scale) / sum(exp(x)), x + 1, sum(x) * number};
  };
  const auto check = [&](const Shape& shape, std::int64_t offset) {
    CAPTURE(shape);
    CAPTURE(offset);
    const Tensor x = normal(shape);
    const Tensor scale = normal({shape[1]});
    const Tensor y = reshape(slice(empty({shape.count() + offset}), {.start = offset}), shape);
    const Tensor totals = empty({shape[0], 1});
    const std::array<Operand, 3> inputs = {x, scale, 0.3};
    const std::array<Destination, 3> outputs = {y, Destination(), totals};
    const FormulaCall call = {formula, inputs, outputs, shape, 0b10};
    const auto results = [&] { return numbers(concat({y, totals}, 1)); };
    Runtime::current().backend().formula(call);
    const Numbers interpreted = results();
    REQUIRE(detail::cpu::run_large_formula(call, 1));
    const Numbers compiled = results();
    CHECK_EQ(difference(compiled, interpreted, 1e-5), "");
    for (const int threads : {2, 3, 7, 16}) {
      y.assign(zeros({}));
      CHECK(detail::cpu::run_large_formula(call, threads));
      CHECK_EQ(difference(results(), compiled, 0), "");
    }
    select(x, 0, -1).assign(full({}, 200));
    CHECK_FALSE(detail::cpu::run_large_formula(call, 2));
  };
  at_each_width([&] {
    for (const Shape& shape : {Shape{97, 64}, {529, 37}, {300, 40}}) {
      for (const std::int64_t offset : {0, 1}) check(shape, offset);
    }
  });
}

TEST_CASE("layers whose outputs are too large for the caches" * heavy) {
  const Tensor x = uniform({6'400, 1'001}, 0.5, 1);
  const auto last_rows = [](const Tensor& y) { return slice(y, {.start = 6'390}); };
  CHECK_CLOSE(last_rows(tanh(x) * 3), 1e-6, numbers(tanh(last_rows(x)) * 3));
  CHECK_CLOSE(last_rows(sum_to_one_norm(x)), 1e-6, numbers(sum_to_one_norm(last_rows(x))));
  select(x, 0, 5'000).assign(full({}, -1));
  CHECK_REFUSED("row 5000", sum_to_one_norm(x));
}

TEST_CASE("the usual formulas of a plan are machine code") {
  if (!has_machine_code()) return;
  Runtime alone({.threads = 1});
  const RuntimeScope scope(alone);
  const Parameter x(normal({6, 20}));
  const Parameter scale(normal({20}));
  const std::vector<std::function<Tensor()>> layers = {
      [&] { return sigmoid(x) * tanh(x) + relu(x * scale); },
      [&] { return softplus(x) / sqrt(exp(x) + 1); },
      [&] { return softmax(x) * log_softmax(x, {.axis = 0}); },
      [&] { return layer_norm(x, scale, scale); },
      [&] {
        return sharpen(sum_to_one_norm(exp(x)), 1 + sigmoid(slice(x, {.axis = 1, .end = 1})));
      },
      [&] { return sin(x) * cos(x) + erf(x) * gelu(x); },
      [&] { return pow(abs(x), scale) + pow(x, 2); },
      [&] { return cast(softmax(silu(cast(x, DType::bf16))), DType::f16); },
      [&] { return where(x > 0, x, max(x, {.axis = 1, .keepdims = true})); },
  };
  for (std::size_t n = 0; n < layers.size(); ++n) {
    CAPTURE(n);
    const auto both_ways = [&] {
      Tape tape;
      tape.backward(mean(layers[n]()));
    };
    CHECK_EQ(interpreted_by(both_ways), 0);
  }

  const Parameters weights = {x, scale};
  Sgd sgd(weights, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1});
  Adam adam(weights, {.weight_decay = 0.1});
  Rmsprop rmsprop(weights, {.momentum = 0.9});
  for (Optimizer* optimizer : std::initializer_list<Optimizer*>{&sgd, &adam, &rmsprop}) {
    const auto step = [&] {
      Tape tape;
      tape.backward(mean(x * x * scale));
      optimizer->step();
    };
    // What is left has one element: rounding the f64 rate, and each of Adam's i64 counts of steps.
    CHECK_LE(interpreted_by(step), optimizer == &adam ? 3 : 1);
  }
}

TEST_CASE("machine code leaves some formulas to the interpreter, and all when it is switched off") {
  if (!has_machine_code()) return;
  const Tensor x = normal({6, 20});
  const Tensor doubles = cast(x, DType::f64);
  const Tensor y = empty({6, 20});
  CHECK_EQ(interpreted_by([&] { y.assign(tanh(x)); }), 0);
  CHECK_EQ(interpreted_by([&] { doubles.assign(tanh(doubles)); }), 1);
  setenv("SPOOL_MACHINE_CODE", "off", 1);
  CHECK_EQ(interpreted_by([&] { y.assign(tanh(x)); }), 1);
  setenv("SPOOL_MACHINE_CODE", "no", 1);
  CHECK_REFUSED("must be on or off", interpreted_by([&] { y.assign(tanh(x)); }));
  unsetenv("SPOOL_MACHINE_CODE");
}
