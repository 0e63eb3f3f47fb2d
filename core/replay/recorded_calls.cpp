// Each of the backend's methods as its tensors, its settings, and the way to call it again.

#include <bit>

#include "spool/core/replay/recorder.h"

namespace spool::detail {
namespace {

using Inputs = std::span<const Tensor>;
using Outputs = std::span<const Destination>;

std::vector<std::int64_t> settings_of(const KernelWindow& window, std::int64_t other = 0) {
  std::vector<std::int64_t> settings = {other};
  for (const Size2d& size : {window.kernel, window.stride, window.padding, window.dilation})
    settings.insert(settings.end(), {size.height, size.width});
  return settings;
}

std::vector<std::int64_t> settings_of(const ConvolutionOptions& convolution) {
  return settings_of(convolution.window, convolution.groups);
}

std::vector<std::int64_t> settings_of(const AttentionCall& attention) {
  return {std::bit_cast<std::int64_t>(attention.scale), attention.causal};
}

}  // namespace

void Recorder::matmul(const Tensor& a, const Tensor& b, Destination c) {
  record("matmul", {a, b}, {c}, {}, {}).kind = Call::Kind::matmul;
}

void Recorder::gather(const Tensor& x, const Indexing& indexing, Destination y) {
  record("gather", {x, indexing.index, indexing.scale}, {y}, {indexing.axis},
         [axis = indexing.axis](Backend& backend, Inputs in, Outputs out) {
           backend.gather(in[0], {axis, in[1], in[2]}, out[0]);
         })
      .may_fail = true;
}

void Recorder::scatter_add(const Tensor& x, const Indexing& indexing, Destination y) {
  record("scatter_add", {x, indexing.index, indexing.scale}, {y}, {indexing.axis},
         [axis = indexing.axis](Backend& backend, Inputs in, Outputs out) {
           backend.scatter_add(in[0], {axis, in[1], in[2]}, out[0]);
         })
      .may_fail = true;
}

void Recorder::fft(const Tensor& signal, const Tensor& spectrum) {
  record("fft", {signal}, {spectrum}, {},
         [](Backend& backend, Inputs in, Outputs out) { backend.fft(in[0], out[0].tensor()); });
}

void Recorder::inverse_fft(const Tensor& spectrum, Destination signal) {
  record("inverse_fft", {spectrum}, {signal}, {},
         [](Backend& backend, Inputs in, Outputs out) { backend.inverse_fft(in[0], out[0]); });
}

void Recorder::random(const Tensor& state, const Tensor& target) {
  record("random", {}, {target, {state, Request::add}}, {},
         [](Backend& backend, Inputs, Outputs out) {
           backend.random(out[1].tensor(), out[0].tensor());
         });
}

void Recorder::unfold(const Tensor& image, const KernelWindow& window, Scalar fill,
                      const Tensor& columns) {
  record("unfold", {image}, {columns},
         settings_of(window, std::bit_cast<std::int64_t>(fill.real())),
         [=](Backend& backend, Inputs in, Outputs out) {
           backend.unfold(in[0], window, fill, out[0].tensor());
         });
}

void Recorder::fold(const Tensor& columns, const KernelWindow& window, Destination image) {
  record("fold", {columns}, {image}, settings_of(window),
         [=](Backend& backend, Inputs in, Outputs out) { backend.fold(in[0], window, out[0]); });
}

void Recorder::convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvolutionOptions& convolution, const Tensor& y) {
  record("convolve", {x, weight, bias}, {y}, settings_of(convolution),
         [=](Backend& backend, Inputs in, Outputs out) {
           backend.convolve(in[0], in[1], in[2], convolution, out[0].tensor());
         });
}

void Recorder::convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                   const ConvolutionOptions& convolution, Destination dx) {
  record("convolve_input_grad", {dy, weight}, {dx}, settings_of(convolution),
         [=](Backend& backend, Inputs in, Outputs out) {
           backend.convolve_input_grad(in[0], in[1], convolution, out[0]);
         });
}

void Recorder::convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                    const ConvolutionOptions& convolution, Destination dweight) {
  record("convolve_weight_grad", {dy, x}, {dweight}, settings_of(convolution),
         [=](Backend& backend, Inputs in, Outputs out) {
           backend.convolve_weight_grad(in[0], in[1], convolution, out[0]);
         });
}

void Recorder::max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                        const Tensor& choice) {
  record("max_pool", {x}, {y, choice}, settings_of(window),
         [=](Backend& backend, Inputs in, Outputs out) {
           backend.max_pool(in[0], window, out[0].tensor(), out[1].tensor());
         });
}

void Recorder::max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                             Destination dx) {
  record("max_pool_grad", {dy, choice}, {dx}, settings_of(window),
         [=](Backend& backend, Inputs in, Outputs out) {
           backend.max_pool_grad(in[0], in[1], window, out[0]);
         });
}

void Recorder::attend(const AttentionCall& attention, const Tensor& y) {
  record("attend", {attention.query, attention.key, attention.value, attention.mask}, {y},
         settings_of(attention),
         [scale = attention.scale, causal = attention.causal](Backend& backend, Inputs in,
                                                              Outputs out) {
           backend.attend({in[0], in[1], in[2], in[3], scale, causal}, out[0].tensor());
         });
}

void Recorder::attend_grad(const AttentionCall& attention, const Tensor& dy, Destination dquery,
                           Destination dkey, Destination dvalue) {
  record("attend_grad", {attention.query, attention.key, attention.value, attention.mask, dy},
         {dquery, dkey, dvalue}, settings_of(attention),
         [scale = attention.scale, causal = attention.causal](Backend& backend, Inputs in,
                                                              Outputs out) {
           backend.attend_grad({in[0], in[1], in[2], in[3], scale, causal}, in[4], out[0], out[1],
                               out[2]);
         });
}

void Recorder::argsort(const Tensor& x, SortOrder order, const Tensor& positions) {
  record("argsort", {x}, {positions}, {static_cast<std::int64_t>(order)},
         [=](Backend& backend, Inputs in, Outputs out) {
           backend.argsort(in[0], order, out[0].tensor());
         });
}

}  // namespace spool::detail
