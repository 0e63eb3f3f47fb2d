#pragma once

// Moved. This stays for programs that include it.
#include "spool/core/transforms/gradcheck.h"
