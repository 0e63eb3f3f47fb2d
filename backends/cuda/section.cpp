#include "spool/backends/cuda/section.h"

#include <algorithm>
#include <cstdlib>

#include "spool/backends/cuda/branches.h"
#include "spool/core/plan/launch_listener.h"
#include "spool/core/plan/passes.h"

namespace spool::detail::cuda {
namespace {

/// Tells a listener which call the launches of `work` are for.
void in_name_of_call(const Call& call, const std::function<void()>& work) {
  if (launch_listener != nullptr) launch_listener->before_call();
  work();
  if (launch_listener != nullptr) launch_listener->after_call(call);
}

}  // namespace

SectionLaunches::SectionLaunches(std::span<const Call> calls, std::span<const Tensor> buffers,
                                 std::int64_t resident_blocks, Faults& faults, PlanKernels& kernels)
    : buffers_(buffers) {
  std::vector<std::vector<const Call*>> groups;
  for (const Call& call : calls) {
    if (!call.is_map()) {
      others_.push_back(&call);
      continue;
    }
    const auto group = std::ranges::find_if(
        groups, [&](const auto& members) { return may_share_a_launch(*members[0], call); });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(&call);
  }
  for (const std::vector<const Call*>& group : groups)
    formulas_.emplace_back(group[0],
                           JointFormulas(group, buffers, resident_blocks, faults, kernels));
}

// The backend gives a temporary to the next call as soon as one has been launched, and the
// libraries have one workspace each. So all that may use those is on one branch, in order.
SectionLaunches::Branches SectionLaunches::branches(Backend& backend, const Stream& stream) const {
  Branches in_order;
  Branches free;
  for (const Call* call : others_) {
    in_order.emplace_back([&backend, this, call] {
      in_name_of_call(*call, [&] { issue(backend, *call, buffers_); });
    });
  }
  for (const auto& entry : formulas_) {
    (entry.second.takes_temporaries() ? in_order : free).emplace_back([&backend, &stream, &entry] {
      try {
        in_name_of_call(*entry.first, [&] { entry.second.launch(backend, stream); });
      } catch (const Error& error) {
        throw PlanFault(error.what(), entry.first->moment);
      }
    });
  }
  if (!in_order.empty()) {
    free.emplace_back([in_order] {
      for (const std::function<void()>& work : in_order) work();
    });
  }
  return free;
}

void SectionLaunches::launch(Backend& backend, const Stream& stream) const {
  for (const std::function<void()>& branch : branches(backend, stream)) branch();
}

void SectionLaunches::capture(Backend& backend, const Stream& stream) const {
  const char* setting = std::getenv("SPOOL_CUDA_BRANCHES");
  if (setting != nullptr && std::string_view(setting) == "off") return launch(backend, stream);
  capture_branches(stream.handle(), branches(backend, stream));
}

}  // namespace spool::detail::cuda
