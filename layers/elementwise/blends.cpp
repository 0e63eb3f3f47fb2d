// Mixtures of broadcast tensors, each in one pass and with nothing stored in between.

#include "spool/core/runtime/create.h"
#include "spool/layers/authoring.h"
#include "spool/layers/elementwise.h"

namespace spool {
namespace {

struct Lerp : Elementwise<Lerp> {
  static constexpr LayerInfo info = {
      .name = "lerp",
      .description = "(1 - weight) start + weight end, which is exact at the weights 0 and 1.",
      .inputs = {Port("start").in_place(), Port("end").in_place(), "weight"},
  };
  static Value value(Value a, Value b, Value t) { return (1 - t) * a + t * b; }
  static Values gradient(Value dy, Value /*y*/, Value a, Value b, Value t) {
    return {dy * (1 - t), dy * t, dy * (b - a)};
  }
};

struct EraseAndAdd : Elementwise<EraseAndAdd> {
  static constexpr LayerInfo info = {
      .name = "erase_and_add",
      .description =
          "memory (1 - weight erase) + weight add: how a Neural Turing Machine's head writes.",
      .inputs = {Port("memory").in_place(), "weight", "erase", "add"},
  };
  static Value value(Value m, Value w, Value e, Value a) { return m + w * (a - e * m); }
  static Values gradient(Value dy, Value /*y*/, Value m, Value w, Value e, Value a) {
    return {dy * (1 - w * e), dy * (a - e * m), (dy * w) * -m, dy * w};
  }
};

const Registration<Lerp, EraseAndAdd> blends;

}  // namespace

Tensor lerp(Tensor start, Tensor end, const Tensor& weight) {
  return call(Lerp{}, {std::move(start), std::move(end), weight});
}

Tensor detail::lerp_by_number(Tensor start, Tensor end, double weight) {
  const DType common = promote(start.dtype(), end.dtype());
  const Tensor share = full({}, weight, {compute_dtype(common), options_of(start).device});
  // Among tensors of rank 0 the widest dtype wins, but a number must not widen anything.
  const bool is_widened = is_half(common) && start.rank() == 0 && end.rank() == 0;
  Tensor result = lerp(std::move(start), std::move(end), share);
  return is_widened ? cast(result, common) : result;
}

Tensor erase_and_add(Tensor memory, const Tensor& weight, const Tensor& erase, const Tensor& add) {
  return call(EraseAndAdd{}, {std::move(memory), weight, erase, add});
}

}  // namespace spool
