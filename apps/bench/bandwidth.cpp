// Five memory-bound layers on [65536, 1024] in f32, as a share of a copy's bandwidth. Every byte of
// a direction's inputs and outputs counts once.

#include <spool/spool.h>

#include <cstring>
#include <thread>

#include "bench/bench.h"
#include "bench/timing.h"

namespace bench {
namespace {

using namespace spool;

constexpr std::int64_t rows = 65536;
constexpr std::int64_t columns = 1024;

struct Case {
  std::string_view layer;
  std::function<std::vector<Tensor>(const Tensor& x, const Tensor& other)> function;
  int forward_arrays;  // how many of the full size are read or written; 0 for a view
  int backward_arrays;
};

/// On the host, the C library's copy, in one piece for each thread.
void plain_copy(const Tensor& source, const Tensor& target) {
  if (!source.device().is_host()) return target.assign(source);
  const int threads = Runtime::current().threads();
  const std::int64_t bytes = source.count() * size_of(source.dtype());
  const auto copy_part = [&](int part) {
    const std::int64_t start = bytes * part / threads;
    std::memcpy(static_cast<char*>(target.address()) + start,
                static_cast<const char*>(source.address()) + start,
                bytes * (part + 1) / threads - start);
  };
  std::vector<std::thread> others;
  others.reserve(threads);
  for (int part = 1; part < threads; ++part) others.emplace_back(copy_part, part);
  copy_part(0);
  for (std::thread& other : others) other.join();
}

void measure(const Case& test, Tensor x, Tensor other, double seconds) {
  const Tensor copied = x.clone();
  std::vector<Tensor> gradients;
  for (const Tensor& output : test.function(x, other)) gradients.push_back(uniform(output.shape()));

  std::vector<double> copy;
  std::vector<double> forward;
  std::vector<double> backward;
  repeat_for(seconds, [&] {
    copy.push_back(seconds_of([&] { plain_copy(x, copied); }));
    Tape tape;
    tape.watch(x);
    tape.watch(other);
    std::vector<Tensor> outputs;
    forward.push_back(seconds_of([&] { outputs = test.function(x, other); }));
    backward.push_back(seconds_of([&] { tape.backward(outputs, gradients); }));
  });

  const auto rate = [](int arrays, const std::vector<double>& times) {
    return arrays * 4e-9 * rows * columns / median(times);
  };
  const auto report = [&](std::string_view direction, int arrays,
                          const std::vector<double>& times) {
    if (arrays == 0) return;
    fmt::print(
        R"({{"layer": "{}", "direction": "{}", "gb_per_s": {:.1f}, "copy_gb_per_s": {:.1f}, "share": {:.2f}}})"
        "\n",
        test.layer, direction, rate(arrays, times), rate(2, copy),
        rate(arrays, times) / rate(2, copy));
  };
  report("forward", test.forward_arrays, forward);
  report("backward", test.backward_arrays, backward);
  std::fflush(stdout);
}

}  // namespace

void run_bandwidth(const Options& options) {
  const Tensor x = uniform({rows, columns}, -0.5, 1);
  const Tensor other = uniform({rows, columns});
  const CompactBilinear tables(columns, columns, columns);
  using Outputs = std::vector<Tensor>;
  const std::array<Case, 5> cases = {{
      {"shift_relu",
       [](const Tensor& a, const Tensor&) {
         return Outputs{shift_relu(a, {.slope = 0.1, .range = 0.1})};
       },
       2, 3},
      {"slice_channel",
       [](const Tensor& a, const Tensor&) { return slice_channel(a, {.num_outputs = 4}); }, 0, 2},
      {"prod_sum", [](const Tensor& a, const Tensor& b) { return Outputs{prod_sum(a, b, 1)}; }, 2,
       4},
      {"count_sketch",
       [&](const Tensor& a, const Tensor&) {
         return Outputs{count_sketch(a, tables.h0, tables.s0, {.out_dim = columns})};
       },
       2, 2},
      {"sum_to_one_norm",
       [](const Tensor& a, const Tensor&) { return Outputs{sum_to_one_norm(a)}; }, 2, 3},
  }};
  for (const Case& test : cases) measure(test, x, other, options.seconds);
}

}  // namespace bench
