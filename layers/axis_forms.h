#pragma once

// Every function with an axis takes it as `1` and as `{.axis = 1}`. The family's header declares
// one form, and this one adds the other.
//
// Neither changes what braces mean. `sum(x, {})` cannot reach a template that deduces its argument,
// and in `concat(parts, {})` the braces still make an int, which is the better match.

#include <concepts>
#include <utility>

#include "spool/layers/indexing.h"
#include "spool/layers/linear.h"
#include "spool/layers/reduction.h"
#include "spool/layers/shape.h"
#include "spool/layers/signal.h"

namespace spool {

namespace detail {
template <class T>
concept AxisNumber = std::integral<T> && !std::same_as<T, bool>;
}

/// Along one axis.
template <detail::AxisNumber Axis>
Tensor sum(const Tensor& x, Axis axis) {
  return sum(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor mean(const Tensor& x, Axis axis) {
  return mean(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor max(const Tensor& x, Axis axis) {
  return max(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor min(const Tensor& x, Axis axis) {
  return min(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor argmax(const Tensor& x, Axis axis) {
  return argmax(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor argmin(const Tensor& x, Axis axis) {
  return argmin(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor logsumexp(const Tensor& x, Axis axis) {
  return logsumexp(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor norm(const Tensor& x, Axis axis) {
  return norm(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor var(const Tensor& x, Axis axis) {
  return var(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor std_dev(const Tensor& x, Axis axis) {
  return std_dev(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor prod(const Tensor& x, Axis axis) {
  return prod(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor any(const Tensor& x, Axis axis) {
  return any(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor all(const Tensor& x, Axis axis) {
  return all(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor median(const Tensor& x, Axis axis) {
  return median(x, {.axis = static_cast<int>(axis)});
}
/// With the norm's `p` and one axis, in PyTorch's order.
template <detail::AxisNumber Axis>
Tensor normalize(const Tensor& x, double p, Axis axis) {
  return normalize(x, {.p = p, .axis = static_cast<int>(axis)});
}
/// With the norm's `p` and one axis, in PyTorch's order.
template <detail::AxisNumber Axis>
Tensor vector_norm(const Tensor& x, double p, Axis axis) {
  return vector_norm(x, {.p = p, .axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor argsort(const Tensor& x, Axis axis) {
  return argsort(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor categorical(const Tensor& x, Axis axis) {
  return categorical(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor glu(const Tensor& x, Axis axis) {
  return glu(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor softmax(Tensor x, Axis axis) {
  return softmax(std::move(x), {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor log_softmax(Tensor x, Axis axis) {
  return log_softmax(std::move(x), {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor sum_to_one_norm(Tensor x, Axis axis) {
  return sum_to_one_norm(std::move(x), {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Sorted sort(const Tensor& x, Axis axis) {
  return sort(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Sorted topk(const Tensor& x, std::int64_t k, Axis axis) {
  return topk(x, k, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor cosine_similarity(const Tensor& lhs, const Tensor& rhs, Axis axis) {
  return cosine_similarity(lhs, rhs, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor flip(const Tensor& x, Axis axis) {
  return flip(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor rfft(const Tensor& x, Axis axis) {
  return rfft(x, {.axis = static_cast<int>(axis)});
}
/// Along one axis.
template <detail::AxisNumber Axis>
Tensor irfft(const Tensor& x, Axis axis) {
  return irfft(x, {.axis = static_cast<int>(axis)});
}

/// With the axis by name.
inline Tensor flatten(const Tensor& x, AxisOptions along) { return flatten(x, along.axis); }
/// With the axis by name.
inline Tensor squeeze(const Tensor& x, AxisOptions along) { return squeeze(x, along.axis); }
/// With the axis by name.
inline Tensor unsqueeze(const Tensor& x, AxisOptions along) { return unsqueeze(x, along.axis); }
/// With the axis by name.
inline Tensor cumsum(const Tensor& x, AxisOptions along) { return cumsum(x, along.axis); }
/// With the axis by name.
inline Tensor cumprod(const Tensor& x, AxisOptions along) { return cumprod(x, along.axis); }
/// With the axis by name.
inline Tensor logcumsumexp(const Tensor& x, AxisOptions along) {
  return logcumsumexp(x, along.axis);
}
/// With the axis by name.
inline Tensor diff(const Tensor& x, AxisOptions along) { return diff(x, 1, along.axis); }
inline Tensor diff(const Tensor& x, int times, AxisOptions along) {
  return diff(x, times, along.axis);
}
/// With the axis by name.
inline Tensor concat(List<Tensor> parts, AxisOptions along) { return concat(parts, along.axis); }
/// With the axis by name.
inline Tensor stack(List<Tensor> parts, AxisOptions along) { return stack(parts, along.axis); }
/// With the axis by name.
inline std::vector<Tensor> split(const Tensor& x, std::vector<std::int64_t> sizes,
                                 AxisOptions along) {
  return split(x, std::move(sizes), along.axis);
}
/// With the axis by name.
inline std::vector<Tensor> chunk(const Tensor& x, std::int64_t count, AxisOptions along) {
  return chunk(x, count, along.axis);
}
/// With the axis by name.
inline Tensor roll(const Tensor& x, std::int64_t shift, AxisOptions along) {
  return roll(x, shift, along.axis);
}
/// With the axis by name.
inline Tensor repeat_interleave(const Tensor& x, std::int64_t count, AxisOptions along) {
  return repeat_interleave(x, count, along.axis);
}
/// With the axis by name.
inline Tensor repeat_interleave(const Tensor& x, const Tensor& counts, AxisOptions along) {
  return repeat_interleave(x, counts, along.axis);
}
/// With the axis by name.
inline Tensor select(const Tensor& x, AxisOptions along, std::int64_t index) {
  return select(x, along.axis, index);
}
/// With the axis by name.
inline Tensor unfold(const Tensor& x, AxisOptions along, std::int64_t size, std::int64_t step) {
  return unfold(x, along.axis, size, step);
}
/// With the axis by name.
inline Tensor prod_sum(const Tensor& lhs, const Tensor& rhs, AxisOptions along) {
  return prod_sum(lhs, rhs, along.axis);
}
/// With the axis by name.
inline Tensor cross(const Tensor& lhs, const Tensor& rhs, AxisOptions along) {
  return cross(lhs, rhs, along.axis);
}
/// With the axis by name.
inline Tensor index_select(const Tensor& x, AxisOptions along, const Tensor& index) {
  return index_select(x, along.axis, index);
}
/// With the axis by name.
inline Tensor gather(const Tensor& x, AxisOptions along, const Tensor& index) {
  return gather(x, along.axis, index);
}
/// With the axis by name.
inline Tensor scatter(const Tensor& x, AxisOptions along, const Tensor& index, const Term& values) {
  return scatter(x, along.axis, index, values);
}
/// With the axis by name.
inline Tensor index_copy(const Tensor& x, AxisOptions along, const Tensor& index,
                         const Term& values) {
  return index_copy(x, along.axis, index, values);
}
/// With the axis by name.
inline Tensor scatter_add(const Tensor& x, AxisOptions along, const Tensor& index,
                          const Tensor& values) {
  return scatter_add(x, along.axis, index, values);
}
/// With the axis by name.
inline Tensor index_add(Tensor x, AxisOptions along, const Tensor& index, const Tensor& values) {
  return index_add(std::move(x), along.axis, index, values);
}
/// With the axis by name.
inline Tensor scatter_reduce(const Tensor& x, AxisOptions along, const Tensor& index,
                             const Tensor& values, ScatterReduction reduction,
                             const ScatterReduceOptions& options = {}) {
  return scatter_reduce(x, along.axis, index, values, reduction, options);
}
/// With the axis by name.
inline Tensor index_reduce(const Tensor& x, AxisOptions along, const Tensor& index,
                           const Tensor& values, ScatterReduction reduction,
                           const ScatterReduceOptions& options = {}) {
  return index_reduce(x, along.axis, index, values, reduction, options);
}
/// With the axis by name.
inline void index_assign(const Tensor& target, AxisOptions along, const Tensor& index,
                         const Tensor& values) {
  return index_assign(target, along.axis, index, values);
}

}  // namespace spool
