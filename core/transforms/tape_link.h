#pragma once

#include <functional>
#include <vector>

#include "spool/core/tensor/tensor.h"

namespace spool::detail {

/// Runs the work of `grad`, `vmap` or a relative, and puts it on the open tape as one node. Both
/// that node and the levels that are open follow the results.
std::vector<Tensor> run_transform(std::string_view name,
                                  const std::function<std::vector<Tensor>()>& work);

}  // namespace spool::detail
