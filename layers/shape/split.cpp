#include <algorithm>

#include "spool/layers/shape.h"
#include "spool/layers/shape/parts.h"

namespace spool {
namespace {

struct Split : detail::Parts<Split> {
  static constexpr LayerInfo info = {
      .name = "split",
      .description = "Cuts an axis into parts of given sizes, which are views.",
      .outputs = {Port("output").list()},
  };
  std::vector<std::int64_t> sizes{};
  int axis = 0;
  void declare(Fields& f) {
    f("sizes", sizes, "Of the parts. They must add up to the axis.", {.min = 0, .required = true});
    f("axis", axis, "The axis to cut.");
  }
  int output_count() const { return static_cast<int>(sizes.size()); }

  std::int64_t total() const {
    if (sizes.empty()) fail("sizes must name at least one part");
    std::int64_t sum = 0;
    for (const std::int64_t size : sizes) {
      if (__builtin_add_overflow(sum, size, &sum)) fail("sizes are too large");
    }
    return sum;
  }

  template <class Visit>
  void for_each_part(const Tensor& x, const Visit& visit) const {
    std::int64_t start = 0;
    for (int n = 0; n < output_count(); start += sizes[n++])
      visit(n, view::slice(x, axis, start, sizes[n]));
  }

  void infer(Inference& c) const {
    if (c.input().size(axis) != total())
      fail("sizes add up to {}, which is not axis {} of {}", total(), axis, c.input().shape());
    state_parts(c);
  }

  void solve(Solving& c) const {
    Shape& x = c.input();
    c.is(x[resolve_axis(axis, x)], total());
    for (int n = 0; n < output_count(); ++n) {
      c.same_but_axis(x, c.output(n, x.rank()), axis);
      c.is(c.output(n, x.rank())[axis], sizes[n]);
    }
  }
};

const Registration<Split> split_layer;

}  // namespace

std::vector<Tensor> split(const Tensor& x, std::vector<std::int64_t> sizes, int axis) {
  return call_all(Split{{}, std::move(sizes), axis}, {x});
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t count, int axis) {
  if (count < 1) fail("chunk: count must be at least 1, not {}", count);
  const std::int64_t size = x.size(resolve_axis(axis, x.shape(), "chunk: axis"));
  if (size == 0) return split(x, std::vector<std::int64_t>(count, 0), axis);
  const std::int64_t each = (size - 1) / count + 1;
  std::vector<std::int64_t> sizes;
  for (std::int64_t left = size; left > 0; left -= each) sizes.push_back(std::min(each, left));
  return split(x, std::move(sizes), axis);
}

}  // namespace spool
