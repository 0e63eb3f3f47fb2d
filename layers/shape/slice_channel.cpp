// data [..., n k, ...] -> n outputs [..., k, ...]

#include "spool/layers/shape.h"
#include "spool/layers/shape/parts.h"

namespace spool {
namespace {

struct SliceChannel : detail::Parts<SliceChannel>, SliceChannelOptions {
  static constexpr LayerInfo info = {
      .name = "slice_channel",
      .description = "Cuts an axis into equal parts, which are views. From Apache MXNet.",
      .outputs = {Port("output").list()},
      .alias = "SliceChannel",
  };
  void declare(Fields& f) {
    f("num_outputs", num_outputs, "How many parts. It must divide the axis.",
      {.min = 1, .max = 100'000, .required = true});
    f("axis", axis, "The axis to cut.");
    f("squeeze_axis", squeeze_axis,
      "Whether to remove that axis, whose size must then be num_outputs.");
  }
  int output_count() const { return num_outputs; }

  template <class Visit>
  void for_each_part(const Tensor& x, const Visit& visit) const {
    const std::int64_t size = x.size(axis) / num_outputs;
    for (int n = 0; n < num_outputs; ++n)
      visit(n, squeeze_axis ? view::select(x, axis, n) : view::slice(x, axis, n * size, size));
  }

  void infer(Inference& c) const {
    const Shape& shape = c.input().shape();
    const std::int64_t size = c.input().size(axis);
    if (size % num_outputs != 0)
      fail("axis {} of {} has size {}, which {} outputs do not divide", axis, shape, size,
           num_outputs);
    if (squeeze_axis && size != num_outputs)
      fail("squeeze_axis needs axis {} of {} to have size num_outputs, {}", axis, shape,
           num_outputs);
    state_parts(c);
  }

  void solve(Solving& c) const {
    Shape& x = c.input();
    std::int64_t& size = x[resolve_axis(axis, x)];
    if (squeeze_axis) c.is(size, num_outputs);
    for (int n = 0; n < num_outputs; ++n) {
      if (squeeze_axis) {
        c.same_without_axis(x, c.output(n, x.rank() - 1), axis);
      } else {
        Shape& part = c.output(n, x.rank());
        c.same_but_axis(x, part, axis);
        c.multiple(size, num_outputs, part[axis]);
      }
    }
  }
};

const Registration<SliceChannel> slice_channel_layer;

}  // namespace

std::vector<Tensor> slice_channel(const Tensor& x, const SliceChannelOptions& options) {
  return call_all(SliceChannel{{}, options}, {x});
}

}  // namespace spool
