#pragma once

#include "spool/core/layer/info.h"

namespace spool::detail {

/// A layer from `data` to an `output` that may overwrite it.
constexpr LayerInfo unary(std::string_view name, std::string_view description) {
  return {.name = name, .description = description, .inputs = {Port("data").in_place()}};
}

}  // namespace spool::detail
