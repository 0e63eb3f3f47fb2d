// Forward mode, second derivatives and vmap, times each row of the table.

#include "layers/trial.h"

namespace {

using Tensors = std::vector<Tensor>;

void for_each_trial(Sizes sizes, DType dtype, const std::function<void(const Trial&)>& check) {
  for (const Row& row : layer_table()) {
    INFO(row.call);
    CHECK_EQ(error_of([&] { check(Trial(row, sizes, dtype)); }), "(nothing was thrown)");
  }
}

/// Beside a 1, so that results which cancel to 0 are not held to their own size.
void check_same(const Tensors& got, const Tensors& want, double tolerance) {
  REQUIRE_EQ(got.size(), want.size());
  for (std::size_t n = 0; n < got.size(); ++n) {
    INFO("result ", n);
    CHECK_EQ(got[n].shape(), want[n].shape());
    std::array both = {numbers(got[n]), numbers(want[n])};
    for (Numbers& side : both) side.resize(2 * side.size(), 1);
    CHECK_EQ(difference(both[0], both[1], tolerance), "");
  }
}

/// The floating outputs that have gradients, as a function of the inputs that have.
struct RowFunction {
  Tensors point() const {
    Tensors x;
    for (const int n : trial.differentiable()) x.push_back(trial.inputs[n]);
    return x;
  }
  Tensors operator()(const Tensors& x) const {
    Tensors inputs = trial.inputs;
    for (std::size_t n = 0; n < x.size(); ++n) inputs[trial.differentiable()[n]] = x[n];
    const Tensors all = forward(*trial.layer, inputs);
    Tensors y;
    for (int n = 0; n < std::ssize(all); ++n) {
      if (!trial.layer->info().outputs[n].is_constant && is_floating(all[n].dtype()))
        y.push_back(all[n]);
    }
    return y;
  }

  const Trial& trial;
};

Tensor curved_sum(const Tensors& y) {
  Tensor total = zeros({}, f64);
  for (const Tensor& part : y) total = total + sum(sin(cast(part, DType::f64)));
  return total;
}

/// Three samples of the inputs that are `mapped`, of which the second has the elements reversed.
Tensors samples_of(const Tensors& inputs, const std::vector<std::optional<int>>& mapped) {
  Tensors stacked = inputs;
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    const Tensor& x = inputs[n];
    const std::optional<int> axis = mapped[n];
    if (!axis || !x.defined()) continue;
    const Tensor reversed = reshape(
        index_select(reshape(x, {x.count()}), 0, x.count() - 1 - arange(x.count())), x.shape());
    stacked[n] = stack({x, reversed, x}, *axis);
  }
  return stacked;
}

/// What a loop over those samples gives.
Tensors looped(const std::function<Tensors(const Tensors&)>& function, const Tensors& stacked,
               const std::vector<std::optional<int>>& mapped) {
  std::vector<Tensors> columns;
  for (int sample = 0; sample < 3; ++sample) {
    Tensors inputs = stacked;
    for (std::size_t n = 0; n < inputs.size(); ++n) {
      const std::optional<int> axis = mapped[n];
      if (axis && inputs[n].defined()) inputs[n] = select(stacked[n], *axis, sample);
    }
    const Tensors outputs = function(inputs);
    columns.resize(outputs.size());
    for (std::size_t n = 0; n < outputs.size(); ++n) columns[n].push_back(outputs[n]);
  }
  Tensors results;
  for (const Tensors& column : columns) results.push_back(stack(column));
  return results;
}

/// Maps over some of the layer's inputs, and compares values and gradients with a loop's.
void check_mapped(const Trial& trial, const std::vector<std::optional<int>>& mapped,
                  double tolerance) {
  const Tensors stacked = samples_of(trial.inputs, mapped);
  const auto layer = [&](const Tensors& inputs) { return forward(*trial.layer, inputs); };
  const auto with_vmap = [&](const auto& function, const Tensors& all) {
    // The mapped inputs travel in one vector, and the rest in another.
    std::array<Tensors, 2> split = {Tensors(all.size()), Tensors(all.size())};
    for (std::size_t n = 0; n < all.size(); ++n) split.at(mapped[n] ? 0 : 1)[n] = all[n];
    const auto joined = [&](Tensors own, const Tensors& shared) {
      for (std::size_t n = 0; n < own.size(); ++n) own[n] = mapped[n] ? own[n] : shared[n];
      return function(own);
    };
    const int axis = **std::ranges::find_if(mapped, [](const auto& n) { return n.has_value(); });
    return vmap(joined, {.in_axes = {axis, std::nullopt}})(split[0], split[1]);
  };
  // The layer may draw even in test mode, and each sample then has its own numbers.
  if (trial.layer->info().resources.random && trial.differentiable().empty()) return;
  check_same(with_vmap(layer, stacked), looped(layer, stacked, mapped), tolerance);
  if (RowFunction{trial}(RowFunction{trial}.point()).empty() || trial.differentiable().empty())
    return;

  const auto gradients_of = [&](const auto& function) {
    return [&](const Tensors& inputs) {
      Tensors x;
      for (const int n : trial.differentiable()) x.push_back(inputs[n]);
      const auto loss = [&](const Tensors& point) {
        Tensors all = inputs;
        for (std::size_t n = 0; n < point.size(); ++n) all[trial.differentiable()[n]] = point[n];
        return curved_sum(function(all));
      };
      return grad(loss, x);
    };
  };
  const auto each = gradients_of(layer);
  check_same(with_vmap(each, stacked), looped(each, stacked, mapped), tolerance);
  const auto at_once = [&](const Tensors& all) { return with_vmap(layer, all); };
  const auto in_turn = [&](const Tensors& all) { return looped(layer, all, mapped); };
  check_same(gradients_of(at_once)(stacked), gradients_of(in_turn)(stacked), tolerance);
}

/// A first derivative in each direction, and a second one.
Tensors derivatives_of(const Trial& trial) {
  const RowFunction function{trial};
  const Tensors x = function.point();
  if (x.empty() || function(x).empty()) return {};
  const auto loss = [&](const Tensors& point) { return curved_sum(function(point)); };
  Tensors results = jvp(function, x, x).second;
  for (const Tensors& more : {grad(loss, x), hvp(loss, x, x)})
    results.insert(results.end(), more.begin(), more.end());
  return results;
}

}  // namespace

TEST_CASE("gradcheck passes in forward mode and at second order, in training mode" * heavy) {
  for_each_trial({2, 3}, DType::f64, [](const Trial& trial) {
    if (trial.differentiable().empty()) return;
    using enum Differentiation;
    for (const auto& [method, order] : {std::pair{forward, 1}, {reverse, 2}, {forward, 2}}) {
      INFO("order ", order, method == forward ? ", forward" : ", reverse");
      const GradcheckReport report =
          gradcheck(*trial.layer, trial.inputs, {.method = method, .order = order});
      CHECK_MESSAGE(report.passed, to_string(report));
    }
  });
}

TEST_CASE("derivatives of functions in f32 are those of the host in f64") {
  for_each_trial({2, 5}, DType::f32, [](const Trial& trial) {
    const Tensors got = derivatives_of(trial);
    const RuntimeScope on_host(Runtime::on(Device()));
    Trial exact = trial;
    for (Tensor& x : exact.inputs) {
      if (x.defined()) x = cast(x.to(Device()), is_floating(x.dtype()) ? DType::f64 : x.dtype());
    }
    check_same(got, derivatives_of(exact), 2e-3);
  });
}

TEST_CASE("derivatives of functions are the same replayed, and exist for an empty batch" * heavy) {
  for_each_trial({3, 9}, DType::f64, [](const Trial& trial) {
    auto replayed = replay([&] { return derivatives_of(trial); });
    for (int run = 0; run < 3; ++run) check_same(replayed(), derivatives_of(trial), 1e-10);
    derivatives_of(Trial(trial.row, {0, 5}));
  });
}

TEST_CASE("vmap over all inputs equals a loop") {
  for_each_trial({2, 5}, DType::f32, [](const Trial& trial) {
    check_mapped(trial, std::vector<std::optional<int>>(trial.inputs.size(), 0), 1e-4);
  });
}

TEST_CASE("vmap over the last axis of one input equals a loop" * heavy) {
  for_each_trial({2, 5}, DType::f64, [](const Trial& trial) {
    for (std::size_t n = 0; n < trial.inputs.size(); ++n) {
      INFO("input ", n);
      std::vector<std::optional<int>> mapped(trial.inputs.size());
      mapped[n] = -1;
      if (trial.inputs[n].defined()) check_mapped(trial, mapped, 1e-10);
    }
  });
}
