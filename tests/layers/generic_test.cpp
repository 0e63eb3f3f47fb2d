// Each check, times each row of the table.

#include <algorithm>
#include <cmath>
#include <set>

#include "layers/trial.h"
#include "spool/core/tape/contents.h"

namespace {

constexpr double in_f64 = 1e-11;
constexpr double in_f32 = 2e-5;

void for_each_row(const std::function<void(const Row&)>& check) {
  for (const Row& row : layer_table()) {
    INFO(row.call);
    CHECK_EQ(error_of([&] { check(row); }), "(nothing was thrown)");
  }
}

/// The same values, with the axes in memory in the opposite order.
Tensor reversed_in_memory(const Tensor& x) {
  Shape order;
  for (int axis = x.rank() - 1; axis >= 0; --axis) order.push_back(axis);
  Tensor result = view::permute(empty(view::permute(x, order).shape(), options_of(x)), order);
  result.assign(x);
  return result;
}

/// The same values, every other element of a buffer of NaN, and not at its start.
Tensor with_gaps(const Tensor& x) {
  Tensor result = view::select(full(x.shape().inserted(-1, 2), nan_value, options_of(x)), -1, 1);
  result.assign(x);
  return result;
}

/// The outputs, and then the gradients.
std::vector<Numbers> results_of(const Trial& trial) {
  std::vector<Numbers> results;
  for (const Tensor& output : forward(*trial.layer, trial.inputs))
    results.push_back(numbers(output));
  for (Numbers& gradient : trial.gradients(trial.differentiable()))
    results.push_back(std::move(gradient));
  return results;
}

/// Compares a trial in f32 with the same in f64, where these inputs are far from overflow, for the
/// results that f32 can hold. 1e150 stands for infinity there.
void check_beside_doubles(const Trial& trial) {
  const std::vector<Numbers> got = results_of(trial);
  const RuntimeScope on_host(Runtime::on(Device()));
  Trial exact = trial;
  for (Tensor& input : exact.inputs) {
    if (input.defined()) input = input.to(Device());
    if (input.defined() && is_floating(input.dtype()))
      input = clamp(cast(input, DType::f64), {.min = -1e150, .max = 1e150});
  }
  const std::vector<Numbers> want = results_of(exact);
  for (std::size_t n = 0; n < got.size(); ++n) {
    INFO("result ", n);
    // The first element keeps results near the denormals from being held to their own size.
    Numbers got_in_range = {1e-28};
    Numbers want_in_range = {1e-28};
    for (std::size_t i = 0; i < want[n].size(); ++i) {
      if (!(std::abs(want[n][i]) < 3e38)) continue;
      got_in_range.push_back(got[n][i]);
      want_in_range.push_back(want[n][i]);
    }
    CHECK_EQ(difference(got_in_range, want_in_range, 1e-3), "");
  }
}

}  // namespace

TEST_CASE("every registered layer has a row") {
  std::set<std::string_view> covered;
  for (const Row& row : layer_table()) covered.insert(layer_from(row.call)->info().name);
  for (const std::string_view name : layer_names())
    CHECK_MESSAGE(covered.contains(name), std::string(name));
}

TEST_CASE("values and gradients in every floating dtype") {
  for_each_row([](const Row& row) {
    for (const auto& [dtype, tolerance] : {std::pair{DType::f64, in_f64},
                                           {DType::f32, in_f32},
                                           {DType::f16, 4e-3},
                                           {DType::bf16, 3e-2}}) {
      INFO(std::string(to_string(dtype)));
      const Trial trial(row, {3, 9}, dtype);
      trial.check_values(tolerance);
      const DType result = forward(*trial.layer, trial.inputs)[0].dtype();
      CHECK((result == dtype || !is_floating(result) || row.call.starts_with("cast")));
    }
  });
}

TEST_CASE("values and gradients are the same replayed" * heavy) {
  for_each_row([](const Row& row) {
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16}) {
      const Trial trial(row, {3, 37}, dtype);
      const auto body = [&] {
        const ModeScope test(Mode::test);
        Tape tape;
        std::vector<Tensor> inputs = trial.inputs;
        for (const int n : trial.differentiable()) tape.watch(inputs[n]);
        std::vector<Tensor> results = forward(*trial.layer, inputs);
        if (trial.differentiable().empty() || !is_floating(results[0].dtype())) return results;
        if (!detail::contents_of(tape).follows(results[0])) return results;
        // A gradient that hardly varies along a row would leave a softmax's with only rounding
        // noise.
        const Tensor places = reshape(arange(results[0].count()), results[0].shape());
        tape.backward({results[0]}, {cos(cast(places, results[0].dtype()))});
        for (const int n : trial.differentiable()) results.push_back(tape.grad(inputs[n]));
        return results;
      };
      const std::vector<Tensor> eager = body();
      const std::vector<Tensor> replayed = replay(body)();
      for (std::size_t n = 0; n < eager.size(); ++n)
        CHECK_CLOSE(replayed[n], dtype == DType::f64 ? in_f64 : 5 * in_f32, numbers(eager[n]));
    }
  });
}

TEST_CASE("integers are computed or refused") {
  for_each_row([](const Row& row) {
    for (const DType dtype : {DType::i32, DType::i64}) {
      const Trial trial(row, {3, 9}, dtype);
      if (row.takes_integers) {
        trial.check_values(in_f32);
      } else {
        CHECK_REFUSED("floating dtype", forward(*trial.layer, trial.inputs));
      }
    }
  });
}

TEST_CASE("layers that only move elements take bytes and bool") {
  const std::set<std::string_view> movers = {
      "reshape", "permute",      "slice", "select", "slice_channel", "split", "concat",
      "stack",   "broadcast_to", "cast",  "where",  "max",           "sum",   "eq"};
  for_each_row([&](const Row& row) {
    if (!movers.contains(layer_from(row.call)->info().name)) return;
    for (const DType dtype : {DType::u8, DType::boolean}) Trial(row, {3, 9}, dtype).check_values(0);
  });
}

TEST_CASE("gradcheck passes, in training mode") {
  for_each_row([](const Row& row) {
    const Trial trial(row, {2, 3});
    if (trial.differentiable().empty()) return;
    const GradcheckReport report = gradcheck(*trial.layer, trial.inputs);
    CHECK_MESSAGE(report.passed, to_string(report));
  });
}

TEST_CASE("gradients are written, added and skipped as requested") {
  for_each_row([](const Row& row) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Trial trial(row, {2, 16}, dtype);
      const std::vector<int> all = trial.differentiable();
      const std::vector<Numbers> written = trial.gradients(all);
      const std::vector<Numbers> added = trial.gradients(all, Trial::Earlier::own_values);
      for (std::size_t n = 0; n < all.size(); ++n) {
        CHECK_EQ(difference(trial.gradients({all[n]})[0], written[n], in_f32), "");
        Numbers sum = numbers(trial.inputs[all[n]]);
        std::ranges::transform(sum, written[n], sum.begin(), std::plus());
        CHECK_EQ(difference(added[n], sum, in_f32), "");
      }
    }
  });
}

TEST_CASE("the same tensor, passed twice, gets both gradients") {
  int tried = 0;
  for_each_row([&](const Row& row) {
    for (const std::int64_t width : {5, 16}) {
      Trial trial(row, {2, width});
      const std::vector<int> all = trial.differentiable();
      if (all.size() < 2 || trial.inputs[all[0]].shape() != trial.inputs[all[1]].shape()) return;
      trial.inputs[all[1]].assign(trial.inputs[all[0]]);
      std::vector<Numbers> apart = trial.gradients({all[0], all[1]});
      trial.inputs[all[1]] = trial.inputs[all[0]];
      Numbers both = trial.gradients({all[0]})[0];
      std::ranges::transform(both, apart[1], both.begin(), std::minus());
      both.push_back(1);
      apart[0].push_back(1);
      CHECK_EQ(difference(both, apart[0], in_f64), "");
      ++tried;
    }
  });
  CHECK(tried > 10);
}

TEST_CASE("strided inputs and gradients") {
  for_each_row([](const Row& row) {
    for (const auto lay_out : {reversed_in_memory, with_gaps}) {
      Trial trial(row, {9, 10}, DType::f32);
      trial.lay_out = lay_out;
      for (Tensor& input : trial.inputs) input = input.defined() ? lay_out(input) : input;
      trial.check_values(in_f32);
    }
  });
}

TEST_CASE("an empty batch") {
  for_each_row([](const Row& row) {
    for (const DType dtype : {DType::f32, DType::f64})
      Trial(row, {0, 5}, dtype).check_values(in_f32);
  });
}

TEST_CASE("without elements, gradients are finite in training too") {
  for_each_row([](const Row& row) {
    for (const Sizes sizes : {Sizes{0, 5}, Sizes{2, 0}}) {
      INFO("B = ", sizes.batch, ", N = ", sizes.width);
      Trial trial(row, sizes, DType::f32);
      trial.mode = Mode::training;
      const std::string refusal = error_of([&] { forward(*trial.layer, trial.inputs); });
      if (sizes.width == 0 && refusal.starts_with(trial.layer->info().name)) continue;
      for (const Numbers& gradient : trial.gradients(trial.differentiable()))
        CHECK(std::ranges::all_of(gradient, [](double x) { return std::isfinite(x); }));
    }
  });
}

TEST_CASE("extreme inputs give every result that the dtype can hold") {
  for_each_row([](const Row& row) {
    const std::vector<int> all = Trial(row).differentiable();
    const auto check_scaled = [&](const std::vector<int>& scaled, double scale) {
      INFO(scaled.size(), " inputs from input ", scaled.empty() ? 0 : scaled[0], " times ", scale);
      Trial trial(row, {2, 9}, DType::f32);
      for (const int n : scaled) trial.inputs[n] = trial.inputs[n] * scale;
      check_beside_doubles(trial);
    };
    for (const double scale : {1e-25, 1e20, 1e30, 1e38}) {
      if (row.extremes == Extremes::large && scale > 1e30) continue;
      for (const int n : all) check_scaled({n}, scale);
      if (row.extremes != Extremes::large && all.size() > 1) check_scaled(all, scale);
    }
    if (row.extremes != Extremes::infinite) return;
    INFO("infinities");
    Trial trial(row, {5, 9}, DType::f32);
    Tensor& x = trial.inputs[0];
    x = where(abs(x) > 2, x * inf, x);
    check_beside_doubles(trial);
  });
}

TEST_CASE("sizes around the vector width, on every target") {
  on_every_target([] {
    for_each_row([](const Row& row) {
      for (const std::int64_t width : {1, 3, 4, 7, 8, 15, 16, 17, 33}) {
        INFO("N = ", width);
        Trial(row, {1 + width % 2, width}, DType::f32).check_values(in_f32);
      }
      Trial(row, {2, 9}, DType::f64).check_values(in_f64);
      Trial(row, {2, 9}, DType::f16).check_values(4e-3);
    });
  });
}

TEST_CASE("sizes past a tile, on three threads") {
  Runtime runtime({.device = tested_device(), .threads = 3});
  const RuntimeScope scope(runtime);
  for_each_row([](const Row& row) {
    const bool is_image = row.call.find("2d") != std::string::npos;
    Trial(row, {1, is_image ? 130 : 4500}, DType::f32).check_values(1e-4);
    Trial(row, {is_image ? 7 : 150, 21}, DType::f32).check_values(1e-4);
  });
}

TEST_CASE("inputs that are moved in give the same values") {
  for_each_row([](const Row& row) {
    Trial trial(row, {2, 16}, DType::f32);
    const Numbers want = numbers(forward(*trial.layer, trial.inputs)[0]);
    std::vector<Argument> moved;
    moved.reserve(trial.inputs.size());
    for (Tensor& input : trial.inputs) moved.emplace_back(std::move(input));
    CHECK_VALUES(call(*trial.layer, moved), want);
  });
}

TEST_CASE("the solver never contradicts the true shapes, and ends at them") {
  for_each_row([](const Row& row) {
    const Trial trial(row, {7, 11}, DType::f32);
    const std::vector<Tensor> truth = forward(*trial.layer, trial.inputs);
    for (const std::int64_t hidden : {7, 11}) {
      ShapeSolver solver;
      std::vector<Tensor> inputs;
      for (const Tensor& input : trial.inputs) {
        Shape shape;
        for (const std::int64_t size : input.shape())
          shape.push_back(size == hidden ? unknown : size);
        inputs.push_back(input.defined() ? solver.placeholder(shape, input.dtype()) : input);
      }
      const std::vector<Tensor> outputs = forward(*trial.layer, inputs);
      for (std::size_t n = 0; n < outputs.size(); ++n) {
        CHECK_EQ(solver.shape(outputs[n]).rank(), truth[n].rank());
        CHECK(solver.dtype(outputs[n]) == truth[n].dtype());
        solver.expect(outputs[n], truth[n].shape());
      }
      for (std::size_t n = 0; n < inputs.size(); ++n) {
        if (inputs[n].defined()) solver.expect(inputs[n], trial.inputs[n].shape());
      }
    }
  });
}

TEST_CASE("refusals name the layer and the cause") {
  for_each_row([](const Row& row) {
    const Trial trial(row);
    const std::string name(trial.layer->info().name);
    for (const Refusal& refusal : row.refusals) {
      const auto attempt = [&] {
        forward(*layer_from(name + " " + refusal.settings),
                draw_inputs(refusal.inputs, {}, DType::f32));
      };
      CHECK_REFUSED(refusal.words, attempt());
      CHECK(error_of(attempt).starts_with(name + ": "));
    }
    CHECK_REFUSED(name + ": there is no parameter 'colour'", layer_from(row.call + " colour=red"));
    CHECK_REFUSED(name + ": it takes", forward(*trial.layer, {}));
    CHECK_REFUSED("is an undefined tensor",
                  forward(*trial.layer, std::vector<Tensor>(trial.inputs.size())));
  });
}
