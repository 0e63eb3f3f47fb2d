#include "spool/core/files/onnx/comparing.h"

#include <algorithm>
#include <cmath>

#include "spool/core/files/onnx/views.h"

namespace spool::detail::onnx {

bool are_equal(const Scalar& a, const Scalar& b) {
  return a.integer() == b.integer() &&
         (a.real() == b.real() || (std::isnan(a.real()) && std::isnan(b.real())));
}

bool is_same_operator(const Node& a, const Node& b) {
  return a.op == b.op && a.inputs == b.inputs && a.attributes == b.attributes &&
         a.dtype == b.dtype && a.shape.rank() == b.shape.rank() &&
         a.numbers.size() == b.numbers.size() && a.values.defined() == b.values.defined();
}

bool have_equal_values(const Node& a, const Node& b) {
  if (!a.values.defined()) return true;
  if (shares_storage(a.values, b.values) && View(a.values) == View(b.values)) return true;
  return a.shape == b.shape && bytes_of(a.values) == bytes_of(b.values);
}

bool are_equal(const Graph& a, const Graph& b) {
  const auto same_number = [](const Scalar& x, const Scalar& y) { return are_equal(x, y); };
  const auto same_node = [&](const Node& x, const Node& y) {
    return is_same_operator(x, y) && std::ranges::equal(x.numbers, y.numbers, same_number) &&
           have_equal_values(x, y);
  };
  return a.outputs == b.outputs && std::ranges::equal(a.nodes, b.nodes, same_node);
}

}  // namespace spool::detail::onnx
