#pragma once

#include <unordered_map>

#include "spool/backends/cuda/formula/formula_kernel.h"
#include "spool/backends/cuda/formula/geometry.h"
#include "spool/backends/cuda/formula/print.h"
#include "spool/core/plan/plan.h"

namespace spool::detail::cuda {

/// The kernels of one plan. They are all written down first, and then compiled side by side.
class PlanKernels {
 public:
  PlanKernels(const Stream& stream, int architecture)
      : stream_(stream), architecture_(architecture) {}

  int architecture() const { return architecture_; }
  /// Where this source's kernel will be after `compile`.
  const cudaKernel_t* add(std::string source, std::string name);
  void compile();

 private:
  struct Kernel {
    std::string name;
    cudaKernel_t handle = nullptr;
  };

  const Stream& stream_;
  int architecture_;
  std::unordered_map<std::string, Kernel> by_source_;
};

/// Formulas of a plan that do not depend on each other, in as few launches as hold their operands.
/// Each gets the traversal that it would have by itself, and so gives the same bits.
class JointFormulas {
 public:
  /// At most one of the calls may fail, and all or none are updates.
  JointFormulas(std::span<const Call* const> calls, std::span<const Tensor> buffers,
                std::int64_t resident_blocks, Faults& faults, PlanKernels& kernels);

  /// Whether `launch` takes memory from the backend.
  bool takes_temporaries() const;
  void launch(Backend& backend, const Stream& stream) const;

 private:
  struct Member {
    const FormulaKernel* kernel;
    std::string_view layer;
    std::vector<Tensor> operands;
    std::vector<Slot> slots;
    std::string traversal;
    unsigned threads;
    std::int64_t blocks;
    int layers;
    Shape partials;

    std::span<const Outline::Launch> launches() const { return kernel->outline.launches(layers); }
  };
  struct JointLaunch {
    std::size_t round;  // it has this one of each member's launches
    std::vector<std::size_t> members;
    std::vector<Series> series;
    std::int64_t blocks = 0;
    int slots = 0;
    const cudaKernel_t* kernel = nullptr;
  };

  void add_member(const Call& call, std::span<const Tensor> buffers, const Crowd& crowd,
                  Faults& faults, int architecture);
  void add_launch_of(std::size_t n, std::size_t round);

  Reporter reporter_;
  std::vector<Member> members_;
  std::vector<JointLaunch> launches_;
};

}  // namespace spool::detail::cuda
