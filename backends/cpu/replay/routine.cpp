// A plan on the host: machine code for its formulas, and a thread for each part of a section.

#include <algorithm>
#include <exception>
#include <mutex>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/matrix.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/backends/cpu/replay/machine_code.h"
#include "spool/backends/cpu/replay/poisoned_block.h"

namespace spool::detail::cpu {
namespace {

/// Outside a section, a formula with more work than this is left to the interpreter's threads.
constexpr std::int64_t most_work_alone = 2 << 20;

std::vector<const Call*> calls_to_compile(const Plan& plan, int threads) {
  std::vector<const Call*> calls;
  for (const Call& call : plan.calls) {
    if (call.is_map() && (call.section >= 0 || threads == 1 || work_of(call) <= most_work_alone))
      calls.push_back(&call);
  }
  return calls;
}

/// Under AddressSanitizer each call runs by itself where it can, so that only its operands are
/// open.
bool runs_together(const Call& a, const Call& b) {
  return a.section == b.section && (a.section >= 0 || !HWY_IS_ASAN);
}

Product<float> product_of(const Call& call, const std::array<std::byte*, 3>& starts) {
  const auto matrix = [&](std::size_t n) {
    const Access& access = call.operand(n);
    return Matrix<float>{reinterpret_cast<float*>(starts.at(n)), access.shape()[0],
                         access.shape()[1], access.strides()[0], access.strides()[1]};
  };
  return {matrix(0), matrix(1), matrix(2), call.outputs[0].request == Request::add};
}

/// Whether one thread does the call as a single product in f32, which then needs no tensors.
bool is_plain_product(const Call& call) {
  const auto is_plain = [](const Access& matrix) {
    return matrix.dtype() == DType::f32 && matrix.shape().rank() == 2;
  };
  return call.is_product() && std::ranges::all_of(call.inputs, is_plain) &&
         is_plain(call.outputs[0]) &&
         (call.section >= 0 || parts_for(2, product_of(call, {}).work()) == 1);
}

class HostRoutine final : public Routine {
 public:
  HostRoutine(const Plan& plan, std::span<const Call* const> compiled)
      : plan_(plan), code_(compiled), steps_(plan.calls.size()) {
    for (std::size_t n = 0; n < compiled.size(); ++n) {
      if (code_.kernels[n] == nullptr) continue;
      const Call& call = *compiled[n];
      steps_[&call - plan.calls.data()] = {
          code_.kernels[n], addresses_.size(),
          denormals_for_machine_code(call.map().formula->program())};
      for (std::size_t operand = 0; operand < call.inputs.size() + call.outputs.size(); ++operand) {
        const Access& access = call.operand(operand);
        if (access.has_data() && access.variable != nullptr) {
          moving_uses_.emplace_back(addresses_.size(), &access);
        } else if (access.has_data()) {
          uses_[access.buffer].push_back({addresses_.size(), access.offset});
        }
        addresses_.push_back(nullptr);
      }
    }
    for (std::size_t n = 0; n < plan.calls.size(); ++n) {
      const Call& call = plan.calls[n];
      steps_[n].is_plain_product = is_plain_product(call);
      const bool begins = n == 0 || !runs_together(plan.calls[n - 1], call);
      if (begins) runs_.push_back({n});
      if (!begins && call.part != plan.calls[n - 1].part) runs_.back().push_back(n);
      if (n + 1 == plan.calls.size() || !runs_together(call, plan.calls[n + 1]))
        runs_.back().push_back(n + 1);
    }
  }

  void run(Backend& backend, std::span<const Tensor> buffers) override {
    for (std::size_t n = 0; n < buffers.size(); ++n) {
      auto* start = static_cast<std::byte*>(buffers[n].address());
      if (std::exchange(starts_[n], start) == start) continue;
      for (const Use& use : uses_[n]) addresses_[use.place] = start + use.offset;
    }
    for (const auto& [place, access] : moving_uses_)
      addresses_[place] = starts_[access->buffer] + access->offset_now();
    code_.reread_variables();
    const PoisonedBlock block(buffers[0]);
    for (const std::vector<std::size_t>& edges : runs_) {
      const auto calls = std::span(plan_.calls).subspan(edges[0], edges.back() - edges[0]);
      block.with_open(calls, [&] {
        std::size_t step = edges[0];
        edges.size() == 2 ? run_steps(backend, step, edges[1], buffers)
                          : run_section(backend.threads(), edges, buffers);
      });
    }
  }

 private:
  struct Step {
    MachineCode::Kernel kernel = nullptr;
    std::size_t first_address = 0;
    Denormals denormals = Denormals::flush;
    bool is_plain_product = false;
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
      const auto [kernel, first_address, denormals, is_product] = steps_[step];
      const Call& call = plan_.calls[step];
      mode.set(denormals);
      if (is_product) {
        const auto start = [&](const Access& x) { return starts_[x.buffer] + x.offset_now(); };
        multiply_alone(product_of(
            call, {start(call.inputs[0]), start(call.inputs[1]), start(call.outputs[0])}));
      } else if (kernel == nullptr || !kernel(&addresses_[first_address], slots, code_.constants)) {
        issue(backend, call, buffers);
      }
    }
  }

  /// Of several parts' faults, it throws the one that a single thread would have met first.
  void run_section(int threads, const std::vector<std::size_t>& edges,
                   std::span<const Tensor> buffers) const {
    std::mutex mutex;
    std::exception_ptr failure;
    std::pair<std::size_t, int> first_place;
    for_each_part(threads, static_cast<int>(edges.size()) - 1, [&](int part) {
      thread_local CpuBackend alone(Device(), 1);
      std::size_t step = edges[part];
      try {
        run_steps(alone, step, edges[part + 1], buffers);
      } catch (const Error&) {
        const std::lock_guard guard(mutex);
        const std::pair place(step - edges[part], part);
        if (failure && first_place < place) return;
        failure = std::current_exception();
        first_place = place;
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

  const Plan& plan_;
  MachineCode code_;
  std::vector<Step> steps_;  // one for each call
  // For each run of steps, where each part begins, and where the last ends.
  std::vector<std::vector<std::size_t>> runs_;
  std::vector<void*> addresses_;
  std::vector<std::vector<Use>> uses_{plan_.buffers.size()};
  std::vector<std::pair<std::size_t, const Access*>> moving_uses_;  // whose offsets are variables
  std::vector<std::byte*> starts_{plan_.buffers.size()};  // of the buffers, in the last run
};

}  // namespace

std::unique_ptr<Routine> CpuBackend::prepare(const Plan& plan) {
  return std::make_unique<HostRoutine>(plan, calls_to_compile(plan, threads()));
}

}  // namespace spool::detail::cpu
