// lhs, rhs, broadcast to [..., D, ...] -> output [..., ...]
//
//   y = sum(a b) / (max(|a|, eps) max(|b|, eps))
//
// Each vector is first multiplied by a factor that keeps its squares in range, which y ignores.

#include <algorithm>

#include "spool/layers/authoring.h"
#include "spool/layers/normalization.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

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

  /// For each vector of an input, its factor, and its length after that factor.
  struct Measures {
    Tensor factor;
    Tensor length;
  };
  /// The two lie side by side along the axis, since a layer can stash only four tensors.
  Measures measures_in(const Tensor& stash) const {
    return {view::slice(stash, axis, 0, 1), view::slice(stash, axis, 1, 1)};
  }

  /// Measures each vector of `x` once, however often the vector is broadcast.
  Measures measure(Forward& c, const Tensor& x, const Shape& whole) const {
    static const Formula length = [](Value a, Value least) {
      const detail::Rescaled row(a, least * least);
      return Values{row.factor, maximum(sqrt(row.squares()), least * row.factor)};
    };
    const Tensor all = vectors(x, whole);
    Measures result = measures_in(c.stash(all.shape().with(axis, 2), compute_dtype(x.dtype())));
    c.run(length, {all, eps}, {result.factor, result.length}, {.along = axis});
    return result;
  }

  void forward(Forward& c) const {
    static const Formula cosine = [](Value a, Value factor_a, Value length_a, Value b,
                                     Value factor_b, Value length_b) {
      const Value y = sum((a * factor_a) * (b * factor_b)) / length_a / length_b;
      return Values{y, y};
    };
    const Tensor& a = c.input(0);
    const Tensor& b = c.input(1);
    const Shape whole = broadcast_shapes(a.shape(), b.shape());
    const Measures of_a = measure(c, a, whole);
    const Measures of_b = measure(c, b, whole);
    const Tensor unrounded = c.stash(whole.with(axis, 1), compute_dtype(a.dtype()));
    c.run(cosine, {a, of_a.factor, of_a.length, b, of_b.factor, of_b.length},
          {view::unsqueeze(c.output(), axis), unrounded}, {.along = axis});
  }

  void backward(Backward& c) const {
    // da = across b + along_a a for the rescaled vectors, where one that is held at eps has no part
    // along itself.
    static const Formula coefficients = [](Value dy, Value y, Value factor_a, Value length_a,
                                           Value factor_b, Value length_b, Value least) {
      const auto along = [&](Value factor, Value length) {
        return select(length > least * factor, -dy * y / length / length, 0);
      };
      return Values{dy / length_a / length_b, along(factor_a, length_a), along(factor_b, length_b)};
    };
    static const Formula term = [](Value x, Value factor, Value coefficient, Value own_factor) {
      return (x * factor) * coefficient * own_factor;
    };
    const Tensor dy = view::unsqueeze(c.output_grad(), axis);
    const auto scratch = [&](const Shape& shape) {
      return c.workspace(shape, compute_dtype(dy.dtype()));
    };
    const std::array of = {measures_in(c.stashed(0)), measures_in(c.stashed(1))};
    // `along` is summed over wherever its vector is broadcast, before it meets that vector.
    const Tensor across = scratch(dy.shape());
    const std::array along = {scratch(of[0].length.shape()), scratch(of[1].length.shape())};
    c.run(coefficients,
          {dy, c.stashed(2), of[0].factor, of[0].length, of[1].factor, of[1].length, eps},
          {across, along[0], along[1]});
    const Shape whole = broadcast_shapes(c.input(0).shape(), c.input(1).shape());
    for (const int n : {0, 1}) {
      if (!c.wants(n)) continue;
      const Tensor& x = c.input(n);
      const Destination dx = c.input_grad(n);
      // The two terms may nearly cancel, so a half type rounds only their sum.
      const Tensor wide = is_half(x.dtype()) ? scratch(x.shape()) : Tensor();
      const Destination sum = wide.defined() ? Destination(wide) : dx;
      c.run(term, {vectors(x, whole), of[n].factor, along[n], of[n].factor}, {sum});
      c.run(term, {c.input(1 - n), of[1 - n].factor, across, of[n].factor},
            {{sum.tensor(), Request::add}});
      if (wide.defined()) c.copy(wide, dx);
    }
  }
};

const Registration<CosineSimilarity> cosine_similarity_layer;

}  // namespace

Tensor cosine_similarity(const Tensor& lhs, const Tensor& rhs,
                         const CosineSimilarityOptions& options) {
  return call(CosineSimilarity{options}, {lhs, rhs});
}

}  // namespace spool
