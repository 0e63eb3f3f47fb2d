// Functions whose results hold an element of the input more than once.

#include "spool/layers/composing.h"
#include "spool/layers/indexing.h"

namespace spool {
namespace {

/// `x` with a new axis of `count` copies, `place` after `axis`, which is then joined with it.
Tensor with_copies(const Tensor& x, int axis, std::int64_t count, int place) {
  if (count < 0) fail("a count must be at least 0, not {}", count);
  const std::int64_t size = checked_count({x.size(axis), count});
  const Tensor copies =
      broadcast_to(unsqueeze(x, axis + place), x.shape().inserted(axis + place, count));
  return reshape(copies, x.shape().with(axis, size));
}

}  // namespace

Tensor repeat(const Tensor& x, const Shape& counts) {
  return detail::named("repeat", [&] {
    if (counts.rank() < x.rank()) fail("counts {} must name every axis of {}", counts, x.shape());
    Tensor result = x;
    while (result.rank() < counts.rank()) result = unsqueeze(result, 0);
    for (int axis = counts.rank() - 1; axis >= 0; --axis) {
      if (counts[axis] != 1) result = with_copies(result, axis, counts[axis], 0);
    }
    // A program may assign to the result, so it must not be a view of `x`.
    const bool is_view = x.has_data() && detail::shares_storage(result, x);
    return is_view ? reshape(concat({flatten(result)}), result.shape()) : result;
  });
}

Tensor repeat_interleave(const Tensor& x, std::int64_t count, int axis) {
  return detail::named("repeat_interleave", [&] {
    return contiguous(with_copies(x, resolve_axis(axis, x.shape()), count, 1));
  });
}

Tensor repeat_interleave(const Tensor& x, const Tensor& counts, int axis) {
  return detail::named("repeat_interleave", [&] {
    if (!is_integer(counts.dtype()) || counts.shape() != Shape{x.size(axis)})
      fail("counts must be [{}] integers, not {}{}", x.size(axis), counts.dtype(), counts.shape());
    std::vector<std::int64_t> sources;
    std::int64_t source = 0;
    for (const std::int64_t count : counts.to_vector<std::int64_t>()) {
      if (count < 0) fail("a count must be at least 0, not {}", count);
      sources.insert(sources.end(), checked_count({count}), source++);
    }
    return index_select(x, axis, detail::table_beside(sources, x));
  });
}

Tensor unfold(const Tensor& x, int axis, std::int64_t size, std::int64_t step) {
  return detail::named("unfold", [&] {
    const int along = resolve_axis(axis, x.shape());
    if (step < 1 || size < 0 || size > x.size(along))
      fail("windows of size {} and step {} do not fit axis {} of {}", size, step, axis, x.shape());
    const std::int64_t count = (x.size(along) - size) / step + 1;
    const Tensor sources =
        unsqueeze(detail::positions(count, x) * step, 1) + detail::positions(size, x);
    const Tensor windows = reshape(index_select(x, along, flatten(sources)),
                                   x.shape().with(along, size).inserted(along, count));
    return movedim(windows, along + 1, -1);
  });
}

std::vector<Tensor> meshgrid(List<Tensor> vectors) {
  Shape shape;
  for (const Tensor& vector : vectors) {
    if (vector.rank() > 1) fail("meshgrid: {} is not a vector", vector.shape());
    shape.push_back(vector.count());
  }
  std::vector<Tensor> grids;
  grids.reserve(vectors.size());
  for (int axis = 0; axis < shape.rank(); ++axis)
    grids.push_back(broadcast_to(detail::along_axis(vectors[axis], axis, shape.rank()), shape));
  return grids;
}

}  // namespace spool
