#include "spool/core/plan/hazards.h"

#include <algorithm>
#include <bit>

namespace spool::detail {
namespace {

bool writes_any(const Call& writer, const std::vector<Access>& accesses) {
  for (const Access& output : writer.outputs) {
    for (const Access& other : accesses) {
      if (output.buffer == other.buffer && may_overlap(output, other)) return true;
    }
  }
  return false;
}

bool may_share_bytes(const Access& a, const Access& b) {
  if (!a.bytes().intersects(b.bytes())) return false;
  // Slices of an inner axis take turns in memory.
  return std::ranges::none_of(a.strides(), [&](std::int64_t stride) {
    if (stride <= 1) return false;
    const std::optional<Bytes> of_a = within_period(a, stride * size_of(a.dtype()));
    const std::optional<Bytes> of_b = within_period(b, stride * size_of(a.dtype()));
    return of_a && of_b && !of_a->intersects(*of_b);
  });
}

bool have_equal_offsets(const Access& a, const Access& b) { return a.offset == b.offset; }

bool have_equal_numbers(const Access& a, const Access& b) {
  const auto bits = [](const Scalar& number) {
    return std::tuple(number.is_integer(), number.integer(),
                      std::bit_cast<std::uint64_t>(number.real()));
  };
  return bits(*a.number) == bits(*b.number);
}

}  // namespace

std::optional<Bytes> within_period(const Access& access, std::int64_t period) {
  const std::int64_t element = size_of(access.dtype());
  Bytes range{access.offset, access.offset + element};
  for (int axis = 0; axis < access.shape().rank(); ++axis) {
    const std::int64_t stride = access.strides()[axis] * element;
    if (stride % period != 0)
      (stride < 0 ? range.begin : range.end) += (access.shape()[axis] - 1) * stride;
  }
  const std::int64_t begin = (range.begin % period + period) % period;
  if (begin + range.size() > period) return std::nullopt;
  return Bytes{begin, begin + range.size()};
}

bool is_same(const Access& a, const Access& b) {
  if (a.buffer != b.buffer || a.geometry != b.geometry) return false;
  if (a.number == nullptr || b.number == nullptr)
    return a.number == b.number && ask(a, b, have_equal_offsets);
  return a.number == b.number || ask(a, b, have_equal_numbers);
}

bool may_overlap(const Access& a, const Access& b) {
  return a.has_data() && a.buffer == b.buffer && ask(a, b, may_share_bytes);
}

bool is_whole(const Plan& plan, const Access& output) {
  return output.shape().count() * size_of(output.dtype()) ==
         plan.buffers[output.buffer].reach.size();
}

bool writes_outside(const Plan& plan, const Call& call) {
  const auto is_outside = [&](const Access& output) {
    if (!output.has_data()) return false;
    const Buffer& buffer = plan.buffers[output.buffer];
    return buffer.role == Buffer::Role::captured || buffer.role == Buffer::Role::given ||
           buffer.outlasts_faults;
  };
  return std::ranges::any_of(call.outputs, is_outside);
}

bool fault_orders(const Plan& plan, const Call& a, const Call& b) {
  return (a.may_fail && (b.may_fail || writes_outside(plan, b))) ||
         (b.may_fail && writes_outside(plan, a));
}

bool must_keep_order(const Plan& plan, const Call& a, const Call& b) {
  return a.is_ordered() || b.is_ordered() || fault_orders(plan, a, b) || writes_any(a, b.inputs) ||
         writes_any(a, b.outputs) || writes_any(b, a.inputs);
}

}  // namespace spool::detail
