#pragma once

#include "spool/core/backend/backend.h"

namespace spool {

/// For `run`.
struct RunOptions {
  Axes along{};  ///< the axes of a row, for a formula that has rows
};

/// Runs `formula` on every element of the shape that all operands broadcast to.
///
/// An output that is smaller than that shape receives the sum over the axes that it lacks, which
/// makes the gradient of a broadcast input. The exception is a value that is the same throughout a
/// row, such as a reduction: it is stored once.
void run(Backend& backend, const Formula& formula, List<Operand> inputs, List<Destination> outputs,
         const RunOptions& options = {});

/// Runs the identity: it fills, broadcasts, sums and converts as the two shapes and dtypes ask.
void copy(Backend& backend, const Operand& source, Destination target);

/// `x` if it is contiguous and of this dtype, else a copy that is.
Tensor packed(Backend& backend, const Tensor& x, DType dtype);

/// A view of `x` in this shape if there is one, else a copy.
Tensor reshaped(Backend& backend, const Tensor& x, const Shape& shape);

/// c = a b for matrices in the last two axes. The others broadcast, and those that `c` lacks are
/// summed over.
void matmul(Backend& backend, const Tensor& a, const Tensor& b, Destination c);

}  // namespace spool
