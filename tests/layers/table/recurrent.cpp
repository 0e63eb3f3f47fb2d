#include <cmath>

#include "layers/table/rows.h"

namespace table {

Rows recurrent_rows() {
  return {
      {"gru_cell",
       {{{N, 12}}, {{N, 12}}, {{N, 4}}},
       [](In in) {
         return Arrays{tabulate(in[2].shape, [&](const Index& i) {
           const auto gate = [&](int side, int n) {
             return in[side].at({i[0], 4 * std::int64_t{n} + i[1]});
           };
           const double z = ref::logistic(gate(0, 1) + gate(1, 1));
           return (1 - z) *
                      std::tanh(gate(0, 2) + ref::logistic(gate(0, 0) + gate(1, 0)) * gate(1, 2)) +
                  z * in[2].at(i);
         })};
       },
       {{"hidden_gates must be [6]", {{{6}}, {{8}}, {{2}}}}}},
      {"lstm_cell",
       {{{B, 36}}, {{B, 9}}},
       [](In in) { return ref::lstm_cell(in[0], in[1]); },
       {{"gates must be [2, 12]", {{{2, 8}}, {{2, 3}}}}}},
      up_to(large, {"circular_shift",
                    {{{B, N, 19}}, {{B, 1, 3}}},
                    [](In in) { return Arrays{ref::circular_shift(in[0], in[1])}; },
                    {{"odd", {{{8}}, {{4}}}}, {"at most", {{{3}}, {{5}}}}}}),
      up_to(large, {"circular_shift",
                    {{{B, 5}}, {{B, 5}}},
                    [](In in) { return Arrays{ref::circular_shift(in[0], in[1])}; }}),
      // Small N goes by pairs of channels, and large N by spectra.
  };
}

}  // namespace table
