#include "layers/table.h"

#include "layers/table/rows.h"

const std::vector<Row>& layer_table() {
  static const std::vector<Row> all = [] {
    using namespace table;
    Rows rows;
    for (const Rows& family :
         {elementwise_rows(), reduction_rows(), normalization_rows(), loss_rows(), linear_rows(),
          linear_algebra_rows(), image_rows(), sketch_rows(), recurrent_rows(), shape_rows(),
          indexing_rows(), signal_rows()})
      rows.insert(rows.end(), family.begin(), family.end());
    return rows;
  }();
  return all;
}
