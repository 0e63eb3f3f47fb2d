// Work that must not get slower with its values, or faster than its size. Each line compares a time
// with that of the ordinary or the small case.

#include <spool/spool.h>

#include "bench/bench.h"
#include "bench/timing.h"

namespace bench {
namespace {

using namespace spool;

void print_ratio(std::string_view subject, double seconds, double base_seconds) {
  fmt::print(R"({{"subject": "{}", "ms": {:.5g}, "base_ms": {:.5g}, "ratio": {:.4g}}})"
             "\n",
             subject, 1e3 * seconds, 1e3 * base_seconds, seconds / base_seconds);
  std::fflush(stdout);
}

/// The two take turns, so that a busy machine slows both alike.
template <class Work, class Base>
void compare_times(std::string_view subject, const Options& options, const Work& work,
                   const Base& base) {
  std::vector<double> times;
  std::vector<double> base_times;
  repeat_for(options.seconds, [&] {
    times.push_back(seconds_of(work));
    base_times.push_back(seconds_of(base));
  });
  print_ratio(subject, median(times), median(base_times));
}

using TensorFunction = std::function<Tensor(const Tensor&)>;

/// Runs `function` forward and backward, with `x` as the gradient of its result too.
void run_both_ways(const TensorFunction& function, Tensor x) {
  Tape tape;
  const Tensor gradient = x;
  tape.watch(x);
  tape.backward({function(x)}, {gradient});
}

/// The sum of `read(row number)` for each row, in one backward pass.
void read_each_row(std::int64_t row_count, const std::function<Tensor(std::int64_t)>& read) {
  Tape tape;
  Tensor total = read(0);
  for (std::int64_t n = 1; n < row_count; ++n) total = total + read(n);
  tape.backward(sum(total));
}

}  // namespace

void run_long_training(Execution execution) {
  const Linear first(64, 256);
  const Linear second(256, 256);
  const Linear last(256, 10);
  Adam adam({first.weight, first.bias, second.weight, second.bias, last.weight, last.bias},
            {.lr = 3e-3});
  const auto eager = [&](const Tensor& x) {
    Tape tape;
    const Tensor label = argmax(slice(x, {.axis = 1, .end = 10}), {.axis = 1});
    tape.backward(cross_entropy(last(relu(second(relu(first(x))))), label));
    adam.step();
  };
  auto replayed = replay(eager);
  const bool is_replayed = execution == Execution::replayed;
  std::array<double, 4> medians{};
  for (double& seconds : medians) {
    std::vector<double> times(500);
    for (double& time : times) {
      const Tensor x = uniform({32, 64});
      time = seconds_of([&] { is_replayed ? replayed(x) : eager(x); });
    }
    seconds = median(times);
  }
  print_ratio(is_replayed ? "spool-replay" : "spool", medians.back(), medians.front());
}

void run_denormals(const Options& options) {
  const Tensor wide = uniform({4, 16, 32, 32}, 1, 2, {DType::f64});
  const Tensor ordinary = cast(wide, DType::f32);
  const Tensor denormal = cast(wide * 1e-40, DType::f32);
  const Tensor matrix = uniform({32, 32}, 1, 2);
  const Tensor row = uniform({32}, 1, 2);
  const Tensor kernel = uniform({16, 16, 3, 3});
  const std::vector<std::pair<std::string_view, TensorFunction>> layers = {
      {"mul", [&](const Tensor& x) { return x * ordinary; }},
      {"div", [&](const Tensor& x) { return x / ordinary; }},
      {"pow", [](const Tensor& x) { return pow(x, 2); }},
      {"sqrt", [](const Tensor& x) { return sqrt(x); }},
      {"log", [](const Tensor& x) { return log(x); }},
      {"tanh", [](const Tensor& x) { return tanh(x); }},
      {"softmax", [](const Tensor& x) { return softmax(x); }},
      {"layer_norm", [&](const Tensor& x) { return layer_norm(x, row); }},
      {"matmul", [&](const Tensor& x) { return matmul(x, matrix); }},
      {"conv2d", [&](const Tensor& x) { return conv2d(x, kernel, {}, {.padding = 1}); }},
      {"attention", [&](const Tensor& x) { return attention(x, ordinary, x); }},
      {"circular_convolution", [&](const Tensor& x) { return circular_convolution(x, row); }}};
  for (const auto& layer : layers) {
    compare_times(
        layer.first, options, [&] { run_both_ways(layer.second, denormal); },
        [&] { run_both_ways(layer.second, ordinary); });
  }
}

void run_row_loops(const Options& options) {
  const auto compare_lengths = [&](std::string_view name, const auto& loop) {
    compare_times(name, options, [&] { loop(8000); }, [&] { loop(800); });
  };
  compare_lengths("slice_scatter", [](std::int64_t row_count) {
    const Parameter weight(ones({64}));
    Tape tape;
    Tensor y = zeros({row_count, 64});
    for (std::int64_t n = 0; n < row_count; ++n)
      y = slice_scatter(std::move(y), weight * 2, {.start = n, .end = n + 1});
    tape.backward(sum(y * y));
  });
  compare_lengths("select", [](std::int64_t row_count) {
    const Parameter table(ones({row_count, 64}));
    read_each_row(row_count, [&](std::int64_t n) { return select(table, 0, n); });
  });
  compare_lengths("embedding", [](std::int64_t row_count) {
    const Parameter table(ones({row_count, 64}, {DType::bf16}));
    read_each_row(row_count,
                  [&](std::int64_t n) { return embedding(full({1}, n, {DType::i64}), table); });
  });
  compare_lengths("gather", [](std::int64_t row_count) {
    const Parameter table(ones({row_count, 64}));
    read_each_row(row_count,
                  [&](std::int64_t n) { return gather(table, 0, full({1, 64}, n, {DType::i64})); });
  });
}

}  // namespace bench
