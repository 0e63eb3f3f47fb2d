// Writing by index. Sums are the layer `index_add`. To overwrite or to take an extreme, each place
// first finds the value that wins it, and then gathers that.

#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/contents.h"
#include "spool/layers/authoring.h"
#include "spool/layers/composing.h"
#include "spool/layers/creation.h"
#include "spool/layers/elementwise/term_pair.h"
#include "spool/layers/indexing.h"

namespace spool {
namespace {

struct IndexAdd {
  static constexpr LayerInfo info = {
      .name = "index_add",
      .description =
          "data, with slice i of values along an axis added to its slice index[i], in a fixed "
          "order. It is the adjoint of index_select.",
      .inputs = {Port("data").in_place(), Port("index").constant(), "values"},
  };
  int axis = 0;
  void declare(Fields& f) { f("axis", axis, "The axis that the index counts along."); }

  void infer(Inference& c) const {
    c.expect_integer(1);
    c.expect_rank(1, 1, 1, "[n]");
    const Shape& x = c.input(0).shape();
    c.expect_shape(2, x.with(resolve_axis(axis, x), c.input(1).count()));
    c.output(x, c.floating_dtype());
  }
  void solve(Solving& c) const {
    c.same_but_axis(c.input(0, 1), c.input(2, 1), axis);
    c.same(c.input(2)[axis], c.input(1, 1, 1)[0]);
    c.same_as_input();
  }
  void keep(Keep& keep) const { keep.input(1); }

  void forward(Forward& c) const {
    const Tensor& y = c.output();
    if (!detail::shares_storage(y, c.input(0))) c.copy(c.input(0), y);
    c.backend().scatter_add(c.input(2), {resolve_axis(axis, y.shape()), c.input(1), Tensor()},
                            {y, Request::add});
  }
  void backward(Backward& c) const {
    const Tensor& dy = c.output_grad();
    if (c.wants(2))
      c.backend().gather(dy, {resolve_axis(axis, dy.shape()), c.input(1), Tensor()},
                         c.input_grad(2));
    c.pass(0, dy);
  }
};

struct ScatterArgmax {
  static constexpr LayerInfo info = {
      .name = "scatter_argmax",
      .description =
          "For each of size places along an axis, the position of the largest element of data "
          "whose index names that place, as i64, or -1 if none does. NaN is the largest, and the "
          "last of equals wins. data and index have one shape.",
      .inputs = {Port("data").constant(), Port("index").constant()},
  };
  int axis = 0;
  std::int64_t size = 0;
  void declare(Fields& f) {
    f("axis", axis, "The axis that the index counts along.");
    f("size", size, "The number of places.", {.min = 0, .required = true});
  }

  void infer(Inference& c) const {
    const Shape& x = c.input(0).shape();
    c.expect_integer(1);
    c.expect_shape(1, x);
    c.output(x.with(resolve_axis(axis, x), size), DType::i64);
  }
  void solve(Solving& c) const {
    c.same(c.input(0, 1), c.input(1, 1));
    Shape& y = c.output(0, c.input(0).rank());
    c.same_but_axis(c.input(0), y, axis);
    c.is(y[axis], size);
    c.set_output_dtype(0, DType::i64);
  }
  void forward(Forward& c) const {
    const auto rows = [&](const Tensor& x) { return view::transpose(x, axis, -1); };
    c.backend().scatter_argmax(rows(c.input(0)), rows(c.input(1)), rows(c.output()));
  }
};

const Registration<IndexAdd, ScatterArgmax> scattering_layers;

/// Where values go in a tensor. An index [n] moves whole slices, which is much faster than one with
/// an entry for each element.
class Places {
 public:
  enum class Unit : std::uint8_t { slices, elements };

  Places(const Tensor& x, int axis, const Tensor& index, Unit unit)
      : shape_(detail::at_least_1d(x).shape()),
        axis_(resolve_axis(axis, shape_)),
        index_(detail::at_least_1d(index)) {
    if (!is_integer(index.dtype())) fail("index must have an integer dtype, not {}", index.dtype());
    if (unit == Unit::slices) {
      if (index_.rank() != 1) fail("index must be [n], not {}", index.shape());
      return;
    }
    if (index_.rank() != shape_.rank() || index_.shape().without(axis_) != shape_.without(axis_))
      fail("data {} and index {} may differ only on axis {}", x.shape(), index.shape(), axis);
    // An index that was broadcast from [n] names slices too. A batch of 1 goes the way of larger
    // ones.
    for (int n = 0; n < shape_.rank(); ++n) {
      if (n != axis_ && (shape_[n] != 1 || n == 0) && (shape_[n] == 0 || index_.strides()[n] != 0))
        return;
    }
    for (int n = shape_.rank() - 1; n >= 0; --n) {
      if (n != axis_) index_ = select(index_, n, 0);
    }
  }

  /// `values`, checked against `x`, with one element for each that is written.
  Tensor fitted(const Tensor& values, const Tensor& x) const {
    detail::expect_dtype("values", values, x.dtype());
    const Shape wanted = shape_.with(axis_, count());
    if (!broadcasts_to(values.shape(), wanted))
      fail("values {} do not broadcast to {}", values.shape(), wanted);
    return values.shape() == wanted ? values : broadcast_to(values, wanted);
  }

  Tensor added(Tensor x, const Tensor& values) const {
    if (has_slices()) return call(IndexAdd{axis_}, {std::move(x), index_, values});
    Tensor flat = detail::index_below(shape_[axis_], index_) * contiguous_strides(shape_)[axis_];
    for (int n = 0; n < shape_.rank(); ++n) {
      if (n == axis_) continue;
      const Tensor steps = detail::positions(shape_[n], x) * contiguous_strides(shape_)[n];
      flat = std::move(flat) + detail::along_axis(steps, n, shape_.rank());
    }
    return reshape(call(IndexAdd{0}, {flatten(x), flatten(flat), flatten(values)}), shape_);
  }

  /// How many values arrive at each place, in a shape that broadcasts to that of the target.
  Tensor arrivals(DType dtype) const {
    const TensorOptions options = {dtype, options_of(index_).device};
    const Tensor each = broadcast_to(ones({}, options), index_.shape());
    if (!has_slices()) return added(zeros(shape_, options), each);
    return spread(call(IndexAdd{0}, {zeros({shape_[axis_]}, options), index_, each}));
  }

  /// `x`, with the last value that arrives at each place.
  Tensor overwritten(const Tensor& x, const Tensor& values) const {
    // All that name one place have equal indices, and of equals the last wins.
    const Tensor last =
        call(ScatterArgmax{has_slices() ? 0 : axis_, shape_[axis_]}, {index_, index_});
    if (!has_slices()) return where(last >= 0, gather(values, axis_, maximum(last, 0)), x);
    return where(spread(last >= 0), index_select(values, axis_, maximum(last, 0)), x);
  }

  /// `x`, with the value that has the largest key among those that arrive at each place.
  Tensor overwritten_by_best(const Tensor& x, const Tensor& values, const Tensor& keys) const {
    const Tensor best = call(ScatterArgmax{axis_, shape_[axis_]}, {keys, index_of_each(values)});
    return where(best >= 0, gather(values, axis_, maximum(best, 0)), x);
  }

  /// `x`, with the product of the values that arrive at each place. In the order of their places,
  /// each value takes in those 1, 2, 4, ... before it that go to the same, so the last has them
  /// all.
  Tensor overwritten_by_product(const Tensor& x, const Tensor& values) const {
    const auto [index, order] = sort(index_of_each(values), {.axis = axis_});
    Tensor products = gather(values, axis_, order);
    for (std::int64_t reach = 1; reach < count(); reach *= 2) {
      const SliceOptions earlier = {.axis = axis_, .end = -reach};
      const SliceOptions later = {.axis = axis_, .start = reach};
      const Tensor factors =
          where(slice(index, earlier) == slice(index, later), slice(products, earlier), 1);
      products = slice_scatter(products, slice(products, later) * factors, later);
    }
    return Places(x, axis_, index, Unit::elements).overwritten(x, products);
  }

  std::int64_t count() const { return index_.size(has_slices() ? 0 : axis_); }

 private:
  bool has_slices() const { return index_.rank() == 1; }
  Tensor spread(const Tensor& vector) const {
    return detail::along_axis(vector, axis_, shape_.rank());
  }
  Tensor index_of_each(const Tensor& values) const {
    return has_slices() ? broadcast_to(spread(index_), values.shape()) : index_;
  }

  Shape shape_;
  int axis_;
  Tensor index_;
};

using Unit = Places::Unit;

Tensor combined(const Places& places, const Tensor& x, const Tensor& values,
                ScatterReduction reduction, const ScatterReduceOptions& options) {
  const bool with_self = options.include_self;
  if (reduction == ScatterReduction::amax || reduction == ScatterReduction::amin) {
    const bool is_max = reduction == ScatterReduction::amax;
    // Unlike -v, -1 - v cannot overflow an integer.
    const Tensor keys =
        is_max ? values
               : (is_floating(x.dtype()) ? -detach(values) : -1 - cast(values, DType::i64));
    const Tensor best = places.overwritten_by_best(x, values, keys);
    return with_self ? where((is_max ? x > best : x < best) | isnan(x), x, best) : best;
  }
  detail::expect_floating(x);
  if (reduction == ScatterReduction::sum && with_self) return places.added(x, values);
  const Tensor old = detail::widened(x);
  const Tensor fresh = detail::widened(values);
  if (reduction == ScatterReduction::prod) {
    const Tensor products = places.overwritten_by_product(with_self ? ones_like(old) : old, fresh);
    return cast(with_self ? old * products : products, x.dtype());
  }
  const Tensor arrivals = places.arrivals(old.dtype());
  const Tensor sums = places.added(with_self ? old : where(arrivals == 0, old, 0), fresh);
  if (reduction == ScatterReduction::sum) return cast(sums, x.dtype());
  return cast(sums / (with_self ? arrivals + 1 : maximum(arrivals, 1)), x.dtype());
}

/// Checks the arguments of a function that writes, and calls `write(places, x, values)`.
template <class Write>
Tensor written(std::string_view name, const Tensor& x, int axis, const Tensor& index, Unit unit,
               const Tensor& values, const Write& write) {
  return detail::named(name, [&] {
    const Places places(x, axis, index, unit);
    const Tensor fitted = places.fitted(values, x);
    // With no values there is nothing to gather from, and joining them on copies `x`.
    const Tensor result = places.count() == 0 ? concat({detail::at_least_1d(x), fitted}, axis)
                                              : write(places, detail::at_least_1d(x), fitted);
    return x.rank() == 0 ? reshape(result, {}) : result;
  });
}

Tensor replaced(std::string_view name, const Tensor& x, int axis, const Tensor& index, Unit unit,
                const Term& values) {
  const Term target = x;
  const detail::TermPair terms(target, values, detail::TermPair::Beside::same_dtype);
  const Tensor given =
      terms.second_is_number() ? cast(terms.second().tensor(), x.dtype()) : terms.second().tensor();
  return written(name, x, axis, index, unit, given,
                 [](const Places& places, const Tensor& old, const Tensor& fresh) {
                   return places.overwritten(old, fresh);
                 });
}

Tensor reduced_into(std::string_view name, const Tensor& x, int axis, const Tensor& index,
                    Unit unit, const Tensor& values, ScatterReduction reduction,
                    const ScatterReduceOptions& options) {
  return written(name, x, axis, index, unit, values,
                 [&](const Places& places, const Tensor& old, const Tensor& fresh) {
                   return combined(places, old, fresh, reduction, options);
                 });
}

}  // namespace

Tensor scatter(const Tensor& x, int axis, const Tensor& index, const Term& values) {
  return replaced("scatter", x, axis, index, Unit::elements, values);
}
Tensor index_copy(const Tensor& x, int axis, const Tensor& index, const Term& values) {
  return replaced("index_copy", x, axis, index, Unit::slices, values);
}

Tensor scatter_reduce(const Tensor& x, int axis, const Tensor& index, const Tensor& values,
                      ScatterReduction reduction, const ScatterReduceOptions& options) {
  return reduced_into("scatter_reduce", x, axis, index, Unit::elements, values, reduction, options);
}
Tensor index_reduce(const Tensor& x, int axis, const Tensor& index, const Tensor& values,
                    ScatterReduction reduction, const ScatterReduceOptions& options) {
  return reduced_into("index_reduce", x, axis, index, Unit::slices, values, reduction, options);
}

Tensor scatter_add(const Tensor& x, int axis, const Tensor& index, const Tensor& values) {
  return reduced_into("scatter_add", x, axis, index, Unit::elements, values, ScatterReduction::sum,
                      {});
}
Tensor index_add(Tensor x, int axis, const Tensor& index, const Tensor& values) {
  if (x.rank() > 0 && index.rank() == 1 && values.rank() == x.rank() &&
      values.shape() ==
          x.shape().with(resolve_axis(axis, x.shape(), "index_add: axis"), index.count()))
    return call(IndexAdd{axis}, {std::move(x), index, values});
  return reduced_into("index_add", x, axis, index, Unit::slices, values, ScatterReduction::sum, {});
}

void index_assign(const Tensor& target, int axis, const Tensor& index, const Tensor& values) {
  detail::refuse_followed(values, "index_assign");
  if (!detail::fields(target).is_parameter) detail::refuse_followed(target, "index_assign");
  detail::named("index_assign", [&] {
    const int along = resolve_axis(axis, target.shape());
    for (int n = 0; n < target.rank(); ++n) {
      if (target.size(n) > 1 && target.strides()[n] == 0) fail("the target is a broadcast view");
    }
    if (index.device() != target.device() || values.device() != target.device())
      fail("index and values must be on {}, as the target is", target.device());
    // What overlaps the target would be read after parts of it were written.
    const auto apart = [&](const Tensor& x) {
      return detail::shares_storage(x, target) ? x.clone() : x;
    };
    const Tensor slices = Places(target, axis, index, Unit::slices).fitted(apart(values), target);
    detail::note_write(*detail::fields(target).storage.get());
    Runtime::on(target.device())
        .backend()
        .scatter(slices, along, apart(detail::at_least_1d(index)), target);
  });
}

}  // namespace spool
