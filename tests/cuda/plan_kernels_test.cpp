// What a plan's launches do that eager calls do not.

#include <dlfcn.h>
#include <spool/core/debug/launches.h>

#include <algorithm>

#include "cuda/beside_cpu.h"

namespace {

/// How many launches `work` makes for the calls of plans.
std::int64_t launches_in(const std::function<void()>& work) {
  return std::ranges::count_if(list_launches(work),
                               [](const DeviceLaunch& launch) { return launch.kind != "other"; });
}

/// Holds each of a body's results against eager mode's, bit for bit: in the first run, in the
/// graph, and in the graph with other values in `inputs`. Returns the launches of a run.
std::int64_t check_bits_of_plan(const std::vector<Tensor>& inputs,
                                const std::function<std::vector<Tensor>()>& body) {
  auto planned = replay(body);
  for (int run = 0; run < 3; ++run) {
    for (const Tensor& x : inputs) x.assign(normal(x.shape()));
    const std::vector<Tensor> got = planned();
    const std::vector<Tensor> want = body();
    for (std::size_t n = 0; n < want.size(); ++n) {
      INFO("run ", run, ", result ", n);
      CHECK_VALUES(got[n], numbers(want[n]));
    }
  }
  return launches_in([&] { planned(); });
}

struct ThreeLayers {
  Linear first{8, 16};
  Linear second{16, 16};
  Linear last{16, 4};
  void visit(Visitor& v) {
    v("first", first);
    v("second", second);
    v("last", last);
  }
  Tensor operator()(const Tensor& x) const { return last(second(first(x))); }
};

/// Has its weights in f32, and its data in bf16.
struct MixedNet {
  ThreeLayers layers;
  Adam adam{layers, {.lr = 0.05}};

  Tensor learn(const Tensor& x, const Tensor& label) {
    Tape tape;
    const Tensor loss = cross_entropy(layers(cast(x, DType::bf16)), label);
    tape.backward(loss);
    adam.step();
    return reshape(cast(loss, DType::f32), {1});
  }
};

/// The losses of steps with these batch sizes. `between` gets the weights and the number of the
/// step.
Numbers mixed_losses(ReplayMode mode, const std::vector<std::int64_t>& sizes,
                     const std::function<void(const Tensor& weight, int n)>& between) {
  return result_on(tested_device(), [&] {
    MixedNet net;
    auto step = replay([&](const Tensor& x, const Tensor& label) { return net.learn(x, label); },
                       {.mode = mode});
    std::vector<Tensor> losses;
    for (int n = 0; const std::int64_t size : sizes) {
      const Tensor x = normal({size, 8});
      losses.push_back(step(x, random_integers({size}, 0, 4)));
      between(net.layers.first.weight, n++);
    }
    return concat(losses);
  });
}

}  // namespace

TEST_CASE("formulas that share a launch give the bits that each does alone") {
  const std::vector<Tensor> x = {empty({5, 37}),   empty({5, 37}),  empty({3, 1000}),
                                 empty({700, 12}), empty({3}, f64), empty({40, 70}, {DType::bf16}),
                                 empty({6, 37}),   empty({2, 2})};
  const auto body = [&] {
    return std::vector{tanh(x[0]),    tanh(x[1]),
                       softmax(x[2]), sum(x[3], {.axis = 0}),
                       exp(x[4]),     contiguous(transpose(x[5])),
                       tanh(x[6]),    max(x[7], {.axis = 1})};
  };
  CHECK_EQ(check_bits_of_plan(x, body), 1);
}

TEST_CASE("rows that blocks share take their stages together") {
  const std::vector<Tensor> x = {empty({40'001}), empty({9000, 4}), empty({7})};
  const auto body = [&] { return std::vector{softmax(x[0]), sum(x[1], {.axis = 0}), tanh(x[2])}; };
  CHECK_EQ(check_bits_of_plan(x, body), 3);
}

TEST_CASE("more formulas than one launch has arguments for") {
  std::vector<Tensor> x(200);
  for (Tensor& each : x) each = empty({3});
  const auto body = [&] {
    std::vector<Tensor> y(x.size());
    std::ranges::transform(x, y.begin(), [](const Tensor& each) { return tanh(each); });
    return y;
  };
  CHECK_EQ(check_bits_of_plan(x, body), 2);
}

TEST_CASE("formulas in a half type are joined, and round where eager calls do") {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const std::vector<Tensor> x = {empty({9, 24}, {dtype}), empty({9, 24}, {dtype})};
    const auto body = [&] { return std::vector{softmax(tanh(x[0] * x[1]) * x[0] + x[1])}; };
    CHECK_EQ(check_bits_of_plan(x, body), 1);
  }
}

TEST_CASE("a formula stores its elements in the pass that sums them") {
  for (const std::int64_t rows : {700, 9000}) {
    const Tensor x = small_numbers({rows, 8});
    const Tensor state = x.clone();
    auto planned = replay([&] {
      state.assign(state + x);
      return sum(state, {.axis = 0});
    });
    for (int run = 2; run < 4; ++run) {
      CHECK_VALUES(planned(), numbers(sum(x, {.axis = 0}) * run));
      CHECK_VALUES(state, numbers(x * run));
    }
    CHECK_EQ(launches_in([&] { planned(); }), rows < 1000 ? 1 : 2);
  }
}

TEST_CASE("a product writes where its result would be copied, unless that place is in use") {
  const std::vector<Tensor> x = {empty({4, 8}), empty({8, 8})};
  const auto side_by_side = [&] {
    return std::vector{tanh(concat({matmul(x[0], x[1]), matmul(x[0], transpose(x[1]))}, 1))};
  };
  CHECK_EQ(check_bits_of_plan(x, side_by_side), 3);
  check_bits_of_plan(x, [&] {
    const Tensor place = tanh(x[0]);
    const Tensor product = matmul(place, x[1]);
    const Tensor before = matmul(place, transpose(x[1]));
    place.assign(product);
    return std::vector{before, exp(place)};
  });
}

TEST_CASE("a number that changes keeps a joined formula in a half type in its graph") {
  const Tensor x = cast(normal({16}), DType::bf16);
  const auto body = [&](double factor) { return tanh(x * factor) * x; };
  auto planned = replay(body);
  for (const double factor : {0.3, 0.7, 1.1}) CHECK_VALUES(planned(factor), numbers(body(factor)));
  CHECK_EQ(launches_in([&] { planned(1.9); }), 1);
}

TEST_CASE("a number gives the same bits once it has become a variable") {
  const Tensor x = normal({500});
  const auto body = [&](double factor) {
    static const Formula shifted = [](Value value, Value a, Value b) { return value + a * b; };
    const Tensor y = empty(x.shape());
    run(Runtime::current().backend(), shifted, {x, factor, 0.7}, {y});
    return y;
  };
  auto planned = replay(body);
  for (const double factor : {0.3, 0.9, 0.3}) CHECK_VALUES(planned(factor), numbers(body(factor)));
}

TEST_CASE("a fault in a shared launch names its own layer") {
  const Tensor bad = tensor_of({1, 2, -3, 1}, {2, 2});
  const Tensor other = ones({5});
  auto planned = replay([&] { return std::vector{tanh(other), sum_to_one_norm(bad)}; });
  for (int run = 0; run < 2; ++run) {
    CHECK_EQ(error_of([&] { planned(); }),
             "sum_to_one_norm: the sum of a row must be positive, not -2 (row 1)");
  }
}

// The products stage their operands, and the long rows their partial results, in temporaries.
TEST_CASE("branches of a graph share no temporary, and are all waited for") {
  const std::vector<Tensor> x = {empty({(1 << 19) + 64}), empty({1 << 17}), empty({6, 12}),
                                 empty({6, 12}), empty({6, 6})};
  const auto every_other = [](const Tensor& a) { return slice(a, {.axis = 1, .step = 2}); };
  check_bits_of_plan(x, [&] {
    static const Formula top = [](Value value, Value factor) { return max(value * factor); };
    static const Formula bottom = [](Value value, Value factor) { return min(value * factor); };
    Backend& backend = Runtime::current().backend();
    const Tensor start = matmul(x[4], x[4]);
    const Tensor corner = select(select(start, 0, 0), 0, 0);
    const std::array ends = {empty({1}), empty({1})};
    run(backend, bottom, {x[1], corner}, {ends[1]}, {.along = 0});
    run(backend, top, {x[0], corner}, {ends[0]}, {.along = 0});
    const Tensor scaled = slice(x[0], {.start = 32}) * corner;
    const Tensor first = matmul(every_other(x[2]), start);
    const Tensor second = matmul(every_other(x[3]), start);
    return std::vector{matmul(first, second), ends[0] * ends[1], slice(scaled, {.end = 8})};
  });
}

TEST_CASE("calls that do not depend on each other are branches" *
          doctest::test_suite("simulated")) {
  const auto abreast = reinterpret_cast<long (*)()>(
      dlsym(dlopen("libcudart.so.13", RTLD_NOW | RTLD_NOLOAD), "simulated_nodes_abreast"));
  const Tensor x = normal({4, 4});
  auto planned = replay([&] {
    const Tensor start = matmul(x, x);
    return std::vector{tanh(start), matmul(start, x)};
  });
  const long before = abreast();
  planned();
  CHECK_EQ(abreast() - before, 1);
}

TEST_CASE("one launch updates all parameters, and writes their copies in a half type") {
  MixedNet net;
  const Tensor x = normal({6, 8});
  const Tensor label = random_integers({6}, 0, 4);
  auto step = replay([&] { return net.learn(x, label); });
  step();
  const auto launches = [&] { return list_launches([&] { step(); }); };
  // One more counts the step and rounds the rate.
  CHECK_EQ(std::ranges::count(launches(), "update", &DeviceLaunch::kind), 2);

  // Only `x` is left to round before the first product, unless something has touched a weight.
  const std::vector<DeviceLaunch> usual = launches();
  CHECK_EQ(usual.front().kind, "formula");
  CHECK_LT(usual.front().bytes, 6 * 8 * 16);
  numbers(net.layers.first.weight);
  const std::vector<DeviceLaunch> after_read = launches();
  CHECK_EQ(after_read.size(), usual.size() + 1);
  CHECK_EQ(after_read.front().bytes, 6 * 8 * 16);
}

TEST_CASE("a launch is listed with its bytes and its products") {
  const Tensor a = ones({4, 8}, {DType::bf16});
  const Tensor b = ones({8, 16}, {DType::bf16});
  auto planned = replay([&] { return matmul(a, b); });
  planned();
  const DeviceLaunch product = list_launches([&] { planned(); }).at(0);
  CHECK_EQ(product.kind, "matmul");
  CHECK_EQ(product.bytes, 2 * (4 * 8 + 8 * 16 + 4 * 16));
  CHECK_EQ(product.operations, 2 * 4 * 8 * 16);
  CHECK(product.dtype == DType::bf16);
}

TEST_CASE("a kept copy follows its weight, whatever changes that") {
  const std::vector<std::int64_t> sizes = {6, 6, 6, 3, 6, 3, 6, 6, 6};
  const auto change = [](const Tensor& weight, int n) {
    if (n == 1) weight.assign(weight * -2);
    if (n == 5) Runtime::current().backend().matmul(ones({16, 1}), normal({1, 8}), weight);
    if (n != 7) return;
    Runtime other({.device = tested_device()});
    copy(other.backend(), 0.25, weight);
  };
  const Numbers kept = mixed_losses(ReplayMode::on, sizes, change);
  CHECK_EQ(difference(kept, mixed_losses(ReplayMode::off, sizes, change), 2e-2), "");

  // A read has every copy made again, which must not change a bit.
  const auto change_and_read = [&](const Tensor& weight, int n) {
    change(weight, n);
    numbers(weight);
  };
  CHECK_EQ(difference(kept, mixed_losses(ReplayMode::on, sizes, change_and_read), 0), "");
}

TEST_CASE("a kept copy stays with its weight when a fault stops the update") {
  MixedNet net;
  const Tensor x = normal({6, 8});
  const Tensor label = zeros({6}, {DType::i64});
  auto step = replay([&](const Tensor& wanted) { return net.learn(x, wanted); });
  step(label);
  step(label);
  CHECK_REFUSED("not one of the classes", step(label + 9));
  net.adam.clear_grads();
  const Numbers after_fault = numbers(step(label));

  net.adam.set_lr(0);
  const Numbers before = numbers(step(label));
  CHECK_LT(before[0], after_fault[0]);
  CHECK_REFUSED("not one of the classes", step(label + 9));
  CHECK_VALUES(step(label), before);
  CHECK_CLOSE(reshape(cross_entropy(net.layers(cast(x, DType::bf16)), label), {1}), 1e-2, before);
}
