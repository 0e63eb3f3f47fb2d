#include "tool/check_cases.h"

namespace tool {
namespace {

using namespace spool;
using enum DType;
using Cases = std::vector<CheckCase>;

/// Chooses a number by the size of the check.
struct Sizes {
  CheckSize size;
  std::int64_t operator()(std::int64_t full, std::int64_t small) const {
    return size == CheckSize::full ? full : small;
  }
};

std::function<Tensors()> normals(const std::vector<Shape>& shapes) {
  return [=] {
    Tensors inputs;
    for (const Shape& shape : shapes) inputs.push_back(normal(shape));
    return inputs;
  };
}

/// Values, and indices below `bound`.
std::function<Tensors()> with_indices(const Shape& values, const Shape& indices,
                                      std::int64_t bound) {
  return [=] { return Tensors{normal(values), random_integers(indices, 0, bound)}; };
}

Cases formula_cases(Sizes n) {
  const auto softmax_of = [](const Tensors& x) { return softmax(x[0]); };
  return {
      {"elements",
       {f32, f64, f16, bf16},
       normals({{n(1000, 4), n(1024, 16)}, {n(1024, 16)}}),
       [](const Tensors& x) { return gelu(x[0] + x[1]); },
       true},
      {"transposed elements",
       {f32, bf16},
       normals({{n(1001, 33), n(517, 35)}, {n(517, 35), n(1001, 33)}}),
       [](const Tensors& x) { return x[0] * contiguous(transpose(x[1])); }},
      {"short rows", {f32, bf16}, normals({{n(20'000, 9), 10}}), softmax_of},
      {"rows for a warp", {f32, f16}, normals({{n(3000, 2), 200}}), softmax_of},
      {"rows for a block", {f32, f64}, normals({{n(300, 1), n(5003, 2003)}}), softmax_of},
      {"rows for many blocks", {f32}, normals({{1, n(2'000'003, 40'003)}}), softmax_of},
      {"sums of columns",
       {f32, bf16},
       normals({{n(8192, 70), n(384, 8)}}),
       [](const Tensors& x) { return sum(x[0], {.axis = 0}); }},
      {"random numbers",
       {f32},
       normals({{n(1'000'001, 101)}}),
       [](const Tensors& x) {
         const Shape& shape = x[0].shape();
         return x[0] * cast(uniform(shape) + normal(shape), x[0].dtype());
       }},
  };
}

Cases product_cases(Sizes n) {
  const auto affine = [](const Tensors& x) { return linear(x[0], x[1], x[2]); };
  return {
      {"batched products",
       {f32, f64, f16, bf16},
       normals({{3, n(130, 4), n(257, 5)}, {3, n(70, 6), n(257, 5)}}),
       [](const Tensors& x) { return matmul(x[0], transpose(x[1])); }},
      {"linear",
       {bf16, f16, f32, f64},
       normals({{2, n(256, 3), n(768, 8)}, {n(1024, 16), n(768, 8)}, {n(1024, 16)}}),
       affine,
       true},
      {"linear of odd sizes",
       {bf16, f32},
       normals({{n(127, 3), n(33, 5)}, {n(77, 7), n(33, 5)}, {n(77, 7)}}),
       affine},
  };
}

Cases image_cases(Sizes n) {
  const std::int64_t side = n(28, 5);
  const std::int64_t width = n(64, 4);
  const Shape image = {n(8, 1), width, side, side};
  const auto convolution = [](const Conv2dOptions& options) {
    return [=](const Tensors& x) { return conv2d(x[0], x[1], x[2], options); };
  };
  return {
      {"convolution",
       {bf16, f16, f32, f64},
       normals({image, {width, width, 3, 3}, {width}}),
       convolution({.padding = 1}),
       true},
      {"convolution of 3 channels",
       {bf16, f32},
       normals({{n(4, 1), 3, 2 * side, 2 * side}, {width, 3, 7, 7}, {width}}),
       convolution({.stride = 2, .padding = 3})},
      {"convolution by 1 x 1",
       {bf16, f32},
       normals({image, {2 * width, width, 1, 1}, {2 * width}}),
       convolution({.stride = 2})},
      {"convolution in groups",
       {bf16, f32},
       normals({image, {width, width / 2, 3, 2}, {width}}),
       convolution({.padding = {2, 1}, .dilation = {2, 1}, .groups = 2})},
      {"depthwise convolution",
       {bf16, f32},
       normals({image, {width, 1, 3, 3}, {width}}),
       convolution({.padding = 1, .groups = width})},
      {"max pooling",
       {f32, bf16},
       normals({image}),
       [](const Tensors& x) {
         return max_pool2d(x[0], {.kernel_size = 3, .stride = 2, .padding = 1});
       }},
      {"average pooling",
       {f32, bf16},
       normals({image}),
       [](const Tensors& x) { return avg_pool2d(x[0], {.kernel_size = 3, .stride = 2}); }},
  };
}

Cases attention_cases(Sizes n) {
  const Shape heads = {2, 4, n(256, 6), n(64, 8)};
  const Shape keys = heads.with(2, n(201, 5));
  const Shape shared = heads.with(1, 2).with(3, n(128, 8));
  const auto masked = [=] {
    Tensors inputs = normals({heads, keys, keys})();
    // Under a causal mask too, some queries see no key.
    inputs.push_back(uniform({2, 1, heads[2], keys[2]}) < 0.4);
    return inputs;
  };
  const auto biased = [](const Tensors& x) { return attention(x[0], x[1], x[2], {.bias = x[3]}); };
  return {
      {"attention",
       {bf16, f16, f32},
       normals({heads, keys, keys}),
       [](const Tensors& x) { return attention(x[0], x[1], x[2]); }},
      {"causal attention",
       {bf16, f16},
       normals({{2, heads[2], 3, 4, heads[3]}}),
       [](const Tensors& x) {
         const auto part = [&](int which) { return permute(select(x[0], 2, which), {0, 2, 1, 3}); };
         return attention(part(0), part(1), part(2), {.causal = true});
       },
       true},
      {"attention with a mask",
       {bf16, f16},
       masked,
       [](const Tensors& x) { return attention(x[0], x[1], x[2], {.mask = x[3], .causal = true}); },
       true},
      {"attention with a fixed bias",
       {bf16, f16},
       normals({heads, keys, keys, {4, heads[2], keys[2]}}),
       [=](const Tensors& x) { return biased({x[0], x[1], x[2], detach(x[3])}); }},
      {"attention with a learned bias",
       {bf16, f32},
       normals({heads, keys, keys, {4, heads[2], keys[2]}}),
       biased},
      {"attention with grouped keys",
       {bf16, f16},
       normals({shared.with(1, 4), shared, shared}),
       [](const Tensors& x) {
         return attention(x[0], x[1], x[2], {.causal = true, .grouped = true});
       }},
  };
}

Cases index_cases(Sizes n) {
  const Shape rows = {n(100, 2), n(1000, 7)};
  return {
      {"gather and scatter of rows",
       {f32, bf16},
       with_indices({n(1000, 5), n(256, 8)}, {n(5000, 9)}, n(1000, 5)),
       [](const Tensors& x) { return embedding(x[1], x[0]); },
       true},
      {"gather and scatter of columns",
       {f32, f64},
       with_indices({n(5000, 9), 12}, {20}, 12),
       [](const Tensors& x) { return index_select(x[0], 1, x[1]); }},
      {"scatter of maxima",
       {f32},
       with_indices(rows, rows, rows[1]),
       [](const Tensors& x) {
         return scatter_reduce(-x[0], 1, x[1], x[0], ScatterReduction::amax);
       }},
      {"scatter that overwrites",
       {f32},
       with_indices(rows, {rows[1]}, rows[1]),
       [](const Tensors& x) { return index_copy(-x[0], 1, x[1], x[0]); }},
      {"sorting", {f32}, normals({rows}), [](const Tensors& x) { return sort(x[0]).values; }},
      {"Fourier transforms",
       {f32, f64},
       normals({rows, rows}),
       [](const Tensors& x) { return circular_convolution(x[0], x[1]); }},
  };
}

/// On CUDA, matrices of this size are the smallest that stay on the device.
Cases matrix_cases(Sizes n) {
  const std::int64_t side = n(96, 64);
  const auto positive = [=] {
    const Tensor a = normal({n(2, 1), side, side});
    return Tensors{matmul(a, transpose(a)) / side + eye(side)};
  };
  const auto of_matrix = [&](std::string name, const std::function<Tensor(const Tensor&)>& method) {
    return CheckCase{
        std::move(name), {f64}, positive, [=](const Tensors& x) { return method(x[0]); }};
  };
  Cases cases = {of_matrix("cholesky", [](const Tensor& a) { return cholesky(a); })};
  if (n.size == CheckSize::small) return cases;
  cases.insert(cases.end(),
               {of_matrix("inverse", [](const Tensor& a) { return inverse(a); }),
                of_matrix("slogdet", [](const Tensor& a) { return slogdet(a).logabsdet; }),
                of_matrix("qr", [](const Tensor& a) { return abs(qr(a).r); }),
                of_matrix("eigh", [](const Tensor& a) { return eigh(a).eigenvalues; }),
                of_matrix("svd", [](const Tensor& a) { return svd(a).s; })});
  return cases;
}

}  // namespace

Cases check_cases(CheckSize size) {
  Cases all;
  for (const auto family :
       {formula_cases, product_cases, image_cases, attention_cases, index_cases, matrix_cases}) {
    for (CheckCase& one : family({size})) {
      if (size == CheckSize::small) one.dtypes.resize(1);
      all.push_back(std::move(one));
    }
  }
  return all;
}

}  // namespace tool
