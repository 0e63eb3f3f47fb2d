#include "spool/core/layer/context.h"

#include "spool/core/backend/running_layer.h"
#include "spool/core/runtime/runtime.h"

namespace spool {

Context::Context(const LayerInfo& info, Runtime& runtime, Mode mode)
    : info_(info),
      runtime_(runtime),
      backend_(runtime.backend()),
      mode_(mode),
      workspace_mark_(runtime.workspace_.mark()),
      name_(detail::running_layer, info.name) {}

Context::~Context() { runtime_.workspace_.release_to(workspace_mark_); }

Tensor Context::workspace(const Shape& shape, DType dtype) const {
  if (!info_.resources.workspace)
    fail("it uses workspace without `.resources = {{.workspace = true}}`");
  return runtime_.workspace_.take(shape, dtype);
}

void Context::refuse_workspace(const Tensor& lasting) const {
  runtime_.workspace_.refuse_escape(lasting);
}

}  // namespace spool
