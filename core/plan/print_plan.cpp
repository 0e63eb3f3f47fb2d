#include <fmt/format.h>

#include "spool/core/plan/plan.h"

namespace spool::detail {
namespace {

std::string describe_access(const Plan& plan, const Access& access) {
  if (access.number != nullptr && access.variable != nullptr) return "variable";
  if (access.number != nullptr) {
    return access.number->is_integer() ? std::to_string(access.number->integer())
                                       : fmt::format("{}", access.number->real());
  }
  if (!access.has_data()) return "_";
  constexpr std::array roles = {"temporary", "captured", "given", "result"};
  const std::string name =
      access.buffer == 0
          ? "block"
          : fmt::format("{}{}", roles[static_cast<int>(plan.buffers[access.buffer].role)],
                        access.buffer);
  std::string offset = access.offset == 0 ? "" : fmt::format("{:+}", access.offset);
  if (access.variable != nullptr) offset = "+variable";
  return fmt::format("{}{}{}:{}{}", access.request == Request::add ? "+=" : "", name, offset,
                     access.dtype(), access.shape());
}

std::string describe_accesses(const Plan& plan, const std::vector<Access>& accesses) {
  std::string text;
  for (const Access& access : accesses)
    text += (text.empty() ? "" : ", ") + describe_access(plan, access);
  return text;
}

}  // namespace

std::string to_string(const Plan& plan, const Call& call) {
  std::string text(name_of(call.operation));
  if (call.is_map()) {
    text += fmt::format(" of {} instructions over {}", call.map().formula->program().code.size(),
                        *call.map().shape);
    for (int axis = 0; axis < call.map().shape->rank(); ++axis) {
      if (has_axis(call.map().along, axis)) text += fmt::format(" along {}", axis);
    }
  }
  return fmt::format("{} ({}) -> {}", text, describe_accesses(plan, call.inputs),
                     describe_accesses(plan, call.outputs));
}

std::string to_string(const Plan& plan) {
  std::string text = fmt::format("a block of {} bytes\n", plan.buffers[0].reach.end);
  for (const Call& call : plan.calls) {
    if (call.section >= 0)
      text += fmt::format("  section {}, grain {}: ", call.section, call.grain);
    if (!call.layer.empty()) text += fmt::format("{}: ", call.layer);
    text += to_string(plan, call) + "\n";
  }
  return text;
}

}  // namespace spool::detail
