#include <algorithm>

#include "spool/core/runtime/create.h"
#include "spool/layers/elementwise.h"
#include "spool/layers/indexing.h"
#include "spool/layers/shape.h"

namespace spool {

Tensor pad(const Tensor& x, const PadOptions& options) {
  const auto& [axis, before, after, mode, value] = options;
  const std::int64_t size = x.size(resolve_axis(axis, x.shape(), "pad: axis"));
  if (before < 0 || after < 0) {
    const auto cut = [&](std::int64_t width) {
      return -std::clamp<std::int64_t>(width, -size - 1, 0);
    };
    if (cut(before) + cut(after) > size)
      fail("pad: axis {} of {} is too short to pad by {} and {}", axis, x.shape(), before, after);
    const Tensor wide = pad(x, {axis, before + cut(before), after + cut(after), mode, value});
    return slice(wide, {.axis = axis, .start = cut(before), .end = wide.size(axis) - cut(after)});
  }
  if (mode == PadMode::constant) {
    const Tensor filling = full({}, value, options_of(x));
    const auto margin = [&](std::int64_t count) {
      return broadcast_to(filling, x.shape().with(options.axis, count));
    };
    return concat({margin(before), x, margin(after)}, axis);
  }
  if (size <= (mode == PadMode::reflect ? std::max(before, after) : 0))
    fail("pad: axis {} of {} is too short to pad by {} and {} in this mode", axis, x.shape(),
         before, after);
  const std::int64_t last = size - 1;
  const Tensor place = arange(checked_count({before}) + size + checked_count({after}),
                              {DType::i64, options_of(x).device}) -
                       before;
  const Tensor nearest = minimum(maximum(place, 0), last);
  return index_select(x, axis, mode == PadMode::replicate ? nearest : 2 * nearest - place);
}

Padded pad_sequences(List<Tensor> sequences) {
  if (sequences.empty()) fail("pad_sequences: there are no sequences");
  std::vector<std::int64_t> lengths;
  for (const Tensor& sequence : sequences) {
    if (sequence.rank() == 0 || sequence.shape().without(0) != sequences[0].shape().without(0)) {
      fail("pad_sequences: {} and {} may differ only in their length", sequences[0].shape(),
           sequence.shape());
    }
    lengths.push_back(sequence.size(0));
  }
  const std::int64_t longest = std::ranges::max(lengths);
  std::vector<Tensor> padded;
  for (const Tensor& sequence : sequences)
    padded.push_back(pad(sequence, {.axis = 0, .after = longest - sequence.size(0)}));
  const Device& device = sequences[0].device();
  return {stack(padded, 1),
          unsqueeze(arange(longest, {DType::i64, device}), 1) < from_values(lengths).to(device)};
}

}  // namespace spool
