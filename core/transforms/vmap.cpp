#include "spool/core/transforms/vmap.h"

#include "spool/core/tensor/view.h"
#include "spool/core/transforms/batch.h"
#include "spool/core/transforms/tape_link.h"

namespace spool::detail {
namespace {

Tensor with_axis_moved(const Tensor& x, int from, int to) {
  Shape order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != from) order.push_back(axis);
  }
  return view::permute(x, order.inserted(to, from));
}

/// Each tensor with its samples on axis 0, or undefined if it is not mapped.
std::vector<Tensor> samples_first(std::span<const Tensor> tensors,
                                  std::span<const std::size_t> sizes,
                                  const std::vector<std::optional<int>>& axes) {
  if (axes.size() != 1 && axes.size() != sizes.size())
    fail("in_axes has {} entries, and the function was given {} arguments", axes.size(),
         sizes.size());
  std::vector<Tensor> mapped;
  for (std::size_t argument = 0; argument < sizes.size(); ++argument) {
    const std::optional<int> axis = axes[axes.size() == 1 ? 0 : argument];
    for (const Tensor& x : tensors.subspan(mapped.size(), sizes[argument])) {
      mapped.push_back(axis && x.defined()
                           ? with_axis_moved(Level::adopted(x), resolve_axis(*axis, x.shape()), 0)
                           : Tensor());
    }
  }
  return mapped;
}

std::shared_ptr<Twins> twins_for(std::span<const Tensor> mapped) {
  std::shared_ptr<Twins> twins;
  for (const Tensor& x : mapped) {
    if (!x.defined()) continue;
    if (!twins) twins = std::make_shared<Twins>(Twins{x.size(0), x.device()});
    if (x.size(0) != twins->count || x.device() != twins->device) {
      fail("one argument has {} samples on {}, and another {} on {}", twins->count, twins->device,
           x.size(0), x.device());
    }
  }
  if (!twins) fail("it needs at least one tensor to map over");
  return twins;
}

}  // namespace

std::vector<Tensor> map_samples(const TensorFunction& function, std::span<const Tensor> tensors,
                                std::span<const std::size_t> sizes, const VmapOptions& options) {
  return run_transform("vmap", [&] {
    std::vector<Tensor> arguments = samples_first(tensors, sizes, options.in_axes);
    std::vector<Tensor> results;
    std::vector<bool> is_shared;
    {
      BatchLevel level(twins_for(arguments));
      for (std::size_t n = 0; n < arguments.size(); ++n)
        arguments[n] = arguments[n].defined() ? level.split(arguments[n]) : tensors[n];
      results = function(arguments);
      for (Tensor& y : results) {
        is_shared.push_back(!level.is_batched(y));
        if (y.defined()) y = level.joined(Level::adopted(y));
      }
    }
    for (std::size_t n = 0; n < results.size(); ++n) {
      Tensor& y = results[n];
      if (!y.defined()) continue;
      y = with_axis_moved(y, 0, resolve_axis(options.out_axis, y.shape(), "out_axis"));
      if (is_shared[n]) y = copy_of(y);
    }
    return results;
  });
}

}  // namespace spool::detail
