// lhs, rhs, broadcast to [..., D, ...] -> output [..., ...]
//
//   y = sum(a b) / (max(|a|, eps) max(|b|, eps))
//
// The input with fewer elements is scaled to unit vectors first. Then no sum overflows, and the
// other input, such as a memory that one key searches, is read as it is.

#include <algorithm>

#include "spool/layers/authoring.h"
#include "spool/layers/normalization.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

/// Unit vectors are stored divided by this, and inverse lengths times this. Both then stay normal
/// numbers, and their sums finite, even where a length itself overflows.
constexpr double headroom = 0x1p16;

struct CosineSimilarity : CosineSimilarityOptions {
  static constexpr LayerInfo info = {
      .name = "cosine_similarity",
      .description =
          "The cosine of the angle between broadcast vectors, each first divided by max(its norm, "
          "eps).",
      .inputs = {"lhs", "rhs"},
      .resources = {.workspace = true},
  };
  void declare(Fields& f) {
    f("axis", axis, "The axis of a vector, which is removed.");
    f("eps", eps, "The least length that a vector is divided by.", {.min = 0});
  }

  void infer(Inference& c) const {
    const Shape shape = broadcast_shapes(c.input(0).shape(), c.input(1).shape());
    c.output(shape.without(resolve_axis(axis, shape)), c.floating_dtype());
  }

  void solve(Solving& c) const {
    const int rank = std::max(c.input(0).rank(), c.input(1).rank());
    const int place = resolve_axis(axis, Shape::filled(rank, unknown));
    Shape& y = c.output(0, rank - 1);
    Shape whole = y.inserted(place, unknown);
    c.broadcast(whole, {&c.input(0), &c.input(1)});
    y = whole.without(place);
  }

  /// `x` with the rank of `whole`, and broadcast along the axis of a vector alone.
  Tensor vectors(const Tensor& x, const Shape& whole) const {
    const Shape shape = broadcast_shapes(x.shape(), Shape::filled(whole.rank(), 1));
    return view::broadcast(x, shape.with(axis, whole[axis]));
  }

  template <class Context>
  static int smaller_input(Context& c) {
    return c.input(1).count() < c.input(0).count() ? 1 : 0;
  }

  /// headroom / max(|x|, least), or 0 for a vector so short that this overflows.
  static Value inverse_length(Value x, Value least) {
    const detail::Rescaled row(x, least * least);
    const Value inverse = headroom * row.factor / maximum(sqrt(row.squares()), least * row.factor);
    return select(inverse == detail::infinity, 0, inverse);
  }

  /// Below, `a` is the smaller input. A vector is measured once, however often it is broadcast.
  void forward(Forward& c) const {
    static const Formula measure = &inverse_length;
    static const Formula to_unit = [](Value a, Value least) {
      const Value inverse = inverse_length(a, least);
      return Values{inverse, a * inverse * (1 / headroom / headroom)};
    };
    static const Formula cosine = [](Value unit_a, Value b, Value inverse_b) {
      const Value y = sum(unit_a * b) * inverse_b;
      return Values{y, y};
    };
    const Shape whole = broadcast_shapes(c.input(0).shape(), c.input(1).shape());
    const Tensor a = vectors(c.input(smaller_input(c)), whole);
    const Tensor b = vectors(c.input(1 - smaller_input(c)), whole);
    const DType dtype = compute_dtype(a.dtype());
    const Tensor unit_a = c.stash(a.shape(), dtype);
    const Tensor inverse_a = c.stash(a.shape().with(axis, 1), dtype);
    const Tensor inverse_b = c.stash(b.shape().with(axis, 1), dtype);
    const Tensor unrounded = c.stash(whole.with(axis, 1), dtype);
    c.run(to_unit, {a, eps}, {inverse_a, unit_a}, {.along = axis});
    c.run(measure, {b, eps}, {inverse_b}, {.along = axis});
    c.run(cosine, {unit_a, b, inverse_b}, {view::unsqueeze(c.output(), axis), unrounded},
          {.along = axis});
  }

  // da = (dy b / |b| - dy y a / |a|) / |a|, and likewise db. The second term is the part along the
  // vector itself, which one that is held at eps does not have.
  void backward(Backward& c) const {
    static const Formula factors = [](Value dy, Value y, Value inverse_a, Value inverse_b,
                                      Value least) {
      const auto along = [&](Value inverse) {
        return select(inverse < headroom / least, dy * y, 0);
      };
      return Values{dy * inverse_b, along(inverse_a), along(inverse_b)};
    };
    static const Formula product = [](Value x, Value factor) { return x * factor; };
    static const Formula finish_a = [](Value toward_b, Value unit, Value along, Value inverse) {
      return (toward_b * (1 / headroom) - unit * (along * headroom)) * (inverse * (1 / headroom));
    };
    static const Formula along_itself = [](Value b, Value along, Value inverse) {
      return (b * inverse) * (along * inverse * (-1 / headroom / headroom));
    };
    const Tensor dy = view::unsqueeze(c.output_grad(), axis);
    const auto scratch = [&](const Shape& shape) {
      return c.workspace(shape, compute_dtype(dy.dtype()));
    };
    const int side_a = smaller_input(c);
    const int side_b = 1 - side_a;
    const Tensor& unit_a = c.stashed(0);
    const Tensor& inverse_a = c.stashed(1);
    const Tensor& inverse_b = c.stashed(2);
    const Tensor b = vectors(c.input(side_b), broadcast_shapes(unit_a.shape(), dy.shape()));
    // `along` is summed over wherever its vector is broadcast, before it meets that vector.
    const Tensor across = scratch(dy.shape());
    const Tensor along_a = scratch(inverse_a.shape());
    const Tensor along_b = scratch(inverse_b.shape());
    c.run(factors, {dy, c.stashed(3), inverse_a, inverse_b, eps}, {across, along_a, along_b});
    if (c.wants(side_a)) {
      const Tensor toward_b = scratch(unit_a.shape());
      c.run(product, {b, across}, {toward_b});
      c.run(finish_a, {toward_b, unit_a, along_a, inverse_a}, {c.input_grad(side_a)});
    }
    if (!c.wants(side_b)) return;
    const Destination db = c.input_grad(side_b);
    // The two terms may nearly cancel, so a half type rounds only their sum.
    const Tensor wide = is_half(b.dtype()) ? scratch(db.tensor().shape()) : Tensor();
    const Destination sum = wide.defined() ? Destination(wide) : db;
    c.run(along_itself, {b, along_b, inverse_b}, {sum});
    c.run(product, {unit_a, across}, {{sum.tensor(), Request::add}});
    if (wide.defined()) c.copy(wide, db);
  }
};

const Registration<CosineSimilarity> cosine_similarity_layer;

}  // namespace

Tensor cosine_similarity(const Tensor& lhs, const Tensor& rhs,
                         const CosineSimilarityOptions& options) {
  return call(CosineSimilarity{options}, {lhs, rhs});
}

}  // namespace spool
