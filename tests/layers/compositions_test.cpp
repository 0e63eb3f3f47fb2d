// What PyTorch's table of operators has no cases for: edges, refusals, and functions that it lacks.

#include <cmath>

#include "checks.h"

namespace {

Tensor indices(const Numbers& values) { return cast(tensor_of(values), DType::i64); }

}  // namespace

TEST_CASE("an axis goes by number or by name, and braces mean what they did" * heavy) {
  const Tensor x = reshape(arange(6, f64), {2, 3});
  CHECK_VALUES(sum(x, 1), {3, 12});
  CHECK_VALUES(sum(x, std::int64_t{0}), {3, 5, 7});
  CHECK_VALUES(sum(x, {}), {15});
  CHECK_VALUES(sum(x, {1}), {3, 12});
  CHECK_VALUES(sum(x, {{0, 1}}), {15});
  CHECK_VALUES(var(x, {}), {3.5});
  CHECK_VALUES(softmax(x, {}), numbers(softmax(x, 1)));
  CHECK_VALUES(softmax(x, 0), numbers(softmax(x, {.axis = 0})));
  CHECK_VALUES(topk(x, 1, 0).values, {3, 4, 5});
  CHECK_VALUES(topk(x, 1, {}).values, {2, 5});
  CHECK_VALUES(vector_norm(x, 1, 0), {3, 5, 7});
  CHECK_EQ(concat({x, x}, {}).shape(), Shape{4, 3});
  CHECK_EQ(concat({x, x}, {.axis = 1}).shape(), Shape{2, 6});
  CHECK_VALUES(cumsum(x, {}), {0, 1, 2, 3, 5, 7});
  CHECK_VALUES(cumsum(x, {.axis = 1}), {0, 1, 3, 3, 7, 12});
  CHECK_EQ(unsqueeze(x, {}).shape(), Shape{1, 2, 3});
  CHECK_VALUES(select(x, {.axis = 1}, 2), {2, 5});
  CHECK_VALUES(index_select(x, {.axis = 1}, indices({1})), {1, 4});
  CHECK_VALUES(binary_cross_entropy_with_logits(x, x, {}),
               numbers(binary_cross_entropy_with_logits(x, x, {.reduction = Reduction::mean})));
  CHECK_CLOSE(binary_cross_entropy_with_logits(x, x, {.pos_weight = ones({3}, f64)}), 1e-12,
              numbers(binary_cross_entropy_with_logits(x, x)));
}

TEST_CASE("operators on masks, %, and lerp by a number" * heavy) {
  const Tensor n = arange(5) - 2;
  CHECK_VALUES((n > -2) & (n < 1), {0, 1, 1, 0, 0});
  CHECK_VALUES((n < -1) | (n > 1), {1, 0, 0, 0, 1});
  CHECK_VALUES((n < 1) ^ (n > -1), {1, 1, 0, 1, 1});
  CHECK_VALUES(!n, {0, 0, 1, 0, 0});
  CHECK_VALUES(n % 3, {1, 2, 0, 1, 2});
  CHECK_VALUES(fmod(n, 2), {0, -1, 0, 1, 0});
  CHECK_REFUSED("two bool tensors", n & n);
  CHECK_REFUSED("divided by 0", n % 0);
  CHECK_VALUES(lerp(zeros({1}, f64), ones({1}, f64), 0.01), {0.01});
  CHECK(lerp(zeros({}, {DType::bf16}), ones({}, {DType::bf16}), 0.01).dtype() == DType::bf16);
}

TEST_CASE("remainders and roundings are exact" * heavy) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor a = cast(exp(uniform({500}, -20, 60, f64)), dtype);
    const Tensor b = cast(exp(uniform({500}, -20, 20, f64)), dtype);
    Numbers want = numbers(a);
    const Numbers divisors = numbers(b);
    for (std::size_t n = 0; n < want.size(); ++n) want[n] = std::fmod(want[n], divisors[n]);
    CHECK_VALUES(a % b, want);
    CHECK_VALUES(replay([&] { return a % b; })(), want);
  }
  CHECK_REFUSED("is too large", tensor_of({1e30}) % 3e-30);
  CHECK_VALUES(round(tensor_of({-2.5, -0.5, 0.5, 1.5, 8388609, inf})), {-2, 0, 0, 2, 8388609, inf});
  CHECK_VALUES(floor(log2(tensor_of({8, 0x1p29, 0x1p-13}))), {3, 29, -13});
  CHECK_VALUES(nan_to_num(tensor_of({inf, nan_value, -inf}, {3}, DType::f16)), {65504, 0, -65504});
}

TEST_CASE("long rows sort as by the default form, with signed zeros, infinities and NaN" * heavy) {
  const Tensor special =
      tensor_of({0.0, -0.0, inf, -inf, nan_value, -nan_value, 1e-310, -1e-310}, {8}, DType::f64);
  const Tensor reals =
      index_select(concat({repeat(special, {4}), normal({168}, 0, 1, f64)}), 0, randperm(200));
  const Tensor whole =
      random_integers({200}, -9, 9) * (std::int64_t{1} << 59) + random_integers({200}, 0, 3);
  for (const Tensor& x : {reals, cast(reals, DType::f32), whole}) {
    for (const SortOrder order : {SortOrder::ascending, SortOrder::descending}) {
      const Tensor positions = empty({200}, {DType::i64});
      Runtime::current().backend().Backend::argsort(x, order, positions);
      CHECK_VALUES(argsort(x, {.descending = order == SortOrder::descending}), numbers(positions));
    }
  }
}

TEST_CASE("topk of long rows is the start of their order" * heavy) {
  Tensor x = floor(normal({3, 1203}) * 8);  // with many ties
  x = where(uniform(x.shape()) < reshape(tensor_of({0, 0.002, 0.99}), {3, 1}), nan_value, x);
  for (const bool largest : {true, false}) {
    const Tensor order = argsort(x, {.descending = largest});
    for (const std::int64_t k : {0, 1, 20}) {
      CHECK_VALUES(transpose(topk(transpose(x), k, {.axis = 0, .largest = largest}).indices),
                   numbers(slice(order, {.axis = 1, .end = k})));
    }
  }
}

TEST_CASE("the CPU's scatters agree with their default forms") {
  Backend& backend = Runtime::current().backend();
  const Tensor x = where(uniform({3, 40}) < 0.05, nan_value, floor(normal({3, 40})));
  const Tensor index = random_integers({3, 40}, 0, 12);
  const std::array winners = {empty({3, 14}, {DType::i64}), empty({3, 14}, {DType::i64})};
  backend.scatter_argmax(x, index, winners[0]);
  backend.Backend::scatter_argmax(x, index, winners[1]);
  CHECK_VALUES(winners[0], numbers(winners[1]));
  const std::array targets = {ones({3, 14}), ones({3, 14})};
  backend.scatter(x, 1, select(index, 0, 0), targets[0]);
  backend.Backend::scatter(x, 1, select(index, 0, 0), targets[1]);
  CHECK_VALUES(targets[0], numbers(targets[1]));
}

TEST_CASE("writing by index: repeats, a segment softmax, and refusals" * heavy) {
  const Tensor segment = indices({2, 0, 2, 2});
  CHECK_VALUES(index_copy(indices({7, 7, 7}), 0, segment, arange(4)), {1, 7, 3});
  CHECK_VALUES(scatter(zeros({3}), 0, segment, inf), {inf, 0, inf});
  const auto by_segment = [&](const Tensor& scores) {
    const Tensor empty_sums = zeros({3, 2}, f64);
    const Tensor index = broadcast_to(unsqueeze(segment, 1), scores.shape());
    const Tensor most = scatter_reduce(empty_sums, 0, index, scores, ScatterReduction::amax,
                                       {.include_self = false});
    const Tensor terms = exp(scores - gather(most, 0, index));
    return terms / gather(scatter_add(empty_sums, 0, index, terms), 0, index);
  };
  const Tensor scores = normal({4, 2}, 0, 1, f64);
  const Tensor members = indices({0, 2, 3});
  CHECK_CLOSE(index_select(by_segment(scores + 1000), 0, members), 1e-12,
              numbers(softmax(index_select(scores, 0, members), 0)));
  CHECK(gradcheck(by_segment, {scores}));

  const Tensor x = zeros({2, 2});
  const Tensor stray = reshape(indices({0, 2, 0, 1}), {2, 2});
  CHECK_REFUSED("index 2 is out of range", scatter_add(x, 1, stray, x));
  CHECK_REFUSED("index 2 is out of range", scatter(x, 1, stray, x));
  CHECK_REFUSED("only on axis 0", scatter(x, 0, zeros({2, 1}, {DType::i64}), 1));
  CHECK_REFUSED("too few", masked_scatter(x, x == 0, ones({3})));
  CHECK_REFUSED("index 2 is out of range", one_hot(stray, 2));
}

TEST_CASE("a replayed step writes a cache in place, and attends over what it holds") {
  const Tensor x = normal({2, 6, 4});
  const Tensor cache = zeros({2, 6, 4});
  auto step = replay([&](const Tensor& position) {
    const Tensor token = rotary_embedding(index_select(x, 1, position), position);
    index_assign(cache, 1, position, token);
    return attention(token, cache, cache, {.mask = arange(6) <= position});
  });
  const Tensor turned = rotary_embedding(x, arange(6));
  const Tensor whole = attention(turned, turned, turned, {.causal = true});
  for (const int t : {0, 1, 2, 3, 4, 5})
    CHECK_CLOSE(step(full({1}, t, {DType::i64})), 1e-5, numbers(select(whole, 1, t)));
  CHECK_EQ(step.statistics().plans, 1);
  const SliceOptions last_two = {.axis = 1, .start = 4};
  CHECK_CLOSE(
      attention(slice(turned, last_two), cache, cache, {.causal = true, .causal_offset = 4}), 1e-5,
      numbers(slice(whole, last_two)));
  CHECK_REFUSED("index 6 is out of range", step(full({1}, 6, {DType::i64})));

  const Parameter weight(ones({2, 1, 4}));
  Tape tape;
  CHECK_REFUSED("index_assign", index_assign(cache, 1, arange(1), weight * 2));
  const Tensor loss = sum(cache * weight);
  index_assign(cache, 1, arange(1), ones({}));
  CHECK_NE(error_of([&] { tape.backward(loss); }), "(nothing was thrown)");
}

TEST_CASE("rotary_embedding turns each pair by its own angle" * heavy) {
  const Tensor x = tensor_of({1, 0, 0, 2}, {1, 4}, DType::f64);
  const Tensor position = indices({3});
  CHECK_CLOSE(rotary_embedding(x, position, {.base = 100}), 1e-12,
              {std::cos(3), -2 * std::sin(0.3), std::sin(3), 2 * std::cos(0.3)});
  CHECK_CLOSE(rotary_embedding(x, position, {.base = 100, .interleaved = true}), 1e-12,
              {std::cos(3), std::sin(3), -2 * std::sin(0.3), 2 * std::cos(0.3)});
  CHECK(gradcheck([&](const Tensor& v) { return rotary_embedding(v, position); }, {x}));
  CHECK_REFUSED("an even D", rotary_embedding(ones({1, 3}), position));
}

TEST_CASE("tensors from a rule or a model" * heavy) {
  CHECK_VALUES(eye(2), {1, 0, 0, 1});
  CHECK_VALUES(linspace(0.1, 0.7, 2, f64), {0.1, 0.7});
  CHECK_VALUES(linspace(-1, 1, 5), {-1, -0.5, 0, 0.5, 1});
  CHECK_VALUES(linspace(3, 4, 1), {3});
  const Tensor order = randperm(50);
  CHECK_VALUES(sort(order).values, numbers(arange(50)));
  CHECK(any(order != arange(50)).item<bool>());
  const Tensor drawn = uniform_like(empty({40}, f64), 2, 3);
  CHECK(all((drawn >= 2) & (drawn < 3)).item<bool>());
  CHECK(normal_like(empty_like(drawn)).dtype() == DType::f64);
  CHECK(contiguous(slice(order, {.step = 2})).is_contiguous());
  CHECK_NE(repeat(order, {1}).address(), order.address());
}

TEST_CASE("reductions at the edges of f32" * heavy) {
  const Tensor x = tensor_of({3e30, -4e30});
  CHECK_CLOSE(vector_norm(x, {.p = 3}), 1e-6, {std::cbrt(91) * 1e30});
  CHECK_CLOSE(std_dev(x, {.correction = 0}), 1e-6, {3.5e30});
  CHECK_CLOSE(prod(tensor_of({1e30, 1e-30, 1e30, 1e-30})), 1e-6, {1});
  CHECK_VALUES(logcumsumexp(tensor_of({-inf, -inf, 1e30}), 0),
               {-inf, -inf, static_cast<float>(1e30)});
  CHECK_EQ(gradient_of([](const Tensor& v) { return prod(v); }, tensor_of({2, 0, 3})),
           Numbers{0, 6, 0});
  CHECK_EQ(gradient_of([](const Tensor& v) { return vector_norm(v, {.p = 3}) + std_dev(v); },
                       zeros({2})),
           Numbers{0, 0});
  CHECK_CLOSE(group_norm(reshape(tensor_of({40000, 40000.25, 40000, 40000.25}), {1, 2, 2}), 1, {},
                         {}, {.eps = 0}),
              1e-6, {-1, 1, -1, 1});
}

TEST_CASE("group_norm spans the whole range, and ctc_loss refuses what it cannot spell" * heavy) {
  CHECK_CLOSE(group_norm(tensor_of({-3e38, -3e38, 3e38, -3e38, -3e38}, {1, 5}), 1), 1e-6,
              {-0.5, -0.5, 2, -0.5, -0.5});
  CHECK_VALUES(group_norm(full({1, 2, 2}, 3e38), 1), {0, 0, 0, 0});
  const auto loss = [](double label, double steps) {
    return ctc_loss(zeros({2, 1, 2}), reshape(indices({label}), {1, 1}), indices({steps}),
                    indices({1}));
  };
  CHECK_CLOSE(loss(1, 2), 1e-6, {-std::log(3)});
  CHECK_VALUES(loss(1, 0), {inf});
  CHECK_REFUSED("must not hold the blank", loss(0, 2));
  CHECK_REFUSED("input_lengths", loss(1, 3));
}

TEST_CASE("a U-Net's modules have PyTorch's shapes, and pass gradcheck" * heavy) {
  const Conv3d volume(2, 4, {1, 2, 3}, {.padding = same_padding, .groups = 2, .dtype = DType::f64});
  const ConvTranspose2d grow(4, 6, {2, 3}, {.stride = 2, .groups = 2, .dtype = DType::f64});
  const ConvTranspose1d stretch(6, 2, 3, {.stride = 2, .output_padding = 1, .dtype = DType::f64});
  GroupNorm groups(3, 6, {.dtype = DType::f64});
  InstanceNorm instances(2);
  const Prelu slopes(2, {.dtype = DType::f64});
  CHECK_EQ(volume.weight.shape(), Shape{4, 1, 1, 2, 3});
  CHECK_EQ(grow.weight.shape(), Shape{4, 3, 2, 3});
  CHECK_EQ(stretch.weight.shape(), Shape{6, 2, 3});
  CHECK_EQ(state_of(groups).size(), 2);
  CHECK(state_of(instances).empty());
  const auto net = [&](const Tensor& x) {
    return slopes(instances(stretch(mean(groups(grow(mean(volume(x), 2))), 2))));
  };
  const Tensor x = normal({1, 2, 2, 2, 2}, 0, 1, f64);
  CHECK_EQ(net(x).shape(), Shape{1, 2, 12});
  CHECK(gradcheck(net, {x}));
  CHECK_REFUSED("needs a stride of 1", conv2d(ones({1, 4, 4}), ones({1, 1, 3, 3}), {},
                                              {.stride = 2, .padding = same_padding}));
  CHECK_REFUSED("either a positive scale_factor or a size", interpolate(x, {}));
  CHECK_REFUSED("3 groups do not divide", GroupNorm(3, 4));
}
