#pragma once

#include "spool/core/runtime/observer.h"

namespace spool::detail {

/// While it lives, formulas are marked as part of an optimizer's step. A backend that finds faults
/// only later must not run those once it has found one.
class Updating final : public OperationObserver {
  void handle(Backend& below, const Operation& operation, Inputs inputs, Outputs outputs) override {
    const auto* map = std::get_if<operation::Map>(&operation);
    if (map == nullptr) return issue(below, operation, inputs, outputs);
    operation::Map marked = *map;
    marked.is_update = true;
    issue(below, marked, inputs, outputs);
  }
};

}  // namespace spool::detail
