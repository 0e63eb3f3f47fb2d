// Takes the place of machine_code/ in a build without Xbyak.

#include "spool/backends/cpu/replay/machine_code.h"

namespace spool::detail::cpu {

const bool MachineCode::is_in_this_build = false;

struct MachineCode::Memory {};

MachineCode::MachineCode(std::span<const Call* const> calls, Stores /*stores*/)
    : kernels(calls.size()) {}
MachineCode::~MachineCode() = default;
void MachineCode::reread_variables() {}

}  // namespace spool::detail::cpu
