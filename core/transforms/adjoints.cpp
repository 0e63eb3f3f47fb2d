// The adjoint of each kind of operation, as operations again.

#include <algorithm>
#include <list>

#include "spool/core/backend/run.h"
#include "spool/core/plan/hazards.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"
#include "spool/core/transforms/trail.h"

namespace spool::detail {
namespace {

bool may_overlap(const Place& a, const Place& b) {
  if (a.buffer != b.buffer) return false;
  const Geometry of_a(DType::u8, a.shape, a.strides, 0);
  const Geometry of_b(DType::u8, b.shape, b.strides, 0);
  return may_overlap(Access{&of_a, a.offset, 0}, Access{&of_b, b.offset, 0});
}

/// The destinations of one call. Each is a view of a shadow, unless it overlaps itself or another.
/// Then it is a temporary, which `finish` adds.
class Terms {
 public:
  explicit Terms(Shadows& shadows) : shadows_(shadows) {}

  /// The call itself can sum over `summable`, so a broadcast input has size 1 there.
  Destination to(const Place& whole, AxisMask summable = 0) {
    if (!whole.is_followed()) return {};
    const Place place = without_repeats(whole, summable);
    const auto is_in_the_way = [&](const Term& other) {
      return other.is_direct && may_overlap(place, other.place);
    };
    if (overlapping_axis(place) >= 0 || std::ranges::any_of(terms_, is_in_the_way)) {
      const Tensor spare = shadows_.backend_of(place).empty(place.shape, shadows_.dtype_of(place));
      return terms_.emplace_back(Term{place, spare, false}).tensor;
    }
    const auto [target, request] = shadows_.open_for_term(place);
    return {terms_.emplace_back(Term{place, target, true}).tensor, request};
  }

  void finish() {
    for (const auto& [place, tensor, is_direct] : std::exchange(terms_, {})) {
      if (!is_direct) shadows_.add(place, tensor, true);
    }
  }

 private:
  struct Term {
    Place place;
    Tensor tensor;
    bool is_direct;
  };

  Shadows& shadows_;
  std::list<Term> terms_;
};

/// Scales a spectrum of signals of length `size`. Its real entries, the first and maybe the last,
/// stand for one frequency, and the others for two.
Tensor weighted_spectrum(Backend& backend, const Tensor& spectrum, std::int64_t size,
                         double for_one, double for_two) {
  static const Formula weigh = [](Value real, Value imaginary, Value length, Value one, Value two) {
    const Value is_single = index_in_row() == 0 || 2 * index_in_row() == length;
    return Values{real * select(is_single, one, two), imaginary * select(is_single, 0, two)};
  };
  Tensor result = backend.empty(spectrum.shape(), compute_dtype(spectrum.dtype()));
  run(backend, weigh,
      {view::select(spectrum, -2, 0), view::select(spectrum, -2, 1), size, for_one, for_two},
      {view::select(result, -2, 0), view::select(result, -2, 1)}, {.along = -1});
  return result;
}

class Adjoint {
 public:
  Adjoint(const OperationStep& step, std::span<const Tensor> dy, Shadows& shadows, bool is_linear)
      : step_(step),
        all_dy_(dy),
        dy_(*std::ranges::find_if(dy, &Tensor::defined)),
        backend_(Runtime::on(dy_.device()).backend()),
        terms_(shadows),
        is_linear_(is_linear) {}

  void operator()(const operation::Map& map) {
    AdjointOptions options{.is_linear = is_linear_};
    std::vector<Tensor> dy(all_dy_.size());
    for (std::size_t n = 0; n < dy.size(); ++n) {
      if (!all_dy_[n].defined()) continue;
      options.given |= 1U << n;
      if (map.along != 0 && all_dy_[n].count() != step_.shape.count()) options.per_row |= 1U << n;
      dy[n] = view::broadcast(all_dy_[n], step_.shape);
    }
    unsigned wanted = 0;
    for (std::size_t n = 0; n < step_.inputs.size(); ++n) wanted |= unsigned{wants(n)} << n;
    Axes along = Axes::range(0, 0);
    for (int axis = 0; axis < step_.shape.rank(); ++axis) {
      if (has_axis(map.along, axis)) along.push_back(axis);
    }

    for (const FormulaAdjoints::Piece& piece : step_.adjoints->pieces(options, wanted)) {
      std::vector<Operand> operands;
      for (const std::size_t n : piece.operands) {
        if (n >= step_.inputs.size()) {
          operands.emplace_back(dy[n - step_.inputs.size()]);
        } else if (const std::optional<Scalar>& number = step_.inputs[n].number) {
          operands.emplace_back(*number);
        } else {
          operands.emplace_back((piece.read >> n & 1U) != 0 ? value(n) : step_.inputs[n].value);
        }
      }
      std::vector<Destination> targets;
      targets.reserve(piece.targets.size());
      for (const int n : piece.targets) targets.push_back(to(n, ~AxisMask{0}));
      run(backend_, *piece.formula, operands, targets, {along});
      terms_.finish();
    }
  }

  void operator()(operation::Product /*product*/) {
    const AxisMask leading = (1U << (dy_.rank() - 2)) - 1;
    add_term(
        0, [&](Destination da) { matmul(backend_, dy_, view::transpose(value(1)), da); }, leading);
    add_term(
        1, [&](Destination db) { matmul(backend_, view::transpose(value(0)), dy_, db); }, leading);
  }

  void operator()(operation::FusedLinear /*linear*/) {
    add_term(0, [&](Destination dx) { matmul(backend_, dy_, value(1), dx); });
    add_term(1, [&](Destination dw) { matmul(backend_, view::transpose(dy_), value(0), dw); });
    add_term(2, [&](Destination dbias) { copy(backend_, dy_, dbias); });
  }

  void operator()(operation::Gather gather) {
    add_term(0, [&](Destination dx) {
      backend_.scatter_add(dy_, {gather.axis, value(1), value(2)}, dx);
    });
    if (wants(2)) add_scale_term(gather.axis, value(0), dy_);
  }
  void operator()(operation::ScatterAdd scatter) {
    add_term(0,
             [&](Destination dx) { backend_.gather(dy_, {scatter.axis, value(1), value(2)}, dx); });
    if (wants(2)) add_scale_term(scatter.axis, dy_, value(0));
  }

  void operator()(operation::Scatter scatter) {
    static const Formula count_up = [] { return index_in_row(); };
    static const Formula if_last = [](Value dy, Value own, Value last) {
      return select(own == last, dy, 0);
    };
    const Tensor& index = value(1);
    const Tensor written = backend_.empty(step_.inputs[0].value.shape(), dy_.dtype());
    if (wants(0)) {
      // Where a position is named twice, only the last value was written.
      const Tensor own = backend_.empty(index.shape(), DType::i64);
      const Tensor by_position = backend_.empty({dy_.size(scatter.axis)}, DType::i64);
      const Tensor last = backend_.empty_like(own);
      run(backend_, count_up, {}, {own});
      backend_.scatter(own, 0, index, by_position);
      backend_.gather(by_position, {0, index, Tensor()}, last);
      backend_.gather(dy_, {scatter.axis, index, Tensor()}, written);
      const Shape along_axis = Shape::filled(dy_.rank(), 1).with(scatter.axis, index.count());
      add_term(0, [&](Destination dx) {
        run(backend_, if_last,
            {written, view::reshape(own, along_axis), view::reshape(last, along_axis)}, {dx});
      });
    }
    copy(backend_, 0, written);
    backend_.scatter(written, scatter.axis, index, dy_);
  }

  void operator()(operation::Fft /*fft*/) {
    const std::int64_t size = step_.inputs[0].value.size(-1);
    const auto scale = static_cast<double>(size);
    add_term(0, [&](Destination dx) {
      backend_.inverse_fft(weighted_spectrum(backend_, dy_, size, scale, scale / 2), dx);
    });
  }
  void operator()(operation::InverseFft /*fft*/) {
    const Tensor spectrum = backend_.empty(step_.inputs[0].place.shape, compute_dtype(dy_.dtype()));
    backend_.fft(dy_, spectrum);
    const double scale = 1 / static_cast<double>(dy_.size(-1));
    add_term(0, [&](Destination dx) {
      copy(backend_, weighted_spectrum(backend_, spectrum, dy_.size(-1), scale, 2 * scale), dx);
    });
  }

  void operator()(const operation::Unfold& unfold) {
    add_term(0, [&](Destination dx) { backend_.fold(dy_, unfold.window, dx); });
  }
  void operator()(const operation::Fold& fold) {
    add_written_term(0, [&](const Tensor& dx) { backend_.unfold(dy_, fold.window, 0, dx); });
  }
  void operator()(const operation::MaxPool& pool) {
    add_term(0, [&](Destination dx) { backend_.max_pool_grad(dy_, value(1), pool.window, dx); });
  }

  // The three convolutions are the derivatives of one form that is linear in x, weight and dy.
  void operator()(const operation::Convolve& convolve) {
    const ConvolutionOptions& options = convolve.options;
    add_term(0, [&](Destination dx) { backend_.convolve_input_grad(dy_, value(1), options, dx); });
    add_term(1, [&](Destination dw) { backend_.convolve_weight_grad(dy_, value(0), options, dw); });
    add_term(2, [&](Destination dbias) {
      copy(backend_, dy_, dbias.with(view::reshape(dbias.tensor(), {dy_.size(1), 1, 1})));
    });
  }
  void operator()(const operation::ConvolveInputGrad& convolve) {
    const ConvolutionOptions& options = convolve.options;
    add_written_term(0, [&](const Tensor& y) { backend_.convolve(dy_, value(1), {}, options, y); });
    add_term(1, [&](Destination dw) { backend_.convolve_weight_grad(value(0), dy_, options, dw); });
  }
  void operator()(const operation::ConvolveWeightGrad& convolve) {
    const ConvolutionOptions& options = convolve.options;
    add_written_term(0, [&](const Tensor& y) { backend_.convolve(value(1), dy_, {}, options, y); });
    add_term(1, [&](Destination dx) { backend_.convolve_input_grad(value(0), dy_, options, dx); });
  }

  void operator()(operation::Attend attend) {
    std::array<Tensor, 3> spare;
    std::array<Destination, 3> targets;
    for (std::size_t n = 0; n < targets.size(); ++n) {
      if (!wants(n)) spare.at(n) = backend_.empty(value(n).shape(), compute_dtype(dy_.dtype()));
      targets.at(n) = wants(n) ? to(n) : spare.at(n);
    }
    backend_.attend_grad({value(0), value(1), value(2), value(3),
                          step_.inputs[4].number.value_or(0).real(), attend.causal},
                         dy_, targets[0], targets[1], targets[2]);
    terms_.finish();
  }

  // Only the gradient's own kernel reads `log_sums`, and a level runs the default form in its
  // place. So no gradient ever reaches them.
  void operator()(operation::FusedAttend attend) {
    const AxisMask leading = (1U << (dy_.rank() - 2)) - 1;
    const std::array targets = {to(0, leading), to(1, leading), to(2, leading),
                                to(5, ~AxisMask{0})};
    const Tensor unread;
    backend_.Backend::fused_attend_grad({{value(0), value(1), value(2), value(3),
                                          step_.inputs[4].number.value_or(0).real(), attend.causal},
                                         value(5),
                                         unread,
                                         unread},
                                        dy_, targets[0], targets[1], targets[2], targets[3]);
    terms_.finish();
  }

  template <class Other>
  void operator()(const Other& /*other*/) {
    fail("{} has no derivative but that of its layer", name_of(step_.operation));
  }

 private:
  bool wants(std::size_t n) const { return step_.inputs[n].place.is_followed(); }
  Destination to(std::size_t n, AxisMask summable = 0) {
    return terms_.to(step_.inputs[n].place, summable);
  }

  const Tensor& value(std::size_t n) const {
    const OperationStep::Input& input = step_.inputs[n];
    if (is_linear_ && wants(n)) refuse_nonlinear_backward();
    if (input.value.has_data() && fields(input.value).storage->version != input.version)
      fail("a derivative needs the tensor {}, which has been overwritten", input.value.shape());
    return input.value;
  }

  template <class Fill>
  void add_term(std::size_t n, const Fill& fill, AxisMask summable = 0) {
    if (!wants(n)) return;
    fill(to(n, summable));
    terms_.finish();
  }

  /// The same for an operation that cannot add.
  template <class Fill>
  void add_written_term(std::size_t n, const Fill& fill) {
    add_term(n, [&](Destination target) {
      if (target.request() == Request::write) return fill(target.tensor());
      const Tensor term = backend_.empty_like(target.tensor());
      fill(term);
      copy(backend_, term, target);
    });
  }

  /// Each factor of an indexing joins a slice of `indexed` to one of `listed`.
  void add_scale_term(int axis, const Tensor& indexed, const Tensor& listed) {
    static const Formula product = [](Value a, Value b) { return a * b; };
    const Tensor picked = backend_.empty(listed.shape(), compute_dtype(listed.dtype()));
    backend_.gather(indexed, {axis, value(1), Tensor()}, picked);
    const Shape along_axis = Shape::filled(listed.rank(), 1).with(axis, listed.size(axis));
    add_term(2, [&](Destination dscale) {
      run(backend_, product, {picked, listed},
          {dscale.with(view::reshape(dscale.tensor(), along_axis))});
    });
  }

  const OperationStep& step_;
  std::span<const Tensor> all_dy_;
  const Tensor& dy_;  // the first that is defined
  Backend& backend_;
  Terms terms_;
  bool is_linear_;
};

}  // namespace

void add_input_gradients(const OperationStep& step, std::span<const Tensor> dy, Shadows& shadows,
                         bool is_linear) {
  std::visit(Adjoint(step, dy, shadows, is_linear), step.operation);
}

}  // namespace spool::detail
