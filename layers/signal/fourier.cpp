// signal [..., n] <-> spectrum [..., n / 2 + 1, 2]
//
// Each transform's gradient is the other one, with a weight for each bin: the bins between the
// first and the middle stand for their mirror images too.

#include <algorithm>
#include <cmath>

#include "spool/layers/authoring.h"
#include "spool/layers/composing.h"
#include "spool/layers/signal.h"
#include "spool/layers/sketch/spectra.h"

namespace spool {
namespace {

/// Copies a spectrum of `n` samples, times `paired` in the bins that have a mirror image and
/// `single` in the others, whose imaginary parts are 0 for any real signal.
void weigh_bins(const Context& c, const Tensor& spectrum, std::int64_t n, double paired,
                double single, Destination target) {
  static const Formula weigh = [](Value real, Value imaginary, Value size, Value twice,
                                  Value once) {
    const Value is_single = index_in_row() == 0 || 2 * index_in_row() == size;
    return Values{real * select(is_single, once, twice), select(is_single, 0, imaginary * twice)};
  };
  const auto part = [](const Tensor& z, int which) { return view::select(z, -1, which); };
  c.run(weigh, {part(spectrum, 0), part(spectrum, 1), n, paired, single},
        {target.with(part(target.tensor(), 0)), target.with(part(target.tensor(), 1))},
        {.along = -1});
}

/// Memory for the spectrum of `signal` as the backend lays it out, with the two parts before the
/// bins.
Tensor spectrum_room(const Context& c, const Tensor& signal) {
  return c.workspace(detail::spectrum_shape(signal.shape()), compute_dtype(signal.dtype()));
}

void to_spectrum(const Context& c, const Tensor& signal, double paired, double single,
                 Destination spectrum) {
  const Tensor room = spectrum_room(c, signal);
  c.backend().fft(signal, room);
  weigh_bins(c, view::transpose(room), signal.size(-1), paired, single, spectrum);
}

void to_signal(const Context& c, const Tensor& spectrum, double paired, double single,
               Destination signal) {
  const Tensor room = spectrum_room(c, signal.tensor());
  weigh_bins(c, spectrum, signal.tensor().size(-1), paired, single, view::transpose(room));
  c.backend().inverse_fft(room, signal);
}

/// Relates the shapes of a signal and its spectrum.
void solve_transform(Shape& signal, Shape& spectrum) {
  for (int axis = 0; axis < signal.rank() - 1; ++axis) Solving::same(signal[axis], spectrum[axis]);
  if (signal[-1] != unknown) Solving::is(spectrum[-2], signal[-1] / 2 + 1);
  Solving::is(spectrum[-1], 2);
}

struct Rfft {
  static constexpr LayerInfo info = {
      .name = "rfft",
      .description =
          "The discrete Fourier transform of real rows [..., n], as [..., n / 2 + 1, 2]: the real "
          "and the imaginary part of each bin.",
      .resources = {.workspace = true},
  };
  void infer(Inference& c) const {
    c.expect_rank(0, 1, max_rank - 1, "[..., n], of rank 1 to 7");
    const Shape& x = c.input().shape();
    if (x[-1] == 0) fail("the rows of {} are empty", x);
    c.output(x.with(-1, x[-1] / 2 + 1).inserted(-1, 2), c.floating_dtype());
  }
  void solve(Solving& c) const {
    solve_transform(c.input(0, 1), c.output(0, c.input().rank() + 1));
  }
  void keep(Keep& /*nothing*/) const {}
  void forward(Forward& c) const { to_spectrum(c, c.input(), 1, 1, c.output()); }
  void backward(Backward& c) const {
    const auto n = static_cast<double>(c.input().size(-1));
    to_signal(c, c.output_grad(), n / 2, n, c.input_grad());
  }
};

struct Irfft {
  static constexpr LayerInfo info = {
      .name = "irfft",
      .description = "The real rows [..., n] whose rfft is data [..., n / 2 + 1, 2].",
      .resources = {.workspace = true},
  };
  std::int64_t n = 0;
  void declare(Fields& f) { f("n", n, "The length of a row.", {.min = 1, .required = true}); }

  void infer(Inference& c) const {
    c.expect_rank(0, 2, max_rank, "[..., n / 2 + 1, 2]");
    const Shape& x = c.input().shape();
    c.expect_shape(0, x.with(-2, n / 2 + 1).with(-1, 2));
    c.output(x.without(-1).with(-1, n), c.floating_dtype());
  }
  void solve(Solving& c) const {
    Shape& y = c.output(0, c.input(0, 2).rank() - 1);
    c.is(y[-1], n);
    solve_transform(y, c.input());
  }
  void keep(Keep& /*nothing*/) const {}
  void forward(Forward& c) const { to_signal(c, c.input(), 1, 1, c.output()); }
  void backward(Backward& c) const {
    const double share = 1 / static_cast<double>(n);
    to_spectrum(c, c.output_grad(), 2 * share, share, c.input_grad());
  }
};

const Registration<Rfft, Irfft> fourier_layers;

/// `x`, cut or padded with zeros to `size` along `axis`.
Tensor resized(const Tensor& x, int axis, std::int64_t size) {
  if (size > x.size(axis)) return pad(x, {.axis = axis, .after = size - x.size(axis)});
  return size == x.size(axis) ? x : slice(x, {.axis = axis, .end = size});
}

/// What `norm` divides the transform by, and multiplies the inverse by.
double scale_of(FftNorm norm, std::int64_t n) {
  const auto length = static_cast<double>(n);
  return norm == FftNorm::backward ? 1 : (norm == FftNorm::ortho ? std::sqrt(length) : length);
}

}  // namespace

Tensor rfft(const Tensor& x, const FftOptions& options) {
  const int axis = resolve_axis(options.axis, x.shape(), "rfft: axis");
  const std::int64_t n = options.n.value_or(x.size(axis));
  if (n < 1) fail("rfft: n must be at least 1, not {}", n);
  const Tensor rows = transpose(resized(x, axis, n), axis, -1);
  // The scale comes first, since a half type may not hold the sums without it.
  const double scale = scale_of(options.norm, n);
  if (scale == 1 || !is_floating(x.dtype())) return transpose(call(Rfft{}, {rows}), axis, -2);
  return transpose(cast(call(Rfft{}, {detail::widened(rows) / scale}), x.dtype()), axis, -2);
}

Tensor irfft(const Tensor& spectrum, const FftOptions& options) {
  if (spectrum.rank() < 2 || spectrum.size(-1) != 2)
    fail("irfft: the spectrum must be [..., bins, 2], not {}", spectrum.shape());
  const int axis = resolve_axis(options.axis, spectrum.shape().without(-1), "irfft: axis");
  const std::int64_t n = options.n.value_or(2 * (spectrum.size(axis) - 1));
  if (n < 1) fail("irfft: n must be at least 1, not {}", n);
  const Tensor rows = transpose(resized(spectrum, axis, n / 2 + 1), axis, -2);
  const double scale = scale_of(options.norm, n);
  if (scale == 1 || !is_floating(rows.dtype())) return transpose(call(Irfft{n}, {rows}), axis, -1);
  return transpose(cast(call(Irfft{n}, {detail::widened(rows)}) * scale, rows.dtype()), axis, -1);
}

Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options) {
  return detail::in_reals("stft", x, [&](const Tensor& signal) {
    detail::expect_floating(x);
    if (n_fft < 1) fail("n_fft must be at least 1, not {}", n_fft);
    const std::int64_t margin = options.center ? n_fft / 2 : 0;
    const Tensor padded =
        margin == 0 ? signal
                    : pad(signal, {.before = margin, .after = margin, .mode = PadMode::reflect});
    Tensor frames =
        unfold(padded, -1, n_fft,
               options.hop_length == 0 ? std::max<std::int64_t>(n_fft / 4, 1) : options.hop_length);
    if (const Tensor& window = options.window; window.defined()) {
      const std::int64_t spare = n_fft - window.count();
      if (window.rank() != 1 || spare < 0)
        fail("the window must be a vector of at most {} factors, not {}", n_fft, window.shape());
      frames = std::move(frames) *
               pad(cast(window, signal.dtype()), {.before = spare / 2, .after = spare - spare / 2});
    }
    const FftNorm scaling = options.normalized ? FftNorm::ortho : FftNorm::backward;
    return transpose(rfft(frames, {.norm = scaling}), -3, -2);
  });
}

}  // namespace spool
