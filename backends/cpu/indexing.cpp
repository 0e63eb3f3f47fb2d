// Gather and scatter. Both see their tensors as [outer, positions, inner].

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/indexed_rows.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cpu {
namespace {

/// The indices as contiguous i64, all checked before any is used.
Tensor checked_index(Backend& backend, const Tensor& index, std::int64_t positions) {
  Tensor result = packed(backend, index, DType::i64);
  const std::span all(data_of<const std::int64_t>(result), result.count());
  if (!are_in_range(all, positions, backend.threads())) {
    const auto is_wrong = [&](std::int64_t position) {
      return position < 0 || position >= positions;
    };
    fail("index {} is out of range for size {}", *std::ranges::find_if(all, is_wrong), positions);
  }
  return result;
}

std::int64_t inner_count(const Shape& shape, int axis) {
  std::int64_t count = 1;
  for (int inner = axis + 1; inner < shape.rank(); ++inner) count *= shape[inner];
  return count;
}

/// Whether to move the indexed slices one by one, and not first bring all of `table` into the
/// layout that the kernels want. Each costs about as much as copying 256 elements.
bool goes_by_slices(const Tensor& table, const Tensor& picked, const Tensor& index) {
  return !table.is_contiguous() && 256 * index.count() + picked.count() < table.count();
}

/// Calls `move(slice of table, slice of picked)` for each index.
template <class Move>
void for_each_slice(const Tensor& table, const Tensor& picked, int axis, const Tensor& index,
                    const Move& move) {
  for (std::int64_t i = 0; i < index.count(); ++i) {
    move(view::select(table, axis, data_of<const std::int64_t>(index)[i]),
         view::select(picked, axis, i));
  }
}

void move_scaled(Backend& backend, const Tensor& x, const Indexing& indexing, Destination y,
                 Direction direction) {
  const int axis = resolve_axis(indexing.axis, x.shape());
  const Shape& shape = y.tensor().shape();
  const std::int64_t positions = direction == Direction::gather ? x.shape()[axis] : shape[axis];
  const Tensor index = checked_index(backend, indexing.index, positions);
  if (!is_floating(x.dtype()))
    fail("only floating values can be scaled or added by index, not {}", x.dtype());
  if (shape.count() == 0) return;
  const DType dtype = compute_dtype(x.dtype());
  if (!indexing.scale.defined() && y.request() == Request::add && y.tensor().dtype() == dtype &&
      goes_by_slices(y.tensor(), x, index)) {
    return for_each_slice(y.tensor(), x, axis, index, [&](const Tensor& sums, const Tensor& terms) {
      copy(backend, terms, y.with(sums));
    });
  }
  const DenormalScope denormals(Denormals::flush);
  const Tensor source = packed(backend, x, dtype);
  const Tensor scale = indexing.scale.defined() ? packed(backend, indexing.scale, dtype) : Tensor();

  with_staged_output(backend, y, contiguous_strides(shape), dtype, [&](Destination target) {
    with_real_type(dtype, [&]<class T>(T) {
      move_rows(IndexedRows<T>{.direction = direction,
                               .source = data_of<const T>(source),
                               .target = data_of<T>(target.tensor()),
                               .index = data_of<const std::int64_t>(index),
                               .scale = scale.defined() ? data_of<const T>(scale) : nullptr,
                               .outer = shape.before(axis).count(),
                               .indices = index.count(),
                               .positions = positions,
                               .inner = inner_count(shape, axis),
                               .adds = target.request() == Request::add},
                backend.threads());
    });
  });
}

/// Fills these rows of `target`, which like `source` is contiguous [outer, positions, bytes]. A
/// `Known` number of bytes, other than 0, spares a call for each row.
template <std::int64_t Known>
void copy_named_rows(const Tensor& source, std::int64_t positions, const Tensor& index,
                     const Tensor& target, std::int64_t bytes, Range rows) {
  const std::int64_t width = Known != 0 ? Known : bytes;
  const std::int64_t count = index.count();
  const auto* named = data_of<const std::int64_t>(index);
  const std::byte* from = data_of<const std::byte>(source) + rows.begin / count * positions * width;
  auto* to = data_of<std::byte>(target);
  for (std::int64_t row = rows.begin, i = rows.begin % count; row < rows.end; ++row, ++i) {
    if (i == count) {
      i = 0;
      from += positions * width;
    }
    std::memcpy(to + row * width, from + named[i] * width, width);
  }
}

/// `x` and `index` are [rows, n], and `winners` is contiguous. Returns the first index out of
/// range.
template <class T>
std::optional<std::int64_t> find_winners(const Tensor& x, const Tensor& index,
                                         const Tensor& winners, Range rows) {
  const std::int64_t count = x.size(1);
  const std::int64_t targets = winners.size(-1);
  const std::int64_t value_step = x.strides()[1];
  const std::int64_t index_step = index.strides()[1];
  std::vector<T> largest(targets);
  for (std::int64_t row = rows.begin; row < rows.end; ++row) {
    const T* values = data_of<const T>(x) + row * x.strides()[0];
    const auto* positions = data_of<const std::int64_t>(index) + row * index.strides()[0];
    std::int64_t* best = data_of<std::int64_t>(winners) + row * targets;
    std::fill_n(best, targets, -1);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t j = positions[i * index_step];
      if (j < 0 || j >= targets) return j;
      const T value = values[i * value_step];
      if (best[j] >= 0 && !(value >= largest[j]) && !std::isnan(value)) continue;
      best[j] = i;
      largest[j] = value;
    }
  }
  return std::nullopt;
}

}  // namespace

void CpuBackend::gather(const Tensor& x, const Indexing& indexing, Destination y) {
  if (indexing.scale.defined()) return move_scaled(*this, x, indexing, y, Direction::gather);

  // Without a scale it only moves bytes, of any dtype.
  const int axis = resolve_axis(indexing.axis, x.shape());
  const Shape& shape = y.tensor().shape();
  const Tensor index = checked_index(*this, indexing.index, x.shape()[axis]);
  if (shape.count() == 0) return;
  if (goes_by_slices(x, y.tensor(), index)) {
    return for_each_slice(x, y.tensor(), axis, index, [&](const Tensor& from, const Tensor& to) {
      copy(*this, from, y.with(to));
    });
  }
  const Tensor source = packed(*this, x, x.dtype());
  const std::int64_t bytes = inner_count(shape, axis) * size_of(x.dtype());
  with_overwritten_output(
      *this, y, contiguous_strides(shape), x.dtype(), [&](const Tensor& target) {
        const auto copy_rows = bytes == 4 ? copy_named_rows<4>
                                          : (bytes == 8 ? copy_named_rows<8> : copy_named_rows<0>);
        for_each_range(threads(), shape.before(axis + 1).count(), 8 + bytes / 4, [&](Range rows) {
          copy_rows(source, x.shape()[axis], index, target, bytes, rows);
        });
      });
}

void CpuBackend::scatter_add(const Tensor& x, const Indexing& indexing, Destination y) {
  move_scaled(*this, x, indexing, y, Direction::scatter);
}

void CpuBackend::scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& y) {
  for_each_slice(y, x, axis, checked_index(*this, index, y.size(axis)),
                 [&](const Tensor& to, const Tensor& from) { copy(*this, from, to); });
}

void CpuBackend::scatter_argmax(const Tensor& x, const Tensor& index, const Tensor& winners) {
  if (x.count() == 0) return copy(*this, -1, winners);
  const Shape rows = {x.count() / x.size(-1), x.size(-1)};
  const auto as_rows = [&](const Tensor& all, DType dtype) {
    return reshaped(*this, all.dtype() == dtype ? all : packed(*this, all, dtype), rows);
  };
  const Tensor values = as_rows(x, is_floating(x.dtype()) ? compute_dtype(x.dtype()) : DType::i64);
  const Tensor positions = as_rows(index, DType::i64);
  const auto find = values.dtype() == DType::f32   ? find_winners<float>
                    : values.dtype() == DType::f64 ? find_winners<double>
                                                   : find_winners<std::int64_t>;
  const auto fill = [&](const Tensor& result) {
    std::atomic<bool> has_stray = false;
    for_each_range(threads(), rows[0], 16 * rows[1], [&](Range share) {
      if (find(values, positions, result, share)) has_stray = true;
    });
    // One thread looks again, so that the error always names the same index.
    if (const auto stray = has_stray ? find(values, positions, result, {0, rows[0]}) : std::nullopt)
      fail("index {} is out of range for size {}", *stray, result.size(-1));
  };
  with_overwritten_output(*this, winners, contiguous_strides(winners.shape()), DType::i64, fill);
}

}  // namespace spool::detail::cpu
