// lhs, rhs [..., D] -> output [..., D]
//
//   y[k] = sum over j of lhs[j] rhs[(k - j) mod D]

#include <algorithm>

#include "spool/layers/sketch.h"
#include "spool/layers/sketch/spectra.h"

namespace spool {
namespace {

using detail::Conjugate;

struct CircularConvolution {
  static constexpr LayerInfo info = {
      .name = "circular_convolution",
      .description =
          "y[k] = sum over j of lhs[j] rhs[(k - j) mod D] along the last axis, in O(D log D) for "
          "any D. Leading axes broadcast.",
      .inputs = {"lhs", "rhs"},
      .resources = {.workspace = true},
  };

  void infer(Inference& c) const {
    for (const int n : {0, 1}) c.expect_rank(n, 1, max_rank - 1, "[..., D], of rank 1 to 7");
    const Shape& a = c.input(0).shape();
    const Shape& b = c.input(1).shape();
    if (a[-1] != b[-1] || a[-1] == 0)
      fail("lhs {} and rhs {} must end in the same size, of at least 1", a, b);
    c.output(broadcast_shapes(a, b), c.floating_dtype());
  }

  void solve(Solving& c) const {
    Shape& y = c.output(0, std::max(c.input(0, 1).rank(), c.input(1, 1).rank()));
    for (const int n : {0, 1}) c.same(c.input(n)[-1], y[-1]);
    c.broadcast(y, {&c.input(0), &c.input(1)}, 1);
  }

  void keep(Keep& /*the spectra instead*/) const {}

  void forward(Forward& c) const {
    std::array<Tensor, 2> spectra;
    for (const int n : {0, 1}) {
      spectra[n] =
          c.stash(detail::spectrum_shape(c.input(n).shape()), compute_dtype(c.input(n).dtype()));
      c.backend().fft(c.input(n), spectra[n]);
    }
    from_product(c, spectra[0], spectra[1], Conjugate::no, c.output());
  }

  void backward(Backward& c) const {
    const Tensor& dy = c.output_grad();
    const Tensor spectrum =
        c.workspace(detail::spectrum_shape(dy.shape()), compute_dtype(dy.dtype()));
    c.backend().fft(dy, spectrum);
    for (const int n : {0, 1}) {
      if (c.wants(n)) from_product(c, spectrum, c.stashed(1 - n), Conjugate::yes, c.input_grad(n));
    }
  }
};

const Registration<CircularConvolution> circular_convolution_layer;

}  // namespace

Tensor circular_convolution(const Tensor& lhs, const Tensor& rhs) {
  return call(CircularConvolution{}, {lhs, rhs});
}

}  // namespace spool
