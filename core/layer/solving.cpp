#include "spool/core/layer/solving.h"

#include <algorithm>

namespace spool {

Shape& Solving::input(int n) {
  std::optional<Shape>& shape = inputs_[n]->shape;
  if (!shape) fail("the rank of input {} is unknown", n);
  return *shape;
}

Shape& Solving::input(int n, int least_rank, int most_rank) {
  Shape& shape = input(n);
  if (shape.rank() < least_rank || shape.rank() > most_rank)
    fail("input {} cannot have rank {}", n, shape.rank());
  return shape;
}

Shape& Solving::output(int n, int rank) {
  std::optional<Shape>& shape = outputs_[n]->shape;
  if (!shape) return shape.emplace(Shape::filled(rank, unknown));
  if (shape->rank() != rank) fail("output {} has rank {}, so it cannot be {}", n, rank, *shape);
  return *shape;
}

void Solving::same(std::int64_t& a, std::int64_t& b) {
  if (a == unknown) a = b;
  if (b == unknown) b = a;
  if (a != b) fail("one size would have to be both {} and {}", a, b);
}

void Solving::same(Shape& a, Shape& b) {
  if (a.rank() != b.rank()) fail("{} and {} would have to be one shape", a, b);
  for (int axis = 0; axis < a.rank(); ++axis) same(a[axis], b[axis]);
}

void Solving::same_but_axis(Shape& a, Shape& b, int axis) {
  if (a.rank() != b.rank()) fail("{} and {} would need the same rank", a, b);
  const int skipped = resolve_axis(axis, a);
  for (int n = 0; n < a.rank(); ++n) {
    if (n != skipped) same(a[n], b[n]);
  }
}

void Solving::same_without_axis(Shape& whole, Shape& part, int axis) {
  const int skipped = resolve_axis(axis, whole);
  Shape padded = part.inserted(std::min(skipped, part.rank()), whole[skipped]);
  same(whole, padded);
  part = padded.without(skipped);
}

void Solving::multiple(std::int64_t& whole, std::int64_t factor, std::int64_t& part) {
  if (part != unknown) return is(whole, checked_count({factor, part}));
  if (whole == unknown || factor == 0) return;
  if (whole % factor != 0) fail("{} does not divide the size {}", factor, whole);
  part = whole / factor;
}

void Solving::broadcast(Shape& result, const std::vector<Shape*>& parts, int skipped) {
  for (int axis = -result.rank(); axis < -skipped; ++axis) {
    int unknowns = 0;
    std::int64_t* open = nullptr;
    bool has_source = false;
    for (Shape* part : parts) {
      if (axis < -part->rank()) continue;
      std::int64_t& size = (*part)[axis];
      if (result[axis] == 1) is(size, 1);
      if (size == unknown) {
        unknowns += static_cast<int>(open != &size);
        open = &size;
      } else if (size != 1) {
        same(result[axis], size);
        has_source = true;
      }
    }
    // Beside a size other than 1, an unknown one may be that or 1, and stays open.
    if (has_source) continue;
    if (unknowns == 0) is(result[axis], 1);
    if (unknowns == 1) same(result[axis], *open);
  }
}

}  // namespace spool
