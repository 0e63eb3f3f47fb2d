#pragma once

// What the functions share that have no layer of their own. They only call other layers, so their
// gradients need no code, and they run wherever those layers do.

#include <string_view>
#include <vector>

#include "spool/core/runtime/create.h"
#include "spool/core/tensor/axes.h"
#include "spool/layers/elementwise.h"
#include "spool/layers/reduction.h"
#include "spool/layers/shape.h"

namespace spool::detail {

/// The result of `body()`. Its errors begin with `name`, as those of a layer begin with its own.
template <class Body>
auto named(std::string_view name, const Body& body) try {
  return body();
} catch (const Error& error) {
  fail("{}: {}", name, error.what());
}

/// The dtype of a real function of `dtype`.
constexpr DType floating(DType dtype) { return is_floating(dtype) ? dtype : DType::f32; }

/// `x` in f64 if it is, and else in f32. An undefined tensor stays so.
Tensor widened(const Tensor& x);

/// `body(widened(x))`, rounded once at the end as a layer's result is.
template <class Body>
Tensor in_reals(std::string_view name, const Tensor& x, const Body& body) {
  return named(name, [&] {
    if (!x.defined()) fail("data is an undefined tensor");
    const Tensor result = body(widened(x));
    return is_half(x.dtype()) ? cast(result, x.dtype()) : result;
  });
}

/// 0, 1, ..., `count` - 1 in i64, on the device of `model`.
Tensor positions(std::int64_t count, const Tensor& model);

/// A copy of `values` on the device of `model`.
template <class T>
Tensor table_beside(const std::vector<T>& values, const Tensor& model) {
  return from_host(values.data(), std::ssize(values), {std::ssize(values)},
                   {dtype_of<T>(), options_of(model).device});
}

/// `values` [n] with axes of size 1 around it, so that it lies along `axis` of `rank` axes.
Tensor along_axis(const Tensor& values, int axis, int rank);

/// `x` as [1] if it has rank 0, which counts as one row along axis 0 or -1.
Tensor at_least_1d(const Tensor& x);

/// `index` in i64, after refusing any element that is not from 0 to `size` - 1.
Tensor index_below(std::int64_t size, const Tensor& index);

/// `x` with the axes of `mask` joined into a last one.
Tensor rows_last(const Tensor& x, AxisMask mask);

/// `results`, one for each row of a tensor of `shape`, in the shape that `options` ask for.
Tensor shaped_as_reduced(const Tensor& results, const Shape& shape, const ReduceOptions& options);

/// Throws unless `x` is defined and has a floating dtype.
void expect_floating(const Tensor& x);
/// Throws unless `x` is defined and has this dtype. `name` is for the message.
void expect_dtype(std::string_view name, const Tensor& x, DType dtype);

}  // namespace spool::detail
