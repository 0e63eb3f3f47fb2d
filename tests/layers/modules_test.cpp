// Modules and compositions, against PyTorch's results in data/pytorch.safetensors.

#include "checks.h"

namespace {

constexpr double as_pytorch = 1e-11;

TensorFile pytorch_file() { return TensorFile(data_file("layers/data/pytorch.safetensors")); }

Tensor pytorchs(const std::string& name) { return pytorch_file().read(name); }

void load_state(const std::string& prefix, const TensorMap& state) {
  for (const auto& [name, tensor] : state) tensor.assign(pytorchs(prefix + name));
}

void check_state(const std::string& prefix, const TensorMap& state) {
  std::size_t count = 0;
  for (const auto& [name, entry] : pytorch_file().entries())
    count += name.starts_with(prefix) ? 1 : 0;
  CHECK_EQ(state.size(), count);
  for (const auto& [name, tensor] : state)
    CHECK_CLOSE(tensor, as_pytorch, numbers(pytorchs(prefix + name)));
}

template <class M, class Apply>
void check_module(const std::string& name, M& module, const Apply& apply) {
  INFO(name);
  load_state(name + ".state.", state_of(module));
  Tensor x = pytorchs(name + ".x");
  Tape tape;
  tape.watch(x);
  const Tensor y = apply(x);
  tape.backward(sum(sin(y)));
  CHECK_CLOSE(y, as_pytorch, numbers(pytorchs(name + ".y")));
  CHECK_CLOSE(tape.grad(x), as_pytorch, numbers(pytorchs(name + ".dx")));
  TensorMap gradients;
  for (const auto& [key, parameter] : Parameters(module)) gradients[key] = parameter.grad();
  check_state(name + ".grad.", gradients);
}

}  // namespace

TEST_CASE("Lstm and Gru under a mask are PyTorch's on packed sequences") {
  const RecurrentOptions options{.layers = 2, .bidirectional = true, .dtype = DType::f64};
  const Tensor mask = pad_sequences({ones({2}), ones({5}), ones({1})}).mask;
  const auto spoiled = [&](const Tensor& x) { return where(unsqueeze(mask, 2), x, nan_value); };
  Lstm lstm(2, 3, options);
  check_module("lstm", lstm, [&](const Tensor& x) {
    const auto [y, last] =
        lstm(spoiled(x), mask, {pytorchs("start.hidden"), pytorchs("start.cell")});
    return concat({flatten(y), flatten(last.hidden), flatten(last.cell)});
  });
  Gru gru(2, 3, options);
  check_module("gru", gru, [&](const Tensor& x) {
    const auto [y, last] = gru(spoiled(x), mask, pytorchs("start.hidden"));
    return concat({flatten(y), flatten(last)});
  });
  CHECK_REFUSED("Gru: data must be [T, B, 2]", gru(ones({5, 2}, f64)));
  CHECK_REFUSED("Lstm: the mask must be bool[3, 5]", lstm(ones({3, 5, 2}, f64), mask));
  CHECK_REFUSED("a state must be [4, 3, 3]", gru(ones({5, 3, 2}, f64), {}, ones({3, 3}, f64)));
}

TEST_CASE("Conv1d, RmsNorm and BatchNorm are PyTorch's") {
  Conv1d conv(4, 2, 3,
              {.stride = 2, .padding = 2, .dilation = 2, .groups = 2, .dtype = DType::f64});
  check_module("conv1d", conv, conv);
  RmsNorm rms(2, {.dtype = DType::f64});
  check_module("rms", rms, rms);
  BatchNorm norm(3, {.momentum = 0.3, .dtype = DType::f64});
  check_module("batch_norm", norm, norm);
  check_state("batch_norm.after.", state_of(norm));

  const ModeScope training(Mode::training);
  CHECK_REFUSED("more than one value", norm(ones({1, 3}, f64)));
  norm(ones({0, 3}, f64));
  norm.num_batches_tracked.assign(ones({}));
  set_mode(norm, Mode::test);
  norm(ones({1, 3}, f64));
  check_state("batch_norm.after.", state_of(norm));
  CHECK_CLOSE(BatchNorm(1)(tensor_of({40000, 40001, 40002, 40003}, {4, 1})), 1e-6,
              {-1.341635, -0.447212, 0.447212, 1.341635});
}

TEST_CASE("causal attention with a padding mask is PyTorch's, and passes a FiniteCheck") {
  const auto attend = [](const Tensor& q, const Tensor& k, const Tensor& v) {
    return attention(q, k, v, {.mask = pytorchs("attention.mask"), .causal = true});
  };
  const std::array inputs = {pytorchs("attention.q"), pytorchs("attention.k"),
                             pytorchs("attention.v")};
  {
    const FiniteCheck check;
    CHECK_CLOSE(attend(inputs[0], inputs[1], inputs[2]), as_pytorch,
                numbers(pytorchs("attention.y")));
    CHECK_EQ(
        gradient_of([&](const Tensor& q) { return attend(q, inputs[1], inputs[2]); }, inputs[0])
            .size(),
        48);
  }
  CHECK(gradcheck(attend, {inputs[0], inputs[1], inputs[2]}).passed);
  CHECK_REFUSED("attention: query, key and value",
                attention(ones({2, 3}), ones({2, 4}), ones({2, 4})));
  CHECK_REFUSED("mask must be bool",
                attention(ones({2, 3}), ones({2, 3}), ones({2, 3}), {.mask = ones({2})}));
}

TEST_CASE("class weights with smoothing are PyTorch's") {
  const auto loss = [](const Tensor& x) {
    return cross_entropy(x, pytorchs("weighted.label"),
                         {.label_smoothing = 0.2, .weight = pytorchs("weighted.weight")});
  };
  CHECK_CLOSE(loss(pytorchs("weighted.x")), as_pytorch, numbers(pytorchs("weighted.y")));
  CHECK_CLOSE(pytorchs("weighted.dx"), as_pytorch, gradient_of(loss, pytorchs("weighted.x")));
}

TEST_CASE("AdamW with a group is PyTorch's") {
  Linear layer(3, 2, {.dtype = DType::f64});
  load_state("adamw.state.", state_of(layer));
  AdamW adamw(layer, {.lr = 0.1, .weight_decay = 0.5});
  adamw.set_group({layer.bias}, {.lr_scale = 3, .weight_decay = 0});
  for (int step = 0; step < 3; ++step) {
    Tape tape;
    tape.backward(sum(sin(layer(pytorchs("weighted.x")))));
    adamw.step();
  }
  check_state("adamw.after.", state_of(layer));
  CHECK_VALUES(state_of(adamw).at("bias.lr_scale"), {3});
  CHECK_REFUSED("not one of the optimizer's", adamw.set_group({Parameter(ones({1}))}, {}));
}

TEST_CASE("f32 weights serve half-precision data, and gather steps that it would round away") {
  Linear layer(1, 1, {.bias = false});
  layer.weight.assign(ones({}));
  Sgd sgd(layer, {.lr = 1e-4});
  for (int step = 0; step < 10; ++step) {
    Tape tape;
    const Tensor y = layer(ones({1}, {DType::bf16}));
    CHECK(y.dtype() == DType::bf16);
    tape.backward(y);
    sgd.step();
  }
  CHECK_CLOSE(layer.weight, 1e-6, {0.999});
}

namespace {

/// Every module, and each function that makes tensors of its own, on data of [4, 4, 4].
std::vector<std::function<Tensor(const Tensor&)>> compositions() {
  return {Linear(4, 2),
          Conv1d(4, 2, 3),
          [conv = Conv2d(1, 2, 3)](const Tensor& x) { return conv(unsqueeze(x, 1)); },
          LayerNorm(4),
          RmsNorm(4),
          BatchNorm(4),
          Dropout(),
          [lstm = Lstm(4, 2)](const Tensor& x) { return lstm(x).output; },
          [gru = Gru(4, 2)](const Tensor& x) { return gru(x).output; },
          [pool = CompactBilinear(4, 4, 8)](const Tensor& x) { return pool(x, x); },
          [](const Tensor& x) { return pad(x, {.before = 1}); },
          [](const Tensor& x) { return pad(x, {.before = 1, .mode = PadMode::reflect}); },
          [](const Tensor& x) { return attention(x, x, x, {.causal = true, .dropout = 0.5}); }};
}

}  // namespace

TEST_CASE("every module takes half-precision data, and a ShapeSolver's placeholders") {
  const ModeScope training(Mode::training);
  int number = 0;
  for (const auto& function : compositions()) {
    CAPTURE(number);
    const Tensor y = function(normal({4, 4, 4}, 0, 1, {DType::bf16}));
    CHECK(y.dtype() == DType::bf16);
    ShapeSolver solver;
    CHECK_EQ(solver.shape(function(solver.placeholder({4, 4, 4}))), y.shape());
    ++number;
  }
}

TEST_CASE("initializers have their variances and bounds") {
  seed(1);
  const Shape shape = {40, 10, 5};  // fan-in 50, fan-out 200
  CHECK_CLOSE(var(kaiming_normal(shape)), 0.05, {2.0 / 50});
  CHECK_CLOSE(max(kaiming_uniform(shape, 1)), 0.005, {std::sqrt(3.0 / 50)});
  CHECK_CLOSE(var(xavier_normal(shape, 2)), 0.05, {4.0 / 125});
  CHECK_CLOSE(max(xavier_uniform(shape)), 0.005, {std::sqrt(6.0 / 250)});
  const Tensor cut = truncated_normal(shape, 1, 0.5);
  CHECK(max(abs(cut - 1)).item() <= 1);
  CHECK_CLOSE(var(cut), 0.05, {0.7737 / 4});
  const Tensor wide = flatten(orthogonal({2, 2, 2}, 3), 1);
  const Tensor tall = orthogonal({5, 2}, 3);
  CHECK_CLOSE(matmul(wide, transpose(wide)), 1e-6, {9, 0, 0, 9});
  CHECK_CLOSE(matmul(transpose(tall), tall), 1e-6, {9, 0, 0, 9});
  CHECK_REFUSED("must be [outputs, inputs", xavier_normal({3}));
}
