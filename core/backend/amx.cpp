#include "spool/core/backend/amx.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "spool/core/switches.h"

namespace spool::detail {
namespace {

/// Linux lets a process use AMX only once it has asked, since its signals then need larger stacks.
bool ask_for_amx() {
  if (is_switched_off("SPOOL_AMX")) return false;
#ifdef __x86_64__
  constexpr unsigned has_bf16 = 1U << 22;
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int tile_data = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & has_bf16) != 0 &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

}  // namespace

bool has_amx() {
  static const bool is_allowed = ask_for_amx();
  return is_allowed;
}

bool suits_amx(std::int64_t rows, std::int64_t terms, std::int64_t columns) {
  // AMX is three times as fast as vectors on an idle core, and half that while the core's other
  // thread is busy. So it gets only products that repay splitting their factors by a wide margin.
  if (rows < 64 || terms < 64 || columns < 96 || rows * terms * columns < (4 << 20)) return false;
  // It works on whole blocks of 32, and the zeros that fill those up take as long as numbers.
  const auto filled = [](std::int64_t size) {
    return static_cast<double>(size) / static_cast<double>(size + (-size & 31));
  };
  return filled(rows) * filled(terms) * filled(columns) >= 0.75 && has_amx();
}

}  // namespace spool::detail
