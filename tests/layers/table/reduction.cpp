#include <algorithm>
#include <cmath>

#include "layers/table/rows.h"

namespace table {
namespace {

/// Along axis 1 of [B, N, 9] and along the last of [B, 2, N]: the two ways that rows lie in a tile.
void add_reductions(Rows& rows, const std::string& name, double (*function)(Elements),
                    bool takes_integers, Extremes extremes = largest) {
  const auto along = [=](int axis) {
    return [=](In in) { return Arrays{reduce_rows(in[0], axis, function)}; };
  };
  const auto outer_axes = [=](In in) {
    const Array& x = in[0];
    const Array rows_first = tabulate({x.size(1), x.size(0) * x.size(2)}, [&](const Index& i) {
      return x.at({i[1] / x.size(2), i[0], i[1] % x.size(2)});
    });
    return Arrays{{{1, x.size(1), 1}, reduce_rows(rows_first, 1, function).values}};
  };
  const std::vector<Refusal> refusals = {
      {"axis 2 is out of range for [2, 3]", {{{2, 3}}}, "axis=2"},
      {"twice", {{{2, 3}}}, "axis=1,-1"}};
  rows.push_back({name + " axis=1", {{{B, N, 9}}}, along(1), refusals, takes_integers, extremes});
  rows.push_back({name + " axis=-1", {{{B, 2, N}}}, along(2), {}, takes_integers, extremes});
  rows.push_back(
      {name + " axis=0,2 keepdims=True", {{{2, B, N}}}, outer_axes, {}, takes_integers, extremes});
}

}  // namespace

Rows reduction_rows() {
  const auto sums_so_far = [](int axis) {
    return [=](In in) {
      Array sums = in[0];
      const std::int64_t inner = axis == 1 ? sums.size(2) : 1;
      for (std::int64_t n = 0; n < std::ssize(sums.values); ++n)
        sums.values[n] += n / inner % sums.size(axis) > 0 ? sums.values[n - inner] : 0;
      return Arrays{sums};
    };
  };
  Rows rows = {
      up_to(large, {"prod_sum dot_dim=1",
                    {{{B, N}}, {{B, N}}},
                    [=](In in) { return Arrays{ref::dot(in, 1)}; },
                    {{"[2, 3] and rhs is [2, 4]", {{{2, 3}}, {{2, 4}}}, "dot_dim=1"},
                     {"dot_dim is required", {{{2}}, {{2}}}},
                     {"dot_dim 1 is out", {{{2}}, {{2}}}, "dot_dim=1"}}}),
      up_to(large, {"prod_sum dot_dim=-2",
                    {{{B, 5, N}}, {{B, 5, N}}},
                    [=](In in) { return Arrays{ref::dot(in, 1)}; }}),
      up_to(large, and_integers({"cumsum", {{{B, 2, N}, positive}}, sums_so_far(2)})),
      up_to(large, and_integers({"cumsum axis=1", {{{B, 6, N}}}, sums_so_far(1)})),
  };
  for (const double p : {2.0, 1.5}) {
    const auto distances = [=](In in) {
      return Arrays{tabulate({in[0].size(0), 2, 3}, [&](const Index& i) {
        const auto term = [&](std::int64_t k) {
          return std::pow(std::abs(in[0].at({i[0], i[1], k}) - in[1].at({i[2], k})), p);
        };
        return std::pow(sum_over(in[0].size(2), term), 1 / p);
      })};
    };
    rows.push_back(up_to(large, {"cdist p=" + std::to_string(p),
                                 {{{B, 2, N}}, {{3, N}}},
                                 distances,
                                 {{"end in the same size", {{{2, 3}}, {{2, 4}}}}}}));
  }
  add_reductions(rows, "sum", ref::total, true, large);
  add_reductions(
      rows, "mean", [](Elements row) { return ref::total(row) / static_cast<double>(row.size()); },
      false);
  add_reductions(rows, "max", ref::largest, true);
  add_reductions(
      rows, "argmax",
      [](Elements row) { return static_cast<double>(std::ranges::max_element(row) - row.begin()); },
      true);
  add_reductions(rows, "min", [](Elements row) { return std::ranges::min(row); }, true);
  add_reductions(
      rows, "argmin",
      [](Elements row) { return static_cast<double>(std::ranges::min_element(row) - row.begin()); },
      true);
  add_reductions(rows, "var correction=0", ref::variance, false);
  add_reductions(rows, "logsumexp", ref::log_sum_exp, false, infinite);
  add_reductions(rows, "norm", ref::length, false);
  return rows;
}

}  // namespace table
