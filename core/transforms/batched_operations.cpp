// How each kind of operation takes in the axis of the samples. Where it cannot, as for a
// convolution whose weights differ from sample to sample, it runs once for each.

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/tensor/view.h"
#include "spool/core/transforms/batch.h"

namespace spool::detail {
namespace {

using Item = BatchedOperands::Item;

/// The samples of `x` with axes of size 1 behind their own, up to this rank for each.
Tensor padded(Tensor x, int rank) {
  while (x.rank() <= rank) x = view::unsqueeze(x, 1);
  return x;
}

Shape with_first_axes_joined(const Shape& shape) {
  return shape.without(0).with(0, shape[0] * shape[1]);
}

/// The samples' axis of `x`, moved to just before their own axis `axis`.
Tensor samples_before(const Tensor& x, int axis) {
  Shape order;
  for (int n = 1; n < x.rank(); ++n) order.push_back(n);
  return view::permute(x, order.inserted(axis, 0));
}

class BatchedCall {
 public:
  BatchedCall(Backend& backend, const Operation& operation, const BatchedOperands& operands)
      : backend_(backend),
        operation_(operation),
        originals_(operands.originals),
        count_(operands.count),
        in_(operands.inputs),
        out_(operands.outputs),
        sums_(std::ranges::any_of(
            out_, [](const Item& y) { return y.request != Request::skip && !y.is_batched; })) {}

  void operator()(operation::Map map) {
    const int rank = map.shape->rank();
    const bool reads_twin = std::ranges::any_of(in_, &Item::is_batched);
    if (sums_ && !reads_twin) return for_each_sample();
    for (std::vector<Item>* side : {&in_, &out_}) {
      for (Item& item : *side) {
        if (item.is_batched) item.tensor = padded(item.tensor, rank);
      }
    }
    const Shape shape = map.shape->inserted(0, count_);
    map.shape = &shape;
    map.along <<= 1U;
    if (!sums_) return issue_as(map);

    Axes along = Axes::range(0, 0);
    for (int axis = 1; axis <= rank; ++axis) {
      if (has_axis(map.along, axis)) along.push_back(axis);
    }
    const Formula* terms = map.formula->terms();
    run(backend_, terms != nullptr ? *terms : *map.formula, inputs(), outputs(), {along});
  }

  void operator()(operation::Product /*product*/) {
    static const Formula outer_product = [](Value a, Value b) { return a * b; };
    const Tensor a = in_[1].is_batched ? in_[0].tensor : of_all(0);
    const Tensor& b = in_[1].tensor;
    const Destination c = outputs()[0];
    if (a.size(-1) == 1 && in_[0].is_batched && in_[1].is_batched && !sums_) {
      run(backend_, outer_product, {a, b}, {c});
    } else if (!in_[0].is_batched && b.size(-1) == 1) {
      // Transposed, the samples' columns are the rows of one product.
      matmul(backend_, view::transpose(b), view::transpose(a), c.with(view::transpose(c.tensor())));
    } else {
      matmul(backend_, a, b, c);
    }
  }

  void operator()(operation::FusedLinear /*linear*/) {
    if (sums_ || (!in_[1].is_batched && !in_[2].is_batched)) return join_images(1);
    const Tensor& y = out_[0].tensor;
    copy(backend_, view::unsqueeze(of_all(2), 1), y);
    matmul(backend_, of_all(0), view::transpose(in_[1].tensor), {y, Request::add});
  }

  void operator()(operation::Gather gather) { index(gather); }
  void operator()(operation::ScatterAdd scatter) { index(scatter); }

  void operator()(operation::Fft /*fft*/) { lead_with_samples(out_[0].tensor.is_contiguous()); }
  void operator()(operation::InverseFft /*fft*/) {
    in_[0] = {packed(backend_, of_all(0), in_[0].tensor.dtype()), true};
    lead_with_samples();
  }
  void operator()(operation::Attend /*attend*/) { lead_with_samples(); }
  void operator()(operation::AttendGrad /*attend*/) { lead_with_samples(); }
  void operator()(operation::FusedAttend /*attend*/) { lead_with_samples(); }
  void operator()(operation::FusedAttendGrad /*attend*/) {
    // The operation itself sums over the samples, for an output that has size 1 on their axis.
    for (Item& y : out_) {
      if (y.request != Request::skip && !y.is_batched) y.tensor = view::unsqueeze(y.tensor, 0);
    }
    sums_ = false;
    lead_with_samples();
  }
  void operator()(operation::Argsort /*sort*/) { lead_with_samples(); }
  void operator()(operation::LinearAlgebra /*algebra*/) {
    if (in_.size() < 2 || in_[0].is_batched || sums_) return lead_with_samples();
    // A matrix that the samples share is factored once, for all of their right-hand sides.
    const Item x = out_[0];
    const int columns = x.tensor.rank() - 2;
    const Tensor b = samples_before(of_all(1), columns);
    const Shape wide = b.shape().without(columns).with(columns, count_ * b.size(-1));
    const Tensor solved = backend_.empty(b.shape(), x.tensor.dtype());
    in_[1].tensor = reshaped(backend_, b, wide);
    out_[0] = {view::reshape(solved, wide), true, Request::write};
    issue_as(operation_);
    copy(backend_, solved, {samples_before(x.tensor, columns), x.request});
  }
  void operator()(operation::Scatter scatter) {
    if (in_[1].is_batched || sums_) return for_each_sample();
    in_[0].tensor = of_all(0);
    issue_as(operation::Scatter{scatter.axis < 0 ? scatter.axis : scatter.axis + 1});
  }
  void operator()(operation::ScatterArgmax /*scatter*/) { lead_with_samples(); }
  void operator()(operation::Draw /*draw*/) {
    out_[0].tensor.is_contiguous() ? issue_as(operation_) : for_each_sample();
  }

  void operator()(const operation::Unfold& /*unfold*/) { join_images(1); }
  void operator()(const operation::Fold& /*fold*/) { join_images(1); }
  void operator()(const operation::MaxPool& /*pool*/) { join_images(1); }
  void operator()(const operation::MaxPoolGrad& /*pool*/) { join_images(2); }
  void operator()(const operation::Convolve& /*convolve*/) { join_images(1); }
  void operator()(const operation::ConvolveInputGrad& /*convolve*/) { join_images(1); }
  void operator()(const operation::ConvolveWeightGrad& /*convolve*/) {
    if (!sums_) return for_each_sample();
    for (const std::size_t n : {0, 1}) in_[n].tensor = as_one_batch(n);
    issue_as(operation_);
  }

  void operator()(const operation::Exchange& exchange) {
    fail("{} cannot run under vmap", exchange.action->name);
  }
  template <class Other>
  void operator()(const Other& /*other*/) {
    for_each_sample();
  }

 private:
  std::vector<Operand> inputs() const {
    std::vector<Operand> all(originals_.begin(), originals_.end());
    for (std::size_t n = 0; n < all.size(); ++n) {
      if (all[n].tensor() != nullptr) all[n] = in_[n].tensor;
    }
    return all;
  }
  std::vector<Destination> outputs() const {
    std::vector<Destination> all;
    all.reserve(out_.size());
    for (const Item& y : out_) all.emplace_back(y.tensor, y.request);
    return all;
  }
  void issue_as(const Operation& operation) const {
    issue(backend_, operation, inputs(), outputs());
  }

  /// Input `n` with the samples' axis, even if they share it.
  Tensor of_all(std::size_t n) const {
    const Tensor& x = in_[n].tensor;
    return in_[n].is_batched ? x : view::broadcast(x, x.shape().inserted(0, count_));
  }

  void for_each_sample() {
    const std::array<std::vector<Item>, 2> all = {in_, out_};
    for (std::int64_t sample = 0; sample < count_; ++sample) {
      for (std::size_t side = 0; side < all.size(); ++side) {
        for (std::size_t n = 0; n < all.at(side).size(); ++n) {
          const Item& item = all.at(side)[n];
          if (item.is_batched)
            (side == 0 ? in_ : out_)[n].tensor = view::select(item.tensor, 0, sample);
        }
      }
      issue_as(operation_);
    }
  }

  /// For an operation that takes any leading axes.
  void lead_with_samples(bool is_possible = true) {
    if (sums_ || !is_possible) return for_each_sample();
    for (std::size_t n = 0; n < in_.size(); ++n) {
      if (in_[n].tensor.defined()) in_[n].tensor = of_all(n);
    }
    issue_as(operation_);
  }

  Tensor as_one_batch(std::size_t n) const {
    const Tensor x = of_all(n);
    return reshaped(backend_, x, with_first_axes_joined(x.shape()));
  }

  /// For an operation whose outputs, and first `images` inputs, begin with an axis of images.
  void join_images(std::size_t images) {
    const auto has_view = [](const Item& y) {
      return view::try_reshape(y.tensor, with_first_axes_joined(y.tensor.shape())).has_value();
    };
    if (sums_ || std::ranges::any_of(std::span(in_).subspan(images), &Item::is_batched) ||
        !std::ranges::all_of(out_, has_view))
      return for_each_sample();
    for (std::size_t n = 0; n < images; ++n) in_[n].tensor = as_one_batch(n);
    for (Item& y : out_)
      y.tensor = view::reshape(y.tensor, with_first_axes_joined(y.tensor.shape()));
    issue_as(operation_);
  }

  /// The samples' indices as positions in their tensors laid end to end, each of this size.
  Tensor shifted_indices(std::int64_t size) const {
    static const Formula shift = [](Value index, Value each, Value count) {
      require(index >= 0 && index < each, "index {} is out of range", index);
      return quotient(index_in_row(), count) * each + index;
    };
    const Tensor indices = of_all(1);
    Tensor positions = backend_.empty(indices.shape(), DType::i64);
    run(backend_, shift, {indices, size, indices.size(1)}, {positions});
    return positions;
  }

  template <class Kind>
  void index(Kind kind) {
    constexpr bool is_gather = std::is_same_v<Kind, operation::Gather>;
    const Tensor x = of_all(0);
    const int axis = resolve_axis(kind.axis, x.shape().without(0));
    const auto joined_shape = [&](const Shape& shape) {
      return shape.without(axis).with(axis, shape[axis] * shape[axis + 1]);
    };
    if (!in_[1].is_batched && !in_[2].is_batched) {
      in_[0].tensor = sums_ ? backend_.empty(x.shape().without(0), compute_dtype(x.dtype())) : x;
      if (sums_) copy(backend_, x, in_[0].tensor);
      return issue_as(Kind{sums_ ? axis : axis + 1});
    }

    // The samples' lists of indices become one. The tensor that they index is one too, if the
    // samples share it, and otherwise theirs are laid end to end.
    const Item y = out_[0];
    const bool is_shared = is_gather ? !in_[0].is_batched : sums_;
    const Shape y_shape =
        (sums_ ? y.tensor.shape() : y.tensor.shape().without(0)).inserted(axis, count_);
    const Tensor indices =
        is_shared ? of_all(1) : shifted_indices(is_gather ? x.size(axis + 1) : y_shape[axis + 1]);
    in_[1].tensor = reshaped(backend_, indices, {indices.count()});
    if (in_[2].tensor.defined()) in_[2].tensor = reshaped(backend_, of_all(2), {indices.count()});
    if (!is_gather || !is_shared) {
      const Tensor moved = samples_before(x, axis);
      in_[0].tensor = reshaped(backend_, moved, joined_shape(moved.shape()));
    }
    if (!is_gather && is_shared) return issue_as(Kind{axis});

    const Tensor result = backend_.empty(y_shape, y.tensor.dtype());
    out_[0] = {view::reshape(result, joined_shape(y_shape)), true, Request::write};
    issue_as(Kind{axis});
    const Tensor target = samples_before(sums_ ? view::unsqueeze(y.tensor, 0) : y.tensor, axis);
    copy(backend_, result, {target, y.request});
  }

  Backend& backend_;
  const Operation& operation_;
  Inputs originals_;
  std::int64_t count_;
  std::vector<Item> in_;
  std::vector<Item> out_;
  bool sums_;  // some output takes the sum over the samples
};

}  // namespace

void issue_batched(Backend& backend, const Operation& operation, const BatchedOperands& operands) {
  std::visit(BatchedCall(backend, operation, operands), operation);
}

}  // namespace spool::detail
