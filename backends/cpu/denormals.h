#pragma once

// Denormals are the numbers between 0 and the least normal one, which is 1.2e-38 in f32. Processors
// take up to a hundred times longer to compute with them, and training makes many: an optimizer's
// moments decay toward 0 wherever a gradient stops. So kernels that compute flush them to zero.

#include <cmath>
#include <cstdint>

#include "spool/core/formula/program.h"

namespace spool::detail::cpu {

enum class Denormals : std::uint8_t {
  keep,
  flush_results,  ///< operands keep their value, at its price in time; on AArch64 this is `keep`
  flush,          ///< operands count as zero too
};

/// Sets how this thread treats denormals, and puts its mode back at the end. Workers adopt the mode
/// of the thread that they work for.
class DenormalScope {
 public:
  explicit DenormalScope(Denormals wanted) : before_(read_mode()), now_(before_) { set(wanted); }
  ~DenormalScope() { change_to(before_); }
  DenormalScope(const DenormalScope&) = delete;
  DenormalScope& operator=(const DenormalScope&) = delete;

  void set(Denormals wanted) {
    change_to((before_ & ~bits_of(Denormals::flush)) | bits_of(wanted));
  }

 private:
  // The "memory" clobbers keep a kernel's loads and stores on their side of a change.
#if defined(__x86_64__)
  using Mode = std::uint32_t;  // the register MXCSR
  static constexpr Mode bits_of(Denormals denormals) {
    constexpr Mode flush_to_zero = 1U << 15;
    constexpr Mode denormals_are_zero = 1U << 6;
    if (denormals == Denormals::keep) return 0;
    return denormals == Denormals::flush ? flush_to_zero | denormals_are_zero : flush_to_zero;
  }
  static Mode read_mode() {
    Mode mode = 0;
    asm volatile("stmxcsr %0" : "=m"(mode));
    return mode;
  }
  static void write_mode(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
  using Mode = std::uint64_t;  // the register FPCR, whose one bit FZ flushes operands and results
  static constexpr Mode bits_of(Denormals denormals) {
    return denormals == Denormals::flush ? Mode{1} << 24 : 0;
  }
  static Mode read_mode() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write_mode(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = unsigned;  // other processors keep their denormals
  static constexpr Mode bits_of(Denormals /*denormals*/) { return 0; }
  static Mode read_mode() { return 0; }
  static void write_mode(Mode /*mode*/) {}
#endif

  void change_to(Mode mode) {
    if (mode != now_) write_mode(mode);
    now_ = mode;
  }

  Mode before_;
  Mode now_;
};

/// `std::pow`, in the mode of the scope that calls this. Clang takes that function to depend on
/// nothing but its arguments, and would move a plain call out of the scope.
template <class T>
T pow_in_this_mode(T x, T y) {
  const volatile T base = x;
  const volatile T power = std::pow(base, y);
  return power;
}

/// The mode in which to interpret a formula. One that only copies, converts, compares and selects
/// keeps its denormals.
Denormals denormals_for(const ir::Program& program);

/// The same for a formula's machine code, whose logarithm and square root cannot see a denormal
/// operand under `flush`.
Denormals denormals_for_machine_code(const ir::Program& program);

}  // namespace spool::detail::cpu
