// Calls that go through cuDNN or cuBLASLt, against their default forms in f64.

#include <cstdlib>

#include "cuda/beside_cpu.h"

namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensors&)>;

/// cuDNN rounds each head's term of a gradient to the half type, and those terms may cancel. So
/// this is 16 roundings of an element of the usual size.
double rounding_of(DType dtype) {
  if (dtype == DType::f32) return 2e-5;
  return dtype == DType::f16 ? 0x1p-7 : 0x1p-4;
}

/// The result and all gradients, as one row of f64.
Tensor with_gradients(const Function& function, Tensors inputs, const Tensor& dy) {
  Tape tape;
  for (Tensor& x : inputs) tape.watch(x);
  const Tensor y = function(inputs);
  tape.backward({y}, {cast(dy, y.dtype())});
  const PauseRecording pause;
  Tensors all = {cast(flatten(y), DType::f64)};
  for (const Tensor& x : inputs) all.push_back(cast(flatten(tape.grad(x)), DType::f64));
  return concat(all);
}

/// How the current runtime has done `method` so far: each library or reason, with a ; after it.
std::string ways_of(const std::string& method) {
  std::string ways;
  for (const LibraryUse& use : Runtime::current().backend().library_report().uses) {
    if (use.method == method) ways += use.library + use.reason + ";";
  }
  return ways;
}

bool has_cudnn() {
  const std::vector<std::string> versions = Runtime::current().backend().library_report().versions;
  return !versions.empty() && versions.back().starts_with("cuDNN 9");
}

/// Checks the function and its gradients on a fresh runtime, and returns how it did `method`.
/// No library takes f64, so that gives the default forms.
std::string checked_ways(const std::string& method, DType dtype, const std::vector<Shape>& shapes,
                         const Function& function) {
  Runtime runtime({.device = tested_device()});
  const RuntimeScope scope(runtime);
  Tensors inputs;
  Tensors wide;
  for (const Shape& shape : shapes) {
    inputs.push_back(normal(shape, 0, 1, {dtype}));
    wide.push_back(cast(inputs.back(), DType::f64));
  }
  const Tensor dy = normal(function(inputs).shape(), 0, 1, {dtype});
  const Numbers got = numbers(with_gradients(function, inputs, dy));
  CHECK_VALUES(with_gradients(function, inputs, dy), got);
  const std::string ways = ways_of(method);
  CHECK_EQ(difference(got, numbers(with_gradients(function, wide, dy)), rounding_of(dtype)), "");
  return ways;
}

/// Other backends, and a build without cuDNN, have only the results to check.
#define CHECK_WAYS(words, ...)                                                     \
  do {                                                                             \
    const std::string ways_ = __VA_ARGS__;                                         \
    if (has_cudnn()) CHECK_MESSAGE(ways_.find(words) != std::string::npos, ways_); \
  } while (false)

Function convolution_by(const Conv2dOptions& options) {
  return [=](const Tensors& x) { return conv2d(x[0], x[1], x[2], options); };
}

Function attention_by(const AttentionOptions& options) {
  return [=](const Tensors& x) { return attention(x[0], x[1], x[2], options); };
}

class Setting {
 public:
  Setting(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~Setting() { unsetenv(name_); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  const char* name_;
};

const std::vector<Shape> small_convolution = {{2, 4, 5, 6}, {6, 4, 3, 2}, {6}};
const std::vector<Shape> small_attention = {{2, 2, 5, 8}, {2, 2, 7, 8}, {2, 2, 7, 8}};

/// Some of its queries see no key, because of the mask or of the bias, and one sees only keys that
/// the bias puts very far down.
Tensor attention_with_blind_queries(const Tensors& x) {
  const Tensor row = unsqueeze(arange(5), 1);
  const Tensor mask = (row != 1) & (arange(7) != row);
  const Tensor bias =
      where(row == 2, -inf, where(row == 3, -0x1p17, cast(arange(7) - row, DType::f32)));
  return attention(x[0], x[1], x[2], {.mask = mask, .causal = true, .bias = bias});
}

}  // namespace

TEST_CASE("a linear layer adds its bias within the product") {
  const Function affine = [](const Tensors& x) { return linear(x[0], x[1], x[2]); };
  const bool is_cuda = tested_device().backend() == "cuda";
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const std::string ways =
        checked_ways("fused_linear", dtype, {{2, 3, 8}, {16, 8}, {16}}, affine);
    CHECK_EQ(ways, is_cuda ? "cuBLASLt;" : "");
    checked_ways("fused_linear", dtype, {{3, 13}, {7, 13}, {7}}, affine);
  }
  // Rows with gaps between them, and tensors that start at odd addresses.
  for (const std::int64_t start : {4, 1}) {
    checked_ways("fused_linear", DType::f32, {{3, 12}, {5, 12}, {12}}, [&](const Tensors& x) {
      return linear(slice(x[0], {.axis = 1, .start = 4, .end = 9}),
                    slice(x[1], {.axis = 1, .start = 4, .end = 9}),
                    slice(x[2], {.axis = 0, .start = start, .end = start + 5}));
    });
  }
}

TEST_CASE("convolutions through cuDNN") {
  for (const char* method : {"convolve", "convolve_input_grad", "convolve_weight_grad"}) {
    CHECK_WAYS("cuDNN;", checked_ways(method, DType::f32, small_convolution,
                                      convolution_by({.stride = {2, 1}, .padding = {1, 0}})));
  }
  CHECK_WAYS("cuDNN;",
             checked_ways("convolve", DType::bf16, {{1, 4, 6, 5}, {4, 2, 2, 3}, {4}},
                          convolution_by({.padding = 1, .dilation = {2, 1}, .groups = 2})));
  CHECK_WAYS("padding", checked_ways("convolve", DType::f32, small_convolution,
                                     convolution_by({.padding = 2})));
}

TEST_CASE("gradients that cuDNN gives for one tensor are added up") {
  // The inner result is channels-last, so cuDNN could write its gradient where it lies.
  checked_ways("convolve", DType::f32, {{2, 3, 4, 4}, {3, 3, 1, 1}}, [](const Tensors& x) {
    const Tensor inner = conv2d(x[0], x[1]);
    return conv2d(inner, x[1]) + conv2d(inner, x[1]);
  });
  checked_ways("fused_attend", DType::f16, {{2, 5, 8}},
               [](const Tensors& x) { return attention(x[0], x[0], x[0]); });
}

TEST_CASE("attention through cuDNN") {
  CHECK_WAYS("cuDNN;",
             checked_ways("fused_attend", DType::bf16, small_attention, attention_by({})));
  const auto backward = [](const std::vector<Shape>& shapes, const Function& function) {
    return checked_ways("fused_attend_grad", DType::f16, shapes, function);
  };
  CHECK_WAYS("cuDNN;", backward(small_attention, attention_by({.causal = true, .scale = 0.25})));
  CHECK_WAYS("cuDNN;", backward({{5, 8}, {3, 8}, {3, 8}}, attention_by({.causal = true})));
  // Keys for a group of heads, for all heads, and for the whole batch.
  CHECK_WAYS("cuDNN;",
             backward({{2, 4, 5, 8}, {2, 2, 7, 8}, {2, 2, 7, 8}}, attention_by({.grouped = true})));
  CHECK_WAYS("cuDNN;", backward({{2, 3, 5, 8}, {2, 1, 7, 8}, {2, 1, 7, 8}}, attention_by({})));
  CHECK_WAYS("cuDNN;", backward({{2, 3, 5, 8}, {3, 7, 8}, {7, 8}}, attention_by({})));
  // Keys that only look shared need a gradient for each head.
  CHECK_WAYS("cuDNN;", backward({{3, 5, 8}, {7, 8}}, [](const Tensors& x) {
               const Tensor repeated = broadcast_to(x[1], {3, 7, 8});
               return attention(x[0], repeated, repeated);
             }));
  // Heads that are cut out of one row, at an address that cuDNN can take and at one that it cannot.
  for (const std::int64_t start : {0, 1}) {
    CHECK_WAYS("cuDNN;", backward({{2, 5, 2, 32}}, [&](const Tensors& x) {
                 const auto part = [&](int n) {
                   return permute(
                       slice(x[0], {.axis = 3, .start = start + 8 * n, .end = start + 8 * n + 8}),
                       {0, 2, 1, 3});
                 };
                 return attention(part(0), part(1), part(2));
               }));
  }
}

TEST_CASE("attention through cuDNN with masks and biases") {
  CHECK_WAYS("cuDNN;", checked_ways("fused_attend_grad", DType::bf16, small_attention,
                                    attention_with_blind_queries));
  const std::vector<Shape> grouped = {{2, 4, 5, 8}, {2, 2, 7, 8}, {2, 2, 7, 8}};
  for (const Shape& shape : {Shape{2, 1, 1, 7}, Shape{4, 5, 7}}) {
    CHECK_WAYS("cuDNN;",
               checked_ways("fused_attend_grad", DType::f16, grouped, [&](const Tensors& x) {
                 const Tensor mask = reshape(remainder(arange(shape.count()), 3) != 0, shape);
                 return attention(x[0], x[1], x[2], {.mask = mask, .grouped = true});
               }));
  }
  CHECK_WAYS(
      "the bias needs a gradient",
      checked_ways("fused_attend_grad", DType::f16, {{2, 5, 8}, {2, 7, 8}, {5, 7}},
                   [](const Tensors& x) { return attention(x[0], x[1], x[1], {.bias = x[2]}); }));
}

TEST_CASE("attention that cuDNN is not given") {
  const auto backward = [](const std::vector<Shape>& shapes, const Function& function) {
    return checked_ways("fused_attend_grad", DType::f16, shapes, function);
  };
  CHECK_WAYS("width", backward({{5, 4}, {3, 4}, {3, 4}}, attention_by({})));
  CHECK_WAYS("width", backward({{5, 8}, {3, 8}, {3, 16}}, attention_by({})));
  CHECK_WAYS("one query", backward({{1, 8}, {3, 8}, {3, 8}}, attention_by({})));
  CHECK_WAYS("scale", backward({{5, 8}, {3, 8}, {3, 8}}, attention_by({.scale = -0.5})));
  CHECK_WAYS("half of a tile", backward({{2, 8}, {64, 8}, {64, 8}}, [](const Tensors& x) {
               return attention(x[0], x[1], x[2], {.mask = arange(64) != 3});
             }));
}

TEST_CASE("fused calls under transforms") {
  const Function model = [](const Tensors& x) {
    const Tensor h = linear(x[0], x[1], x[2]);
    return attention(h, x[0], x[0], {.causal = true});
  };
  const std::vector<Shape> shapes = {{2, 4, 8}, {8, 8}, {8}};
  const auto of_first = [&](const Tensors& x) {
    return [&](const Tensor& first) { return model({first, x[1] / 4, x[2]}); };
  };
  CHECK_WAYS("cuDNN;", checked_ways("fused_attend_grad", DType::f16, shapes,
                                    [&](const Tensors& x) { return vmap(of_first(x))(x[0]); }));
  // Each sample has its own weight and bias.
  const std::vector<Shape> ensemble = {{4, 8}, {2, 8, 8}, {2, 8}};
  const Tensors x = {normal(ensemble[0]), normal(ensemble[1]), normal(ensemble[2])};
  const auto member = [&](const Tensor& w, const Tensor& b) { return model({x[0], w, b}); };
  CHECK_CLOSE(select(vmap(member)(x[1], x[2]), 0, 1), 1e-5,
              numbers(member(select(x[1], 0, 1), select(x[2], 0, 1))));

  const auto curvature = [&] {
    const Tensors y = {normal({3, 8}, 0, 1, f64), normal({8, 8}, 0, 0.3, f64),
                       normal({8}, 0, 1, f64)};
    const auto loss = [&](const Tensor& w) { return sum(sin(model({y[0], w, y[2]}))); };
    return grad([&](const Tensor& w) { return sum(sin(grad(loss, w))); }, y[1]);
  };
  CHECK_AS_ON_CPU(1e-9, curvature());
}

TEST_CASE("a graph holds the libraries' calls") {
  Runtime runtime({.device = tested_device()});
  const RuntimeScope scope(runtime);
  const TensorOptions half = {DType::f16};
  const Function model = [](const Tensors& x) {
    const Tensor rows = reshape(conv2d(x[0], x[1]), {2, 5, 8});
    const Tensor h = linear(rows, x[2], x[3]);
    return attention(h, rows, rows, {.mask = arange(5) != 3});
  };
  const Tensors weights = {normal({2, 2, 1, 1}, 0, 0.5, half), normal({8, 8}, 0, 0.3, half),
                           normal({8}, 0, 1, half)};
  const auto step = [&](const Tensor& x) {
    return with_gradients(model, {x, weights[0], weights[1], weights[2]}, ones({2, 5, 8}));
  };
  auto replayed = replay(step);
  for (int run = 0; run < 3; ++run) {
    const Tensor x = normal({1, 2, 5, 8}, 0, 1, half);
    CHECK_CLOSE(replayed(x), rounding_of(DType::f16), numbers(step(x)));
  }
}

TEST_CASE("cuDNN can be turned off") {
  const Setting off("SPOOL_CUDNN", "0");
  const std::string ways =
      checked_ways("convolve", DType::f32, small_convolution, convolution_by({}));
  CHECK_EQ(ways, tested_device().backend() == "cuda" ? "SPOOL_CUDNN is 0;" : "");
}

TEST_SUITE("simulated") {
  TEST_CASE("the default forms run where cuDNN declines") {
    const auto declined = [](const char* patterns, const std::string& method) {
      const Setting setting("SIMULATED_DNN_DECLINES", patterns);
      return checked_ways(method, DType::bf16, small_attention, attention_with_blind_queries);
    };
    CHECK_WAYS("cuDNN;", declined("forward", "fused_attend_grad"));
    CHECK_WAYS("cuDNN says", declined("forward", "fused_attend"));
    CHECK_WAYS("cuDNN says", declined("backward", "fused_attend_grad"));
    const Setting setting("SIMULATED_DNN_DECLINES", "convolution");
    CHECK_WAYS("cuDNN says", checked_ways("convolve_weight_grad", DType::f32, small_convolution,
                                          convolution_by({})));
  }

  TEST_CASE("the libraries use TF32 on request") {
    Runtime runtime({.device = tested_device(), .allow_tf32 = true});
    const RuntimeScope scope(runtime);
    const Tensor x = full({1, 4, 1, 1}, 1 + 0x1p-14);
    CHECK_VALUES(conv2d(x, ones({1, 4, 1, 1})), {4});
    CHECK_VALUES(linear(flatten(x), ones({2, 4}), ones({2})), {5, 5});
  }
}
