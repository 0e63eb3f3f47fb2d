// A plan on the host: machine code for its formulas, and a thread for each lane of a section.

#include <algorithm>
#include <exception>
#include <mutex>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/backends/cpu/replay/machine_code.h"

namespace spool::detail::cpu {
namespace {

/// Outside a section, a formula with more work than this is left to the interpreter's threads.
constexpr std::int64_t most_work_alone = 2 << 20;

std::vector<const Call*> calls_to_compile(const Plan& plan, int threads) {
  std::vector<const Call*> calls;
  for (const Call& call : plan.calls) {
    if (call.kind == Call::Kind::formula &&
        (call.section >= 0 || threads == 1 || work_of(call) <= most_work_alone))
      calls.push_back(&call);
  }
  return calls;
}

class HostRoutine final : public Routine {
 public:
  HostRoutine(Backend& backend, const Plan& plan, std::span<const Call* const> compiled)
      : backend_(backend), plan_(plan), code_(compiled), steps_(plan.calls.size()) {
    for (std::size_t n = 0; n < compiled.size(); ++n) {
      if (code_.kernels[n] == nullptr) continue;
      const Call& call = *compiled[n];
      steps_[&call - plan.calls.data()] = {code_.kernels[n], addresses_.size(),
                                           denormals_for_machine_code(call.formula->program())};
      for (std::size_t operand = 0; operand < call.inputs.size() + call.outputs.size(); ++operand) {
        const Access& access = call.operand(operand);
        if (access.has_data()) uses_[access.buffer].push_back({addresses_.size(), access.offset});
        addresses_.push_back(nullptr);
      }
    }
    for (std::size_t n = 0; n < plan.calls.size(); ++n) {
      const Call& call = plan.calls[n];
      const bool begins = n == 0 || call.section != plan.calls[n - 1].section;
      if (begins) runs_.push_back({n});
      if (!begins && call.lane != plan.calls[n - 1].lane) runs_.back().push_back(n);
      if (n + 1 == plan.calls.size() || call.section != plan.calls[n + 1].section)
        runs_.back().push_back(n + 1);
    }
  }

  void run(std::span<const Tensor> buffers) override {
    for (std::size_t n = 0; n < buffers.size(); ++n) {
      auto* start = static_cast<std::byte*>(buffers[n].address());
      if (std::exchange(starts_[n], start) == start) continue;
      for (const Use& use : uses_[n]) addresses_[use.place] = start + use.offset;
    }
    for (const std::vector<std::size_t>& edges : runs_) {
      if (edges.size() == 2) {
        std::size_t step = edges[0];
        run_steps(backend_, step, edges[1], buffers);
      } else {
        run_section(edges, buffers);
      }
    }
  }

 private:
  struct Step {
    MachineCode::Kernel kernel = nullptr;
    std::size_t first_address = 0;
    Denormals denormals = Denormals::flush;
  };
  struct Use {
    std::size_t place;  // among the addresses
    std::int64_t offset;
  };

  /// If a step throws, `step` is left at it.
  void run_steps(Backend& backend, std::size_t& step, std::size_t end,
                 std::span<const Tensor> buffers) const {
    thread_local KernelMemory scratch;
    DenormalScope mode(Denormals::flush);
    for (void* const slots = scratch.hold<std::byte>(code_.scratch_bytes); step < end; ++step) {
      const auto [kernel, first_address, denormals] = steps_[step];
      mode.set(denormals);
      if (kernel == nullptr || !kernel(&addresses_[first_address], slots, code_.constants))
        issue(backend, plan_.calls[step], buffers);
    }
  }

  /// Of several lanes' faults, it throws the one that a single thread would have met first.
  void run_section(const std::vector<std::size_t>& edges, std::span<const Tensor> buffers) const {
    std::mutex mutex;
    std::exception_ptr failure;
    std::pair<std::size_t, int> first_place;
    for_each_part(backend_.threads(), static_cast<int>(edges.size()) - 1, [&](int lane) {
      thread_local CpuBackend alone(Device(), 1);
      std::size_t step = edges[lane];
      try {
        run_steps(alone, step, edges[lane + 1], buffers);
      } catch (const Error&) {
        const std::lock_guard guard(mutex);
        const std::pair place(step - edges[lane], lane);
        if (failure && first_place < place) return;
        failure = std::current_exception();
        first_place = place;
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

  Backend& backend_;
  const Plan& plan_;
  MachineCode code_;
  std::vector<Step> steps_;  // one for each call
  // For each run of steps, where each lane begins, and where the last ends.
  std::vector<std::vector<std::size_t>> runs_;
  std::vector<void*> addresses_;
  std::vector<std::vector<Use>> uses_{plan_.buffers.size()};
  std::vector<std::byte*> starts_{plan_.buffers.size()};  // of the buffers, in the last run
};

}  // namespace

std::unique_ptr<Routine> CpuBackend::prepare(const Plan& plan) {
  return std::make_unique<HostRoutine>(*this, plan, calls_to_compile(plan, threads()));
}

}  // namespace spool::detail::cpu
