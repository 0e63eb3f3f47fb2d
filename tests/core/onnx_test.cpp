// The suite "onnx" leaves models, each with inputs and Spool's results for them, which
// tests/interop/test_onnx.py gives to ONNX Runtime. The other tests are of refusals.

#include <fmt/ranges.h>

#include <algorithm>
#include <random>
#include <set>

#include "conformance/case.h"
#include "core/folder.h"
#include "examples/gpt.h"
#include "examples/resnet.h"
#include "layers/trial.h"
#include "ntm/machine.h"
#include "sketch/model.h"

namespace onnx_test {
namespace {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;
using Draws = std::function<Tensors(std::int64_t batch)>;

const doctest::test_suite suite("onnx");

/// Each file is flushed, and on a disk these thousands would take a minute.
Folder folder_in_memory() { return access("/dev/shm", W_OK) == 0 ? Folder("/dev/shm") : Folder(); }

class Cases {
 public:
  /// The model is exported from one draw, and tried on others.
  void add(const std::string& name, const Function& f, const Draws& draw,
           const OnnxOptions& options = {.open_batch = true}) {
    INFO(name);
    const std::filesystem::path folder =
        output_folder(temporary_) / fmt::format("{} #{}", name, count_++);
    create_directory(folder);
    const Tensors examples = draw(options.open_batch && count_ % 2 == 0 ? 1 : 2);
    CHECK_EQ(error_of([&] { export_onnx(folder / "model.onnx", f, examples, options); }),
             "(nothing was thrown)");
    for (const std::int64_t batch : options.open_batch ? Index{1, 2, 7} : Index{2}) {
      const Tensors inputs = draw(batch);
      const Tensors outputs = f(inputs);
      TensorMap tensors;
      for (std::size_t n = 0; n < inputs.size(); ++n) tensors[fmt::format("in{}", n)] = inputs[n];
      for (std::size_t n = 0; n < outputs.size(); ++n)
        tensors[fmt::format("out{}", n)] = outputs[n];
      save(folder / fmt::format("{}.safetensors", batch), tensors);
    }
  }

  /// For a function of one tensor [batch, rest...].
  void add(const std::string& name, const std::function<Tensor(const Tensor&)>& f,
           const Shape& rest, const OnnxOptions& options = {.open_batch = true}) {
    add(
        name, [&](const Tensors& x) { return Tensors{f(x[0])}; },
        [&](std::int64_t batch) { return Tensors{normal(rest.inserted(0, batch))}; }, options);
  }

 private:
  Folder temporary_ = folder_in_memory();
  int count_ = 0;
};

/// A row as a function of some of its inputs. The others are constants.
struct RowFunction {
  RowFunction(const Row& row, DType dtype, const std::function<bool(const Input&)>& is_chosen)
      : trial(row, {}, dtype) {
    for (std::size_t n = 0; n < row.inputs.size(); ++n) {
      if (trial.inputs[n].defined() && is_chosen(row.inputs[n])) ports.push_back(n);
    }
    draw = [&row, dtype, chosen = ports](std::int64_t batch) {
      const Tensors all = draw_inputs(row.inputs, {.batch = batch}, dtype);
      Tensors inputs;
      for (const std::size_t port : chosen) inputs.push_back(all[port]);
      return inputs;
    };
  }

  Tensors operator()(const Tensors& x) const {
    Tensors inputs = trial.inputs;
    for (std::size_t n = 0; n < ports.size(); ++n) inputs[ports[n]] = x[n];
    return forward(*trial.layer, inputs);
  }

  Trial trial;
  std::vector<std::size_t> ports;
  Draws draw;
};

bool any_input(const Input& /*input*/) { return true; }
bool has_batch(const Input& input) { return std::ranges::count(input.shape, B) > 0; }
bool starts_with_batch(const Input& input) { return has_batch(input) && input.shape[0] == B; }

/// The gradients of a weighted sum of the outputs.
Function gradients_of(const RowFunction& f) {
  return [&f](const Tensors& x) {
    const std::vector<int> wanted = f.trial.differentiable();
    std::vector<std::size_t> places;
    Tensors variables;
    for (std::size_t n = 0; n < x.size(); ++n) {
      if (std::ranges::count(wanted, f.ports[n]) == 0) continue;
      places.push_back(n);
      variables.push_back(x[n]);
    }
    const auto total = [&](const Tensors& values) {
      Tensors inputs = x;
      for (std::size_t n = 0; n < places.size(); ++n) inputs[places[n]] = values[n];
      Tensor result = zeros({});
      for (const Tensor& y : f(inputs))
        result = result + sum(y * reshape(cos(arange(y.count(), {DType::f32})), y.shape()));
      return result;
    };
    return variables.empty() ? x : grad(total, variables);
  };
}

TEST_CASE("every row of the table is exported, or refused by its name" * suite) {
  Cases cases;
  const Folder folder = folder_in_memory();
  std::set<std::string> refused;
  for (const Row& row : layer_table()) {
    INFO(row.call);
    const RowFunction whole(row, DType::f32, any_input);
    const std::string refusal = error_of([&] { export_onnx(folder.file, whole, whole.draw(2)); });
    if (const std::string name(whole.trial.layer->info().name);
        refusal.find(fmt::format(": {}: ", name)) != std::string::npos) {
      refused.insert(name);
      continue;
    }
    cases.add(row.call, whole, whole.draw, {});
    cases.add(row.call + ", gradient", gradients_of(whole), whole.draw, {});
    if (row.takes_integers) {
      const RowFunction of_integers(row, DType::i32, any_input);
      cases.add(row.call + ", i32", of_integers, of_integers.draw, {});
    }
    const RowFunction batched(row, DType::f32, has_batch);
    if (batched.ports.empty() ||
        std::ranges::count_if(row.inputs, starts_with_batch) != std::ssize(batched.ports))
      continue;
    cases.add(row.call + ", open", batched, batched.draw);
    cases.add(row.call + ", open gradient", gradients_of(batched), batched.draw);
  }
  CHECK_EQ(fmt::format("{}", fmt::join(refused, " ")),
           "categorical cholesky eigh inverse qr slogdet solve solve_triangular svd");
}

TEST_CASE("the functions of the conformance sample are exported" * suite) {
  Cases cases;
  const Folder folder = folder_in_memory();
  for (conformance::Case& given :
       conformance::read_cases(data_file("layers/data/operators.safetensors"))) {
    // NumPy has no bf16.
    if (given.wanted.empty() || given.name.starts_with("bfloat16")) continue;
    Tensors examples;
    for (const auto& [key, x] : given.arguments.tensors)
      examples.push_back(x.dtype() == DType::f64 ? cast(x, DType::f32) : x);
    const auto f = [&](const Tensors& x) {
      conformance::Arguments arguments = given.arguments;
      std::size_t n = 0;
      for (auto& [key, tensor] : arguments.tensors) tensor = x[n++].clone();
      return given.call(arguments);
    };
    const std::string refusal = error_of([&] { export_onnx(folder.file, f, examples); });
    if (refusal.find("for linear_algebra") == std::string::npos &&
        refusal.find("on the host") == std::string::npos)
      cases.add(given.name, f, [&](std::int64_t /*batch*/) { return examples; }, {});
  }
}

TEST_CASE("whole models are exported" * suite) {
  Cases cases;
  seed(0);
  const example::ResNet18 resnet(10, 8);
  for (const auto& [name, tensor] : state_of(resnet)) {
    if (tensor.rank() == 1)
      tensor.assign(uniform(tensor.shape(), 0.5, 1.5) - (name.ends_with("mean") ? 1 : 0));
  }
  cases.add("resnet", resnet, {3, 64, 48}, {.open_batch = true, .weights = state_of(resnet)});

  const example::Gpt gpt({.context = 16, .width = 32, .blocks = 2, .dropout = 0.1});
  cases.add(
      "gpt", [&](const Tensors& x) { return Tensors{gpt(x[0])}; },
      [](std::int64_t batch) {
        return Tensors{maximum(random_integers({batch, 12}, -60, 256), -1)};
      },
      {.open_batch = true, .input_names = {"tokens"}, .output_names = {"logits"}});

  const ntm::Machine machine(9, 8, {.hidden = 20, .slots = 16, .width = 6, .read_heads = 2});
  cases.add("ntm", [&](const Tensor& x) { return transpose(machine(transpose(x, 0, 1)), 0, 1); },
            {6, 9});

  for (const sketch::Pool pool : {sketch::Pool::average, sketch::Pool::compact})
    cases.add("sketch", sketch::Classifier(1, 10, pool, 100), {1, 12, 12});

  const Lstm lstm(3, 4, {.layers = 2, .bidirectional = true});
  cases.add("lstm", [&](const Tensor& x) { return lstm(transpose(x, 0, 1)).output; }, {5, 3});
}

struct Wobble : Elementwise<Wobble> {
  static constexpr LayerInfo info = {.name = "wobble"};
  static Value value(Value x) { return select(x > 0, log1p(x), expm1(x)) + to_integer(3 * x) % 2; }
};

TEST_CASE("any callable is exported" * suite) {
  Cases cases;
  seed(0);
  const Linear net(3, 3);
  const auto energy = [&](const Tensor& x) { return sum(tanh(net(x)) * x); };
  const auto force = [&](const Tensor& x) { return grad(energy, x); };
  cases.add("own layer", [](const Tensor& x) { return call(Wobble{}, {x}); }, {40});
  cases.add("grad", force, {3});
  cases.add("second grad",
            [&](const Tensor& x) {
              return grad([&](const Tensor& z) { return sum(pow(force(z), 2)); }, x);
            },
            {3});
  cases.add("vmap", [&](const Tensor& x) { return vmap(force)(x); }, {3});
  auto replayed = replay([&](const Tensor& x) { return relu(net(x)); });
  cases.add("replayed", [&](const Tensor& x) { return replayed(x); }, {3});
  Tensor table;
  cases.add("table made once",
            [&](const Tensor& x) {
              if (!table.defined()) table = sin(arange(3, {DType::f32}));
              return x + table;
            },
            {3});
  cases.add("own tape",
            [](Tensor x) {
              Tape tape;
              tape.watch(x);
              tape.backward(sum(sin(x)));
              return tape.grad(x);
            },
            {3});
  cases.add("unchanged", [](const Tensor& x) { return x; }, {});
  cases.add("all pairs", [](const Tensor& x) { return flatten(matmul(x, transpose(x))); }, {3});
  cases.add("size as a number",
            [](const Tensor& x) { return x * (0.5 / static_cast<double>(x.size(0))) + x.size(0); },
            {3});
  cases.add("along the batch",
            [](const Tensor& x) {
              return concat({flip(x, 0), softmax(x, 0), sum(x, {.axis = 0, .keepdims = true})});
            },
            {4});
  cases.add("einsum", [](const Tensor& x) { return einsum("bij,bkj->bik", {x, x}); }, {2, 3});
  cases.add("tiny steps", [](const Tensor& x) { return 1e6 * (log1p(x * 1e-6) + expm1(x * 2e-6)); },
            {9});
  cases.add("saturating cast",
            [](const Tensor& x) { return cast(concat({x * 1e30, x, x / 0 * 0}, 1), DType::i64); },
            {4});
  cases.add("narrow dtypes",
            [](const Tensor& x) {
              return cast(cast(x * 300, DType::i32), DType::u8) +
                     cast(cast(x, DType::bf16), DType::f32);
            },
            {4});
  cases.add("f64", [](const Tensor& x) { return softmax(cast(x, DType::f64)); }, {4});
  const Tensor matrix = matmul(net.weight, transpose(net.weight)) + eye(3);
  cases.add("factored weights",
            [&](const Tensor& x) { return matmul(x, cholesky(matrix)) * sum(matrix).item(); }, {3});
  cases.add("local memory",
            [](const Tensor& x) {
              std::vector<float> values = {1, 2, 3};
              const Tensor first = x * borrow(std::span(values), {3});
              values = {4, 5, 6};
              return first + borrow(std::span(values), {3}) * from_values({7.0F, 8.0F, 9.0F});
            },
            {3});
}

/// A view of `x` by random slices, flips, transposes and changes of shape.
Tensor random_view(Tensor x, std::mt19937& random) {
  const auto below = [&](std::int64_t count) {
    return static_cast<std::int64_t>(random() % count);
  };
  for (int turn = 0; turn < 4; ++turn) {
    const int axis = static_cast<int>(below(x.rank()));
    const std::int64_t size = x.size(axis);
    const std::int64_t start = below((size + 2) / 3);
    const std::int64_t step = 1 + below(3);
    const Shape halves = x.shape().with(axis, size / 2).inserted(axis, 2);
    switch (below(5)) {
      case 0: x = view::slice(x, axis, start, (size - start + step - 1) / step, step); break;
      case 1: x = view::slice(x, axis, size - 1, size - start, -1); break;
      case 2: x = view::transpose(x, axis, 0); break;
      case 3: x = view::try_reshape(x, {x.count()}).value_or(x); break;
      default: x = size % 2 == 0 ? view::reshape(x, halves) : x;
    }
  }
  return x;
}

TEST_CASE("any view may be read or written" * suite) {
  Cases cases;
  for (int trial = 0; trial < 150; ++trial) {
    const auto f = [&](const Tensors& x) {
      std::mt19937 random(trial);
      const Tensor y = permute(x[0], {2, 0, 1}).clone();
      Tensors results = {random_view(y, random).clone()};
      for (int turn = 0; turn < 3; ++turn) {
        const Tensor part = random_view(y, random);
        part.assign(part * 2 + 1);
        results.push_back(random_view(y, random).clone());
      }
      return results;
    };
    cases.add("views", f, [](std::int64_t batch) { return Tensors{normal({batch, 6, 10})}; }, {});
  }
}

TEST_CASE("a module's weights keep their names in ONNX, and it runs in test mode") {
  const Folder folder;
  example::BasicBlock block(2, 2, 1);
  const Tensor x = normal({2, 2, 4, 4});
  const Tape tape;
  export_onnx(folder.file, block, {x});
  for (const char* name : {"conv1.weight", "bn2.running_var", "input", "output"})
    CHECK_NE(folder.contents().find(name), std::string::npos);
  CHECK_VALUES(block.bn1.running_mean, {0, 0});

  const std::string first = folder.contents();
  export_onnx(folder.file, std::as_const(block), {x});
  CHECK(folder.contents() == first);
}

struct ByHand {
  static constexpr LayerInfo info = {.name = "by_hand"};
  void infer(Inference& c) const { c.output(c.input().shape(), DType::f32); }
  void forward(Forward& c) const {
    std::copy_n(static_cast<const float*>(c.input().address()), c.input().count(),
                static_cast<float*>(c.output().address()));
  }
  void backward(Backward& /*c*/) const {}
};

TEST_CASE("what ONNX cannot hold is refused, and no file is left") {
  const Folder folder;
  const Tensor example = uniform({3, 3}) + 3 * eye(3);
  const auto try_to = [&](const std::function<Tensor(const Tensor&)>& f,
                          const OnnxOptions& options = {}) {
    export_onnx(folder.file, f, {example}, options);
  };
  CHECK_REFUSED("cholesky: ONNX has no operator",
                try_to([](const Tensor& x) { return cholesky(x); }));
  CHECK_REFUSED("by_hand: it takes the address",
                try_to([](const Tensor& x) { return call(ByHand{}, {x}); }));
  CHECK_REFUSED("draws random numbers", try_to([](const Tensor& x) { return x + normal({3}); }));
  CHECK_REFUSED("on the host", try_to([](const Tensor& x) { return x * sum(x).item(); }));
  CHECK_REFUSED("on the host", try_to([](const Tensor& x) {
                  return x * error_of([&] { sum(x).item(); }).size();
                }));
  CHECK_REFUSED("undefined", try_to([](const Tensor& /*x*/) { return Tensor(); }));
  const Tensor state = zeros({3, 3});
  CHECK_REFUSED("has no state", try_to([&](const Tensor& x) { return state.assign(x), x; }));
  CHECK_EQ(sum(state).item(), 0);
  Tensor total = state;
  CHECK_REFUSED("from call to call", try_to([&](const Tensor& x) { return total = total + x; }));
  int calls = 0;
  CHECK_REFUSED("from call to call", try_to([&](const Tensor& x) { return x * ++calls; }));

  const auto same = [](const Tensor& x) { return x; };
  CHECK_REFUSED("2 name(s) for 1 input", try_to(same, {.input_names = {"a", "b"}}));
  CHECK_REFUSED("are called 'a'", try_to(same, {.input_names = {"a"}, .output_names = {"a"}}));
  CHECK_REFUSED("input 0 is not UTF-8", try_to(same, {.input_names = {"a\xff"}}));
  CHECK_REFUSED("cannot write", export_onnx(folder.root / "no/file", same, {example}));
  CHECK_REFUSED("within a replayed body", replay([&] { try_to(same); })());

  const OnnxOptions open = {.open_batch = true};
  CHECK_REFUSED("a batch of 1 fails: reshape",
                try_to([](const Tensor& x) { return reshape(x, {9}); }, open));
  CHECK_REFUSED("relu where one of 1 calls no layer",
                try_to([](const Tensor& x) { return x.size(0) == 1 ? x : relu(x); }, open));
  CHECK_REFUSED("by no rule", try_to([](const Tensor& x) { return x * (x.size(0) / 2); }, open));
  CHECK_REFUSED(
      "by no rule",
      try_to([](const Tensor& x) { return x * std::min<std::int64_t>(x.size(0), 8); }, open));
  CHECK_REFUSED("cumsum: the operations change",
                try_to([](const Tensor& x) { return cumsum(x, 0); }, open));
  CHECK_REFUSED("the constant [1] changes",
                try_to([](const Tensor& x) { return x + from_values({x.size(0)}); }, open));
  CHECK_REFUSED("both 3 and 1 on axis 0",
                export_onnx(
                    folder.file, [](const Tensor& a, const Tensor& b) { return a + b; },
                    {example, ones({1, 3})}, open));
  CHECK(is_empty(folder.root));
}

TEST_CASE("an open batch is refused where a batch of 1, or the example's, breaks its rules") {
  const Folder folder;
  const auto try_to = [&](std::int64_t batch, const std::function<Tensor(const Tensor&)>& f) {
    export_onnx(folder.file, f, {ones({batch, 4})}, {.open_batch = true});
  };
  const auto mean_of_first = [](std::int64_t count) {
    return [=](const Tensor& x) { return mean(slice(x, {.axis = 0, .end = count}), 0); };
  };
  CHECK_REFUSED("cannot be open", try_to(64, mean_of_first(32)));
  CHECK_REFUSED("cannot be open", try_to(8, mean_of_first(2)));
  CHECK_REFUSED("by no rule", try_to(64, [](const Tensor& x) {
                  return x[std::min<std::int64_t>(x.size(0) - 1, 40)];
                }));
  for (const std::int64_t odd_one : {1, 6}) {
    CHECK_REFUSED("has the number 2 where the rule of the other batches gives 3",
                  try_to(6, [&](const Tensor& x) { return x * (x.size(0) == odd_one ? 2 : 3); }));
  }
  CHECK_REFUSED("has the number inf",
                try_to(6, [](const Tensor& x) { return x * (x.size(0) == 1 ? HUGE_VAL : 3); }));
  CHECK_REFUSED("batch of 1", try_to(1, [](const Tensor& x) { return linspace(0, 1, x.size(0)); }));
  CHECK_REFUSED("batch of 1", try_to(1, [](const Tensor& x) {
                  return x / std::max<std::int64_t>(x.size(0) - 1, 1);
                }));
  CHECK_REFUSED("batch of 1", try_to(1, [](const Tensor& x) { return x.size(0) > 1 ? x[0] : x; }));
  CHECK(is_empty(folder.root));
}

TEST_CASE("scatters along a row, and large examples, have an open batch" * suite) {
  Cases cases;
  const auto places = [](const Tensor& x) { return argsort(x, {.axis = 1}); };
  cases.add("scatter", [&](const Tensor& x) { return scatter(x, 1, places(x), x * 2); }, {5});
  cases.add("scatter_add", [&](const Tensor& x) { return scatter_add(x, 1, places(x), x); }, {5});
  const Tensor order = from_values({4, 0, 0, 1, 2});
  cases.add("scatter of slices",
            [&](const Tensor& x) { return scatter_add(x, 1, broadcast_to(order, x.shape()), x); },
            {5});

  const Folder folder;
  const auto scaled = [](const Tensor& x) {
    return mean(x, 0) * (0.1 * x.size(0)) + 1.0 / x.size(0);
  };
  export_onnx(folder.file, scaled, {ones({100'000, 2})}, {.open_batch = true});
  CHECK_LT(folder.contents().size(), 10'000);
}

}  // namespace
}  // namespace onnx_test
