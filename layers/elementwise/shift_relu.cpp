// data [n, k, ...] -> output [n, k, ...], shift [n] or [n k]
//
//   s = mean|x| (u - 0.5) 2 range + shift, for each group and a uniform u, in training
//   act_v1: y = x if x > s, else (x - s) slope + s
//   act_v2: y = max(x + s, 0)

#include "spool/layers/authoring.h"
#include "spool/layers/elementwise.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

template <ActType Act>
struct Activation {
  static Value value(Value x, Value s, Value slope) {
    return Act == ActType::act_v1 ? select(x > s, x, (x - s) * slope + s) : maximum(x + s, 0);
  }
  static Value gradient(Value dy, Value x, Value s, Value slope) {
    return Act == ActType::act_v1 ? select(x > s, dy, dy * slope) : select(x > -s, dy, 0);
  }
  static Values with_random_shift(Value x, Value u, Value slope, Value shift, Value range) {
    const Value size = detail::divided_sum(abs(x), maximum(row_size(), 1));
    const Value s = round_like(size * ((u - 0.5) * 2 * range) + shift, x);
    return {value(x, s, slope), s};
  }
};

struct ShiftRelu : ShiftReluOptions {
  static constexpr LayerInfo info = {
      .name = "shift_relu",
      .description =
          "A ReLU whose threshold s is random in training: s = mean|x| (u - 0.5) 2 range + shift "
          "for each group, with u uniform. Otherwise s = shift. Backward treats s as a constant. "
          "From Apache MXNet.",
      .inputs = {Port("data").in_place()},
      .outputs = {"output", Port("shift").held()},
      .resources = {.random = true},
      .alias = "ShiftReLU",
  };
  void declare(Fields& f) {
    f("sum_type", sum_type, "A group is a sample (sum_v1), or one channel of a sample (sum_v2).",
      {"sum_v1", "sum_v2"});
    f("act_type", act_type, "act_v1: x if x > s, else (x - s) slope + s. act_v2: max(x + s, 0).",
      {"act_v1", "act_v2"});
    f("slope", slope, "Below the threshold, for act_v1.");
    f("shift", shift, "The mean of s.");
    f("range", range,
      "How far s strays from it, as a share of mean|x|. Unless it is positive, nothing is drawn.");
  }

  int group_axes() const { return sum_type == SumType::sum_v1 ? 1 : 2; }

  /// One value for each group, shaped to broadcast against `x`.
  Tensor by_group(const Tensor& values, const Tensor& x) const {
    return view::reshape(values, collapse(x.shape(), ~AxisMask{0} << group_axes()));
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 2, max_rank, "[n, k, ...]");
    c.output_like(c.input(), c.floating_dtype());
    c.output({c.input().shape().before(group_axes()).count()}, c.input().dtype());
  }

  void solve(Solving& c) const {
    Shape& x = c.input(0, 2);
    c.same_as_input();
    const std::int64_t channels = sum_type == SumType::sum_v1 ? 1 : x[1];
    std::int64_t& groups = c.output(1, 1)[0];
    if (channels != unknown) c.multiple(groups, channels, x[0]);
  }

  void keep(Keep& keep) const {
    keep.input();
    keep.output(1);
  }

  template <ActType Act>
  void activate(Forward& c) const {
    static const Formula given = &Activation<Act>::value;
    static const Formula drawn = &Activation<Act>::with_random_shift;
    const Tensor& x = c.input();
    const Tensor s = by_group(c.output(1), x);
    if (c.training() && range > 0) {
      const Tensor u = c.random().uniform(s.shape());
      if (!c.is_held(1)) {
        return c.run(drawn, {x, u, slope, shift, range}, {c.output(), s},
                     {.along = Axes::range(group_axes(), x.rank())});
      }
    } else if (!c.is_held(1)) {
      c.copy(shift, s);
    }
    c.run(given, {x, s, slope}, {c.output()});
  }

  void forward(Forward& c) const {
    act_type == ActType::act_v1 ? activate<ActType::act_v1>(c) : activate<ActType::act_v2>(c);
  }

  void backward(Backward& c) const {
    static const Formula first = &Activation<ActType::act_v1>::gradient;
    static const Formula second = &Activation<ActType::act_v2>::gradient;
    c.run(act_type == ActType::act_v1 ? first : second,
          {c.output_grad(), c.input(), by_group(c.output(1), c.input()), slope}, {c.input_grad()});
  }
};

const Registration<ShiftRelu> shift_relu_layer;

}  // namespace

Tensor shift_relu(Tensor x, const ShiftReluOptions& options) {
  return call(ShiftRelu{options}, {std::move(x)});
}

}  // namespace spool
