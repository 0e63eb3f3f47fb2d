// PyTorch's operators, each as one call of Spool. An entry only renames arguments, or works out a
// shape: what Spool's function refuses is put to it all the same.

#include <cmath>
#include <limits>
#include <numbers>
#include <sstream>

#include "conformance/case.h"

namespace conformance {
namespace {

constexpr double endless = std::numeric_limits<double>::infinity();

Results results(Tensor one) { return {std::move(one)}; }
Results results(Results several) { return several; }
Results results(const Sorted& sorted) { return {sorted.values}; }  // ties leave the indices open

struct Entry {
  const char* names;
  Operator call;
};
#define OP(names, ...)                                       \
  Entry {                                                    \
    names, [](Arguments& a) { return results(__VA_ARGS__); } \
  }
#define UNARY(name) OP(#name, name(a.x()))
#define BINARY(name) OP(#name, name(a.term("0"), a.term("1")))
#define OF_TENSORS(name) OP(#name, name(a.x(), a.tensor("1")))

void lacks(bool is_used, const char* what) {
  if (is_used) throw Lacking{what};
}

Arguments& in_own_dtype(Arguments& a) {
  lacks(a.word("dtype", "torch.float64") != "torch.float64", "dtype");
  return a;
}

ReduceOptions reducing(Arguments& a) {
  return {in_own_dtype(a).axes("1 dim"), a.flag("2 keepdim")};
}

VarOptions spread(Arguments& a) {
  const bool is_flag_first = a.word("1") == "0x0" || a.word("1") == "0x1";
  if (is_flag_first) return {.correction = a.integer("1")};
  return {a.axes("1 dim"), a.flag("3 keepdim"), a.integer("2 unbiased correction", 1)};
}

Tensor p_norm(Arguments& a) {
  const double p = a.word("1 ord p") == "fro" ? 2 : a.real("1 ord p", 2);
  return vector_norm(a.x(), {p, a.axes("2 dim"), a.flag("3 keepdim")});
}

/// linalg.norm of a matrix is the p-norm of its elements only for "fro".
Tensor linalg_norm(Arguments& a, const std::vector<std::int64_t>& usual) {
  const auto count = a.has("2 dim") ? std::ssize(a.integers("2 dim")) : a.x().rank();
  lacks(count > 1 && a.word("1 ord", "fro") != "fro", "norms of operators");
  if (!a.has("2 dim") && !usual.empty()) a.words["dim"] = "-2,-1";
  return p_norm(a);
}

Shape reversed_axes(const Tensor& x) {
  Shape axes;
  for (int axis = x.rank() - 1; axis >= 0; --axis) axes.push_back(axis);
  return axes;
}

Tensor unflattened(Arguments& a) {
  const int axis = resolve_axis(a.integer("1"), a.x().shape());
  Shape shape = a.x().shape().without(axis);
  int place = axis;
  for (const std::int64_t size : a.shape("2")) shape = shape.inserted(place++, size);
  return reshape(a.x(), shape);
}

Tensor with_rank(const Tensor& x, int least) {
  Shape shape = x.shape();
  while (shape.rank() < least) shape = shape.inserted(shape.rank() < 2 ? 0 : 2, 1);
  return reshape(x, shape);
}

Tensor tiled(Arguments& a) {
  Shape counts = a.trailing_shape();
  while (counts.rank() < a.x().rank()) counts = counts.inserted(0, 1);
  return repeat(a.x(), counts);
}

SliceOptions sliced(Arguments& a, int first) {
  const auto key = [&](int n, const char* name) { return fmt::format("{} {}", first + n, name); };
  return {a.integer(key(0, "dim")), a.integer(key(1, "start")), a.integer(key(2, "end"), INT32_MAX),
          a.integer(key(3, "step"), 1)};
}

Tensor narrowed(Arguments& a) {
  const int axis = a.integer("1");
  const int length = a.integer("3");
  const Tensor& x = a.x();
  const int start = a.is_tensor("2") ? a.tensor("2").item<int>() : a.integer("2");
  const int end = start + length;
  return slice(x, {axis, start, start < 0 && end >= 0 ? INT32_MAX : end});
}

Results split_by_sizes(Arguments& a) {
  const int axis = a.integer("2 dim");
  std::vector<std::int64_t> sizes = a.integers("1");
  if (!a.word("1").ends_with(",") && sizes.at(0) > 0) {
    const std::int64_t each = sizes[0];
    sizes.clear();
    for (std::int64_t left = a.x().size(axis); left > 0; left -= each)
      sizes.push_back(std::min(each, left));
  }
  return split(a.x(), sizes, axis);
}

Results split_in_sections(Arguments& a, int axis) {
  lacks(a.word("1").ends_with(","), "a split at positions");
  return slice_channel(a.x(), {.num_outputs = a.integer("1"), .axis = axis});
}

Tensor padded(Arguments& a, PadMode mode, const char* value) {
  const std::vector<std::int64_t> widths = a.integers("1 pad");
  const double filling = a.real(value);
  Tensor y = a.x();
  for (int n = 0; 2 * n + 1 < std::ssize(widths); ++n)
    y = pad(y, {-1 - n, widths[2 * n], widths[2 * n + 1], mode, filling});
  return y;
}

Tensor shifted_by_half(Arguments& a, int direction) {
  lacks(!a.has("dim") && a.x().rank() != 1, "a shift of several axes");
  return roll(a.x(), a.x().size(a.integer("dim")) / 2 * direction, a.integer("dim"));
}

ScatterReduction combining(Arguments& a) {
  return a.choice("4 reduce", {"sum", "mean", "prod", "amax", "amin"}, ScatterReduction::sum);
}

Tensor tensordot(Arguments& a) {
  lacks(a.word("dims").find('(') != std::string::npos, "tensordot by lists");
  const std::string letters = "abcdefghijklmnop";
  const int own = a.x().rank() - a.integer("dims");
  return einsum(letters.substr(0, a.x().rank()) + "," + letters.substr(own, a.tensor("1").rank()),
                {a.x(), a.tensor("1")});
}

// Networks

template <class Options, class Size>
Options sliding(Arguments& a, const Size& size) {
  return {size("3 stride", 1), size("4 padding", 0), size("5 dilation", 1),
          a.integer("6 groups", 1)};
}
template <class Options, class Size>
Options transposed(Arguments& a, const Size& size) {
  return {size("3 stride", 1), size("4 padding", 0), size("5 output_padding", 0),
          size("7 dilation", 1), a.integer("6 groups", 1)};
}
template <class Options, class Size>
Options maxima(Arguments& a, const Size& size) {
  a.ignoring("6 return_indices");
  return {size("1 kernel_size", 0), size("2 stride", 0), size("3 padding", 0),
          size("4 dilation", 1), a.flag("5 ceil_mode")};
}
template <class Options, class Size>
Options means(Arguments& a, const Size& size) {
  return {size("1 kernel_size", 0), size("2 stride", 0),
          size("3 padding", 0),     1,
          a.flag("4 ceil_mode"),    a.flag("5 count_include_pad", true)};
}
auto in_1d(Arguments& a) {
  return [&](const char* key, int usual) {
    lacks(a.integers(key).size() > 1, "several sizes on one axis");
    return a.pair(key, usual).width;
  };
}
auto in_2d(Arguments& a) {
  return [&](const char* key, int usual) { return a.pair(key, usual); };
}
auto in_3d(Arguments& a) {
  return [&](const char* key, int usual) { return a.triple(key, usual); };
}

/// Spool's norms need the tensors that PyTorch's can do without.
Tensor or_full(const Tensor& given, double value, const Shape& shape, const Tensor& x) {
  return given.defined() ? given : full(shape, value, options_of(x));
}

/// `keys` are those of weight, bias, running_mean and running_var.
Tensor batch_normed(Arguments& a, const std::array<const char*, 4>& keys) {
  const ModeScope mode(a.flag("5 training") ? Mode::training : Mode::test);
  const Shape channels = {a.x().rank() > 1 ? a.x().size(1) : 0};
  const auto port = [&](int n, double usual) {
    return or_full(a.tensor(keys.at(n)), usual, channels, a.x());
  };
  return batch_norm(a.x(), port(0, 1), port(1, 0), port(2, 0), port(3, 1),
                    {a.real("6 momentum", 0.1), a.real("7 eps", 1e-5)});
}

Tensor dropped(Arguments& a) {
  const bool trains = a.flag("training", true);
  const double p = a.real("p", 0.5);
  lacks(trains && p > 0 && p < 1, "the same random numbers");
  const ModeScope mode(trains ? Mode::training : Mode::test);
  return dropout(a.x(), {p});
}

Tensor attended(Arguments& a) {
  AttentionOptions options = {.causal = a.fixed("dropout_p", 0).flag("is_causal"),
                              .grouped = a.flag("enable_gqa")};
  if (a.has("scale")) options.scale = a.real("scale");
  const Tensor& mask = a.tensor("attn_mask");
  (mask.dtype() == DType::boolean ? options.mask : options.bias) = mask;
  return attention(a.x(), a.tensor("1"), a.tensor("2"), options);
}

Interpolation reading(Arguments& a, const char* key, Interpolation usual) {
  return a.choice(key, {"nearest 1", "nearest-exact", "linear bilinear trilinear 0", "bicubic 2"},
                  usual);
}

Tensor interpolated(Arguments& a, Interpolation mode, bool aligns) {
  InterpolateOptions options = {a.shape("1 size"), 0, reading(a, "mode", mode),
                                a.flag("align_corners", aligns)};
  while (options.size.rank() == 1 && a.x().rank() > 3)
    options.size = Shape::filled(a.x().rank() - 2, options.size[0]);
  options.scale_factor = a.real("scale_factor");
  if (a.flag("recompute_scale_factor")) {
    for (int axis = 2; axis < a.x().rank(); ++axis)
      options.size.push_back(static_cast<std::int64_t>(a.x().size(axis) * options.scale_factor));
    options.scale_factor = 0;
  }
  return interpolate(a.x(), options);
}

Reduction reduction(Arguments& a) {
  return a.choice("reduction", {"none", "mean batchmean", "sum"}, Reduction::mean);
}

FftOptions fourier(Arguments& a) {
  FftOptions options = {
      .axis = a.integer("dim", -1),
      .norm = a.choice("norm", {"backward", "ortho", "forward"}, FftNorm::backward)};
  if (a.has("n")) options.n = a.integer("n");
  return options;
}

Tensor short_time_transform(Arguments& a) {
  a.ignoring("return_complex").fixed("onesided", 1);
  return stft(
      a.x(), a.integer("n_fft"),
      {a.integer("hop_length"), a.tensor("window"), a.flag("center", true), a.flag("normalized")});
}

/// The sign of a factor's vector is open, so cases.py squares the factors too.
Results squares(Results factors) {
  for (Tensor& factor : factors) factor = factor * factor;
  return factors;
}

Results singular_factors(Arguments& a, bool is_full) {
  lacks(is_full && a.x().size(-1) != a.x().size(-2), "full matrices");
  const auto [u, s, vh] = svd(a.x());
  return squares({u, s, vh});
}

// clang-format off
std::vector<Entry> matrix_entries() {
  return {
      OP("linalg.cholesky linalg.cholesky_ex", cholesky(a.x(), {a.flag("upper")})),
      OP("cholesky_solve", cholesky_solve(a.x(), a.tensor("1"), {a.flag("upper")})),
      OP("linalg.solve linalg.solve_ex", solve(a.x(), a.tensor("1"))),
      OP("linalg.solve_triangular", solve_triangular(a.fixed("left", 1).x(), a.tensor("1"), {a.flag("upper"), a.flag("unitriangular")})),
      OP("triangular_solve", solve_triangular(a.tensor("1"), a.x(), {.upper = true})),
      OP("linalg.inv linalg.inv_ex", inverse(a.x())),
      OP("linalg.slogdet", Results{slogdet(a.x()).sign, slogdet(a.x()).logabsdet}),
      OP("linalg.qr", squares({qr(a.x()).q, qr(a.x()).r})),
      OP("linalg.eigh", squares({eigh(a.ignoring("UPLO").x()).eigenvalues, eigh(a.x()).eigenvectors})),
      OP("linalg.eigvalsh", eigh(a.ignoring("UPLO").x()).eigenvalues),
      OP("linalg.svd", singular_factors(a, a.flag("full_matrices", true))),
      OP("svd", [](Results usv) { return Results{usv[0], usv[1], transpose(usv[2])}; }(singular_factors(a, !a.flag("some", true)))),
      OP("linalg.svdvals", svd(a.x()).s),
  };
}

std::vector<Entry> element_entries() {
  return {
      UNARY(abs), UNARY(neg), UNARY(sqrt), UNARY(rsqrt), UNARY(exp), UNARY(expm1), UNARY(log),
      UNARY(log1p), UNARY(log2), UNARY(log10), UNARY(logit), UNARY(erf), UNARY(erfc), UNARY(lgamma),
      UNARY(digamma), UNARY(sin), UNARY(cos), UNARY(tan), UNARY(asin), UNARY(acos), UNARY(atan),
      UNARY(sinh), UNARY(cosh), UNARY(tanh), UNARY(asinh), UNARY(acosh), UNARY(atanh), UNARY(floor),
      UNARY(ceil), UNARY(trunc), UNARY(round), UNARY(isnan), UNARY(isinf), UNARY(isfinite),
      UNARY(logical_not), UNARY(sigmoid), UNARY(relu), UNARY(silu), UNARY(selu), UNARY(mish),
      UNARY(softplus), UNARY(hardswish),
      BINARY(pow), BINARY(remainder), BINARY(atan2), BINARY(logaddexp),
      OF_TENSORS(hypot), OF_TENSORS(xlogy), OF_TENSORS(logical_and), OF_TENSORS(logical_or),
      OF_TENSORS(logical_xor),
      OP("sign sgn", sign(a.x())),
      OP("logsigmoid", log_sigmoid(a.x())),
      OP("add __radd__", a.fixed("alpha", 1).term("0") + a.term("1")),
      OP("sub", a.fixed("alpha", 1).term("0") - a.term("1")),
      OP("rsub __rsub__", a.fixed("alpha", 1).term("1") - a.term("0")),
      OP("mul __rmul__", a.term("0") * a.term("1")),
      OP("div.no_rounding_mode true_divide", a.term("0") / a.term("1")),
      OP("__rdiv__", a.term("1") / a.term("0")),
      OP("__rmod__", a.term("1") % a.term("0")),
      OP("__rpow__", pow(a.term("1"), a.term("0"))),
      OP("float_power", pow(a.term("0"), a.term("1"))),
      OP("fmod", fmod(a.x(), a.term("1"))),
      OP("frac", fmod(a.x(), 1)),
      OP("maximum max.binary", maximum(a.term("0"), a.term("1"))),
      OP("minimum min.binary", minimum(a.term("0"), a.term("1"))),
      OP("eq", a.term("0") == a.term("1")),
      OP("ne", a.term("0") != a.term("1")),
      OP("lt", a.term("0") < a.term("1")),
      OP("le", a.term("0") <= a.term("1")),
      OP("gt", a.term("0") > a.term("1")),
      OP("ge", a.term("0") >= a.term("1")),
      OP("square", pow(a.x(), 2)),
      OP("exp2", pow(2, a.x())),
      OP("reciprocal", 1 / a.x()),
      OP("deg2rad", a.x() * (std::numbers::pi / 180)),
      OP("rad2deg", a.x() * (180 / std::numbers::pi)),
      OP("double", cast(a.ignoring("memory_format").x(), DType::f64)),
      OP("float", cast(a.ignoring("memory_format").x(), DType::f32)),
      OP("half", cast(a.ignoring("memory_format").x(), DType::f16)),
      OP("bfloat16", cast(a.ignoring("memory_format").x(), DType::bf16)),
      OP("nan_to_num", nan_to_num(a.x(), {a.real("nan"), a.real("posinf", endless), a.real("neginf", -endless)})),
      OP("clamp", clamp(a.x(), {a.real("1 min", -endless), a.real("2 max", endless)})),
      OP("lerp", a.is_tensor("2") ? lerp(a.x(), a.tensor("1"), a.tensor("2")) : lerp(a.x(), a.tensor("1"), a.real("2"))),
      OP("where", where(a.tensor("1"), a.term("0"), a.term("2"))),
      OP("masked_fill", where(a.tensor("1"), a.term("2"), a.x())),
      OP("gelu", gelu(a.x(), {a.choice("approximate", {"none", "tanh"}, GeluApproximation::none)})),
      OP("leaky_relu", leaky_relu(a.x(), {a.real("1 negative_slope", 0.01)})),
      OP("elu", elu(a.x(), {a.real("alpha", 1)})),
      OP("prelu", prelu(a.x(), a.tensor("1 weight"))),
      OP("glu", glu(a.x(), a.integer("1 dim", -1))),
      OP("dropout", dropped(a)),
      OP("clamp_min", maximum(a.x(), a.term("1"))),
      OP("clamp_max", minimum(a.x(), a.term("1"))),
      OP("hardtanh", clamp(a.x(), {a.real("min_val", -1), a.real("max_val", 1)})),
      OP("relu6", clamp(a.x(), {0, 6})),
  };
}

std::vector<Entry> reduction_entries() {
  return {
      OP("sum", sum(a.x(), reducing(a))),
      OP("mean", mean(a.x(), reducing(a))),
      OP("prod", prod(a.x(), reducing(a))),
      OP("any", any(a.x(), reducing(a))),
      OP("all", all(a.x(), reducing(a))),
      OP("median", median(a.x(), reducing(a))),
      OP("logsumexp", logsumexp(a.x(), reducing(a))),
      OP("argmax", argmax(a.x(), reducing(a))),
      OP("argmin", argmin(a.x(), reducing(a))),
      OP("amax max.reduction_no_dim max.reduction_with_dim", max(a.x(), reducing(a))),
      OP("amin min.reduction_no_dim min.reduction_with_dim", min(a.x(), reducing(a))),
      OP("var var.unbiased", var(a.x(), spread(a))),
      OP("std std.unbiased", std_dev(a.x(), spread(a))),
      OP("linalg.vector_norm norm norm.fro norm.inf", p_norm(a)),
      OP("linalg.norm", linalg_norm(a, {})),
      OP("linalg.matrix_norm", linalg_norm(a, {-2, -1})),
      OP("normalize", normalize(a.x(), {a.real("p", 2), a.has("dim") ? a.axes("dim") : 1, a.real("eps", 1e-12)})),
      OP("cdist", cdist(a.ignoring("3").x(), a.tensor("1"), {a.real("2", 2)})),
      OP("softmax torch.ops.aten._safe_softmax.default", softmax(in_own_dtype(a).x(), a.integer("1 dim"))),
      OP("log_softmax", log_softmax(in_own_dtype(a).x(), a.integer("1 dim"))),
      OP("cumsum", cumsum(in_own_dtype(a).x(), a.integer("1 dim"))),
      OP("cumprod", cumprod(in_own_dtype(a).x(), a.integer("1 dim"))),
      OP("logcumsumexp", logcumsumexp(a.x(), a.integer("1 dim"))),
      OP("diff", diff(a.x(), a.integer("1 n", 1), a.integer("2 dim", -1))),
      OP("sort", sort(a.ignoring("stable").x(), {a.integer("1 dim", -1), a.flag("2 descending")})),
      OP("argsort", argsort(a.ignoring("stable").x(), {a.integer("1 dim", -1), a.flag("2 descending")})),
      OP("msort", sort(a.x(), 0)),
      OP("topk", topk(a.fixed("4 sorted", 1).x(), a.integer("1 k"), {a.integer("2 dim", -1), a.flag("3 largest", true)})),
      OP("matmul mm bmm mv dot vdot", matmul(a.x(), a.tensor("1"))),
      OP("__rmatmul__", matmul(a.tensor("1"), a.x())),
      OP("linalg.vecdot", prod_sum(a.x(), a.tensor("1"), a.integer("dim", -1))),
      OP("einsum", einsum(a.word("1"), a.list("0"))),
      OP("trace", einsum("ii", {a.x()})),
      OP("tensordot", tensordot(a)),
      OP("bilinear", einsum("...i,oij,...j->...o", {a.x(), a.tensor("2"), a.tensor("1")})),
      OF_TENSORS(outer),
      OP("cross linalg.cross", cross(a.x(), a.tensor("1"), a.integer("dim", -1))),
      OP("fft.rfft", rfft(a.x(), fourier(a))),
      OP("fft.irfft", irfft(a.x(), fourier(a))),
      OP("stft", short_time_transform(a)),
  };
}

std::vector<Entry> shape_entries() {
  return {
      OP("cat", concat(a.list("0"), a.integer("1 dim"))),
      OP("stack", stack(a.list("0"), a.integer("1 dim"))),
      OP("hstack", concat(a.list("0"), a.list("0").at(0).rank() > 1 ? 1 : 0)),
      OP("vstack", a.list("0").at(0).rank() > 1 ? concat(a.list("0")) : stack(a.list("0"))),
      OP("reshape view view_copy", reshape(a.x(), a.trailing_shape())),
      OP("reshape_as view_as", reshape(a.x(), a.tensor("1").shape())),
      OP("broadcast_to expand expand_copy", broadcast_to(a.x(), a.trailing_shape())),
      OP("expand_as", broadcast_to(a.x(), a.tensor("1").shape())),
      OP("permute permute_copy", permute(a.x(), a.trailing_shape())),
      OP("T H t t_copy", permute(a.x(), reversed_axes(a.x()))),
      OP("transpose transpose_copy", transpose(a.x(), a.integer("1"), a.integer("2"))),
      OP("mT mH", transpose(a.x())),
      OP("movedim", movedim(a.x(), a.integer("1"), a.integer("2"))),
      OP("contiguous", contiguous(a.x())),
      OP("unsqueeze unsqueeze_copy", unsqueeze(a.x(), a.integer("1"))),
      OP("squeeze squeeze_copy", (lacks(!a.has("1"), "a squeeze of all axes"), squeeze(a.x(), a.integer("1")))),
      OP("flatten ravel", flatten(a.x(), (lacks(a.integer("2 end_dim", -1) != -1 && a.integer("2 end_dim") != a.x().rank() - 1, "end_dim"), a.integer("1 start_dim")))),
      OP("unflatten", unflattened(a)),
      OP("atleast_1d", with_rank(a.x(), 1)),
      OP("atleast_2d", with_rank(a.x(), 2)),
      OP("atleast_3d", with_rank(a.x(), 3)),
      OP("select", select(a.x(), a.integer("1"), a.integer("2"))),
      OP("slice", slice(a.x(), sliced(a, 1))),
      OP("slice_scatter", slice_scatter(a.x(), a.tensor("1"), sliced(a, 2))),
      OP("narrow narrow_copy", narrowed(a)),
      OP("chunk unsafe_chunk", chunk(a.x(), a.integer("1"), a.integer("2 dim"))),
      OP("unbind unbind_copy", slice_channel(a.x(), {static_cast<int>(a.x().size(a.integer("1 dim"))), a.integer("1 dim"), true})),
      OP("split split.list_args unsafe_split split_with_sizes split_with_sizes_copy", split_by_sizes(a)),
      OP("vsplit", split_in_sections(a, 0)),
      OP("hsplit", split_in_sections(a, a.x().rank() > 1 ? 1 : 0)),
      OP("dsplit", split_in_sections(a, 2)),
      OP("constant_pad_nd", padded(a, PadMode::constant, "2 value")),
      OP("pad.constant pad.replicate pad.reflect", padded(a, a.choice("2 mode", {"constant", "replicate", "reflect"}, PadMode::constant), "3 value")),
      OP("flip", (lacks(a.integers("1 dims").empty(), "a flip of no axis"), flip(a.x(), {a.axes("1 dims")}))),
      OP("flipud", flip(a.x(), 0)),
      OP("fliplr", flip(a.x(), 1)),
      OP("roll", (lacks(!a.has("2 dims"), "a roll of all elements"), roll(a.x(), a.integer("1 shifts"), a.integer("2 dims")))),
      OP("fft.fftshift", shifted_by_half(a, 1)),
      OP("fft.ifftshift", shifted_by_half(a, -1)),
      OP("repeat", repeat(a.x(), a.trailing_shape())),
      OP("tile", tiled(a)),
      OP("repeat_interleave", (lacks(!a.has("dim"), "a flat result"), a.is_tensor("repeats") ? repeat_interleave(a.x(), a.tensor("repeats"), a.integer("dim")) : repeat_interleave(a.x(), a.integer("repeats"), a.integer("dim")))),
      OP("unfold unfold_copy", unfold(a.x(), a.integer("1"), a.integer("2"), a.integer("3"))),
      OP("meshgrid.list_of_tensors", (lacks(a.word("indexing", "ij") != "ij", "xy indexing"), meshgrid(a.list("0")))),
      OP("tril", tril(a.x(), a.integer("1"))),
      OP("triu", triu(a.x(), a.integer("1"))),
      OP("diag", diag(a.x(), a.integer("1"))),
      OP("diag_embed", diag_embed(a.fixed("dim1", -2).fixed("dim2", -1).x(), a.integer("offset"))),
      OP("diagonal diagonal_copy", diagonal(a.x(), {a.integer("offset"), a.integer("dim1"), a.integer("dim2", 1)})),
      OP("linalg.diagonal", diagonal(a.x(), {a.integer("offset"), a.integer("dim1", -2), a.integer("dim2", -1)})),
      OP("pixel_shuffle", pixel_shuffle(a.x(), a.integer("upscale_factor"))),
      OP("pixel_unshuffle", pixel_unshuffle(a.x(), a.integer("downscale_factor"))),
      OP("zeros_like zero_", zeros_like(a.x())),
      OP("ones_like", ones_like(a.x())),
      OP("full_like fill", full_like(a.x(), a.real("1 value"))),
      OP("gather", gather(a.x(), a.integer("1"), a.tensor("2"))),
      OP("take_along_dim", (lacks(!a.has("2 dim"), "a flat index"), gather(a.x(), a.integer("2 dim"), a.tensor("1")))),
      OP("index_select", index_select(a.x(), a.integer("1"), a.tensor("2"))),
      OP("embedding", embedding(a.tensor("1"), a.ignoring("sparse").x())),
      OP("scatter", scatter(a.x(), a.integer("1"), a.tensor("2"), a.term("3"))),
      OP("scatter_add", scatter_add(a.x(), a.integer("1"), a.tensor("2"), a.tensor("3"))),
      OP("scatter_reduce.sum scatter_reduce.mean scatter_reduce.prod scatter_reduce.amax scatter_reduce.amin",
         scatter_reduce(a.x(), a.integer("1"), a.tensor("2"), a.tensor("3"), combining(a), {a.flag("include_self", true)})),
      OP("index_reduce.mean index_reduce.prod index_reduce.amax index_reduce.amin",
         index_reduce(a.x(), a.integer("1"), a.tensor("2"), a.tensor("3"), combining(a), {a.flag("include_self", true)})),
      OP("index_copy index_fill", index_copy(a.x(), a.integer("1"), a.tensor("2"), a.term("3"))),
      OP("index_add", index_add(a.fixed("alpha", 1).x(), a.integer("1"), a.tensor("2"), a.tensor("3"))),
      OP("masked_scatter", masked_scatter(a.x(), a.tensor("1"), a.tensor("2"))),
      OF_TENSORS(masked_select),
      OP("nonzero", nonzero(a.fixed("as_tuple", 0).x())),
      OP("one_hot", one_hot(a.x(), a.integer("num_classes"))),
  };
}

std::vector<Entry> network_entries() {
  return {
      OP("linear", linear(a.x(), a.tensor("1"), a.tensor("2"))),
      OP("conv1d", conv1d(a.x(), a.tensor("1"), a.tensor("2 bias"), sliding<Conv1dOptions>(a, in_1d(a)))),
      OP("conv2d", conv2d(a.x(), a.tensor("1"), a.tensor("2 bias"), sliding<Conv2dOptions>(a, in_2d(a)))),
      OP("conv3d", conv3d(a.x(), a.tensor("1"), a.tensor("2 bias"), sliding<Conv3dOptions>(a, in_3d(a)))),
      OP("conv_transpose1d", conv_transpose1d(a.x(), a.tensor("1"), a.tensor("2 bias"), transposed<ConvTranspose1dOptions>(a, in_1d(a)))),
      OP("conv_transpose2d", conv_transpose2d(a.x(), a.tensor("1"), a.tensor("2 bias"), transposed<ConvTranspose2dOptions>(a, in_2d(a)))),
      OP("max_pool1d", max_pool1d(a.x(), maxima<Pool1dOptions>(a, in_1d(a)))),
      OP("max_pool2d", max_pool2d(a.x(), maxima<Pool2dOptions>(a, in_2d(a)))),
      OP("max_pool3d", max_pool3d(a.x(), maxima<Pool3dOptions>(a, in_3d(a)))),
      OP("avg_pool1d", avg_pool1d(a.x(), means<Pool1dOptions>(a, in_1d(a)))),
      OP("avg_pool2d", avg_pool2d(a.x(), means<Pool2dOptions>(a, in_2d(a)))),
      OP("avg_pool3d", avg_pool3d(a.x(), means<Pool3dOptions>(a, in_3d(a)))),
      OP("adaptive_avg_pool1d", adaptive_avg_pool1d(a.x(), in_1d(a)("1 output_size", 0))),
      OP("adaptive_avg_pool2d", adaptive_avg_pool2d(a.x(), a.pair("1 output_size", 0))),
      OP("adaptive_avg_pool3d", adaptive_avg_pool3d(a.x(), a.triple("1 output_size", 0))),
      OP("adaptive_max_pool1d", adaptive_max_pool1d(a.ignoring("2").x(), in_1d(a)("1 output_size", 0))),
      OP("adaptive_max_pool2d", adaptive_max_pool2d(a.ignoring("2").x(), a.pair("1 output_size", 0))),
      OP("adaptive_max_pool3d", adaptive_max_pool3d(a.ignoring("2").x(), a.triple("1 output_size", 0))),
      OP("interpolate.nearest interpolate.nearest-exact interpolate.linear interpolate.bilinear interpolate.bicubic "
         "interpolate.trilinear upsample_nearest", interpolated(a, Interpolation::nearest, false)),
      OP("upsample_bilinear", interpolated(a, Interpolation::linear, true)),
      OP("grid_sample grid_sampler_2d grid_sampler_3d",
         grid_sample(a.x(), a.tensor("1"), {reading(a, "2 mode", Interpolation::linear),
                     a.choice("3 padding_mode", {"zeros 0", "border 1", "reflection 2"}, GridPadding::zeros), a.flag("4 align_corners")})),
      OP("layer_norm native_layer_norm", layer_norm(a.x(), or_full(a.tensor("2 weight"), 1, a.shape("1"), a.x()), a.tensor("3 bias"), {a.real("4 eps", 1e-5)})),
      OP("rms_norm", rms_norm(a.x(), or_full(a.tensor("2 weight"), 1, a.shape("1"), a.x()), {a.real("3 eps", std::numeric_limits<double>::epsilon())})),
      OP("batch_norm", batch_normed(a, {"3 weight", "4 bias", "1", "2"})),
      OP("native_batch_norm _native_batch_norm_legit", batch_normed(a, {"1", "2", "3", "4"})),
      OP("group_norm", group_norm(a.x(), a.integer("1"), a.tensor("weight"), a.tensor("bias"), {a.real("eps", 1e-5)})),
      OP("native_group_norm", group_norm(a.ignoring("3").ignoring("4").ignoring("5").x(), a.integer("6"), a.tensor("1"), a.tensor("2"), {a.real("7")})),
      OP("instance_norm", instance_norm(a.fixed("use_input_stats", 1).ignoring("momentum").x(), a.tensor("weight"), a.tensor("bias"), {a.real("eps", 1e-5)})),
      OP("cosine_similarity", cosine_similarity(a.x(), a.tensor("1"), {a.integer("dim", 1), a.real("eps", 1e-8)})),
      OP("scaled_dot_product_attention torch.ops.aten._scaled_dot_product_flash_attention_for_cpu", attended(a)),
      OP("cross_entropy", cross_entropy(a.x(), a.tensor("1"), {a.integer("ignore_index", -100), a.real("label_smoothing"), reduction(a), a.tensor("weight")})),
      OP("nll_loss", nll_loss(a.x(), a.tensor("1"), {a.integer("ignore_index", -100), reduction(a), a.tensor("weight")})),
      OP("ctc_loss", ctc_loss(log_softmax(a.x()), a.tensor("1"), a.tensor("2"), a.tensor("3"), {a.integer("blank"), reduction(a), a.flag("zero_infinity")})),
      OP("mse_loss", mse_loss(a.x(), a.tensor("1"), {reduction(a)})),
      OP("l1_loss", l1_loss(a.x(), a.tensor("1"), {reduction(a)})),
      OP("huber_loss", huber_loss(a.x(), a.tensor("1"), {a.real("delta", 1), reduction(a)})),
      OP("smooth_l1_loss", huber_loss(a.fixed("beta", 1).x(), a.tensor("1"), {1, reduction(a)})),
      OP("kl_div", kl_div(a.x(), a.tensor("1"), {reduction(a), a.word("reduction") == "batchmean", a.flag("log_target")})),
      OP("binary_cross_entropy", binary_cross_entropy(a.x(), a.tensor("1"), {reduction(a), a.tensor("weight")})),
      OP("binary_cross_entropy_with_logits", a.has("weight pos_weight")
         ? binary_cross_entropy_with_logits(a.x(), a.tensor("1"), {reduction(a), a.tensor("weight"), a.tensor("pos_weight")})
         : binary_cross_entropy_with_logits(a.x(), a.tensor("1"), {reduction(a)})),
  };
}
// clang-format on

}  // namespace

const std::map<std::string, Operator>& operators() {
  static const std::map<std::string, Operator> all = [] {
    std::map<std::string, Operator> table;
    for (const auto& entries : {element_entries(), reduction_entries(), shape_entries(),
                                network_entries(), matrix_entries()}) {
      for (const Entry& entry : entries) {
        std::istringstream names(entry.names);
        for (std::string name; names >> name;) table.emplace(name, entry.call);
      }
    }
    return table;
  }();
  return all;
}

}  // namespace conformance
