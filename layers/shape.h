#pragma once

// These take every dtype. Those that add or replace no elements return views, except that `reshape`
// and `flatten` copy where the strides leave no choice.

#include <limits>
#include <vector>

#include "spool/core/backend/operand.h"
#include "spool/core/tensor/axes.h"

namespace spool {

/// One size may be `unknown`, which is -1.
Tensor reshape(const Tensor& x, const Shape& shape);
/// Joins the axes from `first_axis` to the last into one.
Tensor flatten(const Tensor& x, int first_axis = 0);
/// Without `axis`, which must have size 1.
Tensor squeeze(const Tensor& x, int axis);
/// With a new axis of size 1, which becomes axis `axis`.
Tensor unsqueeze(const Tensor& x, int axis);
/// A size of -1 keeps that of `x`.
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// Axis `n` of the result is axis `axes[n]` of `x`.
Tensor permute(const Tensor& x, const Shape& axes);
/// With two axes exchanged.
Tensor transpose(const Tensor& x, int a = -2, int b = -1);

/// As Python's `start:end:step`: negative positions count from the end, and both are clamped.
struct SliceOptions {
  int axis = 0;                                                 ///< the one to cut
  std::int64_t start = 0;                                       ///< the first position
  std::int64_t end = std::numeric_limits<std::int64_t>::max();  ///< the position after the last
  std::int64_t step = 1;  ///< the distance between positions, at least 1
};
/// A view of some positions along one axis.
Tensor slice(const Tensor& x, const SliceOptions& options);
/// `x` with that slice replaced by `values`, broadcast. Unlike `slice(x, ...).assign(values)` it is
/// recorded, and changes `x` itself only if that was moved in.
Tensor slice_scatter(Tensor x, const Tensor& values, const SliceOptions& options);
/// One position along `axis`, without that axis.
Tensor select(const Tensor& x, int axis, std::int64_t index);

/// The settings of `slice_channel`.
struct SliceChannelOptions {
  int num_outputs = 0;        ///< required
  int axis = 1;               ///< the one to cut
  bool squeeze_axis = false;  ///< whether to remove it; its size must then be `num_outputs`
};
/// Equal parts.
std::vector<Tensor> slice_channel(const Tensor& x, const SliceChannelOptions& options);
/// Parts of these sizes.
std::vector<Tensor> split(const Tensor& x, std::vector<std::int64_t> sizes, int axis = 0);

/// Joins tensors along an axis. Their other sizes, and their dtypes, must agree.
Tensor concat(List<Tensor> parts, int axis = 0);
/// Along a new axis.
Tensor stack(List<Tensor> parts, int axis = 0);

/// At most `count` parts, of equal size but for a shorter last one.
std::vector<Tensor> chunk(const Tensor& x, std::int64_t count, int axis = 0);

/// `x` if its elements lie in row-major order without gaps, else a recorded copy that does.
Tensor contiguous(const Tensor& x);
/// A view in which axis `source` has become axis `destination`, and the others keep their order.
Tensor movedim(const Tensor& x, int source, int destination);

/// The settings of `flip`.
struct FlipOptions {
  Axes axis{};  ///< one, several as `{0, 2}`, or by default all
};
/// A copy in which the chosen axes run backward.
Tensor flip(const Tensor& x, const FlipOptions& options = {});
/// Moves each element `shift` places on along `axis`. What leaves at one end enters at the other.
Tensor roll(const Tensor& x, std::int64_t shift, int axis);

/// Copies of `x` side by side, `counts[n]` of them along axis `n`. Counts beyond the rank of `x`
/// make new leading axes.
Tensor repeat(const Tensor& x, const Shape& counts);
/// Each slice along `axis`, `count` times in a row.
Tensor repeat_interleave(const Tensor& x, std::int64_t count, int axis);
/// The same with integer `counts` [n], one for each slice. It reads them on the host, so it cannot
/// be replayed.
Tensor repeat_interleave(const Tensor& x, const Tensor& counts, int axis);

/// Copies the windows of `size` that start `step` apart along `axis`. That axis then counts the
/// windows, and a new last one runs through each.
Tensor unfold(const Tensor& x, int axis, std::int64_t size, std::int64_t step);

/// For vectors of sizes a, b, ..., a view [a, b, ...] of each: PyTorch's "ij" indexing.
std::vector<Tensor> meshgrid(List<Tensor> vectors);

// An `offset` of 0 is the main diagonal, and positive ones lie above it.

/// The matrices in the last two axes, with zeros above a diagonal.
Tensor tril(const Tensor& x, std::int64_t offset = 0);
/// The matrices in the last two axes, with zeros below a diagonal.
Tensor triu(const Tensor& x, std::int64_t offset = 0);

/// Which diagonal `diagonal` takes.
struct DiagonalOptions {
  std::int64_t offset = 0;  ///< above the main one, or below it if negative
  int axis1 = 0;            ///< the matrices' rows
  int axis2 = 1;            ///< the matrices' columns
};
/// A copy of a diagonal, as a last axis in place of the two.
Tensor diagonal(const Tensor& x, const DiagonalOptions& options = {});
/// Square matrices of zeros, with the last axis of `x` on a diagonal.
Tensor diag_embed(const Tensor& x, std::int64_t offset = 0);
/// `diag_embed` of a vector, and `diagonal` of a matrix.
Tensor diag(const Tensor& x, std::int64_t offset = 0);

/// [..., C r r, H, W] -> [..., C, H r, W r], for r = `factor`: channels become pixels.
Tensor pixel_shuffle(const Tensor& x, std::int64_t factor);
/// Undoes `pixel_shuffle`.
Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor);

/// What `pad` puts around a b c.
enum class PadMode : std::uint8_t {
  constant,   ///< v v | a b c | v v
  replicate,  ///< a a | a b c | c c
  reflect,    ///< c b | a b c | b a
};
/// The settings of `pad`.
struct PadOptions {
  int axis = -1;                     ///< the one that grows
  std::int64_t before = 0;           ///< how many elements go in front
  std::int64_t after = 0;            ///< how many go behind
  PadMode mode = PadMode::constant;  ///< what they are
  Scalar value = 0;                  ///< of the mode `constant`
};
/// A negative `before` or `after` cuts that much off.
Tensor pad(const Tensor& x, const PadOptions& options);

/// What `pad_sequences` returns.
struct Padded {
  Tensor values;  ///< [T, B, ...], with zeros after each sequence's end
  Tensor mask;    ///< bool [T, B]: true before it
};
/// Sequences [length, ...] of different lengths, side by side.
Padded pad_sequences(List<Tensor> sequences);

}  // namespace spool
