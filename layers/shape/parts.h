#pragma once

#include "spool/layers/authoring.h"

namespace spool::detail {

/// The base of a layer that cuts its input into views. `Derived::for_each_part(x, visit)` calls
/// `visit(n, view)` for each.
template <class Derived>
struct Parts {
  void keep(Keep& /*nothing*/) const {}

  void state_parts(Inference& c) const {
    self().for_each_part(
        c.input(), [&](int /*n*/, const Tensor& part) { c.output(part.shape(), part.dtype()); });
  }

  void forward(Forward& c) const {
    self().for_each_part(c.input(), [&](int n, Tensor part) { c.set_output(n, std::move(part)); });
  }

  void backward(Backward& c) const {
    const Destination dx = c.input_grad();
    self().for_each_part(dx.tensor(), [&](int n, const Tensor& part) {
      if (c.has_output_grad(n)) {
        c.copy(c.output_grad(n), dx.with(part));
      } else if (dx.request() == Request::write) {
        c.copy(0, part);
      }
    });
  }

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace spool::detail
