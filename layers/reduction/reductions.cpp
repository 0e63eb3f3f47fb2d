#include "spool/layers/authoring.h"
#include "spool/layers/normalization/exponentials.h"
#include "spool/layers/reduction.h"
#include "spool/layers/reduction/rescaling.h"

namespace spool {
namespace {

/// `Derived` has `value(x)`, along a row.
template <class Derived>
struct Reducing : ReduceOptions {
  void declare(Fields& f) {
    f("axis", axis, "The axes to reduce.");
    f("keepdims", keepdims, "Whether they stay in the shape, with size 1.");
  }

  Shape reduced(const Shape& shape) const {
    const AxisMask mask = axis.resolve(shape);
    if (keepdims) return collapse(shape, mask);
    Shape rest;
    for (int n = 0; n < shape.rank(); ++n) {
      if (!has_axis(mask, n)) rest.push_back(shape[n]);
    }
    return rest;
  }

  /// A result, or its gradient, shaped to broadcast against `x`.
  Tensor by_row(const Tensor& y, const Tensor& x) const {
    return view::reshape(y, collapse(x.shape(), axis.resolve(x.shape())));
  }

  void refuse_empty_rows(const Shape& shape) const {
    if (collapse(shape, ~axis.resolve(shape)).count() == 0)
      fail("the rows along axis {} of {} are empty", to_string(axis), shape);
  }

  static DType result_dtype(DType input) { return input; }
  void check(Inference& c) const { c.floating_dtype(); }

  void infer(Inference& c) const {
    static_cast<const Derived&>(*this).check(c);
    c.output(reduced(c.input().shape()), Derived::result_dtype(c.input().dtype()));
  }

  void solve(Solving& c) const {
    Shape& x = c.input();
    Shape known = reduced(x);
    Shape& y = c.output(0, known.rank());
    c.same(known, y);
    for (int n = 0, place = 0; n < x.rank(); ++n) {
      const bool is_reduced = has_axis(axis.resolve(x), n);
      if (!is_reduced) c.same(x[n], y[place]);
      if (!is_reduced || keepdims) ++place;
    }
    c.set_output_dtype(0, Derived::result_dtype(c.input_dtype()));
  }

  void forward(Forward& c) const {
    static const Formula value = &Derived::value;
    c.run(value, {c.input()}, {by_row(c.output(), c.input())}, {.along = axis});
  }
};

/// `Derived` also has `gradient(dy, y, x)`.
template <class Derived>
struct Differentiable : Reducing<Derived> {
  static const Formula& gradient_formula() {
    static const Formula formula = &Derived::gradient;
    return formula;
  }

  void keep(Keep& keep) const {
    if (gradient_formula().uses(0, 1)) keep.output();
    if (gradient_formula().uses(0, 2)) keep.input();
  }

  void backward(Backward& c) const {
    const Tensor& x = c.input();
    c.run(gradient_formula(), {this->by_row(c.output_grad(), x), this->by_row(c.output(), x), x},
          {c.input_grad()}, {.along = this->axis});
  }
};

struct Sum : Differentiable<Sum> {
  static constexpr LayerInfo info = {
      .name = "sum", .description = "The sum, added pairwise. Of integers or bool it is i64."};
  static DType result_dtype(DType input) { return is_floating(input) ? input : DType::i64; }
  void check(Inference& /*any dtype*/) const {}
  static Value value(Value x) { return sum(x); }
  static Value gradient(Value dy, Value /*y*/, Value /*x*/) { return dy; }
};

struct Mean : Differentiable<Mean> {
  static constexpr LayerInfo info = {.name = "mean", .description = "The arithmetic mean."};
  static Value value(Value x) { return detail::divided_sum(x, row_size()); }
  static Value gradient(Value dy, Value /*y*/, Value /*x*/) { return dy / row_size(); }
};

struct Max : Differentiable<Max> {
  static constexpr LayerInfo info = {
      .name = "max",
      .description = "The largest value, or NaN if there is one. Ties share the gradient evenly."};
  void check(Inference& c) const { refuse_empty_rows(c.input().shape()); }
  static Value value(Value x) { return max(x); }
  static Value gradient(Value dy, Value y, Value x) {
    const Value is_largest = to_real(x == y);
    return is_largest * (dy / sum(is_largest));
  }
};

struct Argmax : Reducing<Argmax> {
  static constexpr LayerInfo info = {
      .name = "argmax",
      .description =
          "The position of the first largest value, or of the first NaN, as i64. Several axes "
          "count in row-major order.",
      .inputs = {Port("data").constant()},
  };
  static DType result_dtype(DType /*input*/) { return DType::i64; }
  void check(Inference& c) const { refuse_empty_rows(c.input().shape()); }
  static Value value(Value x) {
    return min(select(x == max(x) || is_nan(x), index_in_row(), row_size()));
  }
};

struct Min : Differentiable<Min> {
  static constexpr LayerInfo info = {.name = "min",
                                     .description = "As max, for the smallest value."};
  void check(Inference& c) const { refuse_empty_rows(c.input().shape()); }
  static Value value(Value x) { return min(x); }
  static Value gradient(Value dy, Value y, Value x) { return Max::gradient(dy, y, x); }
};

struct Argmin : Reducing<Argmin> {
  static constexpr LayerInfo info = {.name = "argmin",
                                     .description = "As argmax, for the smallest value.",
                                     .inputs = {Port("data").constant()}};
  static DType result_dtype(DType /*input*/) { return DType::i64; }
  void check(Inference& c) const { refuse_empty_rows(c.input().shape()); }
  static Value value(Value x) {
    return min(select(x == min(x) || is_nan(x), index_in_row(), row_size()));
  }
};

struct Var : Reducing<Var> {
  static constexpr LayerInfo info = {.name = "var",
                                     .description =
                                         "The variance: the sum of squares about the mean, over "
                                         "the number of elements less correction."};
  std::int64_t correction = 1;
  void declare(Fields& f) {
    Reducing::declare(f);
    f("correction", correction, "1 for a sample, 0 for a whole population.", {.min = 0});
  }
  void keep(Keep& keep) const { keep.input(); }

  /// The mean is rounded, so what it leaves over is taken out too.
  static Value centred(const detail::Rescaled& row) { return row.rough - mean(row.rough); }
  void forward(Forward& c) const {
    static const Formula value = [](Value x, Value less) {
      const detail::Rescaled row(x);
      const Value squares = sum(centred(row) * centred(row));
      return squares / maximum(row_size() - less, 0) / row.factor / row.factor;
    };
    c.run(value, {c.input(), correction}, {by_row(c.output(), c.input())}, {.along = axis});
  }
  void backward(Backward& c) const {
    static const Formula gradient = [](Value dy, Value x, Value less) {
      const detail::Rescaled row(x);
      return centred(row) * (2 * dy / maximum(row_size() - less, 0)) * (1 / row.factor);
    };
    c.run(gradient, {by_row(c.output_grad(), c.input()), c.input(), correction}, {c.input_grad()},
          {.along = axis});
  }
};

struct Logsumexp : Differentiable<Logsumexp> {
  static constexpr LayerInfo info = {.name = "logsumexp",
                                     .description = "log(sum(exp(x))), without overflow."};
  static Value value(Value x) { return detail::Exponentials(x).log_total(); }
  static Value gradient(Value dy, Value /*y*/, Value x) {
    return dy * detail::Exponentials(x).probabilities();
  }
};

struct Norm : Differentiable<Norm> {
  static constexpr LayerInfo info = {
      .name = "norm", .description = "The Euclidean length, with gradient 0 at the zero vector."};
  static Value value(Value x) {
    const detail::Rescaled row(x);
    return sqrt(row.squares()) / row.factor;
  }
  /// It finds the length again, since the output may have overflowed or been rounded to a half
  /// type.
  static Value gradient(Value dy, Value /*y*/, Value x) {
    const detail::Rescaled row(x);
    return row.values * select(row.squares() == 0, 0, 1 / sqrt(row.squares())) * dy;
  }
};

const Registration<Sum, Mean, Max, Min, Argmax, Argmin, Var, Logsumexp, Norm> reductions;

}  // namespace

Tensor sum(const Tensor& x, const ReduceOptions& options) { return call(Sum{{{options}}}, {x}); }
Tensor mean(const Tensor& x, const ReduceOptions& options) { return call(Mean{{{options}}}, {x}); }
Tensor max(const Tensor& x, const ReduceOptions& options) { return call(Max{{{options}}}, {x}); }
Tensor argmax(const Tensor& x, const ReduceOptions& options) {
  return call(Argmax{{options}}, {x});
}
Tensor min(const Tensor& x, const ReduceOptions& options) { return call(Min{{{options}}}, {x}); }
Tensor argmin(const Tensor& x, const ReduceOptions& options) {
  return call(Argmin{{options}}, {x});
}
Tensor var(const Tensor& x, const VarOptions& options) {
  return call(Var{{{options.axis, options.keepdims}}, options.correction}, {x});
}
Tensor logsumexp(const Tensor& x, const ReduceOptions& options) {
  return call(Logsumexp{{{options}}}, {x});
}
Tensor norm(const Tensor& x, const ReduceOptions& options) { return call(Norm{{{options}}}, {x}); }

}  // namespace spool
