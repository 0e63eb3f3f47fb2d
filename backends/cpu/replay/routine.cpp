// A plan on the host: machine code for its formulas, and a thread for each part of a section.

#include <algorithm>
#include <exception>
#include <mutex>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/formula/transposing.h"
#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/matrix.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/backends/cpu/replay/machine_code.h"
#include "spool/backends/cpu/replay/poisoned_block.h"

namespace spool::detail::cpu {
namespace {

/// Outside a section, a formula with more work than this is left to the interpreter's threads.
constexpr std::int64_t most_work_alone = 2 << 20;

/// The interpreter transposes faster than machine code, once it is worth calling.
constexpr std::int64_t largest_copy = 4096;

std::vector<const Call*> calls_to_compile(const Plan& plan) {
  std::vector<const Call*> calls;
  for (const Call& call : plan.calls) {
    if (!call.is_map()) continue;
    const bool reorders = is_identity(*call.map().formula) && call.inputs[0].has_data() &&
                          call.inputs[0].strides() != call.outputs[0].strides();
    const bool is_large =
        reorders ? call.map().shape->count() > largest_copy : work_of(call) > most_work_alone;
    if (call.section >= 0 || !is_large) calls.push_back(&call);
  }
  return calls;
}

/// A change of mode makes the processor wait, and moving numbers is the same in any.
Denormals mode_for(const Call& call) {
  const bool only_moves = is_identity(*call.map().formula) && call.inputs[0].has_data() &&
                          call.inputs[0].dtype() == DType::f32 &&
                          call.outputs[0].dtype() == DType::f32 &&
                          call.outputs[0].request == Request::write;
  return only_moves ? Denormals::flush : denormals_for_machine_code(call.map().formula->program());
}

/// Under AddressSanitizer each call runs by itself where it can, so that only its operands are
/// open.
bool runs_together(const Call& a, const Call& b) {
  return a.section == b.section && (a.section >= 0 || !HWY_IS_ASAN);
}

/// Of a call that has at most one leading axis, without addresses.
Product<float> product_of(const Call& call) {
  const auto matrix = [&](std::size_t n) {
    const Access& x = call.operand(n);
    return Matrix<float>{nullptr, x.shape()[-2], x.shape()[-1], x.strides()[-2], x.strides()[-1]};
  };
  Product<float> product = {matrix(0), matrix(1), matrix(2),
                            call.outputs[0].request == Request::add};
  product.chain = product.chosen_chain();
  return product;
}

/// How many products in f32 the call is, if they are few and one thread does them all. They are
/// then kept ready, and need no tensors.
std::int64_t plain_products_in(const Call& call) {
  const auto is_plain = [](const Access& x) {
    return x.dtype() == DType::f32 && x.shape().rank() <= 3;
  };
  if (!call.is_product() || !std::ranges::all_of(call.inputs, is_plain) ||
      !is_plain(call.outputs[0]))
    return 0;
  const std::int64_t items = call.outputs[0].shape().before(-2).count();
  const bool is_small = parts_for(2, items * product_of(call).work()) == 1;
  return items <= 16 && (call.section >= 0 || is_small) ? items : 0;
}

class HostRoutine final : public Routine {
 public:
  HostRoutine(const Plan& plan, std::span<const Call* const> compiled)
      : plan_(plan), code_(compiled), steps_(plan.calls.size()) {
    for (std::size_t n = 0; n < compiled.size(); ++n) {
      if (code_.kernels[n] == nullptr) continue;
      const Call& call = *compiled[n];
      steps_[&call - plan.calls.data()] = {code_.kernels[n], addresses_.size(), mode_for(call)};
      for (std::size_t operand = 0; operand < call.inputs.size() + call.outputs.size(); ++operand)
        add_address(call.operand(operand), 0);
    }
    for (std::size_t n = 0; n < plan.calls.size(); ++n) {
      const Call& call = plan.calls[n];
      add_products(call, steps_[n]);
      const bool begins = n == 0 || !runs_together(plan.calls[n - 1], call);
      if (begins) runs_.emplace_back();
      Run& run = runs_.back();
      if (begins || call.part != plan.calls[n - 1].part) run.parts.push_back(run.grains.size());
      if (begins || call.grain != plan.calls[n - 1].grain) run.grains.push_back(n);
      if (n + 1 < plan.calls.size() && runs_together(call, plan.calls[n + 1])) continue;
      run.parts.push_back(run.grains.size());
      run.grains.push_back(n + 1);
    }
  }

  void run(Backend& backend, std::span<const Tensor> buffers) override {
    update_addresses(buffers);
    code_.reread_variables();
    const PoisonedBlock block(buffers[0]);
    for (const Run& run : runs_) {
      const std::vector<std::size_t>& edges = run.grains;
      const auto calls = std::span(plan_.calls).subspan(edges[0], edges.back() - edges[0]);
      block.with_open(calls, [&] {
        std::size_t step = edges[0];
        edges.size() == 2 ? run_steps(backend, step, edges[1], buffers)
                          : run_section(backend.threads(), run, buffers);
      });
    }
  }

 private:
  struct Step {
    MachineCode::Kernel kernel = nullptr;
    std::size_t first_address = 0;
    Denormals denormals = Denormals::flush;
    Range products{};
  };
  /// A section, or the steps between two. Each list ends with where its last entry ends.
  struct Run {
    std::vector<std::size_t> grains;  // the first step of each
    std::vector<std::size_t> parts;   // the first grain of each
  };
  struct Use {
    std::size_t place;  // among the addresses
    std::int64_t offset;
  };
  struct MovingUse {
    std::size_t place;
    const Access* access;  // whose offset is a variable
    std::int64_t further;
  };

  void add_address(const Access& access, std::int64_t further) {
    if (access.has_data() && access.variable != nullptr) {
      moving_uses_.push_back({addresses_.size(), &access, further});
    } else if (access.has_data()) {
      uses_[access.buffer].push_back({addresses_.size(), access.offset + further});
    }
    addresses_.push_back(nullptr);
  }

  void add_products(const Call& call, Step& step) {
    const std::int64_t count = plain_products_in(call);
    if (count == 0) return;
    step.first_address = addresses_.size();
    step.products = {std::ssize(products_), std::ssize(products_) + count};
    products_.insert(products_.end(), count, product_of(call));
    for (std::int64_t item = 0; item < count; ++item) {
      for (std::size_t n = 0; n < 3; ++n)
        add_address(call.operand(n), item * call.operand(n).strides()[0] * size_of(DType::f32));
    }
  }

  void update_addresses(std::span<const Tensor> buffers) {
    for (std::size_t n = 0; n < buffers.size(); ++n) {
      auto* start = static_cast<std::byte*>(buffers[n].address());
      if (std::exchange(starts_[n], start) == start) continue;
      for (const Use& use : uses_[n]) addresses_[use.place] = start + use.offset;
    }
    for (const auto& [place, access, further] : moving_uses_)
      addresses_[place] = starts_[access->buffer] + access->offset_now() + further;
  }

  /// If a step throws, `step` is left at it.
  void run_steps(Backend& backend, std::size_t& step, std::size_t end,
                 std::span<const Tensor> buffers) {
    thread_local KernelMemory scratch;
    DenormalScope mode(Denormals::flush);
    for (void* const slots = scratch.hold<std::byte>(code_.scratch_bytes); step < end; ++step) {
      const auto [kernel, first_address, denormals, products] = steps_[step];
      const Call& call = plan_.calls[step];
      mode.set(denormals);
      if (products.size() > 0) {
        void* const* address = &addresses_[first_address];
        for (Product<float>& product :
             std::span(products_).subspan(products.begin, products.size())) {
          // A store that is not needed would stall the kernel's first look at the product.
          const auto point = [&]<class T>(T*& data) {
            if (void* const now = *address++; data != now) data = static_cast<T*>(now);
          };
          point(product.a.data);
          point(product.b.data);
          point(product.c.data);
          multiply_alone(product);
        }
      } else if (kernel == nullptr || !kernel(&addresses_[first_address], slots, code_.constants)) {
        issue(backend, call, buffers);
      }
    }
  }

  /// Of several grains' faults, it throws the one that the uncut calls would have met first.
  void run_section(int threads, const Run& run, std::span<const Tensor> buffers) {
    std::mutex mutex;
    std::exception_ptr failure;
    std::pair<std::size_t, std::size_t> first_place;
    const int parts = static_cast<int>(run.parts.size()) - 1;
    const int team = std::min(threads, parts);
    for_each_piece(team, static_cast<int>(divide_up(parts, team)), [&](int part) {
      if (part >= parts) return;
      thread_local CpuBackend alone(Device(), 1);
      for (std::size_t grain = run.parts[part]; grain < run.parts[part + 1]; ++grain) {
        std::size_t step = run.grains[grain];
        try {
          run_steps(alone, step, run.grains[grain + 1], buffers);
        } catch (const Error&) {
          const std::lock_guard guard(mutex);
          const std::pair place(step - run.grains[grain], grain);
          if (failure && first_place < place) continue;
          failure = std::current_exception();
          first_place = place;
        }
      }
    });
    if (failure) std::rethrow_exception(failure);
  }

  const Plan& plan_;
  MachineCode code_;
  std::vector<Step> steps_;  // one for each call
  std::vector<Run> runs_;
  std::vector<void*> addresses_;
  std::vector<std::vector<Use>> uses_{plan_.buffers.size()};
  std::vector<MovingUse> moving_uses_;
  std::vector<Product<float>> products_;
  std::vector<std::byte*> starts_{plan_.buffers.size()};  // of the buffers, in the last run
};

}  // namespace

std::unique_ptr<Routine> CpuBackend::prepare(const Plan& plan) {
  return std::make_unique<HostRoutine>(plan, calls_to_compile(plan));
}

}  // namespace spool::detail::cpu
