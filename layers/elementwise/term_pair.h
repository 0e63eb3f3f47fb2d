#pragma once

#include <optional>

#include "spool/layers/authoring.h"
#include "spool/layers/elementwise.h"

namespace spool::detail {

/// Two terms as the arguments of a layer. A number becomes a tensor of rank 0 that is as precise
/// as the arithmetic on the other term, and lies on the device of that or else of `nearby`.
class TermPair {
 public:
  TermPair(const Term& a, const Term& b, const Tensor* nearby = nullptr) : a_(a), b_(b) {
    if (a.tensor_ == nullptr)
      number_a_ = tensor_of(a.number_, b.tensor_ != nullptr ? b.tensor_ : nearby);
    if (b.tensor_ == nullptr)
      number_b_ = tensor_of(b.number_, a.tensor_ != nullptr ? a.tensor_ : nearby);
  }

  Argument first() const { return argument(a_, number_a_); }
  Argument second() const { return argument(b_, number_b_); }

 private:
  static Tensor tensor_of(const Scalar& number, const Tensor* model) {
    const bool is_real = model != nullptr && is_floating(model->dtype());
    TensorOptions options{.dtype = number.is_integer() ? DType::i64 : DType::f32};
    // Between two tensors of rank 0 the wider dtype would win, so there it must be the same.
    if (is_real)
      options.dtype = model->rank() == 0 ? model->dtype() : compute_dtype(model->dtype());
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
};

template <Layer L>
Tensor call_on_terms(const Term& a, const Term& b) {
  const TermPair terms(a, b);
  return call(L{}, {terms.first(), terms.second()});
}

}  // namespace spool::detail
