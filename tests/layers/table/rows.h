#pragma once

// The table has a file for each family of layers. These are the words that they share.

#include "layers/references.h"
#include "layers/table.h"

namespace table {

namespace ref = reference;
using enum Draw;
using enum Extremes;
using In = const Arrays&;
using Elements = const std::vector<double>&;
using Rows = std::vector<Row>;

inline const Input none = {{}, absent};

inline Row and_integers(Row row) {
  row.takes_integers = true;
  return row;
}

inline Row up_to(Extremes extremes, Row row) {
  row.extremes = extremes;
  return row;
}

inline Rows up_to(Extremes extremes, Rows rows) {
  for (Row& row : rows) row.extremes = extremes;
  return rows;
}

Rows elementwise_rows();
Rows reduction_rows();
Rows normalization_rows();
Rows loss_rows();
Rows linear_rows();
Rows linear_algebra_rows();
Rows image_rows();
Rows sketch_rows();
Rows recurrent_rows();
Rows shape_rows();
Rows indexing_rows();
Rows signal_rows();

}  // namespace table
