#pragma once

// Parts of formulas for means and sums of squares that would overflow or underflow on the way to a
// result that fits. They scale by a power of two, which changes no digit, and only where that is
// needed.

#include <limits>

#include "spool/core/formula/value.h"

namespace spool::detail {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// sum(x) / divisor along a row, also where the sum itself overflows.
inline Value divided_sum(Value x, Value divisor) {
  return select(abs(sum(x)) < infinity, sum(x) / divisor, sum(x * 0x1p-64) / divisor * 0x1p64);
}

/// The factors that bring any numbers of the formula's precision to where they can be squared.
struct SquareRange {
  SquareRange()
      : step(select(Value(1) + 0x1p-30 == 1, 0x1p16, 0x1p120)),
        up((step * step) * (step * step) * step),
        down(1 / up) {}

  Value is_too_large(Value sum_of_squares) const { return sum_of_squares > up * step; }
  /// For the numbers that have this sum of squares, which may itself be infinite or 0.
  Value factor_for(Value sum_of_squares) const {
    return select(is_too_large(sum_of_squares), down, select(sum_of_squares < down, up, 1));
  }

  Value step;  // only in f32 does 1 + 2^-30 round to 1
  Value up;    // 2^80 in f32, and 2^600 in f64
  Value down;
};

/// A row times a factor that is 1 unless its squares would overflow or underflow. Beside `eps`,
/// which the caller adds to the squares, an underflow does not matter.
struct Rescaled {
  explicit Rescaled(Value x) : Rescaled(x, SquareRange(), sum(x * x)) {}
  Rescaled(Value x, Value eps) : Rescaled(x, SquareRange(), sum(x * x) + eps) {}

  Value squares() const { return sum(values * values); }

  Value factor;
  Value values;
  /// Nearly the mean of `values`, found in the same pass as the factor.
  Value rough_mean;
  /// `values` less that. What rounding or underflow left of the mean is the caller's to take out.
  Value rough;

 private:
  Rescaled(Value x, const SquareRange& range, Value sum_of_squares)
      : factor(range.factor_for(sum_of_squares)),
        values(x * factor),
        rough_mean(sum(x * 0x1p-32) * (factor * (0x1p32 / row_size()))),
        rough(values + -rough_mean) {}  // as a sum, it is one multiply-add in machine code
};

/// The variance of `Rescaled::rough`, in one pass. The second term takes out the mean that is left.
inline Value variance_of(Value rough) {
  return maximum(mean(rough * rough) - mean(rough) * mean(rough), 0);
}

/// How to standardize a rescaled row that has this variance: z = (x factor - centre) scale.
struct Standardizing {
  // A constant row has only eps to divide by, which must not be scaled away.
  Standardizing(const Rescaled& row, Value variance, Value eps)
      : factor(select(variance == 0, 1, row.factor)),
        change(factor / row.factor),
        scale(1 / sqrt(variance + eps * factor * factor)) {}

  Value factor;
  Value change;  ///< turns a mean of the rescaled row into a centre for `factor`
  Value scale;
};

}  // namespace spool::detail
