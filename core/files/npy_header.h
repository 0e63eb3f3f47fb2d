#pragma once

// The Python dictionary at the head of a .npy file.

#include <string_view>

#include "spool/core/files/reading.h"

namespace spool::detail {

struct NpyHeader : StoredType {
  bool is_fortran_order = false;
  Shape shape;
};

NpyHeader parse_npy_header(std::string_view text);

}  // namespace spool::detail
