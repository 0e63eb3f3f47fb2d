#include "spool/backends/cuda/formula/signature.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace spool::detail::cuda {
namespace {

/// With room to spare for the threads and the parts of packs that lie past the end.
bool fits_32_bits(const Layout& layout) {
  constexpr std::int64_t limit = 1 << 30;
  constexpr std::int64_t widest_pack = 16;
  for (int cursor = 0; cursor < layout.cursor_count; ++cursor) {
    std::int64_t reach = 0;
    for (const Nest* nest : {&layout.along, &layout.across}) {
      for (const Axis& axis : std::span(nest->axes).first(nest->rank))
        reach += std::abs(axis.strides[cursor]) * (axis.size + widest_pack);
    }
    if (reach / 2 >= limit) return false;
  }
  return layout.along.count() < limit && layout.across.count() < limit;
}

/// A plan gives a tensor of rank 0 such strides, and so too a number that changes between runs.
bool is_one_number(const Tensor& x) {
  return x.count() > 0 && std::ranges::count(x.strides(), 0) == x.rank();
}

Shaping shaping_of(const Layout& layout) {
  if (layout.along.count() == 1) return Shaping::single_elements;
  return layout.is_across_first ? Shaping::across_rows : Shaping::along_rows;
}

}  // namespace

Signature::Signature(const FormulaCall& call, const Layout& layout, int device_architecture)
    : shaping(shaping_of(layout)),
      is_wide(!fits_32_bits(layout)),
      architecture(device_architecture) {
  const int inputs = static_cast<int>(call.inputs.size());
  for (int cursor = 0; cursor < inputs + std::ssize(call.outputs); ++cursor) {
    const bool is_input = cursor < inputs;
    Port& port = ports[cursor];
    if (const Tensor* tensor = tensor_at(call, cursor)) {
      port.dtype = tensor->dtype();
      has_doubles = has_doubles || tensor->dtype() == DType::f64;
      if (!tensor->has_data()) continue;
      port.request = is_input ? Request::write : call.outputs[cursor - inputs].request();
      if (layout.along.moves(cursor)) {
        port.cadence = Cadence::per_element;
      } else if (!is_input || !is_one_number(*tensor)) {
        port.cadence = Cadence::per_row;
      }
    } else if (is_input) {
      port.dtype = call.inputs[cursor].number().is_integer() ? DType::i64 : DType::f64;
      port.request = Request::write;
      port.is_number = true;
    }
  }
}

KernelKey Signature::key() const {
  static constexpr char owner = 0;
  return {&owner, std::bit_cast<decltype(KernelKey::traits)>(*this)};
}

}  // namespace spool::detail::cuda
