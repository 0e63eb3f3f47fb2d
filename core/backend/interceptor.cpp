// Each of the backend's methods as an operation. operation.cpp goes the other way.

#include "spool/core/backend/interceptor.h"

namespace spool::detail {

void Interceptor::copy_from_host(const void* source, const Tensor& target) {
  take(operation::CopyFromHost{source}, {}, {target});
}

void Interceptor::copy_to_host(const Tensor& source, void* target) {
  take(operation::CopyToHost{target}, {source}, {});
}

void Interceptor::synchronize() { take(operation::Synchronize{}, {}, {}); }

void Interceptor::formula(const FormulaCall& call) {
  handle(operation::Map{&call.formula, &call.shape, call.along, call.is_update, call.first_row},
         call.inputs, call.outputs);
}

void Interceptor::matmul(const Tensor& a, const Tensor& b, Destination c) {
  take(operation::Product{}, {a, b}, {c});
}

void Interceptor::gather(const Tensor& x, const Indexing& indexing, Destination y) {
  take(operation::Gather{indexing.axis}, {x, indexing.index, indexing.scale}, {y});
}

void Interceptor::scatter_add(const Tensor& x, const Indexing& indexing, Destination y) {
  take(operation::ScatterAdd{indexing.axis}, {x, indexing.index, indexing.scale}, {y});
}

void Interceptor::fft(const Tensor& signal, const Tensor& spectrum) {
  take(operation::Fft{}, {signal}, {spectrum});
}

void Interceptor::inverse_fft(const Tensor& spectrum, Destination signal) {
  take(operation::InverseFft{}, {spectrum}, {signal});
}

void Interceptor::random(const Tensor& state, const Tensor& target) {
  take(operation::Draw{}, {}, {target, {state, Request::add}});
}

void Interceptor::unfold(const Tensor& image, const KernelWindow& window, Scalar fill,
                         const Tensor& columns) {
  take(operation::Unfold{window}, {image, fill}, {columns});
}

void Interceptor::fold(const Tensor& columns, const KernelWindow& window, Destination image) {
  take(operation::Fold{window}, {columns}, {image});
}

void Interceptor::convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                           const ConvolutionOptions& convolution, const Tensor& y) {
  take(operation::Convolve{convolution}, {x, weight, bias}, {y});
}

void Interceptor::convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                      const ConvolutionOptions& convolution, Destination dx) {
  take(operation::ConvolveInputGrad{convolution}, {dy, weight}, {dx});
}

void Interceptor::convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                       const ConvolutionOptions& convolution, Destination dweight) {
  take(operation::ConvolveWeightGrad{convolution}, {dy, x}, {dweight});
}

void Interceptor::max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                           const Tensor& choice) {
  take(operation::MaxPool{window}, {x}, {y, choice});
}

void Interceptor::max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                                Destination dx) {
  take(operation::MaxPoolGrad{window}, {dy, choice}, {dx});
}

void Interceptor::attend(const AttentionCall& attention, const Tensor& y) {
  const auto& [query, key, value, mask, scale, causal] = attention;
  take(operation::Attend{causal}, {query, key, value, mask, scale}, {y});
}

void Interceptor::attend_grad(const AttentionCall& attention, const Tensor& dy, Destination dquery,
                              Destination dkey, Destination dvalue) {
  const auto& [query, key, value, mask, scale, causal] = attention;
  take(operation::AttendGrad{causal}, {query, key, value, mask, scale, dy}, {dquery, dkey, dvalue});
}

void Interceptor::fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                               const Tensor& y) {
  take(operation::FusedLinear{}, {x, weight, bias}, {y});
}

void Interceptor::fused_attend(const FusedAttentionCall& call) {
  const auto& [query, key, value, mask, scale, causal] = call.attention;
  take(operation::FusedAttend{causal}, {query, key, value, mask, scale, call.bias},
       {call.y, call.log_sums});
}

void Interceptor::fused_attend_grad(const FusedAttentionCall& call, const Tensor& dy,
                                    Destination dquery, Destination dkey, Destination dvalue,
                                    Destination dbias) {
  const auto& [query, key, value, mask, scale, causal] = call.attention;
  take(operation::FusedAttendGrad{causal},
       {query, key, value, mask, scale, call.bias, call.y, call.log_sums, dy},
       {dquery, dkey, dvalue, dbias});
}

void Interceptor::argsort(const Tensor& x, SortOrder order, const Tensor& positions) {
  take(operation::Argsort{order}, {x}, {positions});
}

void Interceptor::linear_algebra(MatrixMethod method, List<Operand> inputs,
                                 List<Destination> outputs) {
  take(operation::LinearAlgebra{method}, inputs, outputs);
}

void Interceptor::scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& y) {
  take(operation::Scatter{axis}, {x, index}, {{y, Request::add}});
}

void Interceptor::scatter_argmax(const Tensor& x, const Tensor& index, const Tensor& winners) {
  take(operation::ScatterArgmax{}, {x, index}, {winners});
}

}  // namespace spool::detail
