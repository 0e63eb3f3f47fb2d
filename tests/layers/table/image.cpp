#include "layers/table/rows.h"

namespace table {

Rows image_rows() {
  const auto convolution = [](const ref::Sliding& sliding) {
    return [=](In in) { return Arrays{ref::conv2d(in[0], in[1], in[2], sliding)}; };
  };
  return {
      {"adaptive_avg_pool2d output_size=2,3",
       {{{B, 2, 5, N}}},
       [](In in) { return Arrays{ref::adaptive_mean(ref::adaptive_mean(in[0], 2, 2), 3, 3)}; },
       {{"are empty", {{{1, 1, 0, 2}}}, "output_size=1"}}},
      up_to(large, {"conv2d padding=1",
                    {{{B, 2, 4, 3}}, {{N, 2, 3, 3}}, {{N}}},
                    convolution({.padding = {1, 1}}),
                    {{"does not fit the channels", {{{1, 3, 4, 4}}, {{2, 2, 3, 3}}, none}},
                     {"a kernel of 3 x 3", {{{1, 1, 2, 4}}, {{1, 1, 3, 3}}, none}},
                     {"stride must be", {{{1, 1, 4, 4}}, {{1, 1, 3, 3}}, none}, "stride=0"}}}),
      up_to(large, {"conv2d stride=2,1 padding=0,3 dilation=(1,2) groups=2",
                    {{{B, 4, 6, N}}, {{6, 2, 3, 2}}, none},
                    convolution({{2, 1}, {0, 3}, {1, 2}})}),
      {"max_pool2d kernel_size=2",
       {{{B, N, 5, 4}}},
       [](In in) { return Arrays{ref::pool2d(in[0], {2, 2}, {{2, 2}}, ref::largest)}; },
       {{"half of kernel_size", {{{1, 1, 4, 4}}}, "kernel_size=2 padding=2"},
        {"[N, C, H, W]", {{{4, 4}}}, "kernel_size=2"}}},
      {"max_pool2d kernel_size=3,2 stride=1 padding=1",
       {{{B, 5, 3, N}}},
       [](In in) { return Arrays{ref::pool2d(in[0], {3, 2}, {{1, 1}, {1, 1}}, ref::largest)}; }},
      {"avg_pool2d kernel_size=3 stride=2 padding=1",
       {{{B, N, 5, 4}}},
       [](In in) {
         return Arrays{ref::pool2d(in[0], {3, 3}, {{2, 2}, {1, 1}},
                                   [](Elements pixels) { return ref::total(pixels) / 9; })};
       }},
  };
}

}  // namespace table
