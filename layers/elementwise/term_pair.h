#pragma once

#include <optional>

#include "spool/layers/authoring.h"
#include "spool/layers/elementwise.h"

namespace spool::detail {

/// Two terms as the arguments of a layer. A number becomes a tensor of rank 0, on the device of the
/// other term or else of `nearby`.
class TermPair {
 public:
  /// What a number beside a half type is held as.
  enum class Beside : std::uint8_t { same_dtype, compute_dtype };

  TermPair(const Term& a, const Term& b, Beside beside, const Tensor* nearby = nullptr)
      : a_(a), b_(b) {
    if (a.tensor_ == nullptr)
      number_a_ = tensor_of(a.number_, b.tensor_ != nullptr ? b.tensor_ : nearby, beside);
    if (b.tensor_ == nullptr)
      number_b_ = tensor_of(b.number_, a.tensor_ != nullptr ? a.tensor_ : nearby, beside);
  }

  Argument first() const { return argument(a_, number_a_); }
  Argument second() const { return argument(b_, number_b_); }

  bool second_is_number() const { return number_b_.has_value(); }

  /// The dtype of a half-precision tensor of rank 0 that stands beside a number.
  std::optional<DType> narrow_scalar() const { return narrow_scalar_; }

 private:
  Tensor tensor_of(const Scalar& number, const Tensor* model, Beside beside) {
    TensorOptions options{.dtype = number.is_integer() ? DType::i64 : DType::f32};
    if (model != nullptr && is_floating(model->dtype())) {
      options.dtype = beside == Beside::same_dtype ? model->dtype() : compute_dtype(model->dtype());
      if (model->rank() == 0 && is_half(model->dtype())) narrow_scalar_ = model->dtype();
    }
    if (model != nullptr && model->has_data()) options.device = model->device();
    return full({}, number, options);
  }

  static Argument argument(const Term& term, const std::optional<Tensor>& number) {
    if (number) return *number;
    return term.moved_ != nullptr ? Argument(std::move(*term.moved_)) : Argument(*term.tensor_);
  }

  const Term& a_;
  const Term& b_;
  std::optional<Tensor> number_a_;
  std::optional<Tensor> number_b_;
  std::optional<DType> narrow_scalar_;
};

/// Calls an arithmetic layer on two terms.
template <Layer L>
Tensor compute(const Term& a, const Term& b) {
  const TermPair terms(a, b, TermPair::Beside::compute_dtype);
  Tensor result = call(L{}, {terms.first(), terms.second()});
  // Between two tensors of rank 0 the wider dtype wins, but a number must not widen anything.
  if (const std::optional<DType> dtype = terms.narrow_scalar()) result = cast(result, *dtype);
  return result;
}

}  // namespace spool::detail
