#pragma once

// What a layer's source file needs of core.

#include "spool/core/layer/elementwise.h"
#include "spool/core/layer/registry.h"
#include "spool/core/tape/call.h"
#include "spool/core/tensor/view.h"

// Each of Spool's own layers reads only its inputs and the fields that it declares, so replay may
// skip a call that it has seen before.
#ifdef SPOOL_OWN_LAYERS
template <spool::Layer L>
inline constexpr bool spool::detail::is_own_layer<L> = true;
#endif
