#pragma once

// The tables of a count sketch: a bucket h and a sign s for each feature.

#include "spool/layers/authoring.h"

namespace spool::detail {

/// Refuses the tables that are inputs `h` and `h + 1` unless they suit input `data`.
void check_tables(const Inference& c, const LayerInfo& info, int data, int h, std::int64_t out_dim);
void solve_tables(Solving& c, int data, int h);

/// A table, [n] or [1, n], as [n].
inline Tensor as_vector(const Tensor& table) { return view::reshape(table, {table.count()}); }

/// Fills `buckets`, which is i64 [n], and throws for a bucket that is not one.
void read_buckets(const Context& c, const Tensor& h, std::int64_t out_dim, const Tensor& buckets);

}  // namespace spool::detail
