// Gather and scatter. Both see their tensors as [outer, positions, inner].

#include <algorithm>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/device/kernel_arguments.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cuda {
namespace {

/// The sources of each target, as `MoveRows` has them.
struct Lists {
  Tensor index;
  Tensor starts{};
};

template <class T>
T* data_if_defined(const Tensor& tensor) {
  return tensor.defined() ? data_of<T>(tensor) : nullptr;
}

/// A launch names its tensors, which `list_launches` counts in full. This view of `table` has only
/// as many positions as an index can pick from it.
Tensor picked_part(const Tensor& table, int axis, const Tensor& index) {
  return view::slice(table, axis, 0, std::min(table.size(axis), index.count()));
}

/// A stable merge sort of the positions. Those out of range end up in no list.
Lists lists_by_position(CudaBackend& backend, Tensor positions, std::int64_t size) {
  const std::int64_t count = positions.count();
  Tensor origins;
  constexpr std::int64_t runs = 32;
  for (std::int64_t length = 1; length == 1 || length < count; length *= runs) {
    const Tensor merged_positions = backend.empty({count}, DType::i64);
    const Tensor merged_origins = backend.empty({count}, DType::i64);
    backend.launch("merge_runs", grid_for(count), {&positions},
                   MergeRuns{data_of<Integer>(positions), data_if_defined<Integer>(origins),
                             data_of<Integer>(merged_positions), data_of<Integer>(merged_origins),
                             count, length, runs});
    positions = merged_positions;
    origins = merged_origins;
  }
  const Tensor starts = backend.empty({size + 1}, DType::i64);
  backend.launch("find_starts", grid_for(size + 1), {},
                 FindStarts{data_of<Integer>(positions), data_of<Integer>(starts), count, size});
  return {origins, starts};
}

MoveRows rows_between(const Tensor& source, const Tensor& target, int axis, const Lists& lists) {
  const Shape& shape = target.shape();
  MoveRows rows{};
  rows.source = source.address();
  rows.target = target.address();
  rows.index = data_of<Integer>(lists.index);
  rows.starts = data_if_defined<Integer>(lists.starts);
  rows.outer = shape.before(axis).count();
  rows.sources = source.size(axis);
  rows.targets = shape[axis];
  rows.inner = shape.count() / (rows.outer * rows.targets);
  return rows;
}

void copy_rows(CudaBackend& backend, const Tensor& x, int axis, const Lists& lists, Destination y) {
  const Tensor source = packed(backend, x, x.dtype());
  const Strides strides = contiguous_strides(y.tensor().shape());
  with_overwritten_output(backend, y, strides, x.dtype(), [&](const Tensor& target) {
    MoveRows rows = rows_between(source, target, axis, lists);
    const std::int64_t bytes = rows.inner * size_of(x.dtype());
    std::int64_t unit = 16;
    while (bytes % unit != 0 || !is_aligned(source, unit) || !is_aligned(target, unit)) unit /= 4;
    rows.inner = bytes / unit;
    const Tensor read = picked_part(source, axis, lists.index);
    backend.launch(fmt::format("copy_rows_{}", unit),
                   grid_for(rows.outer * rows.targets * rows.inner), {&read, &target, &lists.index},
                   rows);
  });
}

void sum_lists(CudaBackend& backend, const Tensor& x, const Indexing& indexing, const Lists& lists,
               Destination y) {
  if (!is_floating(x.dtype()))
    fail("only floating values can be scaled or added by index, not {}", x.dtype());
  if (y.tensor().count() == 0) return;
  const DType dtype = compute_dtype(x.dtype());
  const Tensor source = packed(backend, x, dtype);
  const Tensor scale = indexing.scale.defined() ? packed(backend, indexing.scale, dtype) : Tensor();
  const Strides strides = contiguous_strides(y.tensor().shape());
  with_staged_output(backend, y, strides, dtype, [&](Destination target) {
    const int axis = resolve_axis(indexing.axis, x.shape());
    MoveRows rows = rows_between(source, target.tensor(), axis, lists);
    rows.scale = data_if_defined<void>(scale);
    rows.adds = target.request() == Request::add;

    // A block that stages its rows does all their targets, so there must be rows for many blocks.
    const std::int64_t row_bytes = rows.sources * size_of(dtype);
    const bool stages = rows.inner == 1 && row_bytes > 0 && row_bytes <= MoveRows::staged_bytes &&
                        row_bytes % 16 == 0 && is_aligned(source, 16) &&
                        rows.outer >= backend.resident_blocks();
    // A thread takes several rows only as far as that leaves enough threads to fill the device.
    const std::int64_t room = stages ? MoveRows::staged_bytes / row_bytes : rows.outer;
    const std::int64_t spare = y.tensor().count() / (backend.resident_blocks() * block_size);
    rows.depth =
        static_cast<int>(std::clamp<std::int64_t>(std::min(room, spare), 1, MoveRows::most_depth));
    const std::int64_t groups = divide_up(rows.outer, rows.depth);
    const Tensor read = picked_part(source, axis, lists.index);
    const Tensor written =
        rows.adds ? picked_part(target.tensor(), axis, lists.index) : target.tensor();
    backend.launch(fmt::format("sum_{}lists_{}", stages ? "staged_" : "", dtype),
                   stages ? Grid{groups} : grid_for(groups * rows.targets * rows.inner),
                   {&read, &written, rows.adds ? &written : nullptr, &scale, &lists.index}, rows);
  });
}

}  // namespace

Tensor CudaBackend::checked_index(const Tensor& index, std::int64_t size) {
  constexpr std::int64_t no_formula = 0;
  const Reporter reporter = faults_.reporter(no_formula, [](const Fault& fault) {
    return fmt::format("index {} is out of range for size {}", static_cast<Integer>(fault.shown),
                       fault.size);
  });
  Tensor positions = packed(*this, index, DType::i64);
  launch("check_positions", grid_for(positions.count()), {&positions},
         CheckPositions{data_of<Integer>(positions), positions.count(), size, reporter});
  return positions;
}

void CudaBackend::gather(const Tensor& x, const Indexing& indexing, Destination y) {
  const int axis = resolve_axis(indexing.axis, x.shape());
  const Lists lists{checked_index(indexing.index, x.size(axis))};
  if (indexing.scale.defined()) return sum_lists(*this, x, indexing, lists, y);
  if (y.tensor().count() > 0) copy_rows(*this, x, axis, lists, y);
}

void CudaBackend::scatter_add(const Tensor& x, const Indexing& indexing, Destination y) {
  const std::int64_t size = y.tensor().size(indexing.axis);
  sum_lists(*this, x, indexing, lists_by_position(*this, checked_index(indexing.index, size), size),
            y);
}

}  // namespace spool::detail::cuda
