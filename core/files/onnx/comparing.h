#pragma once

// How the graphs of two runs of a function differ.

#include "spool/core/files/onnx/graph.h"

namespace spool::detail::onnx {

/// NaN is equal to itself.
bool are_equal(const Scalar& a, const Scalar& b);

/// Whether they differ at most in their sizes, and in the numbers or values of a constant.
bool is_same_operator(const Node& a, const Node& b);
bool have_equal_values(const Node& a, const Node& b);

/// Whether they compute the same in the same way.
bool are_equal(const Graph& a, const Graph& b);

}  // namespace spool::detail::onnx
