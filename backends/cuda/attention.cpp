// Attention through cuDNN's fused kernels, which take tensors of [batch, heads, rows, columns].

#include <algorithm>
#include <cmath>
#include <limits>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/dnn.h"
#include "spool/core/backend/staging.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::cuda {
namespace {

/// The largest f16. The exponential of its negative is 0, and yet it is small enough for a fused
/// multiply-add to cancel it, which cuDNN's softmax relies on.
constexpr double far_score = 65504;

/// Why cuDNN gets neither direction of this attention. An axis more, as `vmap` may add for backward
/// alone, never lifts a refusal. So cuDNN reads only the `log_sums` that this file has written.
std::string refusal_of(const Dnn& dnn, const AttentionCall& attention) {
  const auto& [query, key, value, mask, scale, causal] = attention;
  const DType dtype = query.dtype();
  const std::int64_t width = query.size(-1);
  if (!dnn.absence().empty()) return dnn.absence();
  // In a graph, the backward kernel of earlier ones can read past the keys.
  if (dnn.library().version() < 91501) return "attention needs cuDNN 9.15.1";
  if (!is_half(dtype) || key.dtype() != dtype || value.dtype() != dtype)
    return "the dtype is not f16 or bf16";
  if (width % 8 != 0 || width > 256 || value.size(-1) != width)
    return "queries and values must have one width, a multiple of 8 up to 256";
  // Decoding has another number of keys in each step, and each would need its own engine.
  if (query.size(-2) == 1 || key.size(-2) == 1) return "there is only one query or one key";
  if (!std::isnormal(static_cast<float>(scale)) || scale < 0) return "the scale is not positive";
  if (query.shape().before(-2).count() > 65535) return "there are more than 65535 heads in all";
  return "";
}

bool repeats_along(const Tensor& x, int axis) {
  return !x.defined() || x.size(axis) == 1 || x.strides()[axis] == 0;
}

/// One call's tensors as cuDNN takes them.
class Heads {
 public:
  /// With `may_group`, keys and values that are repeated along axis -3 are given only once.
  Heads(Backend& backend, const FusedAttentionCall& call, bool may_group)
      : backend_(backend), call_(call), dtype_(call.attention.query.dtype()) {
    const auto& [query, key, value, mask, scale, causal] = call.attention;
    const int rank = query.rank();
    is_grouped_ = may_group && rank > 2 && repeats_along(key, -3) && repeats_along(value, -3);
    // `attention` gives grouped heads two axes: the groups, and the heads in each.
    first_head_axis_ = std::max(rank - (is_grouped_ && rank > 4 ? 4 : 3), 0);
    if (mask.defined() || call.bias.defined()) make_offsets();
  }

  /// A key or a value without the repeats that cuDNN makes itself.
  Tensor once(const Tensor& x) const { return is_grouped_ ? view::slice(x, -3, 0, 1) : x; }

  /// `x`, or a copy of it, in four axes.
  Tensor input(const Tensor& x) const {
    if (std::optional<Tensor> heads = try_view(x)) return *std::move(heads);
    Tensor heads = backend_.empty(four_axes(x.shape()), dtype_);
    copy(backend_, x, view::reshape(heads, x.shape()));
    return heads;
  }

  /// Where cuDNN writes a result of this shape: into `target` itself, if it can.
  Tensor output(const Shape& shape, Destination target) const {
    const bool is_whole = target.request() == Request::write && target.tensor().shape() == shape;
    const std::optional<Tensor> heads = is_whole ? try_view(target.tensor()) : std::nullopt;
    return heads ? *heads : backend_.empty(four_axes(shape), dtype_);
  }

  /// Finishes what `output` began.
  void deliver(const Tensor& heads, const Shape& shape, Destination target) const {
    if (!target.is_skipped() && !shares_storage(heads, target.tensor()))
      copy(backend_, view::reshape(heads, shape), target);
  }

  /// With the tensors that both directions have. `log_sums` is contiguous.
  DnnCall dnn_call(DnnCall::Method method, const Tensor& y, const Tensor& log_sums) const {
    const auto& [query, key, value, mask, scale, causal] = call_.attention;
    return {.method = method,
            .tensors = {input(query), input(once(key)), input(once(value)), packed_heads(offsets_),
                        y, packed_heads(log_sums)},
            .scale = static_cast<float>(scale),
            .causal = causal};
  }

  /// The mask and the bias as one tensor that is added to the scores; undefined if there is
  /// neither.
  const Tensor& offsets() const { return offsets_; }

  /// Gives zeros to the queries that see no key. Their log-sum is so high that their weights in
  /// backward are 0.
  void clear_blind_queries() const {
    static const Formula if_seeing = [](Value x, Value sees, Value otherwise) {
      return select(sees != 0, x, otherwise);
    };
    if (!sees_.defined()) return;
    run(backend_, if_seeing, {call_.y, sees_, 0.0}, {call_.y});
    run(backend_, if_seeing, {call_.log_sums, sees_, far_score}, {call_.log_sums});
  }

 private:
  Shape four_axes(const Shape& shape) const {
    const std::int64_t batch = shape.before(first_head_axis_).count();
    return {batch, shape.before(-2).count() / batch, shape[-2], shape[-1]};
  }

  Tensor packed_heads(const Tensor& x) const {
    if (!x.defined()) return x;
    return view::strided(x, four_axes(x.shape()), contiguous_strides(four_axes(x.shape())));
  }

  /// The kernels move 16 bytes at a time, and do not check that they can.
  std::optional<Tensor> try_view(const Tensor& x) const {
    const std::optional<Tensor> heads = view::try_reshape(x, four_axes(x.shape()));
    if (!heads || x.dtype() != dtype_ || !is_aligned(x, dnn_alignment)) return std::nullopt;
    Strides strides = heads->strides();
    if (strides[3] != 1) return std::nullopt;
    for (int axis = 2; axis >= 0; --axis) {
      if (heads->size(axis) == 1) {
        strides[axis] = strides[axis + 1] * heads->size(axis + 1);
      } else if (strides[axis] < heads->size(3) ||
                 strides[axis] * size_of(dtype_) % dnn_alignment != 0) {
        return std::nullopt;
      }
    }
    return view::strided(*heads, heads->shape(), strides);
  }

  // cuDNN does not say what it makes of infinite scores, so it gets none. Each row is counted from
  // its largest value, which softmax ignores, and which leaves a half type precise where it
  // matters.
  void make_offsets() {
    static const Formula last_seen = [](Value offset) { return index_in_row() + offset; };
    static const Formula from_top = [](Value bias, Value allowed, Value last) {
      constexpr double endless = std::numeric_limits<double>::infinity();
      const Value score = select(allowed != 0 && index_in_row() <= last, bias, -endless);
      const Value below = select(score == max(score), 0, score - max(score));
      return Values{select(below < -far_score, -far_score, below), max(score) != -endless};
    };
    const auto& [query, key, value, given_mask, scale, causal] = call_.attention;
    Tensor mask = given_mask;
    Tensor bias = call_.bias;
    Shape shape = query.shape().with(-1, key.size(-2));
    // cuDNN repeats them for the whole batch, or for all heads, but not for a part of either.
    const auto drop_repeats = [&](int first, int end) {
      for (int axis = first; axis < end; ++axis) {
        if (!repeats_along(mask, axis) || !repeats_along(bias, axis)) return;
      }
      for (int axis = first; axis < end; ++axis) {
        shape[axis] = 1;
        if (mask.defined()) mask = view::slice(mask, axis, 0, 1);
        if (bias.defined()) bias = view::slice(bias, axis, 0, 1);
      }
    };
    drop_repeats(0, first_head_axis_);
    drop_repeats(first_head_axis_, shape.rank() - 2);

    const Tensor last = backend_.empty({shape[-2], 1}, DType::i64);
    run(backend_, last_seen, {causal ? 0 : shape[-1]}, {last}, {.along = 0});
    offsets_ = backend_.empty(shape, dtype_);
    sees_ = backend_.empty(shape.with(-1, 1), DType::boolean);
    run(backend_, from_top,
        {bias.defined() ? Operand(bias) : Operand(0.0), mask.defined() ? Operand(mask) : Operand(1),
         last},
        {offsets_, sees_}, {.along = -1});
  }

  Backend& backend_;
  const FusedAttentionCall& call_;
  DType dtype_;
  bool is_grouped_ = false;
  int first_head_axis_ = 0;
  Tensor offsets_;
  Tensor sees_;  // whether each query sees any key
};

bool suits_log_sums(const Tensor& x) { return x.is_contiguous() && is_aligned(x, dnn_alignment); }

/// Returns the refusal.
std::string attend_grad_by_dnn(Backend& backend, Dnn& dnn, const FusedAttentionCall& call,
                               const Tensor& dy, const std::array<Destination, 3>& targets) {
  const auto& [query, key, value, mask, scale, causal] = call.attention;
  // On sm_90, cuDNN then gives the keys that fill up its last tile a score of 0, and may find NaN.
  if ((mask.defined() || call.bias.defined()) && key.size(-2) % 128 == 64)
    return "there is a mask or a bias, and the keys fill half of a tile of 128";

  const auto takes_one_sum = [](Destination x) {
    return x.is_skipped() || x.tensor().rank() < 3 || x.tensor().size(-3) == 1;
  };
  const Heads heads(backend, call, takes_one_sum(targets[1]) && takes_one_sum(targets[2]));
  Tensor log_sums = call.log_sums;
  if (!suits_log_sums(log_sums))
    copy(backend, call.log_sums, log_sums = backend.empty(log_sums.shape(), DType::f32));
  DnnCall fused = heads.dnn_call(DnnCall::Method::attend_grad, heads.input(call.y), log_sums);
  fused.tensors.push_back(heads.input(dy));

  const std::array shapes = {query.shape(), heads.once(key).shape(), heads.once(value).shape()};
  for (std::size_t n = 0; n < targets.size(); ++n) {
    // cuDNN writes its three results in no order.
    const bool is_taken = std::ranges::any_of(std::span(targets).first(n), [&](Destination other) {
      return !other.is_skipped() && !targets[n].is_skipped() &&
             other.tensor().address() == targets[n].tensor().address();
    });
    fused.tensors.push_back(heads.output(shapes[n], is_taken ? Destination() : targets[n]));
  }
  if (std::string refusal = dnn.run(fused); !refusal.empty()) return refusal;
  for (std::size_t n = 0; n < targets.size(); ++n)
    heads.deliver(fused.tensors[DnnCall::dquery + n], shapes[n], targets[n]);
  return "";
}

}  // namespace

void CudaBackend::fused_attend(const FusedAttentionCall& call) {
  if (const std::string refusal = refusal_of(dnn(), call.attention); !refusal.empty()) {
    note_use("fused_attend", "cuDNN", refusal);
    return Backend::fused_attend(call);
  }
  const Heads heads(*this, call, /*may_group=*/true);
  const Tensor y = heads.output(call.y.shape(), call.y);
  const Tensor log_sums =
      suits_log_sums(call.log_sums) ? call.log_sums : empty(call.log_sums.shape(), DType::f32);
  const std::string refusal = dnn().run(heads.dnn_call(DnnCall::Method::attend, y, log_sums));
  note_use("fused_attend", "cuDNN", refusal);
  if (refusal.empty()) {
    heads.deliver(y, call.y.shape(), call.y);
    heads.deliver(log_sums, log_sums.shape(), call.log_sums);
  } else {
    // cuDNN may yet take the gradient, so the log-sums must be those of the same offsets.
    const Shape weights = call.y.shape().with(-1, call.attention.key.size(-2));
    const Tensor& offsets = heads.offsets();
    Backend::fused_attend({call.attention,
                           offsets.defined() ? view::broadcast(offsets, weights) : offsets, call.y,
                           call.log_sums});
  }
  heads.clear_blind_queries();
}

void CudaBackend::fused_attend_grad(const FusedAttentionCall& call, const Tensor& dy,
                                    Destination dquery, Destination dkey, Destination dvalue,
                                    Destination dbias) {
  std::string refusal = refusal_of(dnn(), call.attention);
  if (refusal.empty() && !dbias.is_skipped()) refusal = "the bias needs a gradient";
  if (refusal.empty()) refusal = attend_grad_by_dnn(*this, dnn(), call, dy, {dquery, dkey, dvalue});
  note_use("fused_attend_grad", "cuDNN", refusal);
  if (!refusal.empty()) Backend::fused_attend_grad(call, dy, dquery, dkey, dvalue, dbias);
}

}  // namespace spool::detail::cuda
