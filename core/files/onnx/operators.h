#pragma once

#include "spool/core/files/onnx/formulas.h"

namespace spool::detail::onnx {

/// Whether `add_operation` takes it. The others are exported as the calls of their default forms.
bool has_operator(const Operation& operation);

/// Adds the nodes that compute the operation's first output, or each output of a formula.
std::vector<Id> add_operation(Graph& graph, const Operation& operation, Inputs inputs,
                              Outputs outputs, const std::function<Id(const Tensor&)>& read);

}  // namespace spool::detail::onnx
