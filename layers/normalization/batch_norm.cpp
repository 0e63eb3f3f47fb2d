// data [N, C, ...]; weight, bias, running_mean, running_var [C] -> output [N, C, ...]
//
//   z = (x - mean) / sqrt(variance + eps) for each channel;  y = z weight + bias

#include "spool/layers/authoring.h"
#include "spool/layers/normalization.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

/// [C] as [C, 1, ...], which broadcasts against `x`.
Tensor by_channel(const Tensor& values, const Tensor& x) {
  return view::reshape(values, Shape::filled(x.rank() - 1, 1).with(0, x.size(1)));
}

RunOptions within_channels(const Tensor& x) {
  Axes axes = Axes::range(2, x.rank());
  axes.push_back(0);
  return {axes};
}

struct BatchNormLayer : BatchNormOptions {
  static constexpr LayerInfo info = {
      .name = "batch_norm",
      .description =
          "Standardizes each channel of data [N, C, ...], then scales by weight and adds bias. In "
          "training it uses the batch's mean and variance, and moves the running ones toward them "
          "in place; otherwise it uses the running ones.",
      .inputs = {"data", "weight", "bias", Port("running_mean").constant(),
                 Port("running_var").constant()},
      .resources = {.workspace = true},
  };
  void declare(Fields& f) {
    f("momentum", momentum, "The batch's share in the new running statistics.",
      {.min = 0, .max = 1});
    f("eps", eps, "Added to the variance.", {.min = 0});
  }

  void infer(Inference& c) const {
    c.expect_rank(0, 2, max_rank, "[N, C, ...]");
    c.output_like(c.input(0), c.floating_dtype());
    for (int n = 1; n < 5; ++n) {
      c.expect_shape(n, {c.input(0).size(1)});
      if (!is_floating(c.input(n).dtype())) fail("{} must be floating", info.inputs.name_of(n));
    }
  }
  void solve(Solving& c) const {
    for (int n = 1; n < 5; ++n) c.same(c.input(0, 2)[1], c.input(n, 1, 1)[0]);
    c.same_as_input();
  }
  void keep(Keep& keep) const {
    if (keep.training() || keep.wants(1) || keep.wants(2)) keep.input(0);
    keep.input(1);
  }

  /// Fills the three with which z = (x factor - centre) scale.
  void measure(Forward& c, const Tensor& factor, const Tensor& centre, const Tensor& scale) const {
    static const Formula of_batch = [](Value x, Value old_mean, Value old_variance, Value share,
                                       Value epsilon) {
      const detail::Rescaled row(x, epsilon);
      const Value middle = row.rough_mean + mean(row.rough);
      const Value variance = detail::variance_of(row.rough);
      const Value unbiased = variance * (row_size() / (row_size() - 1)) / row.factor / row.factor;
      const detail::Standardizing z(row, variance, epsilon);
      const auto moved = [&](Value old, Value now) { return (1 - share) * old + share * now; };
      return Values{z.factor, middle * z.change, z.scale, moved(old_mean, middle / row.factor),
                    moved(old_variance, unbiased)};
    };
    const Tensor& x = c.input(0);
    if (x.shape().without(1).count() == 1)
      fail("training needs more than one value for each channel, but data is {}", x.shape());
    const std::array running = {by_channel(c.input(3), x), by_channel(c.input(4), x)};
    const Request update = c.is_repeat() || x.count() == 0 ? Request::skip : Request::write;
    c.run(of_batch, {x, running[0], running[1], momentum, eps},
          {factor, centre, scale, {running[0], update}, {running[1], update}}, within_channels(x));
  }

  void forward(Forward& c) const {
    static const Formula of_running = [](Value middle, Value variance, Value epsilon) {
      return Values{1, middle, 1 / sqrt(variance + epsilon)};
    };
    static const Formula value = [](Value x, Value factor, Value centre, Value scale, Value weight,
                                    Value bias) {
      return (x * factor + -centre) * (scale * weight) + bias;
    };
    const Tensor& x = c.input(0);
    const auto port = [&](int n) { return by_channel(c.input(n), x); };
    const Tensor centre = c.stash(port(1).shape(), compute_dtype(x.dtype()));
    const Tensor scale = c.stash(centre.shape(), centre.dtype());
    const Tensor factor = c.stash(centre.shape(), centre.dtype());
    if (c.training()) {
      measure(c, factor, centre, scale);
    } else {
      c.run(of_running, {port(3), port(4), eps}, {factor, centre, scale});
    }
    c.run(value, {x, factor, centre, scale, port(1), port(2)}, {c.output()});
  }

  void backward(Backward& c) const {
    static const Formula terms = [](Value dy, Value x, Value factor, Value centre, Value scale) {
      return Values{dy * ((x * factor + -centre) * scale), dy};
    };
    static const Formula of_data = [](Value dy, Value x, Value factor, Value centre, Value scale,
                                      Value weight, Value dweight, Value dbias, Value count) {
      const Value along_z = (x * factor + -centre) * (scale * dweight / count);
      return (dy - dbias / count - along_z) * (scale * weight * factor);
    };
    static const Formula scaled = [](Value dy, Value scale, Value weight) {
      return dy * (scale * weight);
    };
    const Tensor& dy = c.output_grad();
    const Tensor& x = c.input(0);
    const Tensor& centre = c.stashed(0);
    const Tensor& scale = c.stashed(1);
    const Tensor& factor = c.stashed(2);
    const Tensor weight = by_channel(c.input(1), x);
    const std::array total = {c.workspace(scale.shape(), scale.dtype()),
                              c.workspace(scale.shape(), scale.dtype())};
    if (c.training() || c.wants(1) || c.wants(2))
      c.run(terms, {dy, x, factor, centre, scale}, {total[0], total[1]});
    if (c.training()) {
      c.run(
          of_data,
          {dy, x, factor, centre, scale, weight, total[0], total[1], x.shape().without(1).count()},
          {c.input_grad(0)});
    } else {
      c.run(scaled, {dy, scale, weight}, {c.input_grad(0)});
    }
    for (const int n : {1, 2}) c.copy(view::reshape(total.at(n - 1), {x.size(1)}), c.input_grad(n));
  }
};

const Registration<BatchNormLayer> batch_norm_layer;

}  // namespace

Tensor batch_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormOptions& options) {
  return call(BatchNormLayer{options}, {x, weight, bias, running_mean, running_var});
}

}  // namespace spool
