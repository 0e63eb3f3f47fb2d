// lhs [B, P, C0], rhs [B, P, C1], h0, s0 [C0], h1, s1 [C1] -> output [B, D]
//
// There are two equal forms, and the cheaper one is taken:
//   by spectra: y = sum over P of count_sketch(lhs) circularly convolved with count_sketch(rhs)
//   by pairs:   y = the count sketch of lhs^T rhs, with bucket h0[i] + h1[j] mod D
//               and sign s0[i] s1[j]

#include <algorithm>
#include <cmath>

#include "spool/layers/sketch.h"
#include "spool/layers/sketch/spectra.h"
#include "spool/layers/sketch/tables.h"

namespace spool {
namespace {

using detail::as_vector;
using detail::Conjugate;

constexpr int buckets_input(int side) { return 2 + 2 * side; }
constexpr int signs_input(int side) { return 3 + 2 * side; }

/// Stashes: the buckets of both sides, then their spectra.
struct BySpectra {
  static void forward(Forward& c, const std::array<Tensor, 2>& buckets) {
    const Tensor sketch = c.workspace(c.input(0).shape().with(2, c.output_shape()[1]),
                                      compute_dtype(c.input(0).dtype()));
    std::array<Tensor, 2> spectra;
    for (const int side : {0, 1}) {
      c.backend().scatter_add(c.input(side),
                              {2, c.stash(buckets[side]), as_vector(c.input(signs_input(side)))},
                              sketch);
      spectra[side] = c.backend().empty(detail::spectrum_shape(sketch.shape()), sketch.dtype());
      c.backend().fft(sketch, spectra[side]);
    }
    for (const Tensor& spectrum : spectra) c.stash(spectrum);
    from_product(c, spectra[0], spectra[1], Conjugate::no, view::unsqueeze(c.output(), 1));
  }

  static void backward(Backward& c) {
    const Tensor dy = view::unsqueeze(c.output_grad(), 1);
    const Tensor spectrum =
        c.workspace(detail::spectrum_shape(dy.shape()), compute_dtype(dy.dtype()));
    const Tensor dsketch = c.workspace(c.input(0).shape().with(2, dy.size(2)), spectrum.dtype());
    c.backend().fft(dy, spectrum);
    for (const int side : {0, 1}) {
      if (!c.wants(side)) continue;
      from_product(c, spectrum, c.stashed(3 - side), Conjugate::yes, dsketch);
      c.backend().gather(dsketch, {2, c.stashed(side), as_vector(c.input(signs_input(side)))},
                         c.input_grad(side));
    }
  }
};

/// Stashes: the buckets of both sides, then the bucket and the sign of each pair of channels.
struct ByPairs {
  /// Calls `visit(of_batch, products)` on a few samples at a time, so that their [C0, C1] products
  /// stay in cache. `of_batch(x)` is their part of a tensor.
  template <class Visit>
  static void in_pieces(const Context& c, const Tensor& lhs, const Tensor& rhs,
                        const Visit& visit) {
    constexpr std::int64_t elements = std::int64_t{1} << 21;
    const std::int64_t pairs = std::max<std::int64_t>(lhs.size(2) * rhs.size(2), 1);
    const std::int64_t piece = std::min(lhs.size(0), std::max<std::int64_t>(elements / pairs, 4));
    const Tensor products =
        c.workspace({piece, lhs.size(2), rhs.size(2)}, compute_dtype(lhs.dtype()));
    for (std::int64_t start = 0; start < lhs.size(0); start += piece) {
      const std::int64_t count = std::min(piece, lhs.size(0) - start);
      visit([&](const Tensor& x) { return view::slice(x, 0, start, count); },
            view::slice(products, 0, 0, count));
    }
  }

  static Tensor flat(const Tensor& products) {
    return view::reshape(products, {products.size(0), products.size(1) * products.size(2)});
  }

  /// The bucket and the sign of each pair of channels, with that of side `first` the major one.
  template <class Context>
  static std::array<Tensor, 2> pair_tables(Context& c, const std::array<Tensor, 2>& buckets,
                                           int first, std::int64_t out_dim) {
    static const Formula pair_up = [](Value h0, Value h1, Value s0, Value s1, Value count) {
      const Value bucket = h0 + h1;
      return Values{select(bucket < count, bucket, bucket - count), s0 * s1};
    };
    const int second = 1 - first;
    const Shape pairs = {buckets[first].count(), buckets[second].count()};
    const Tensor bucket = c.backend().empty(pairs, DType::i64);
    const Tensor sign = c.backend().empty(pairs, compute_dtype(c.input(0).dtype()));
    c.run(pair_up,
          {view::unsqueeze(buckets[first], 1), buckets[second],
           view::unsqueeze(as_vector(c.input(signs_input(first))), 1),
           as_vector(c.input(signs_input(second))), out_dim},
          {bucket, sign});
    return {as_vector(bucket), as_vector(sign)};
  }

  static void forward(Forward& c, const std::array<Tensor, 2>& buckets) {
    const Tensor& lhs = c.input(0);
    const Tensor& rhs = c.input(1);
    const Tensor& y = c.output();
    const std::array tables = pair_tables(c, buckets, 0, y.size(1));
    for (const Tensor& table : {buckets[0], buckets[1], tables[0], tables[1]}) c.stash(table);
    in_pieces(c, lhs, rhs, [&](const auto& of_batch, const Tensor& products) {
      c.matmul(view::transpose(of_batch(lhs)), of_batch(rhs), products);
      c.backend().scatter_add(flat(products), {1, tables[0], tables[1]}, of_batch(y));
    });
  }

  static void backward(Backward& c) {
    const Tensor& dy = c.output_grad();
    const Destination dlhs = c.input_grad(0);
    const Destination drhs = c.input_grad(1);
    // Features pooled with themselves get x (G + G^T), which is one product instead of two.
    const bool is_one_input = !dlhs.is_skipped() && &dlhs.tensor() == &drhs.tensor();
    std::array<Tensor, 2> mirrored;
    if (is_one_input) mirrored = pair_tables(c, {c.stashed(0), c.stashed(1)}, 1, dy.size(1));
    in_pieces(c, c.input(0), c.input(1), [&](const auto& of_batch, const Tensor& dproducts) {
      c.backend().gather(of_batch(dy), {1, c.stashed(2), c.stashed(3)}, flat(dproducts));
      if (is_one_input) {
        c.backend().gather(of_batch(dy), {1, mirrored[0], mirrored[1]},
                           {flat(dproducts), Request::add});
        return c.matmul(of_batch(c.input(0)), dproducts, dlhs.with(of_batch(dlhs.tensor())));
      }
      c.matmul(of_batch(c.input(1)), view::transpose(dproducts),
               dlhs.with(of_batch(dlhs.tensor())));
      c.matmul(of_batch(c.input(0)), dproducts, drhs.with(of_batch(drhs.tensor())));
    });
  }
};

struct CompactBilinearLayer : CompactBilinearOptions {
  static constexpr LayerInfo info = {
      .name = "compact_bilinear",
      .description =
          "The circular convolution of the count sketches of lhs [B, P, C0] and rhs [B, P, C1], "
          "summed over the P places: a sketch [B, out_dim] of their bilinear pooling (Gao, "
          "Beijbom, Zhang and Darrell 2016).",
      .inputs = {"lhs", "rhs", Port("h0").constant(), Port("s0").constant(), Port("h1").constant(),
                 Port("s1").constant()},
      .resources = {.workspace = true},
  };
  void declare(Fields& f) {
    f("out_dim", out_dim, "The number of buckets.", {.min = 1, .required = true});
  }

  void infer(Inference& c) const {
    for (const int side : {0, 1}) c.expect_rank(side, 3, 3, "[B, P, C]");
    const Shape& lhs = c.input(0).shape();
    if (c.input(1).shape().before(2) != lhs.before(2))
      fail("lhs {} and rhs {} may differ only in their channels", lhs, c.input(1).shape());
    const DType dtype = c.floating_dtype();
    for (const int side : {0, 1}) detail::check_tables(c, info, side, buckets_input(side), out_dim);
    c.output({lhs[0], out_dim}, dtype);
  }

  void solve(Solving& c) const {
    c.same_but_axis(c.input(0, 3, 3), c.input(1), 2);
    for (const int side : {0, 1}) detail::solve_tables(c, side, buckets_input(side));
    c.same(c.input(0)[0], c.output(0, 2)[0]);
    c.is(c.output(0, 2)[1], out_dim);
  }

  void keep(Keep& keep) const {
    for (const int side : {0, 1}) {
      if (!keep.wants(side)) continue;
      keep.input(1 - side);
      keep.input(signs_input(side));
    }
  }

  /// Costs are rough processor cycles for one sample.
  bool goes_by_pairs(const Tensor& lhs, const Tensor& rhs) const {
    const auto places = static_cast<double>(lhs.size(1));
    const auto size = static_cast<double>(out_dim);
    const double by_pairs =
        static_cast<double>(lhs.size(2)) * static_cast<double>(rhs.size(2)) * (3 + places / 12);
    return by_pairs < (2 * places + 1) * size * (2 + std::log2(size));
  }

  void forward(Forward& c) const {
    std::array<Tensor, 2> buckets;
    for (const int side : {0, 1}) {
      buckets[side] = c.backend().empty({c.input(side).size(2)}, DType::i64);
      detail::read_buckets(c, c.input(buckets_input(side)), out_dim, buckets[side]);
    }
    goes_by_pairs(c.input(0), c.input(1)) ? ByPairs::forward(c, buckets)
                                          : BySpectra::forward(c, buckets);
  }

  void backward(Backward& c) const {
    goes_by_pairs(c.input(0), c.input(1)) ? ByPairs::backward(c) : BySpectra::backward(c);
  }
};

const Registration<CompactBilinearLayer> compact_bilinear_layer;

}  // namespace

Tensor compact_bilinear(const Tensor& lhs, const Tensor& rhs, const Tensor& h0, const Tensor& s0,
                        const Tensor& h1, const Tensor& s1, const CompactBilinearOptions& options) {
  return call(CompactBilinearLayer{options}, {lhs, rhs, h0, s0, h1, s1});
}

}  // namespace spool
