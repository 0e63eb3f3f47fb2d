#pragma once

#include "spool/backends/cpu/sliding.h"

namespace spool::detail::cpu {

/// The gradient of a convolution by its image, `s.x`: each place's window is a product with the
/// weights [terms, all outputs], whose taps are outside, and is added to the pixels under it.
void scatter_windows(Backend& backend, const Sliding& s, const Matrix<const float>& weight,
                     Request request);

}  // namespace spool::detail::cpu
