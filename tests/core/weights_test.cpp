#include <cmath>

#include "checks.h"

namespace {

struct Averaged {
  Linear layer{2, 3};
  BatchNorm norm{3};
  Parameter tied = layer.weight;
  std::int64_t count = 0;
  void visit(Visitor& v) {
    v("layer", layer);
    v("norm", norm);
    v("tied", tied);
    v("count", count);
  }
};

}  // namespace

TEST_CASE("copy_state overwrites in place, or changes nothing") {
  Averaged source;
  source.count = 4;
  Averaged target = deep_copy(Averaged(), {.dtype = DType::f64});
  const Tensor handle = target.layer.weight;
  copy_state(target, std::as_const(source));
  CHECK_VALUES(handle, numbers(source.layer.weight));
  CHECK_EQ(target.count, 4);

  source.count = 5;
  source.tied = Parameter(zeros({3, 2}));
  CHECK_REFUSED("'layer.weight' and 'tied' are tied in the target", copy_state(target, source));
  source.layer = Linear(2, 4);
  CHECK_REFUSED("'layer.bias' is f64[3] in the target, and f32[4]", copy_state(target, source));
  CHECK_REFUSED("the target has no 'bias'", copy_state(target, source.layer));
  CHECK_EQ(target.count, 4);
}

TEST_CASE("an EMA averages each parameter once and copies the rest, also replayed") {
  Averaged model;
  model.layer.weight.assign(zeros({}));
  Averaged average = deep_copy(model);
  model.layer.weight.assign(ones({}));
  model.norm.running_mean.assign(full({}, 7));
  auto follow = replay([&](double decay) { update_ema(average, model, decay); });
  for (const double decay : {0.5, 0.5, 0.5, 0.25}) {
    ++model.count;
    follow(decay);
  }
  CHECK_VALUES(average.tied, Numbers(6, 31.0 / 32));
  CHECK_VALUES(average.norm.running_mean, {7, 7, 7});
  CHECK_EQ(average.count, 4);

  CHECK_REFUSED("from 0 to 1", update_ema(average, model, 2));
  Averaged shallow = model;
  CHECK_REFUSED("deep_copy", update_ema(shallow, model, 0.9));
  Averaged coarse = deep_copy(model, {.dtype = DType::bf16});
  CHECK_REFUSED("is bf16", update_ema(coarse, model, 0.9));
}

TEST_CASE("skip_init draws nothing, and only while it runs") {
  struct Initialized {
    Linear layer{3, 2};
    Embedding table{4, 2};
    Tensor others = orthogonal({2, 2}) + truncated_normal({2, 2});
    LayerNorm norm{2};
  };
  seed(5);
  const Numbers first = numbers(normal({3}));
  seed(5);
  const auto model = skip_init<Initialized>();
  CHECK_EQ(skip_init<Linear>(3, 2).weight.shape(), Shape{2, 3});
  CHECK_VALUES(model.norm.weight, {1, 1});
  CHECK_VALUES(normal({3}), first);
}

TEST_CASE("one setting of a group changes, and the other stays") {
  const Parameter a(ones({1}));
  const Parameter b(ones({1}));
  Sgd sgd({a, b}, {.lr = 0.125, .weight_decay = 1});
  sgd.set_weight_decay({a}, 0);
  sgd.set_lr_scale({a, b}, 2);
  sgd.set_weight_decay({b}, 2);
  Tape tape;
  tape.backward(sum(a + b));
  sgd.step();
  CHECK_VALUES(concat({a, b}), {0.75, 0.25});
  CHECK_REFUSED("set_lr_scale: '0' is not one", sgd.set_lr_scale({Parameter(ones({1}))}, 1));
  CHECK_REFUSED("at least 0", sgd.set_weight_decay({a}, -1));
}

TEST_CASE("Muon steps along its momentum, with each singular value moved toward 1") {
  for (const Shape& shape : {Shape{6, 3}, {2, 2, 3}}) {
    const Parameter weight(normal(shape, f64));
    Muon muon({weight}, {.lr = 0.1});
    auto step = replay([&](const Tensor& gradient) {
      Tape tape;
      tape.backward(sum(weight * gradient));
      muon.step();
    });
    Tensor want = flatten(weight, 1).clone();
    Tensor momentum = zeros(want.shape(), f64);
    for (int n = 0; n < 3; ++n) {
      const Tensor gradient = normal(shape, f64);
      step(gradient);
      momentum = 0.95 * momentum + flatten(gradient, 1);
      auto [u, s, vh] = svd(flatten(gradient, 1) + 0.95 * momentum);
      s /= norm(s);
      for (int k = 0; k < 5; ++k) s = 3.4445 * s - 4.775 * pow(s, 3) + 2.0315 * pow(s, 5);
      want = 0.99 * want - 0.1 * (shape[0] == 6 ? std::sqrt(2) : 1) * matmul(u * s, vh);
    }
    CHECK_CLOSE(weight, 1e-10, numbers(want));
  }
  Linear layer(2, 2);
  CHECK_REFUSED("'bias' is [2], not a matrix", Muon(layer));
}
