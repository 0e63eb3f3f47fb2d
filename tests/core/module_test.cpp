#include <atomic>

#include "checks.h"
#include "core/folder.h"

namespace {

struct Tied {
  Tied() { layers[1].weight = layers[0].weight; }
  Tensor operator()(const Tensor& x) const { return drop(layers[1](tanh(layers[0](x)))); }
  void visit(Visitor& v) {
    v("layers", layers);
    v("norm", norm);
    v("absent", absent);
    v("drop", drop);
  }
  std::vector<Linear> layers{{2, 2}, {2, 2}};
  BatchNorm norm{2};
  std::optional<Linear> absent;
  Dropout drop{1};
};

}  // namespace

TEST_CASE("a deep copy shares nothing, and keeps ties and freezing") {
  Tied model;
  model.norm.bias.freeze();
  Tied copy = deep_copy(model, {.dtype = DType::f64});
  const Numbers before = numbers(model.layers[0].weight);
  for (const auto& [name, tensor] : state_of(model)) tensor.assign(full({}, 7));
  CHECK_VALUES(copy.layers[1].weight, before);
  CHECK_VALUES(copy.norm.running_mean, {0, 0});
  CHECK_EQ(copy.layers[0].weight.address(), copy.layers[1].weight.address());
  CHECK((copy.norm.bias.is_frozen() && !copy.norm.weight.is_frozen()));
  CHECK((copy.norm.weight.dtype() == DType::f64 &&
         copy.norm.num_batches_tracked.dtype() == DType::i64));
}

TEST_CASE("frozen layers keep nothing for backward and do not decay") {
  Linear frozen(64, 64);
  Linear last(64, 1);
  Parameters(frozen).matching({"w*", "bias"}).freeze();
  const Numbers before = numbers(frozen.weight);
  AdamW adamw({frozen.weight, last.weight}, {.weight_decay = 100});
  const Tensor x = ones({64, 64});
  const std::int64_t in_use = Runtime::current().memory().in_use;
  Tape tape;
  const Tensor loss = sum(last(relu(frozen(relu(frozen(relu(frozen(x))))))));
  CHECK(Runtime::current().memory().in_use - in_use < 2 * x.count() * 4);
  tape.backward(loss);
  CHECK(clip_grad_norm(adamw, 1).item() > 0);
  adamw.step();
  CHECK_VALUES(frozen.weight, before);
  CHECK_REFUSED("no parameter's name fits 'wieght'", Parameters(last).matching({"bias", "wieght"}));
}

TEST_CASE("a module may have a parameters() of its own") {
  struct Net : Linear {
    using Linear::Linear;
    Parameters parameters() { return *this; }
  } net(2, 3);
  CHECK_EQ(net.parameters().matching({"weight"}).count(), 6);
}

TEST_CASE("a module's own mode, its summary, and the parameters that no gradient reached") {
  Tied model;
  model.norm.weight.freeze();
  Tape tape;
  CHECK_VALUES(model(ones({2})), {0, 0});
  set_mode(model, Mode::test);
  CHECK(norm(model(ones({2}))).item() > 0);
  set_mode(model, std::nullopt);
  CHECK_VALUES(model(ones({2})), {0, 0});
  tape.backward(sum(model(ones({2}))));
  CHECK(without_gradient(model) == std::vector<std::string>{"norm.bias"});
  CHECK(summary(model).find("\nlayers.0.weight  f32[2, 2] ") != std::string::npos);
  CHECK(summary(model).find("12 numbers in 5 parameters, 2 of them frozen") != std::string::npos);
  CHECK_REFUSED("ask before it", to_dot(tape));
}

TEST_CASE("loading renames, skips, transposes and converts") {
  const Folder folder;
  save(folder.file, {{"net.0.weight", tensor_of({1, 2, 3, 4}, {2, 2}, DType::bf16)},
                     {"net.0.bias", ones({2})},
                     {"net.1.bias", ones({2})},
                     {"extra", ones({})}});
  Tied model;
  LoadOptions options{
      .rename = {{"net.", "layers."}}, .skip = {"extra", "norm.*"}, .transpose = {"*.weight"}};
  CHECK_REFUSED("net.0.weight is bf16[2, 2], not f32[2, 2]", load(folder.file, model, options));
  options.convert = true;
  load(folder.file, model, options);
  CHECK_VALUES(model.layers[1].weight, {1, 3, 2, 4});
  CHECK_REFUSED("nothing to transpose: net.*", load(folder.file, model, {.transpose = {"net.*"}}));
  options.rename.emplace_back("1.bias", "0.bias");
  CHECK_REFUSED("missing: layers.1.bias\n  twice: layers.0.bias",
                load(folder.file, model, options));

  save(folder.file, {{"layers.0.weight", ones({2, 2})}, {"layers.1.weight", zeros({2, 2})}});
  CHECK_REFUSED("are tied", load(folder.file, model, {.skip = {"*.bias", "norm.*"}}));
  CHECK_VALUES(model.layers[1].weight, {1, 3, 2, 4});
}

TEST_CASE("a prefetcher's batch depends only on its step") {
  std::atomic<int> beyond = 0;
  const auto make = [&](std::int64_t step) {
    beyond += step >= 6 ? 1 : 0;
    if (step == 4) fail("batch 4 is bad");
    return std::vector{uniform({2}) + step};
  };
  Prefetcher in_order(6, make, {.ahead = 1, .seed = 1});
  Prefetcher jumping(6, make, {.ahead = 3, .seed = 1});
  std::vector<Numbers> seen;
  for (const int step : {0, 1, 2, 3}) seen.push_back(numbers(in_order[step][0] - step));
  CHECK(seen[0] != seen[1]);
  for (const int step : {3, 0, 0, 2}) CHECK_VALUES(jumping[step][0] - step, seen[step]);
  CHECK_REFUSED("batch 4 is bad", in_order[4]);
  CHECK_VALUES(in_order[5][0], numbers(jumping[5][0]));
  CHECK_REFUSED("no batch 6", in_order[6]);
  CHECK_EQ(beyond, 0);

  const Numbers early = numbers(Prefetcher(6, make)[0][0]);
  uniform({3});
  CHECK_VALUES(Prefetcher(6, make)[0][0], early);
}

TEST_CASE("the timers' table has each layer and the peak of memory") {
  Runtime runtime;
  const RuntimeScope scope(runtime);
  runtime.timers().start();
  exp(ones({1 << 18}));
  const std::string table = to_string(runtime.timers());
  CHECK(table.find("\nexp ") != std::string::npos);
  CHECK(table.find("at most 1.00 MiB") != std::string::npos);
}
