#pragma once

#include <memory>

#include "spool/core/layer/inference.h"

namespace spool {

/// Finds shapes and dtypes without computing or allocating anything. While it lives, layers called
/// on this thread only relate the sizes of their inputs and outputs, and return placeholders.
///
///     ShapeSolver solver;
///     const Tensor x = solver.placeholder({unknown, 10});
///     solver.expect(Linear(10, 21)(x), {5, unknown});
///     solver.shape(x);  // [5, 10]
class ShapeSolver {
 public:
  ShapeSolver();
  ~ShapeSolver();
  ShapeSolver(const ShapeSolver&) = delete;
  ShapeSolver& operator=(const ShapeSolver&) = delete;

  /// A tensor without data, whose sizes may be `unknown`.
  Tensor placeholder(const Shape& shape, DType dtype = DType::f32);

  /// Adds what is known about a placeholder. Throws if that contradicts the rest.
  void expect(const Tensor& placeholder, const Shape& shape);

  /// All that follows so far; the placeholder's own `shape()` is what was known when it was made.
  /// Throws if not even the rank is known, which only a layer without `solve` can cause.
  Shape shape(const Tensor& placeholder) const;
  /// The placeholder's dtype, as far as it is known.
  DType dtype(const Tensor& placeholder) const;

 private:
  class Graph;

  std::unique_ptr<Graph> graph_;
};

}  // namespace spool
