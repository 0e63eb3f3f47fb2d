// data [N, C, ...], weight, bias [C] -> output [N, C, ...]
//
//   z = (x - mean) / sqrt(variance + eps) for each group of channels;  y = z weight + bias
//
// The passes over the data work on whole channels, which is fast in any order of memory. Only their
// small results, [N, C], are combined by group.

#include "spool/layers/authoring.h"
#include "spool/layers/normalization.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

struct GroupNormLayer : GroupNormOptions {
  static constexpr LayerInfo info = {
      .name = "group_norm",
      .description =
          "Brings each group of channels, in each item of data [N, C, ...], to mean 0 and variance "
          "1, then scales by weight [C] and adds bias [C].",
      .inputs = {"data", Port("weight").optional(), Port("bias").optional()},
      .resources = {.workspace = true},
  };
  std::int64_t groups = 1;
  void declare(Fields& f) {
    f("groups", groups, "Into how many runs the channels fall.", {.min = 1, .required = true});
    f("eps", eps, "Added to the variance.", {.min = 0});
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 2, max_rank, "[N, C, ...]");
    const Shape& x = c.input(0).shape();
    if (x[1] % groups != 0) fail("{} groups do not divide the channels of data {}", groups, x);
    for (const int n : {1, 2}) {
      if (c.input(n).defined()) c.expect_shape(n, {x[1]});
    }
    c.output_like(c.input(0), c.floating_dtype());
  }
  void solve(Solving& c) const {
    for (const int n : {1, 2}) {
      if (c.has_input(n)) c.same(c.input(0, 2)[1], c.input(n, 1, 1)[0]);
    }
    c.same_as_input();
  }
  void keep(Keep& keep) const { keep.inputs(); }

  /// [N, C, 1, ...]
  static Shape per_channel(const Tensor& x) { return collapse(x.shape(), ~0b11U); }
  static RunOptions within_channel(const Tensor& x) { return {Axes::range(2, x.rank())}; }
  /// [N, C, 1, ...] as [N, groups, channels in a group].
  Tensor by_group(const Tensor& x) const {
    return view::reshape(x, {x.size(0), groups, x.size(1) / groups});
  }
  /// The weight or the bias as [1, C, 1, ...], or the number that stands for one that is absent.
  template <class Pass>
  static Tensor factors(Pass& c, int n) {
    const Shape shape = per_channel(c.input(0)).with(0, 1);
    if (c.input(n).defined()) return view::reshape(c.input(n), shape);
    const Tensor usual = c.workspace(shape, c.input(0).dtype());
    c.copy(n == 1 ? 1 : 0, usual);
    return usual;
  }

  static Value standardized(Value x, Value factor, Value centre, Value rest, Value scale) {
    return (x * factor - centre - rest) * scale;
  }

  void forward(Forward& c) const {
    // A mean is rounded, so what it leaves over is carried too: 40000 + noise keeps its noise.
    static const Formula of_channel = [](Value x) {
      const detail::Rescaled row(x);
      return Values{row.rough_mean / row.factor, mean(row.rough) / row.factor,
                    sqrt(detail::variance_of(row.rough)) / row.factor};
    };
    static const Formula of_group = [](Value middle, Value rest, Value deviation, Value epsilon) {
      // The factor keeps differences and the scale in range, where a group spans most of the
      // dtype's.
      const Value centre = detail::divided_sum(middle, row_size());
      const Value factor =
          select(max(maximum(abs(middle - centre), deviation)) > 0x1p100, 0x1p-64, 1);
      const Value gap = middle * factor - centre * factor + rest * factor;
      const Value widest = max(maximum(abs(gap), deviation * factor));
      const Value unit = select(widest > 0x1p30, widest, 1);
      const Value apart = (gap - mean(gap)) / unit;
      const Value within = deviation * factor / unit;
      const Value variance = mean(apart * apart + within * within);
      return Values{factor, centre * factor, mean(gap),
                    1 / sqrt(variance + epsilon / unit / unit) / unit};
    };
    static const Formula value = [](Value x, Value factor, Value centre, Value rest, Value scale,
                                    Value weight, Value bias) {
      return standardized(x, factor, centre, rest, scale) * weight + bias;
    };
    const Tensor& x = c.input(0);
    const Tensor& y = c.output();
    const DType dtype = compute_dtype(x.dtype());
    std::array<Tensor, 3> channel;
    std::array<Tensor, 4> group;
    for (Tensor& each : channel) each = c.workspace(per_channel(x), dtype);
    for (Tensor& each : group) each = c.stash(per_channel(x), dtype);
    if (x.count() == 0) return;
    c.run(of_channel, {x}, {channel[0], channel[1], channel[2]}, within_channel(x));
    c.run(of_group, {by_group(channel[0]), by_group(channel[1]), by_group(channel[2]), eps},
          {by_group(group[0]), by_group(group[1]), by_group(group[2]), by_group(group[3])},
          {.along = 2});
    c.run(value, {x, group[0], group[1], group[2], group[3], factors(c, 1), factors(c, 2)}, {y});
  }

  void backward(Backward& c) const {
    static const Formula of_channel = [](Value dy, Value x, Value factor, Value centre, Value rest,
                                         Value scale) {
      return Values{sum(dy * standardized(x, factor, centre, rest, scale)), sum(dy)};
    };
    static const Formula of_group = [](Value along_z, Value total, Value weight, Value count) {
      return Values{mean(along_z * weight) / count, mean(total * weight) / count};
    };
    static const Formula of_data = [](Value dy, Value x, Value factor, Value centre, Value rest,
                                      Value scale, Value weight, Value along_z, Value average) {
      return (dy * weight - average - standardized(x, factor, centre, rest, scale) * along_z) *
             scale * factor;
    };
    const Tensor& dy = c.output_grad();
    const Tensor& x = c.input(0);
    if (x.count() == 0) {
      for (const int n : {0, 1, 2}) c.copy(0, c.input_grad(n));
      return;
    }
    std::array<Tensor, 2> sums, means;
    for (Tensor& each : sums) each = c.workspace(per_channel(x), c.stashed().dtype());
    for (Tensor& each : means) each = c.workspace(per_channel(x), c.stashed().dtype());
    c.run(of_channel, {dy, x, c.stashed(0), c.stashed(1), c.stashed(2), c.stashed(3)},
          {sums[0], sums[1]}, within_channel(x));
    if (c.wants(0)) {
      const Tensor weight = factors(c, 1);
      c.run(of_group,
            {by_group(sums[0]), by_group(sums[1]), by_group(weight), x.count() / sums[0].count()},
            {by_group(means[0]), by_group(means[1])}, {.along = 2});
      c.run(of_data,
            {dy, x, c.stashed(0), c.stashed(1), c.stashed(2), c.stashed(3), weight, means[0],
             means[1]},
            {c.input_grad(0)});
    }
    for (const int n : {1, 2})
      c.copy(view::reshape(sums.at(n - 1), {x.size(0), x.size(1)}), c.input_grad(n));
  }
};

const Registration<GroupNormLayer> group_norm_layer;

}  // namespace

Tensor group_norm(const Tensor& x, std::int64_t groups, const Tensor& weight, const Tensor& bias,
                  const GroupNormOptions& options) {
  return call(GroupNormLayer{options, groups}, {x, weight, bias});
}

Tensor instance_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                     const GroupNormOptions& options) {
  if (x.rank() < 3) fail("instance_norm: data must be [N, C, L, ...], not {}", x.shape());
  return group_norm(x, x.size(1) == 0 ? 1 : x.size(1), weight, bias, options);
}

}  // namespace spool
