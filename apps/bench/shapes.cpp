// Times one product, convolution or attention. Its name is its kind, its sizes and its form, as in
// product-m8-k512-n2048-dx. docs/benchmarks.md has the letters, and peers/run_shapes.py does the
// same in PyTorch.

#include <spool/spool.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "bench/bench.h"
#include "bench/timing.h"

namespace bench {
namespace {

using namespace spool;

class ShapeName {
 public:
  explicit ShapeName(std::string_view name) : name_(name) {
    std::string_view rest = name.substr(name.find('-') + 1);
    for (std::size_t end; (end = rest.find('-')) != rest.npos; rest.remove_prefix(end + 1)) {
      std::int64_t size = -1;
      if (end < 2 || std::from_chars(&rest[1], &rest[end], size).ptr != &rest[end] || size < 0)
        fail("'{}' in {} is not a letter and a size", rest.substr(0, end), name);
      sizes_[rest[0]] = size;
    }
    form_ = rest;
  }

  /// Takes the size of `letter` out of the name.
  std::int64_t size(char letter, std::optional<std::int64_t> usual = {}) {
    if (const auto given = sizes_.extract(letter)) usual = given.mapped();
    if (!usual) fail("{} lacks the size {}", name_, letter);
    if (*usual == 0 && letter != 'p' && !(letter == 'c' && name_.starts_with("attention")))
      fail("the size {} in {} must be at least 1", letter, name_);
    return *usual;
  }

  /// Comes last, and throws if a size was not asked for.
  std::string_view form(std::initializer_list<std::string_view> known) const {
    if (!sizes_.empty()) fail("{} has the unknown size {}", name_, sizes_.begin()->first);
    if (std::ranges::find(known, form_) == known.end()) fail("{} has an unknown form", name_);
    return form_;
  }

 private:
  std::string_view name_;
  std::string_view form_;
  std::map<char, std::int64_t> sizes_;
};

/// Numbers in (-1, 1) that run_shapes.py makes too, and that the half types hold exactly.
Tensor patterned(const Shape& shape, int salt, DType dtype = DType::f32) {
  constexpr int period = 8191;
  std::vector<float> values(period);
  for (int n = 0; n < period; ++n)
    values[n] = static_cast<float>(n * (n + 1000 * salt) % period * 31 % 255 - 127) / 128;
  const Tensor all = repeat(cast(from_values(values), dtype), {shape.count() / period + 1});
  return reshape(slice(all, {.end = shape.count()}), shape);
}

Tensor channels_last(std::int64_t n, std::int64_t c, std::int64_t h, std::int64_t w, int salt) {
  return permute(patterned({n, h, w, c}, salt), {0, 3, 1, 2});
}

struct Outcome {
  double seconds = 0;
  std::vector<Tensor> results;
};

struct Trial {
  double multiplications;
  std::function<Outcome()> run;
};

Trial timed_whole(double multiplications, const std::function<Tensor()>& work) {
  return {multiplications, [work] {
            Tensor result;
            const double seconds = seconds_of([&] { result = work(); });
            return Outcome{seconds, {result}};
          }};
}

Trial product_trial(ShapeName name) {
  const std::int64_t m = name.size('m'), k = name.size('k'), n = name.size('n');
  const std::string_view form = name.form({"y", "dx", "dw", "bf16", "f16"});
  const DType dtype = form == "bf16" ? DType::bf16 : form == "f16" ? DType::f16 : DType::f32;
  const auto x = [&] { return patterned({m, k}, 1, dtype); };
  const auto weight = [&] { return patterned({n, k}, 2, dtype); };
  const auto dy = [&] { return patterned({m, n}, 3); };
  const auto [a, b] = form == "dx"   ? std::pair(dy(), weight())
                      : form == "dw" ? std::pair(transpose(dy()), x())
                                     : std::pair(x(), transpose(weight()));
  return timed_whole(static_cast<double>(m * k * n), [a = a, b = b] { return matmul(a, b); });
}

Trial convolution_trial(ShapeName name) {
  const std::int64_t n = name.size('n'), c = name.size('c'), h = name.size('h'), w = name.size('w');
  const std::int64_t o = name.size('o'), k = name.size('k'), groups = name.size('g', 1);
  const std::int64_t stride = name.size('s', 1), dilation = name.size('d', 1);
  const std::int64_t padding = name.size('p', dilation * (k - 1) / 2);
  const std::string_view form = name.form({"y", "dx", "dw"});
  const Size2d kernel = {h == 1 ? 1 : k, k};
  const Conv2dOptions options = {stride, {h == 1 ? 0 : padding, padding}, dilation, groups};
  const ConvolutionOptions geometry = {{kernel, stride, options.padding, dilation}, groups};

  const Tensor x = channels_last(n, c, h, w, 1);
  const Tensor weight = patterned({o, c / groups, kernel.height, kernel.width}, 2);
  const Tensor y = conv2d(x, weight, {}, options);  // which also refuses sizes that do not fit
  const Tensor dy = channels_last(n, o, y.size(2), y.size(3), 3);
  return timed_whole(static_cast<double>(n * y.size(2) * y.size(3) * weight.count()), [=] {
    if (form == "y") return conv2d(x, weight, {}, options);
    Backend& backend = Runtime::current().backend();
    Tensor gradient = backend.empty_like(form == "dx" ? x : weight);
    form == "dx" ? backend.convolve_input_grad(dy, weight, geometry, gradient)
                 : backend.convolve_weight_grad(dy, x, geometry, gradient);
    return gradient;
  });
}

Trial attention_trial(ShapeName name) {
  const std::int64_t b = name.size('b'), h = name.size('h'), l = name.size('l'), s = name.size('s');
  const std::int64_t d = name.size('d');
  const AttentionOptions options = {.causal = name.size('c', 0) != 0};
  const bool is_forward = name.form({"y", "grad"}) == "y";
  // As in a transformer, the heads of one token lie side by side.
  const auto heads = [&](std::int64_t tokens, int salt) {
    return transpose(patterned({b, tokens, h, d}, salt), 1, 2);
  };
  const std::array inputs = {heads(l, 1), heads(s, 2), heads(s, 4)};
  const double each_product = static_cast<double>(b * h * l * s * d) / (options.causal ? 2 : 1);
  if (is_forward) {
    return timed_whole(2 * each_product,
                       [=] { return attention(inputs[0], inputs[1], inputs[2], options); });
  }
  return {5 * each_product, [=, dy = heads(l, 3)] {
            auto [query, key, value] = inputs;
            Tape tape;
            for (Tensor* input : {&query, &key, &value}) tape.watch(*input);
            const std::vector y = {attention(query, key, value, options)};
            const double seconds = seconds_of([&] { tape.backward(y, {dy}); });
            return Outcome{seconds, {tape.grad(query), tape.grad(key), tape.grad(value)}};
          }};
}

}  // namespace

bool is_shape_name(std::string_view name) {
  return name.starts_with("product-") || name.starts_with("conv-") ||
         name.starts_with("attention-");
}

void run_shape(const std::string& name, const Options& options) {
  const Trial trial = name.starts_with("product") ? product_trial(ShapeName(name))
                      : name.starts_with("conv")  ? convolution_trial(ShapeName(name))
                                                  : attention_trial(ShapeName(name));
  // Two results that agree in the probe, a sum with mixed factors, agree in their elements.
  double squares = 0;
  double probe = 0;
  int salt = 5;
  for (const Tensor& result : trial.run().results) {
    const Tensor wide = cast(result, DType::f32);
    squares += sum(wide * wide).item();
    probe += sum(wide * patterned(wide.shape(), salt++)).item();
  }
  std::vector<double> times;
  repeat_for(options.seconds, [&] { times.push_back(trial.run().seconds); });
  fmt::print(
      R"({{"peer": "spool", "workload": "{}", "ms": {:.5g}, "gflops": {:.1f}, "norm": {:.9g}, "probe": {:.9g}}})"
      "\n",
      name, 1e3 * median(times), 2e-9 * trial.multiplications / median(times), std::sqrt(squares),
      probe);
  std::fflush(stdout);
}

}  // namespace bench
