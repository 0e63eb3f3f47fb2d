// Results have the same bits on any number of threads, within eager mode and within replay.

#include <fmt/ranges.h>
#include <spool/core/debug/thread_shares.h>

#include <cstring>
#include <random>

#include "layers/trial.h"

namespace {

using Results = std::vector<Tensor>;

std::vector<std::string> bits_of(const Results& results) {
  std::vector<std::string> all;
  for (const Tensor& result : results) {
    const Tensor flat = reshape(result.clone(), {result.count()}).clone();
    std::string& bits = all.emplace_back(flat.count() * size_of(flat.dtype()), '\0');
    if (!bits.empty()) std::memcpy(bits.data(), flat.address(), bits.size());
  }
  return all;
}

void check_on_any_threads(const std::function<Results()>& compute) {
  if (!tested_device().is_host()) return;
  std::vector<std::string> on_one;
  for (const int threads : {1, 2, 3, 7, 16}) {
    Runtime runtime({.seed = 5, .threads = threads});
    const RuntimeScope scope(runtime);
    const std::vector<std::string> bits = bits_of(compute());
    if (threads == 1) on_one = bits;
    for (std::size_t n = 0; n < bits.size(); ++n) {
      INFO("result ", n, " on ", threads, " threads");
      CHECK(bool(bits[n] == on_one.at(n)));
    }
  }
}

using Computation = std::function<Results(const Results&)>;

/// The outputs of `f`, and the gradients of its floating inputs. The first of those are added to
/// earlier ones.
Results there_and_back(const Computation& f, Results inputs) {
  Tape tape;
  for (Tensor& input : inputs) {
    if (input.defined() && is_floating(input.dtype())) tape.watch(input);
  }
  Results results = f(inputs);
  Tensor loss = sum(cast(inputs[0], DType::f32));
  for (const Tensor& y : results) loss = loss + sum(cast(y, DType::f32) * normal(y.shape()));
  tape.backward(loss + sum(tanh(cast(inputs[0], DType::f32))));
  for (const Tensor& input : inputs) {
    if (input.defined() && is_floating(input.dtype())) results.push_back(tape.grad(input));
  }
  std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
  return results;
}

void check_both_modes(const Computation& f, const std::function<Results()>& draw) {
  check_on_any_threads([&] {
    const Results inputs = draw();
    Results results = there_and_back(f, inputs);
    auto replayed = replay([&] { return there_and_back(f, inputs); });
    for (const Tensor& result : replayed()) results.push_back(result);
    return results;
  });
}

void check_on_normals(const std::vector<Shape>& shapes, const Computation& f,
                      DType dtype = DType::f32) {
  INFO("inputs ", fmt::format("{}", fmt::join(shapes, ", ")));
  check_both_modes(f, [&] {
    Results inputs;
    for (const Shape& shape : shapes) inputs.push_back(normal(shape, 0, 1, {dtype}));
    return inputs;
  });
}

/// The weights after a few steps of Adam, eager and then replayed.
template <class Make, class Loss>
void check_training(const Make& make, const Loss& loss_of) {
  check_on_any_threads([&] {
    auto net = make();
    Adam adam(net);
    const auto step = [&] {
      Tape tape;
      Tensor loss = loss_of(net);
      tape.backward(loss);
      clip_grad_norm(net, 0.1);
      adam.step();
      return loss;
    };
    auto replayed = replay(step);
    Results results = {step(), replayed(), replayed()};
    for (const NamedParameter& each : Parameters(net)) results.push_back(each.parameter);
    return results;
  });
}

struct ImageNet {
  Conv2d first{3, 32, 3, {.padding = 1}}, second{32, 32, 3, {.padding = 1}};
  BatchNorm norm{32};
  Linear last{32 * 6 * 6, 10};
  void visit(Visitor& v) {
    v("first", first);
    v("second", second);
    v("norm", norm);
    v("last", last);
  }
};

struct SequenceNet {
  Embedding embed{50, 48};
  Lstm recur{48, 96};
  LayerNorm norm{96};
  Linear last{96, 50};
  void visit(Visitor& v) {
    v("embed", embed);
    v("recur", recur);
    v("norm", norm);
    v("last", last);
  }
};

struct PointNet {
  Linear first{2, 40}, second{40, 70}, last{70, 1};
  void visit(Visitor& v) {
    v("first", first);
    v("second", second);
    v("last", last);
  }
};

}  // namespace

TEST_CASE("every layer has the same bits on any number of threads" * heavy) {
  for (const Row& row : layer_table()) {
    INFO(row.call);
    const auto has_width = [](const Input& input) { return std::ranges::count(input.shape, N); };
    const bool is_square =
        std::ranges::any_of(row.inputs, [&](const Input& input) { return has_width(input) > 1; });
    const std::unique_ptr<AnyLayer> layer = layer_from(row.call);
    for (const Sizes sizes : {Sizes{301, 67}, Sizes{3, is_square ? 70 : 5003}}) {
      check_both_modes([&](const Results& inputs) { return forward(*layer, inputs); },
                       [&] { return draw_inputs(row.inputs, sizes, DType::f32); });
    }
  }
}

TEST_CASE("products and sums have the same bits on any number of threads" * heavy) {
  std::mt19937 engine(3);
  const auto any_size = [&] {
    return static_cast<std::int64_t>(std::exp2(std::uniform_real_distribution<>(0, 12)(engine)));
  };
  for (int trial = 0; trial < 24;) {
    const std::int64_t m = any_size(), k = any_size(), n = any_size();
    if (m * k * n < (1 << 19) || m * k * n > (1 << 23)) continue;
    check_on_normals(
        {{m, k}, {n, k}, {n}},
        [](const Results& x) { return Results{tanh(linear(x[0], x[1], x[2]))}; },
        ++trial % 4 == 0 ? DType::bf16 : DType::f32);
  }
  const auto of_linear = [](const Results& x) { return Results{linear(x[0], x[1], {})}; };
  for (const std::int64_t few : {7, 16, 19}) {
    check_on_normals({{few, 300}, {900, 300}}, of_linear, DType::bf16);
    check_on_normals({{301, few}, {300, few}}, of_linear);
  }
  check_on_normals({{3, 40, 900}, {3, 900, 20}},
                   [](const Results& x) { return Results{matmul(x[0], x[1])}; });
  for (const Shape& shape : {Shape{3, 200'001}, Shape{30'011, 19}, Shape{1, 700'000}}) {
    check_on_normals({shape}, [](const Results& x) {
      return Results{sum(x[0]), sum(x[0], {.axis = 0}), softmax(x[0]), softmax(x[0], {.axis = 0}),
                     var(x[0], 0)};
    });
  }
}

TEST_CASE("convolutions and attention have the same bits on any number of threads" * heavy) {
  const auto check = [](const Shape& image, const Shape& weight, const Conv2dOptions& options) {
    check_on_normals({image, weight, {weight[0]}},
                     [&](const Results& x) { return Results{conv2d(x[0], x[1], x[2], options)}; });
  };
  check({5, 3, 41, 37}, {20, 3, 5, 5}, {.stride = 2, .padding = 2});
  check({3, 24, 31, 29}, {70, 24, 3, 3}, {.padding = 1});
  check({3, 130, 6, 6}, {140, 130, 3, 3}, {.padding = 1});
  check({1, 100, 9, 9}, {200, 100, 3, 3}, {.stride = 2});
  check({4, 40, 23, 23}, {40, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 40});
  check({4, 32, 19, 19}, {32, 4, 3, 3}, {.padding = 1, .groups = 8});
  check({3, 24, 19, 27}, {30, 12, 3, 3}, {.stride = {2, 1}, .dilation = 2, .groups = 2});
  check({2, 24, 23, 29}, {30, 24, 3, 3}, {.padding = 2, .dilation = {2, 3}});
  check({9, 1, 30, 31}, {6, 1, 5, 5}, {.padding = 2});
  check({3, 40, 25, 25}, {3, 40, 3, 3}, {.padding = 1});
  check({2, 10, 25, 25}, {12, 10, 3, 3}, {.padding = 1});
  check({7, 24, 20, 20}, {50, 24, 1, 1}, {});
  for (const Shape& shape : {Shape{1, 1, 500, 24}, Shape{2, 5, 70, 16}}) {
    check_on_normals({shape, shape, shape}, [](const Results& x) {
      return Results{attention(x[0], x[1], x[2], {.causal = true})};
    });
  }
  check_on_normals({{22, 40}}, [](const Results& x) {
    return Results{index_select(x[0], 1, random_integers({3000}, 0, 40))};
  });
}

TEST_CASE("training has the same bits on any number of threads" * heavy) {
  check_training([] { return ImageNet(); },
                 [](const ImageNet& net) {
                   const Tensor x = relu(net.norm(net.second(net.first(normal({20, 3, 12, 12})))));
                   return cross_entropy(net.last(flatten(max_pool2d(x, {.kernel_size = 2}), 1)),
                                        random_integers({20}, 0, 10));
                 });
  check_training([] { return SequenceNet(); },
                 [](const SequenceNet& net) {
                   const Tensor text = random_integers({9, 35}, 0, 50);
                   const Tensor x =
                       dropout(net.norm(net.recur(net.embed(text)).output), {.p = 0.1});
                   return cross_entropy(reshape(net.last(x), {unknown, 50}), flatten(text, 0));
                 });
  check_training([] { return PointNet(); },
                 [](const PointNet& net) {
                   const Tensor x = gelu(net.second(sin(net.first(normal({5001, 2})))));
                   return mse_loss(net.last(x), normal({5001, 1}));
                 });
}

TEST_CASE("a rehearsal does all the work, and counts the threads' meetings" * heavy) {
  Runtime runtime({.threads = 8});
  const RuntimeScope scope(runtime);
  const Tensor x = ones({256, 256});
  Tensor y;
  const ThreadShares shares = rehearse_threads([&] { y = matmul(x, x); });
  CHECK_EQ(shares.meetings, 1);
  CHECK_EQ(sum(y).item(), 256 * 256 * 256);
  CHECK_LE(shares.busiest_seconds, shares.shared_seconds);
  CHECK_EQ(rehearse_threads([] { ones({4}); }).meetings, 0);
}
