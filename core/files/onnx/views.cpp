#include "spool/core/files/onnx/views.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "spool/core/tensor/extent.h"

namespace spool::detail::onnx {
namespace {

std::int64_t length_of(const View& view) { return extent_of(view.shape, view.strides).length; }

bool has_no_gaps(const View& view) {
  const Extent extent = extent_of(view.shape, view.strides);
  return !extent.may_overlap && extent.length == view.shape.count();
}

/// Makes the strides positive, and returns the axes that this turns round.
Shape straighten(View& view) {
  Shape axes;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.strides[axis] >= 0 || view.shape[axis] == 1) continue;
    view.offset += view.strides[axis] * (view.shape[axis] - 1);
    view.strides[axis] *= -1;
    axes.push_back(axis);
  }
  return axes;
}

Shape permuted(const Shape& numbers, const Shape& order) {
  Shape result;
  for (const std::int64_t axis : order) result.push_back(numbers[static_cast<int>(axis)]);
  return result;
}

Shape inverse_of(const Shape& order) {
  Shape inverse = order;
  for (int axis = 0; axis < order.rank(); ++axis) inverse[static_cast<int>(order[axis])] = axis;
  return inverse;
}

/// A view as a `Slice`: memory is given this shape, and each axis is cut.
struct Slice {
  Shape whole, part, starts, ends, axes, steps;
};

/// For a view in memory order, of `count` elements that were written with the strides `written`.
/// Those are tried first as the strides of `Slice::whole`, since they divide `count` whatever the
/// size of the batch is.
std::optional<Slice> as_slice(View view, std::int64_t count, const Strides& written) {
  Slice slice;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const std::int64_t size = std::exchange(view.shape[axis], 1);
    if (size == 1) continue;
    const std::int64_t stride = view.strides[axis];
    const std::int64_t inner = length_of(view);
    const auto fits = [&](std::int64_t row) {
      return row > 0 && count % row == 0 && stride % row == 0 && view.offset % row + inner <= row;
    };
    const auto* known = std::ranges::find_if(written, fits);
    std::int64_t row = known != written.end() ? *known : std::gcd(stride, count);
    if (inner == 1) row = 1;
    if (!fits(row)) return std::nullopt;
    if (size != count / row) {
      slice.starts.push_back(view.offset / row);
      slice.ends.push_back((view.offset + (size - 1) * stride) / row + 1);
      slice.axes.push_back(slice.whole.rank());
      slice.steps.push_back(stride / row);
    }
    slice.whole.push_back(count / row);
    slice.part.push_back(size);
    view.offset %= row;
    count = row;
  }
  if (count > 1) slice = {{count}, {1}, {view.offset}, {view.offset + 1}, {0}, {1}};
  return slice;
}

/// The view of both, if `next` goes on along `axis` where `view` ends.
std::optional<View> joined(const View& view, const View& next, int axis) {
  if (view.strides != next.strides || view.shape.with(axis, 1) != next.shape.with(axis, 1) ||
      next.offset != view.offset + view.shape[axis] * view.strides[axis])
    return std::nullopt;
  View both(view.shape.with(axis, view.shape[axis] + next.shape[axis]), view.strides, view.offset);
  if (extent_of(both.shape, both.strides).may_overlap) return std::nullopt;
  return both;
}

}  // namespace

View::View(const Tensor& tensor)
    : View(tensor.shape(), tensor.strides(), fields(tensor).offset / size_of(tensor.dtype())) {}

void Contents::write(View view, Id value) {
  value = flipped(value, straighten(view));
  if (view.shape.count() == count_) pieces_.clear();
  if (!pieces_.empty() && pieces_.back().view == view) pieces_.pop_back();
  pieces_.push_back({view, value});
}

std::optional<Id> Contents::read(View view) {
  if (const std::optional<Id> value = read_within_a_write(view)) return value;
  while (join_neighbours()) {
  }
  if (const std::optional<Id> value = read_within_a_write(view)) return value;
  std::int64_t written = 0;
  for (const Piece& piece : pieces_) written += piece.view.shape.count();
  if (written < std::min(view.shape.count(), length_of(view))) return std::nullopt;
  scatter_all();
  return read_within_a_write(view);
}

std::optional<Id> Contents::read_within_a_write(View view) const {
  const Shape turned = straighten(view);
  const std::optional<Id> value = find(view);
  return value ? std::optional(flipped(*value, turned)) : std::nullopt;
}

std::optional<Id> Contents::find(const View& view) const {
  const std::int64_t end = view.offset + length_of(view);
  for (auto piece = pieces_.rbegin(); piece != pieces_.rend(); ++piece) {
    if (piece->view == view) return piece->value;
    const std::int64_t first = piece->view.offset;
    const std::int64_t last = first + length_of(piece->view);
    if (first <= view.offset && end <= last && has_no_gaps(piece->view))
      return cut(*piece, {view.shape, view.strides, view.offset - first});
    if (first < end && view.offset < last) break;
  }
  return std::nullopt;
}

/// The view's offset counts from the start of the piece, which has no gaps.
Id Contents::cut(const Piece& piece, const View& view) const {
  Graph& graph = *graph_;
  const std::int64_t count = piece.view.shape.count();
  const Shape order = memory_order(view.shape, view.strides);
  const View sorted(permuted(view.shape, order), permuted(view.strides, order), view.offset);
  Strides written = piece.view.strides;
  for (int axis = 0; axis < written.rank(); ++axis) {
    if (piece.view.shape[axis] == 1) written[axis] = 0;
  }
  written = permuted(written, memory_order(piece.view.shape, written));

  Id value = in_memory_order(piece);
  const std::optional<Slice> slice = as_slice(sorted, count, written);
  if (!slice)
    return graph.apply("Gather", {graph.reshape(value, {count}), positions(view)}, view.shape);
  if (slice->axes.rank() > 0) {
    value =
        graph.apply("Slice",
                    {graph.reshape(value, slice->whole), graph.list(slice->starts),
                     graph.list(slice->ends), graph.list(slice->axes), graph.list(slice->steps)},
                    slice->part);
  }
  return graph.transpose(graph.reshape(value, sorted.shape), inverse_of(order));
}

Id Contents::in_memory_order(const Piece& piece) const {
  return graph_->transpose(piece.value, memory_order(piece.view.shape, piece.view.strides));
}

/// The position in the storage of each of the view's elements.
Id Contents::positions(const View& view) const {
  Graph& graph = *graph_;
  const Shape ones = Shape::filled(view.shape.rank(), 1);
  Id sum = graph.reshape(graph.number(view.offset, DType::i64), ones);
  for (int axis = 0; axis < ones.rank(); ++axis) {
    const std::int64_t size = view.shape[axis];
    if (size == 1) continue;
    const Id steps =
        graph.map("Mul", {graph.range(size), graph.number(view.strides[axis], DType::i64)});
    sum = graph.map("Add", {sum, graph.reshape(steps, ones.with(axis, size))});
  }
  return sum;
}

Id Contents::flipped(Id value, const Shape& axes) const {
  if (axes.rank() == 0) return value;
  Graph& graph = *graph_;
  const Id minus_ones = graph.list(Shape::filled(axes.rank(), -1));
  const Id ends = graph.list(Shape::filled(axes.rank(), std::numeric_limits<std::int64_t>::min()));
  return graph.apply("Slice", {value, minus_ones, ends, graph.list(axes), minus_ones},
                     graph.shape(value));
}

/// Turns each run of writes that continue each other into one `Concat`. False if there is none.
bool Contents::join_neighbours() {
  const std::vector<Piece> all = std::exchange(pieces_, {});
  for (std::size_t first = 0; first < all.size();) {
    const View& start = all[first].view;
    const int rank = start.shape.rank();
    std::vector<Id> parts;
    // The last try is along a new first axis, as when each step of a loop writes one row.
    for (int axis = 0; axis <= rank && axis < max_rank && first + 1 < all.size(); ++axis) {
      const std::int64_t gap = all[first + 1].view.offset - start.offset;
      const auto view_of = [&](std::size_t n) {
        const View& view = all[n].view;
        if (axis < rank || view.shape.rank() != rank) return view;
        return View(view.shape.inserted(0, 1), view.strides.inserted(0, gap), view.offset);
      };
      const int along = axis < rank ? axis : 0;
      View whole = view_of(first);
      std::size_t end = first + 1;
      for (; end < all.size() && gap > 0 && all[end].view.shape.rank() == rank; ++end) {
        const std::optional<View> both = joined(whole, view_of(end), along);
        if (!both) break;
        whole = *both;
      }
      if (end == first + 1) continue;
      for (std::size_t n = first; n < end; ++n)
        parts.push_back(graph_->reshape(all[n].value, view_of(n).shape));
      pieces_.push_back({whole, graph_->apply("Concat", parts, whole.shape, {{"axis", along}})});
      break;
    }
    if (parts.empty()) pieces_.push_back(all[first]);
    first += std::max<std::size_t>(parts.size(), 1);
  }
  return pieces_.size() < all.size();
}

/// Makes one piece of the whole storage, whatever the writes were.
void Contents::scatter_all() {
  Graph& graph = *graph_;
  const Piece first = pieces_.front();
  const bool is_base = first.view.shape.count() == count_;
  const Shape shape =
      is_base ? permuted(first.view.shape, memory_order(first.view.shape, first.view.strides))
              : Shape{count_};
  Id all = is_base ? graph.reshape(in_memory_order(first), {count_})
                   : graph.expand(graph.number(0, graph.dtype(first.value)), {count_});
  for (const auto& [view, value] : std::span(pieces_).subspan(is_base ? 1 : 0)) {
    const Shape flat = {view.shape.count()};
    all = graph.apply("ScatterElements",
                      {all, graph.reshape(positions(view), flat), graph.reshape(value, flat)},
                      {count_});
  }
  pieces_ = {{{shape, contiguous_strides(shape), 0}, graph.reshape(all, shape)}};
}

}  // namespace spool::detail::onnx
