#pragma once

#include <cstdint>

namespace spool::detail {

/// Whether the host multiplies [rows, terms] by [terms, columns] in f32 on AMX, the matrix unit of
/// Intel's processors. It does if that is much faster than vectors, unless SPOOL_AMX is off.
bool suits_amx(std::int64_t rows, std::int64_t terms, std::int64_t columns);

}  // namespace spool::detail
