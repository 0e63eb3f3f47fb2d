// c += a1 b1, ..., c += an bn  becomes  c += [a1 ... an] [b1; ...; bn], with each factor copied
// into its stack where its product was. Sums over the first axis are stacked in the same way.

#include <algorithm>
#include <cmath>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

constexpr std::int64_t fewest_terms = 4;
/// A term with more rows, or a sum with more elements, is large enough as it is.
constexpr std::int64_t most_rows = 128;
constexpr std::int64_t most_elements = 1 << 16;
/// All stacks together may take this share of what the body holds anyway.
constexpr double stacks_share = 0.12;

bool is_term(const Call& call, const PassOptions& options) {
  if (call.is_product())
    return call.outputs[0].shape().rank() == 2 && call.inputs[1].shape()[0] <= most_rows;
  return call.is_map() && options.host_threads > 0 && call.map().formula->terms() != nullptr &&
         !call.may_fail && call.outputs.size() == 1 && has_axis(call.map().along, 0) &&
         call.map().shape->count() > 0 && call.map().shape->count() <= most_elements &&
         call.outputs[0].dtype() == compute_dtype(call.outputs[0].dtype());
}

bool continues(const Call& first, const Call& call) {
  if (call.is_map() != first.is_map() || call.outputs[0].request != Request::add ||
      !is_same(call.outputs[0], first.outputs[0]))
    return false;
  if (call.is_map())
    return call.map().shape == first.map().shape && call.map().is_update == first.map().is_update;
  return call.inputs[0].dtype() == first.inputs[0].dtype() &&
         call.inputs[1].dtype() == first.inputs[1].dtype();
}

std::int64_t rows_of(const Call& term) {
  return term.is_product() ? term.inputs[1].shape()[0] : (*term.map().shape)[0];
}

std::int64_t stacked_bytes(const Call& term) {
  const std::int64_t count = term.is_product()
                                 ? term.inputs[0].shape().count() + term.inputs[1].shape().count()
                                 : term.map().shape->count();
  return count * size_of(term.outputs[0].dtype());
}

using Series = std::vector<std::size_t>;  // of calls, between which nothing else meets their target

std::vector<Series> find_series(Plan& plan, const PassOptions& options) {
  std::vector<Series> all;
  std::vector<int> open(plan.buffers.size(), -1);
  for (std::size_t place = 0; place < plan.calls.size(); ++place) {
    Call& call = plan.calls[place];
    const int target = is_term(call, options) ? call.outputs[0].buffer : -1;
    int series = target < 0 ? -1 : open[target];
    call.for_each_access([&](const Access& access) { open[access.buffer] = -1; });
    if (target < 0 || std::ranges::count(call.inputs, target, &Access::buffer) > 0) continue;
    if (series < 0 || !continues(plan.calls[all[series][0]], call)) {
      series = static_cast<int>(all.size());
      all.emplace_back();
    }
    all[series].push_back(place);
    open[target] = series;
  }
  std::erase_if(all, [](const Series& series) { return std::ssize(series) < fewest_terms; });
  return all;
}

using Replacements = std::unordered_map<std::size_t, std::vector<Call>>;

void stack_products(Plan& plan, std::span<const std::size_t> terms, std::int64_t rows,
                    Replacements& replacements) {
  Call product = plan.calls[terms[0]];
  const Shape& shape = product.outputs[0].shape();
  // The product reads down the first stack, and long rows must not compete for one set of a cache.
  const std::int64_t padding = shape[0] % 128 == 0 ? 16 : 0;
  const Access padded = plan.add_temporary(product.inputs[0].dtype(), {rows, shape[0] + padding});
  const std::array stacks = {plan.slice(padded, 1, 0, shape[0]),
                             plan.add_temporary(product.inputs[1].dtype(), {rows, shape[1]})};
  std::int64_t row = 0;
  for (const std::size_t place : terms) {
    const Call& term = plan.calls[place];
    replacements[place] = {
        plan.copy_call(plan.transposed(term.inputs[0]),
                       plan.slice(stacks[0], 0, row, rows_of(term))),
        plan.copy_call(term.inputs[1], plan.slice(stacks[1], 0, row, rows_of(term)))};
    row += rows_of(term);
  }
  product.inputs = {plan.transposed(stacks[0]).as_input(), stacks[1].as_input()};
  replacements[terms.back()].push_back(std::move(product));
}

void stack_sums(Plan& plan, std::span<const std::size_t> terms, std::int64_t rows,
                Replacements& replacements) {
  const Call& first = plan.calls[terms[0]];
  const Access stack =
      plan.add_temporary(first.outputs[0].dtype(), first.map().shape->with(0, rows));
  std::int64_t row = 0;
  for (const std::size_t place : terms) {
    const Call& term = plan.calls[place];
    replacements[place] = {plan.formula_call(*term.map().formula->terms(), *term.map().shape, 0,
                                             term.inputs,
                                             {plan.slice(stack, 0, row, rows_of(term))})};
    row += rows_of(term);
  }
  Call sum = plan.formula_call(plan.identity().summed(), stack.shape(), first.map().along,
                               {stack.as_input()}, first.outputs);
  sum.map().is_update = first.map().is_update;
  replacements[terms.back()].push_back(std::move(sum));
}

}  // namespace

void gather_terms(Plan& plan, const PassOptions& options) {
  const std::vector<Series> all = find_series(plan, options);
  double bytes = 1;
  for (const Series& series : all) {
    for (const std::size_t place : series)
      bytes += static_cast<double>(stacked_bytes(plan.calls[place]));
  }
  const double wanted_parts = bytes / (stacks_share * static_cast<double>(options.live_bytes + 1));

  Replacements replacements;
  for (const Series& series : all) {
    const std::int64_t count = std::ssize(series);
    // Each part reads and writes all of the sum, so its stacks may always be half as large as that.
    const Call& first = plan.calls[series[0]];
    const auto enough_parts = static_cast<double>(2 * count * stacked_bytes(first) + 1) /
                              static_cast<double>(first.outputs[0].bytes().size() + 1);
    const auto parts =
        static_cast<std::int64_t>(std::min(std::ceil(std::min(wanted_parts, enough_parts)),
                                           static_cast<double>(count) / fewest_terms));
    for (std::int64_t part = 0; part < parts; ++part) {
      const std::span terms(series.begin() + count * part / parts,
                            series.begin() + count * (part + 1) / parts);
      std::int64_t rows = 0;
      for (const std::size_t place : terms) rows += rows_of(plan.calls[place]);
      const bool are_products = plan.calls[terms[0]].is_product();
      (are_products ? stack_products : stack_sums)(plan, terms, rows, replacements);
    }
  }
  plan.replace(std::move(replacements));
}

}  // namespace spool::detail
