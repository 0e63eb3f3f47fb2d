// `Tensor::operator[]` is here, above its own folder, because it calls layers.

#include "spool/layers/subscript.h"

#include <algorithm>

#include "spool/layers/elementwise.h"
#include "spool/layers/indexing.h"
#include "spool/layers/shape.h"

namespace spool {

constinit const Subscript Subscript::ellipsis(Kind::rest);
constinit const Subscript Subscript::new_axis(Kind::added);

Tensor Tensor::operator[](std::int64_t index) const { return select(*this, 0, index); }

Tensor Tensor::operator[](std::initializer_list<Subscript> subscripts) const {
  using enum Subscript::Kind;
  const auto count_of = [&](Subscript::Kind kind) {
    return static_cast<int>(std::ranges::count(subscripts, kind, &Subscript::kind_));
  };
  const int named = count_of(range) + count_of(position);
  if (named > rank()) fail("{} subscripts are too many for the tensor {}", named, shape());
  if (count_of(rest) > 1) fail("a list of subscripts may have only one ellipsis");

  Tensor part = *this;
  int axis = 0;
  for (const Subscript& subscript : subscripts) {
    SliceOptions span = {.axis = axis, .start = subscript.start_.value_or(0)};
    span.end = subscript.end_.value_or(span.end);
    span.step = subscript.step_;
    switch (subscript.kind_) {
      case position: part = select(part, axis, span.start); break;
      case rest: axis += rank() - named; break;
      case added: part = unsqueeze(part, axis++); break;
      case range:
        if (subscript.start_ || subscript.end_ || span.step != 1) part = slice(part, span);
        ++axis;
    }
  }
  return part;
}

Tensor Tensor::operator[](const Tensor& indices) const {
  if (indices.dtype() == DType::boolean)
    fail("a subscript must be of an integer dtype; for a mask, use masked_select or where");
  if (rank() == 0) fail("a tensor without axes takes no subscript");
  Shape picked = indices.shape();
  for (const std::int64_t size : shape().without(0)) picked.push_back(size);
  // Negative positions count from the end. One that is too low stays as it is, for the error.
  const Tensor all = cast(flatten(unsqueeze(indices, 0)), promote(indices.dtype(), DType::i64));
  const Tensor from_end = all + size(0);
  const Tensor positions = where(all < 0, where(from_end < 0, all, from_end), all);
  return reshape(index_select(*this, 0, positions), picked);
}

}  // namespace spool
