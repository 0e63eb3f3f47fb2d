#include "spool/layers/modules.h"

#include <algorithm>
#include <cmath>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/recompute.h"
#include "spool/layers/linear.h"
#include "spool/layers/mixed_precision.h"
#include "spool/layers/sketch.h"

namespace spool {
namespace {

using detail::to_match;

/// Uniform within 1 / sqrt(the inputs that one output sees).
Parameter initial(const Shape& shape, const Shape& weight, DType dtype) {
  const double bound = 1 / std::sqrt(std::max<std::int64_t>(checked_count(weight.without(0)), 1));
  return Parameter(uniform(shape, -bound, bound, {dtype}));
}

/// [outputs, inputs / groups], which the kernel's sizes follow.
Shape grouped(std::int64_t inputs, std::int64_t outputs, std::int64_t groups) {
  if (groups < 1 || inputs % groups != 0 || outputs % groups != 0)
    fail("{} groups do not divide a convolution's {} inputs and {} outputs", groups, inputs,
         outputs);
  return {outputs, inputs / groups};
}

/// The same for a transposed convolution: [inputs, outputs / groups].
Shape transposed(std::int64_t inputs, std::int64_t outputs, std::int64_t groups) {
  return {inputs, grouped(inputs, outputs, groups)[0] / groups};
}

void visit_weights(Visitor& v, Parameter& weight, Parameter& bias) {
  v("weight", weight);
  v("bias", bias);
}

}  // namespace

Linear::Linear(std::int64_t inputs, std::int64_t outputs, const Options& options)
    : weight(initial({outputs, inputs}, {outputs, inputs}, options.dtype)) {
  if (options.bias) bias = initial({outputs}, weight.shape(), options.dtype);
}

Tensor Linear::operator()(const Tensor& x) const {
  return linear(x, to_match(weight, x), to_match(bias, x));
}
void Linear::visit(Visitor& v) { visit_weights(v, weight, bias); }

Conv2d::Conv2d(std::int64_t inputs, std::int64_t outputs, Size2d kernel_size,
               const Options& options)
    : geometry{options.stride, options.padding, options.dilation, options.groups} {
  const Shape shape = grouped(inputs, outputs, options.groups)
                          .inserted(2, kernel_size.height)
                          .inserted(3, kernel_size.width);
  weight = initial(shape, shape, options.dtype);
  if (options.bias) bias = initial({outputs}, shape, options.dtype);
}

Tensor Conv2d::operator()(const Tensor& x) const {
  return conv2d(x, to_match(weight, x), to_match(bias, x), geometry);
}
void Conv2d::visit(Visitor& v) { visit_weights(v, weight, bias); }

Conv1d::Conv1d(std::int64_t inputs, std::int64_t outputs, std::int64_t kernel_size,
               const Options& options)
    : geometry{options.stride, options.padding, options.dilation, options.groups} {
  const Shape shape = grouped(inputs, outputs, options.groups).inserted(2, kernel_size);
  weight = initial(shape, shape, options.dtype);
  if (options.bias) bias = initial({outputs}, shape, options.dtype);
}

Tensor Conv1d::operator()(const Tensor& x) const {
  return conv1d(x, to_match(weight, x), to_match(bias, x), geometry);
}
void Conv1d::visit(Visitor& v) { visit_weights(v, weight, bias); }

Conv3d::Conv3d(std::int64_t inputs, std::int64_t outputs, Size3d kernel_size,
               const Options& options)
    : geometry{options.stride, options.padding, options.dilation, options.groups} {
  const Shape shape = grouped(inputs, outputs, options.groups)
                          .inserted(2, kernel_size.depth)
                          .inserted(3, kernel_size.plane.height)
                          .inserted(4, kernel_size.plane.width);
  weight = initial(shape, shape, options.dtype);
  if (options.bias) bias = initial({outputs}, shape, options.dtype);
}

Tensor Conv3d::operator()(const Tensor& x) const {
  return conv3d(x, to_match(weight, x), to_match(bias, x), geometry);
}
void Conv3d::visit(Visitor& v) { visit_weights(v, weight, bias); }

ConvTranspose2d::ConvTranspose2d(std::int64_t inputs, std::int64_t outputs, Size2d kernel_size,
                                 const Options& options)
    : geometry{options.stride, options.padding, options.output_padding, options.dilation,
               options.groups} {
  const Shape shape = transposed(inputs, outputs, options.groups)
                          .inserted(2, kernel_size.height)
                          .inserted(3, kernel_size.width);
  weight = initial(shape, shape, options.dtype);
  if (options.bias) bias = initial({outputs}, shape, options.dtype);
}

Tensor ConvTranspose2d::operator()(const Tensor& x) const {
  return conv_transpose2d(x, to_match(weight, x), to_match(bias, x), geometry);
}
void ConvTranspose2d::visit(Visitor& v) { visit_weights(v, weight, bias); }

ConvTranspose1d::ConvTranspose1d(std::int64_t inputs, std::int64_t outputs,
                                 std::int64_t kernel_size, const Options& options)
    : geometry{options.stride, options.padding, options.output_padding, options.dilation,
               options.groups} {
  const Shape shape = transposed(inputs, outputs, options.groups).inserted(2, kernel_size);
  weight = initial(shape, shape, options.dtype);
  if (options.bias) bias = initial({outputs}, shape, options.dtype);
}

Tensor ConvTranspose1d::operator()(const Tensor& x) const {
  return conv_transpose1d(x, to_match(weight, x), to_match(bias, x), geometry);
}
void ConvTranspose1d::visit(Visitor& v) { visit_weights(v, weight, bias); }

Embedding::Embedding(std::int64_t count, std::int64_t width, const Options& options)
    : weight(normal({count, width}, 0, 1, {options.dtype})) {
  if (options.sparse) weight.make_sparse();
}

Tensor Embedding::operator()(const Tensor& indices) const { return embedding(indices, weight); }
void Embedding::visit(Visitor& v) { v("weight", weight); }

LayerNorm::LayerNorm(std::int64_t width, const Options& options)
    : weight(ones({width}, {options.dtype})), eps(options.eps) {
  if (options.bias) bias = Parameter(zeros({width}, {options.dtype}));
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  return layer_norm(x, to_match(weight, x), to_match(bias, x), {.eps = eps});
}
void LayerNorm::visit(Visitor& v) { visit_weights(v, weight, bias); }

RmsNorm::RmsNorm(std::int64_t width, const Options& options)
    : weight(ones({width}, {options.dtype})), eps(options.eps) {}

Tensor RmsNorm::operator()(const Tensor& x) const {
  return rms_norm(x, to_match(weight, x), {.eps = eps});
}
void RmsNorm::visit(Visitor& v) { v("weight", weight); }

BatchNorm::BatchNorm(std::int64_t channels, const Options& options)
    : weight(ones({channels}, {options.dtype})),
      bias(zeros({channels}, {options.dtype})),
      running_mean(zeros({channels}, {options.dtype})),
      running_var(ones({channels}, {options.dtype})),
      num_batches_tracked(zeros({}, {DType::i64})),
      settings{options.momentum, options.eps} {}

Tensor BatchNorm::operator()(const Tensor& x) const {
  const ModeScope scope(mode.value_or(current_mode()));
  Tensor y =
      batch_norm(x, to_match(weight, x), to_match(bias, x), running_mean, running_var, settings);
  if (current_mode() == Mode::training && y.has_data() && !detail::is_recomputing())
    copy(Runtime::on(y.device()).backend(), 1, {num_batches_tracked, Request::add});
  return y;
}

void BatchNorm::visit(Visitor& v) {
  visit_weights(v, weight, bias);
  v("running_mean", running_mean);
  v("running_var", running_var);
  v("num_batches_tracked", num_batches_tracked);
  v(mode);
}

GroupNorm::GroupNorm(std::int64_t group_count, std::int64_t channels, const Options& options)
    : groups(group_count), eps(options.eps) {
  if (groups < 1 || channels % groups != 0)
    fail("GroupNorm: {} groups do not divide {} channels", groups, channels);
  if (!options.affine) return;
  weight = Parameter(ones({channels}, {options.dtype}));
  bias = Parameter(zeros({channels}, {options.dtype}));
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  return group_norm(x, groups, to_match(weight, x), to_match(bias, x), {.eps = eps});
}
void GroupNorm::visit(Visitor& v) { visit_weights(v, weight, bias); }

InstanceNorm::InstanceNorm(std::int64_t channels, const Options& options)
    : GroupNorm(channels, channels, {options.eps, options.affine, options.dtype}) {}

Tensor InstanceNorm::operator()(const Tensor& x) const {
  if (x.rank() < 3 || (x.size(1) != groups && x.size(1) != unknown))
    fail("InstanceNorm: data must be [N, {}, L, ...], not {}", groups, x.shape());
  return GroupNorm::operator()(x);
}

Prelu::Prelu(std::int64_t slopes, const Options& options)
    : weight(full({slopes}, options.init, {options.dtype})) {}

Tensor Prelu::operator()(const Tensor& x) const { return prelu(x, to_match(weight, x)); }
void Prelu::visit(Visitor& v) { v("weight", weight); }

Tensor Dropout::operator()(Tensor x) const {
  const ModeScope scope(mode.value_or(current_mode()));
  return dropout(std::move(x), {.p = p});
}

CompactBilinear::CompactBilinear(std::int64_t lhs_channels, std::int64_t rhs_channels,
                                 std::int64_t buckets, const Options& options)
    : out_dim(buckets) {
  if (buckets < 1) fail("CompactBilinear: it needs at least 1 bucket, not {}", buckets);
  const auto signs = [&](std::int64_t count) {
    Tensor table = empty({count}, {options.dtype});
    static const Formula to_sign = [](Value bit) { return 2 * bit - 1; };
    run(Runtime::current().backend(), to_sign, {random_integers({count}, 0, 2)}, {table});
    return table;
  };
  h0 = random_integers({lhs_channels}, 0, buckets);
  s0 = signs(lhs_channels);
  h1 = random_integers({rhs_channels}, 0, buckets);
  s1 = signs(rhs_channels);
}

Tensor CompactBilinear::operator()(const Tensor& lhs, const Tensor& rhs) const {
  return compact_bilinear(lhs, rhs, h0, detail::to_match(s0, lhs), h1, detail::to_match(s1, rhs),
                          {.out_dim = out_dim});
}

void CompactBilinear::visit(Visitor& v) {
  v("h0", h0);
  v("s0", s0);
  v("h1", h1);
  v("s1", s1);
}

}  // namespace spool
