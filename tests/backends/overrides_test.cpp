// Products against plain loops, and a backend's overrides against their default forms, over seeded
// sizes, layouts and thread counts.

#include <spool/core/tensor/view.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "checks.h"

namespace {

class Choices {
 public:
  std::int64_t from(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(engine_() % (most - least + 1));
  }
  std::int64_t among(std::initializer_list<std::int64_t> all) {
    return all.begin()[from(0, std::ssize(all) - 1)];
  }
  Request request() { return from(0, 1) == 0 ? Request::write : Request::add; }

  /// Random matrices amid NaN: by rows, by columns, or with gaps between all elements.
  Tensor matrices(const Shape& shape, DType dtype = DType::f32) {
    const std::int64_t layout = among({0, 0, 0, 1, 1, 2});
    const Shape stored = layout == 1 ? shape.with(-2, shape[-1]).with(-1, shape[-2]) : shape;
    const std::int64_t step = layout == 2 ? 2 : 1;
    const std::int64_t margin = from(0, 1);
    const Tensor room = full(stored.with(-1, step * stored[-1] + margin), nan_value, {dtype});
    const Tensor part = view::slice(room, stored.rank() - 1, margin, stored[-1], step);
    part.assign(normal(stored, 0, 1, {dtype}));
    last_room = room;
    return layout == 1 ? view::transpose(part) : part;
  }

  Tensor last_room;  ///< the last matrices, with the NaN around them

 private:
  std::mt19937 engine_{1};
};

/// Runs `trial` so many times on each instruction set, with 1, 2 and 3 threads in turn.
void for_each_trial(int trials, const std::function<void(Backend&, Choices&)>& trial) {
  Choices choices;
  on_every_target([&] {
    for (int threads = 1; threads <= 3; ++threads) {
      Runtime runtime({.device = tested_device(), .threads = threads});
      const RuntimeScope scope(runtime);
      for (int n = 0; n < trials / 3; ++n) {
        INFO("trial ", n, " on ", threads, " threads");
        trial(runtime.backend(), choices);
      }
    }
  });
}

using Fill = std::function<void(Destination)>;

void compare_fills(const Tensor& start, Request request, const Fill& fast, const Fill& plain) {
  const Tensor got = start.clone();
  const Tensor want = start.clone();
  fast({got, request});
  plain({want, request});
  CHECK_CLOSE(got, 1e-5, numbers(want));
}

void check_product(Backend& backend, Choices& choose, const Shape& sizes) {
  INFO("batch, rows, terms and columns ", sizes);
  const DType dtype = choose.from(0, 3) == 0 ? DType::f64 : DType::f32;
  const Tensor a = choose.matrices({sizes[0], sizes[1], sizes[2]}, dtype);
  const Tensor b = choose.matrices({sizes[0], sizes[2], sizes[3]}, dtype);
  const Tensor c = choose.matrices({sizes[0], sizes[1], sizes[3]}, dtype);
  const Request request = choose.request();
  const Tensor start = cast(c, DType::f64) * (request == Request::add ? 1 : 0);
  static const Formula dot = [](Value x, Value y) { return sum(x * y); };
  run(backend, dot,
      {view::unsqueeze(cast(a, DType::f64), 3), view::unsqueeze(cast(b, DType::f64), 1)},
      {{view::unsqueeze(start, 2), Request::add}}, {.along = 2});
  backend.matmul(a, b, {c, request});
  CHECK_CLOSE(c, dtype == DType::f64 ? 1e-13 : 2e-5, numbers(start));
  const auto is_number = [](double x) { return !std::isnan(x); };
  CHECK_EQ(std::ranges::count_if(numbers(choose.last_room), is_number), c.count());
}

KernelWindow any_window(Choices& choose) {
  if (choose.from(0, 5) == 0) return {};
  return {{choose.from(1, 3), choose.from(1, 3)},
          {choose.from(1, 3), choose.from(1, 2)},
          {choose.from(0, 3), choose.from(0, 2)},
          {choose.from(1, 2), choose.from(1, 2)}};
}

void check_convolution(Backend& own, Choices& choose, const KernelWindow& window,
                       const Shape& image, std::int64_t outputs, std::int64_t groups) {
  const ConvolutionOptions convolution{window, groups};
  const Tensor x = normal(image.with(1, groups * image[1]));
  const Shape shape = {groups * outputs, image[1], window.kernel[0], window.kernel[1]};
  const Tensor weight = own.empty(
      shape, choose.from(0, 2) == 0 ? channels_last(shape) : contiguous_strides(shape), DType::f32);
  weight.assign(normal(shape));
  const Tensor bias = choose.from(0, 1) == 0 ? normal({weight.size(0)}) : Tensor();
  const Tensor dy =
      normal({image[0], weight.size(0), window.places(0, image[2]), window.places(1, image[3])});
  INFO("image ", x.shape(), ", weight ", weight.shape(), ", result ", dy.shape());
  const Request request = choose.request();
  // As the layers give them: channels-last, so that nothing is staged.
  const Tensor dx_start = own.empty(x.shape(), channels_last(x.shape()), DType::f32);
  dx_start.assign(x);
  compare_fills(
      dy, request, [&](Destination y) { own.convolve(x, weight, bias, convolution, y.tensor()); },
      [&](Destination y) { own.Backend::convolve(x, weight, bias, convolution, y.tensor()); });
  compare_fills(
      choose.from(0, 1) == 0 ? x : dx_start, request,
      [&](Destination dx) { own.convolve_input_grad(dy, weight, convolution, dx); },
      [&](Destination dx) { own.Backend::convolve_input_grad(dy, weight, convolution, dx); });
  compare_fills(
      weight, request, [&](Destination dw) { own.convolve_weight_grad(dy, x, convolution, dw); },
      [&](Destination dw) { own.Backend::convolve_weight_grad(dy, x, convolution, dw); });
}

}  // namespace

TEST_CASE("products of small matrices in any layout") {
  for_each_trial(90, [](Backend& backend, Choices& choose) {
    check_product(backend, choose,
                  {choose.from(1, 3), choose.from(1, 14), choose.from(1, 20), choose.from(1, 70)});
  });
}

TEST_CASE("products that span several blocks and threads" * heavy) {
  for_each_trial(24, [](Backend& backend, Choices& choose) {
    const std::int64_t few = choose.among({1, 2, 5, 9, 31, 50});
    const std::int64_t some = choose.among({3, 70, 256, 301});
    const std::int64_t many = choose.among({300, 513, 1100});
    const std::array<Shape, 4> forms = {
        {{1, few, some, many}, {1, few, many, some}, {1, many, some, few}, {1, some, few, many}}};
    check_product(backend, choose, forms[choose.from(0, 3)]);
  });
}

TEST_CASE("products that are large in every direction" * heavy) {
  for_each_trial(9, [](Backend& backend, Choices& choose) {
    const std::int64_t terms = choose.from(150, 300);
    const std::int64_t some = choose.from(116, 128);
    const std::int64_t many = choose.among({240, 257, 530});
    check_product(
        backend, choose,
        choose.from(0, 1) == 0 ? Shape{1, some, terms, many} : Shape{1, many, terms, some});
  });
}

TEST_CASE("long, narrow products, whose next terms are fetched ahead" * heavy) {
  for_each_trial(12, [](Backend& backend, Choices& choose) {
    const std::int64_t few = choose.from(1, 40);
    const std::int64_t some = choose.from(41, 150);
    const std::int64_t many = 280'000 / some;
    check_product(backend, choose,
                  choose.from(0, 1) == 0 ? Shape{1, many, some, few} : Shape{1, some, many, few});
  });
}

TEST_CASE("products with a thin factor, by dot products or by tall tiles" * heavy) {
  for_each_trial(48, [](Backend& backend, Choices& choose) {
    const std::int64_t few = choose.from(1, 21);
    const std::int64_t terms = choose.from(17, 400);
    const std::int64_t many = choose.from(60, 130);
    check_product(backend, choose,
                  choose.from(0, 1) == 0 ? Shape{1, many, terms, few} : Shape{1, few, terms, many});
  });
}

TEST_CASE("dot products with bf16 take each term once, at any length") {
  for_each_trial(60, [](Backend& backend, Choices& choose) {
    const std::int64_t terms = choose.from(17, 100);
    const Tensor x = choose.matrices({choose.from(1, 19), terms});
    const Tensor weight = normal({choose.from(x.size(0), 21), terms}, 0, 1, {DType::bf16});
    compare_fills(
        normal({x.size(0), weight.size(0)}), choose.request(),
        [&](Destination c) { backend.matmul(x, view::transpose(weight), c); },
        [&](Destination c) { backend.matmul(x, view::transpose(cast(weight, DType::f32)), c); });
  });
}

TEST_CASE("products read half types as they lie" * heavy) {
  for_each_trial(18, [](Backend& backend, Choices& choose) {
    const DType dtype = choose.from(0, 1) == 0 ? DType::bf16 : DType::f16;
    const std::int64_t terms = choose.among({5, 37, 600});
    const Tensor few = choose.matrices({choose.among({1, 4, 7, 30}), terms});
    const Tensor many = choose.matrices({terms, choose.among({3, 141, 700})}, dtype);
    // The least f16, an infinity and NaN each have their own way to be widened.
    const Tensor row = view::slice(many, 0, 0, 1);
    view::slice(row, 1, 0, 3).assign(cast(from_values({0x1p-24, -HUGE_VAL, nan_value}), dtype));
    const Tensor wide = cast(many, DType::f32);
    compare_fills(
        normal({few.size(0), many.size(1)}), choose.request(),
        [&](Destination c) { backend.matmul(few, many, c); },
        [&](Destination c) { backend.matmul(few, wide, c); });
    compare_fills(
        normal({many.size(1), few.size(0)}), choose.request(),
        [&](Destination c) { backend.matmul(view::transpose(many), view::transpose(few), c); },
        [&](Destination c) { backend.matmul(view::transpose(wide), view::transpose(few), c); });
    const Tensor alone = backend.empty({1, 1}, DType::f32);
    backend.matmul(ones({1, 1}), view::slice(row, 1, 0, 1), alone);
    CHECK_EQ(alone.item(), 0x1p-24);
  });
}

TEST_CASE("products with a half type and a dozen rows or more" * heavy) {
  for_each_trial(12, [](Backend& backend, Choices& choose) {
    const DType dtype = choose.from(0, 1) == 0 ? DType::bf16 : DType::f16;
    const Tensor weight =
        choose.matrices({choose.among({129, 290, 1050}), choose.from(128, 161)}, dtype);
    const Tensor x = choose.matrices({choose.among({12, 33, 140}), weight.size(0)},
                                     choose.from(0, 1) == 0 ? dtype : DType::f32);
    // At the last corner, where a block is not whole.
    view::slice(view::slice(weight, 0, weight.size(0) - 1, 1), 1, weight.size(1) - 2, 2)
        .assign(cast(from_values({HUGE_VAL, nan_value}), dtype));
    const Tensor c = choose.matrices({x.size(0), weight.size(1)});
    const Request request = choose.request();
    const Tensor want = matmul(cast(x, DType::f64), cast(weight, DType::f64)) +
                        cast(c, DType::f64) * (request == Request::add ? 1 : 0);
    backend.matmul(x, weight, {c, request});
    CHECK_CLOSE(c, 1e-5, numbers(want));
  });
}

TEST_CASE("convolution agrees with its default form") {
  for_each_trial(45, [](Backend& own, Choices& choose) {
    const bool is_depthwise = choose.from(0, 4) == 0;
    const std::int64_t most = is_depthwise ? 1 : 20;
    check_convolution(
        own, choose, any_window(choose),
        {choose.from(1, 3), choose.from(1, most), choose.from(5, 9), choose.from(5, 9)},
        choose.from(1, most), choose.from(1, is_depthwise ? 75 : 2));
  });
}

TEST_CASE("convolution of images that span several blocks and threads" * heavy) {
  for_each_trial(12, [](Backend& own, Choices& choose) {
    const bool is_depthwise = choose.from(0, 3) == 0;
    const std::int64_t size = is_depthwise ? 1 : choose.from(9, 17);
    check_convolution(own, choose, any_window(choose),
                      {choose.from(1, 3), size, choose.from(20, 31), choose.from(20, 31)}, size,
                      is_depthwise ? 27 : choose.from(1, 2));
  });
}

TEST_CASE("convolution at many places with at most 16 channels and outputs" * heavy) {
  for_each_trial(12, [](Backend& own, Choices& choose) {
    KernelWindow window = any_window(choose);
    window.stride = 1;
    check_convolution(own, choose, window,
                      {2, choose.among({1, 8, 11, 16}), choose.from(27, 30), choose.from(27, 30)},
                      choose.from(8, 16), choose.from(1, 2));
  });
}

TEST_CASE("convolution by 3 x 3 with many channels" * heavy) {
  for_each_trial(6, [](Backend& own, Choices& choose) {
    const KernelWindow window = {.kernel = 3, .padding = {choose.from(0, 2), choose.from(0, 2)}};
    const std::int64_t channels = choose.among({16, 21, 70});
    check_convolution(own, choose, window,
                      {choose.from(2, 3), channels, choose.from(14, 19), choose.from(14, 19)},
                      channels + choose.from(0, 5), 1);
  });
}

TEST_CASE("dilated convolution by 3 x 3 with many channels" * heavy) {
  for_each_trial(9, [](Backend& own, Choices& choose) {
    const Size2d dilation = {choose.from(1, 3), choose.from(2, 4)};
    const Size2d padding = {choose.from(0, 2 * dilation.height),
                            choose.from(0, 2 * dilation.width)};
    const std::int64_t channels = choose.among({17, 17, 130});
    check_convolution(own, choose, {.kernel = 3, .padding = padding, .dilation = dilation},
                      {1, channels, choose.from(20, 25), choose.from(23, 30)}, channels + 14, 1);
  });
}

TEST_CASE("depthwise convolution with stride 1") {
  for_each_trial(9, [](Backend& own, Choices& choose) {
    KernelWindow window = any_window(choose);
    window.stride = 1;
    check_convolution(own, choose, window, {2, 1, choose.from(5, 7), choose.from(5, 9)}, 1,
                      choose.from(2, 75));
  });
}

TEST_CASE("convolution with large weights for few places" * heavy) {
  for_each_trial(3, [](Backend& own, Choices& choose) {
    check_convolution(own, choose, {.kernel = 3, .padding = 1}, {1, 98, 3, 4}, 197, 1);
    check_convolution(own, choose, {.kernel = 3, .padding = {1, choose.from(0, 2)}},
                      {choose.from(3, 5), choose.among({129, 150}), 4, 6},
                      choose.among({135, 192, 210}), 1);
  });
}

TEST_CASE("convolution of many channels to a few") {
  for_each_trial(9, [](Backend& own, Choices& choose) {
    KernelWindow window = any_window(choose);
    window.stride = 1;
    check_convolution(own, choose, window, {2, choose.from(32, 35), 5, choose.from(5, 7)},
                      choose.from(1, 9), 1);
  });
}

TEST_CASE("convolution by a kernel as large as the image" * heavy) {
  for_each_trial(3, [](Backend& own, Choices& choose) {
    check_convolution(own, choose, {.kernel = 7}, {9, 32, 7, 7}, 3, 1);
  });
}

TEST_CASE("convolution with narrow groups") {
  for_each_trial(24, [](Backend& own, Choices& choose) {
    const std::int64_t channels = choose.among({1, 2, 3, 4, 8});
    check_convolution(own, choose, any_window(choose),
                      {choose.from(1, 2), channels, choose.from(5, 7), choose.from(5, 9)},
                      choose.from(0, 1) == 0 ? channels : choose.from(1, 5),
                      choose.among({2, 5, 8, 16}));
  });
}

TEST_CASE("narrow groups under wide kernels, along rows of many tiles" * heavy) {
  for_each_trial(48, [](Backend& own, Choices& choose) {
    const KernelWindow window = {{choose.from(1, 3), choose.from(1, 11)},
                                 {choose.from(1, 3), choose.from(1, 3)},
                                 {choose.from(0, 3), choose.from(0, 12)},
                                 {choose.from(1, 2), choose.from(1, 4)}};
    check_convolution(
        own, choose, window,
        {2, choose.among({1, 1, 2, 3}), choose.from(5, 6), choose.among({41, 99, 800})},
        choose.from(1, 2), choose.among({2, 7, 21}));
  });
}

TEST_CASE("an infinite pixel reaches only the depthwise taps that meet it") {
  const Tensor x = ones({1, 16, 1, 4});
  select(x, 3, 3).assign(full({}, HUGE_VAL));
  const auto loss = [&](const Tensor& weight) {
    return sum(conv2d(x, weight, {}, {.groups = 16}));
  };
  CHECK_VALUES(flatten(grad(loss, ones({16, 1, 1, 3}))[5]), {2, 2, HUGE_VAL});
}

TEST_CASE("convolution of long rows, and of windows that lie far apart" * heavy) {
  for_each_trial(6, [](Backend& own, Choices& choose) {
    const std::int64_t dilation = choose.among({1, 7, 300});
    check_convolution(own, choose, {{1, 3}, {1, choose.from(1, 2)}, {0, dilation}, {1, dilation}},
                      {2, choose.from(1, 9), choose.from(1, 2), 1700}, choose.from(1, 9),
                      choose.from(1, 2));
    check_convolution(own, choose, {2, 1, 100'000, 200'000}, {1, 2, 3, 3}, 2, 1);
  });
}

TEST_CASE("scaled gather and scatter with many more indices than positions") {
  for_each_trial(9, [](Backend& own, Choices& choose) {
    const std::int64_t rows = choose.from(3, 14);
    const std::int64_t positions = choose.from(1, 11);
    const Tensor index = random_integers({choose.from(44, 99)}, 0, positions);
    const Tensor scale = normal(index.shape());
    const Tensor spread = cast(unsqueeze(arange(positions), 1) == index, DType::f32) * scale;
    const Tensor few = normal({rows, positions});
    const Tensor many = normal({rows, index.count()});
    compare_fills(
        many, choose.request(), [&](Destination y) { own.gather(few, {1, index, scale}, y); },
        [&](Destination y) { own.matmul(few, spread, y); });
    compare_fills(
        few, choose.request(), [&](Destination y) { own.scatter_add(many, {1, index, scale}, y); },
        [&](Destination y) { own.matmul(many, view::transpose(spread), y); });
  });
}

TEST_CASE("max pooling agrees with its default form") {
  for_each_trial(45, [](Backend& own, Choices& choose) {
    const Size2d kernel = {choose.from(1, 3), choose.from(1, 3)};
    const KernelWindow window =
        choose.from(0, 2) == 0
            ? KernelWindow{kernel, kernel}
            : KernelWindow{kernel, {choose.from(1, 3), choose.from(1, 2)}, {kernel[0] / 2, 0}};
    const Tensor x =
        normal({choose.from(1, 3), choose.from(1, 40), choose.from(5, 9), choose.from(5, 9)});
    const Tensor pooled =
        normal({x.size(0), x.size(1), window.places(0, x.size(2)), window.places(1, x.size(3))});
    const Tensor choice = own.empty(pooled.shape(), channels_last(pooled.shape()), DType::i32);
    const Tensor plain_choice = choice.clone();
    const Request request = choose.request();
    compare_fills(
        pooled, request, [&](Destination y) { own.max_pool(x, window, y.tensor(), choice); },
        [&](Destination y) { own.Backend::max_pool(x, window, y.tensor(), plain_choice); });
    CHECK_VALUES(choice, numbers(plain_choice));
    compare_fills(
        x, request, [&](Destination dx) { own.max_pool_grad(pooled, choice, window, dx); },
        [&](Destination dx) { own.Backend::max_pool_grad(pooled, choice, window, dx); });
  });
}

TEST_CASE("attention agrees with its default form" * heavy) {
  for_each_trial(30, [](Backend& own, Choices& choose) {
    const std::int64_t batch = choose.from(1, 4);
    const std::int64_t queries = choose.among({1, 7, 24, 25, 61, 130});
    const std::int64_t keys = choose.among({1, 9, 32, 61, 270});
    const Tensor query = choose.matrices({batch, queries, choose.from(1, 40)});
    const Tensor key = choose.matrices({batch, keys, query.size(2)});
    const Tensor value = choose.matrices({batch, keys, choose.from(1, 40)});
    const Tensor flags = choose.matrices({batch, choose.among({1, queries}), keys}) > 0;
    const Tensor mask =
        choose.from(0, 1) == 0 ? view::broadcast(flags, {batch, queries, keys}) : Tensor();
    const AttentionCall attention = {
        query, key, value, mask, choose.from(0, 3) == 0 ? -0.1 : 0.2, choose.from(0, 1) == 0};
    INFO("query ", query.shape(), ", value ", value.shape());
    const Tensor dy = choose.matrices({batch, queries, value.size(2)});
    compare_fills(
        dy, Request::write, [&](Destination y) { own.attend(attention, y.tensor()); },
        [&](Destination y) { own.Backend::attend(attention, y.tensor()); });

    const std::array got = {choose.matrices(query.shape()), choose.matrices(key.shape()),
                            choose.matrices(value.shape())};
    const std::array want = {got[0].clone(), got[1].clone(), got[2].clone()};
    const std::array requests = {choose.request(), choose.request(), choose.request()};
    own.attend_grad(attention, dy, {got[0], requests[0]}, {got[1], requests[1]},
                    {got[2], requests[2]});
    own.Backend::attend_grad(attention, dy, {want[0], requests[0]}, {want[1], requests[1]},
                             {want[2], requests[2]});
    for (std::size_t n = 0; n < got.size(); ++n) CHECK_CLOSE(got[n], 5e-5, numbers(want[n]));
  });
}

TEST_CASE("attention's weights are accurate down to the least normal number") {
  on_every_target([] {
    // Each query has the scores 0 and its own number, and takes only the second value.
    const Tensor scores = cast(arange(1000), DType::f32) * -0.0871;
    const Tensor second = reshape(from_values({0.0F, 1.0F}), {1, 2, 1});
    const Tensor weights = attention(reshape(scores, {1, -1, 1}), second, second);
    const Tensor ratios = cast(flatten(weights), DType::f64) / sigmoid(cast(scores, DType::f64));
    CHECK_LT(max(abs(ratios - 1)).item(), 4e-7);
  });
}

TEST_CASE("attention without keys or features, and with dropout") {
  const Tensor value = tensor_of({1, 2, 6});
  const Tensor column = unsqueeze(value, 1);
  CHECK_VALUES(attention(ones({2, 3}), ones({0, 3}), ones({0, 1})), {0, 0});
  CHECK_EQ(gradient_of([](const Tensor& q) { return attention(q, ones({0, 1}), ones({0, 1})); },
                       ones({2, 1})),
           Numbers{0, 0});
  CHECK_CLOSE(attention(ones({2, 0}), ones({3, 0}), column, {.causal = true}), 1e-6, {1, 1.5});
  CHECK_CLOSE(attention(column, column, column, {.scale = 0}), 1e-6, {3, 3, 3});
  CHECK_CLOSE(attention(ones({1, 1}), ones({3, 1}), column, {.dropout = 0.5}), 1e-6, {3});

  const ModeScope training(Mode::training);
  const Numbers dropped =
      numbers(attention(ones({200, 1}), ones({1, 1}), ones({1, 1}), {.dropout = 0.5}));
  CHECK_EQ(std::ranges::count(dropped, 0) + std::ranges::count(dropped, 2), 200);
  CHECK(std::abs(std::ranges::count(dropped, 0) - 100) < 30);
}
