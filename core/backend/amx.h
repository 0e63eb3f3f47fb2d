#pragma once

#include <cstdint>

namespace spool::detail {

/// Whether the host has AMX, the matrix unit of Intel's processors, and SPOOL_AMX is not off.
bool has_amx();

/// Whether the host should multiply [rows, terms] by [terms, columns] in f32 on AMX.
bool suits_amx(std::int64_t rows, std::int64_t terms, std::int64_t columns);

}  // namespace spool::detail
