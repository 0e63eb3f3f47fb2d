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
      {"max_pool2d kernel_size=2 stride=1 dilation=2,1",
       {{{B, N, 4, 3}}},
       [](In in) {
         return Arrays{tabulate({in[0].size(0), in[0].size(1), 2, 2}, [&](const Index& i) {
           const auto tap = [&](int down, int across) {
             return in[0].at({i[0], i[1], i[2] + down, i[3] + across});
           };
           return ref::largest({tap(0, 0), tap(0, 1), tap(2, 0), tap(2, 1)});
         })};
       }},
      up_to(large,
            {"conv_transpose2d stride=2,1 padding=1,0 output_padding=1,0 groups=2",
             {{{B, 4, 2, N}}, {{4, 3, 3, 2}}, {{6}}},
             [](In in) {
               const Array& x = in[0];
               return Arrays{tabulate({x.size(0), 6, 4, x.size(3) + 1}, [&](const Index& i) {
                 return in[2].values[i[1]] + sum_over(12, [&](std::int64_t n) {
                          const Index tap = {i[1] / 3 * 2 + n / 6, i[1] % 3, n / 2 % 3, n % 2};
                          const std::int64_t down = i[2] + 1 - tap[2];
                          const std::int64_t across = i[3] - tap[3];
                          const bool lands =
                              (down == 0 || down == 2) && across >= 0 && across < x.size(3);
                          return lands ? x.at({i[0], tap[0], down / 2, across}) * in[1].at(tap) : 0;
                        });
               })};
             },
             {{"does not fit the channels", {{{1, 3, 4, 4}}, {{2, 2, 3, 3}}, none}},
              {"less than the stride", {{{1, 1, 2, 2}}, {{1, 1, 3, 3}}, none}, "output_padding=1"},
              {"leave no pixels", {{{1, 1, 2, 2}}, {{1, 1, 1, 1}}, none}, "padding=1"}}}),
      {"avg_pool2d kernel_size=3 stride=2 padding=1",
       {{{B, N, 5, 4}}},
       [](In in) {
         return Arrays{ref::pool2d(in[0], {3, 3}, {{2, 2}, {1, 1}},
                                   [](Elements pixels) { return ref::total(pixels) / 9; })};
       }},
  };
}

}  // namespace table
