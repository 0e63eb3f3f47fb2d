#include <fmt/format.h>

#include "spool/core/replay/plan.h"

namespace spool::detail {
namespace {

std::string describe_access(const Plan& plan, const Access& access) {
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
  return fmt::format("{}{}{}:{}{}", access.request == Request::add ? "+=" : "", name,
                     access.offset == 0 ? "" : fmt::format("{:+}", access.offset), access.dtype(),
                     access.shape());
}

std::string describe_accesses(const Plan& plan, const std::vector<Access>& accesses) {
  std::string text;
  for (const Access& access : accesses)
    text += (text.empty() ? "" : ", ") + describe_access(plan, access);
  return text;
}

}  // namespace

std::string to_string(const Plan& plan, const Call& call) {
  std::string text(call.name);
  if (call.kind == Call::Kind::formula) {
    text += fmt::format(" of {} instructions over {}", call.formula->program().code.size(),
                        *call.shape);
    for (int axis = 0; axis < call.shape->rank(); ++axis) {
      if (has_axis(call.along, axis)) text += fmt::format(" along {}", axis);
    }
  }
  return fmt::format("{} ({}) -> {}", text, describe_accesses(plan, call.inputs),
                     describe_accesses(plan, call.outputs));
}

std::string to_string(const Plan& plan) {
  std::string text = fmt::format("a block of {} bytes\n", plan.buffers[0].reach.end);
  for (const Call& call : plan.calls) {
    if (call.section >= 0) text += fmt::format("  section {}, lane {}: ", call.section, call.lane);
    if (!call.layer.empty()) text += fmt::format("{}: ", call.layer);
    text += to_string(plan, call) + "\n";
  }
  return text;
}

}  // namespace spool::detail
