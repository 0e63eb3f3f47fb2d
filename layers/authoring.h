#pragma once

// What a layer's source file needs of core.

#include "spool/core/layer/call.h"
#include "spool/core/layer/elementwise.h"
#include "spool/core/layer/registry.h"
#include "spool/core/tensor/view.h"
