#pragma once

#include <vector>

#include "spool/backends/cpu/formula/kernels.h"
#include "spool/backends/cpu/formula/memo.h"

namespace spool::detail::cpu {

/// One thread's frame and buffers, kept from call to call.
struct alignas(64) Scratch {
  struct alignas(64) CacheLine {
    std::array<std::byte, 64> bytes;
  };

  /// Whether a frame from earlier still points into this memory, which moves only to grow.
  bool holds(const Frame& earlier) const {
    return static_cast<const void*>(earlier.buffers[0]) == memory.data() &&
           earlier.registers == registers.data();
  }

  Frame frame{};
  std::array<std::int64_t, max_cursors> group_offsets{};
  std::vector<Register> registers;
  std::vector<CacheLine> memory;
  std::byte* partial_results = nullptr;
};

/// Runs formulas: finds or compiles the recipe for a call, and shares its tiles among threads.
class Evaluator {
 public:
  void run(const FormulaCall& call, int threads);
  /// How often `run` has been called.
  std::int64_t runs() const { return runs_; }

 private:
  void run_afresh(const FormulaCall& call, int threads);
  void run_term_by_term(const FormulaCall& call, int threads);

  const KernelSet& singles_ = kernel_set(DType::f32);
  const KernelSet& doubles_ = kernel_set(DType::f64);
  std::vector<Scratch> scratch_;
  Memos memos_;
  std::int64_t runs_ = 0;
};

}  // namespace spool::detail::cpu
