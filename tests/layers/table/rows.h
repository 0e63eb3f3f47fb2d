#pragma once

// The table has a file for each family of layers. These are the words that they share.

#include "layers/references.h"
#include "layers/table.h"

namespace table {

namespace ref = reference;
using enum Draw;
using In = const Arrays&;
using Elements = const std::vector<double>&;
using Rows = std::vector<Row>;

inline const Input none = {{}, absent};

inline Row and_integers(Row row) {
  row.takes_integers = true;
  return row;
}

Rows elementwise_rows();
Rows reduction_rows();
Rows normalization_rows();
Rows loss_rows();
Rows linear_rows();
Rows image_rows();
Rows sketch_rows();
Rows recurrent_rows();
Rows shape_rows();
Rows indexing_rows();

}  // namespace table
