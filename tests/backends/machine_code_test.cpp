// Seeded random formulas on random layouts, replayed against the interpreter.

#include <hwy/targets.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "checks.h"
#include "spool/backends/cpu/cpu_backend.h"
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
    switch (draws.below(has_rows ? 18 : 12)) {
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
      case 12: whole.push_back(max(to_real(a))); break;
      case 13: whole.push_back(min(to_real(a))); break;
      case 14: whole.push_back(index_in_row() == inputs[2]); break;
      case 15: smooth.push_back(mean(x * y)); break;
      case 16: smooth.push_back(exp(tanh(x)) / mean(exp(tanh(x)))); break;
      default: smooth.push_back(x + index_in_row() / row_size());
    }
  }
  return {smooth.back() + whole.back(), draws.one_of(smooth), to_real(draws.one_of(whole)) > 0,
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

/// All the memory of the outputs, gaps included.
Numbers run_random_formula(unsigned number, ReplayMode mode) {
  seed(number);
  Draws draws(number);
  constexpr std::array sizes = {1, 2, 3, 5, 7, 8, 9, 16, 20, 33, 70};
  Shape shape;
  for (int rank = 1 + draws.below(3); rank > 0; --rank) shape.push_back(draws.one_of(sizes));
  const bool has_rows = draws.below(3) > 0;
  Axes along = draws.below(shape.rank());
  if (draws.below(4) == 0) along = Axes::range(draws.below(shape.rank()), shape.rank());
  const Formula formula = [&](Value a, Value b, Value c, Value d, Value e) {
    return random_outputs(draws, {a, b, c, d, e}, has_rows);
  };

  constexpr std::array dtypes = {DType::f32, DType::f32, DType::f32,     DType::f32,
                                 DType::i32, DType::i64, DType::boolean, DType::u8};
  std::array<Tensor, 4> in = {random_tensor(draws, shape, DType::f32)};
  for (Tensor& input : std::span(in).subspan(1)) {
    input = random_tensor(draws, collapse(shape, draws.below(8) & draws.below(8)),
                          draws.one_of(dtypes));
  }
  const Shape last = collapse(shape, has_rows ? along.resolve(shape) : draws.below(8));
  const Tensor first = draws.below(3) == 0 ? in[0] : random_tensor(draws, shape, DType::f32);
  const std::array out = {
      first, draws.below(5) == 0 ? first : random_tensor(draws, shape, DType::f32),
      random_tensor(draws, shape, DType::boolean), random_tensor(draws, last, DType::f32)};
  const auto any_request = [&] { return static_cast<Request>(draws.below(3)); };
  const std::array<Destination, 4> targets = {
      {out[0], {out[1], any_request()}, out[2], {out[3], any_request()}}};
  replay(
      [&] {
        run(Runtime::current().backend(), formula, {in[0], in[1], in[2], in[3], 2.0}, targets,
            {.along = along});
      },
      {.mode = mode})();

  Numbers all;
  for (const Tensor& output : out) {
    Tensor memory = view::strided(output, {4 * output.count()}, {1});
    detail::fields(memory).offset = 0;
    std::ranges::copy(numbers(memory), back_inserter(all));
  }
  return all;
}

bool has_machine_code() {
  return tested_device().is_host() && detail::cpu::MachineCode::is_in_this_build &&
         (hwy::SupportedTargets() & HWY_AVX2) != 0;
}

/// How many formulas the interpreter runs in one call of `body`, once that has a plan.
std::int64_t interpreted_by(const std::function<void()>& body) {
  const auto& cpu = dynamic_cast<const detail::cpu::CpuBackend&>(Runtime::current().backend());
  auto replayed = replay(body);
  for (int n = 0; n < 3; ++n) replayed();
  const std::int64_t before = cpu.interpreted_formulas();
  replayed();
  return cpu.interpreted_formulas() - before;
}

}  // namespace

TEST_CASE("random formulas give the same replayed" * heavy) {
  const unsigned count = tested_device().is_host() ? 1500 : 50;  // a device compiles each
  for (unsigned number = 0; number < count; ++number) {
    CAPTURE(number);
    CHECK_EQ(difference(run_random_formula(number, ReplayMode::on),
                        run_random_formula(number, ReplayMode::off), 1e-4),
             "");
  }
}

TEST_CASE("a replayed formula may have more operands and values than there are registers") {
  const Tensor x = normal({18, 3, 45});
  const auto body = [&] {
    std::vector<Tensor> terms;
    terms.reserve(x.size(0));
    for (int n = 0; n < x.size(0); ++n) terms.push_back(tanh(select(x, 0, n)));
    Tensor y = terms[0];
    for (const Tensor& term : terms) y = y / 2 + term;
    for (const Tensor& term : terms) y = y * term + term;
    return softmax(y);
  };
  CHECK_CLOSE(replay(body)(), 1e-5, numbers(body()));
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
  const Tensor y = empty({6, 20});
  CHECK_EQ(interpreted_by([&] { y.assign(tanh(x)); }), 0);
  CHECK_EQ(interpreted_by([&] { y.assign(sin(x)); }), 1);
  setenv("SPOOL_MACHINE_CODE", "off", 1);
  CHECK_EQ(interpreted_by([&] { y.assign(tanh(x)); }), 1);
  setenv("SPOOL_MACHINE_CODE", "no", 1);
  CHECK_REFUSED("must be on or off", interpreted_by([&] { y.assign(tanh(x)); }));
  unsetenv("SPOOL_MACHINE_CODE");
}
