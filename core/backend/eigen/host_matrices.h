#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "spool/core/backend/matrix_method.h"

namespace spool::detail {

/// One matrix in the host's memory, column after column. A vector is a single column.
struct HostMatrix {
  double* values;
  std::int64_t rows;
  std::int64_t columns;
};

/// Fills the outputs and returns nothing, or returns what is wrong, such as "is singular".
std::string_view apply_on_host(MatrixMethod method, std::span<const HostMatrix> inputs,
                               std::span<const HostMatrix> outputs);

}  // namespace spool::detail
