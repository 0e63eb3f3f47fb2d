#pragma once

#include "spool/backends/cpu/replay/machine_code.h"
#include "spool/backends/cpu/replay/machine_code/analysis.h"
#include "spool/backends/cpu/replay/machine_code/vector_code.h"

namespace spool::detail::cpu {

/// The most vectors that are worked on side by side.
inline constexpr int most_strands = 4;
/// Of all strands together.
inline constexpr int most_accumulators = 8;

/// One of those vectors.
struct Strand {
  int number = 0;
  std::int64_t start = 0;  // along the axis of the lanes, from where the cursors point
  int count = wide_lanes;
};

/// The vector operations for each part of a kernel. Values pass from one part to another in slots,
/// and a stage's reductions in accumulators, one for each strand.
class Lowering {
 public:
  Lowering(const Call& call, const Loops& loops, const Analysis& analysis, Stores stores,
           Constants& constants);

  VectorOps setup();
  /// What a row needs before `stage`, or after the last. Where rows are lanes there is one for each
  /// strand; else one for all, of which `strands` had accumulators in the stage before.
  VectorOps before_stage(int stage, const Strand& strand, int strands);
  VectorOps clear_accumulators(int stage, int strands);
  /// A long row is summed in blocks, and each accumulator then has a total in a slot. This clears
  /// those totals, adds a block to them, or moves them into the accumulators.
  enum class Totals : std::uint8_t { clear, add, take };
  VectorOps use_totals(Totals use, int stage, int strands);
  VectorOps elements(int stage, const Strand& strand);

  int slot_count() const { return slot_count_; }
  /// After the operands come `index_in_row`, and the values that a stage keeps.
  int index_cursor() const { return analysis_.index_cursor(); }
  int kept_cursor() const { return index_cursor() + 1; }
  /// What one kept value takes for a row.
  std::int64_t kept_bytes() const;

 private:
  void begin(Cadence cadence, int stage, const Strand& strand);
  void compute_shared_and_checks();
  void store_outputs();
  bool can_stream(const Analysis::Store& store) const;
  void prefetch(int cursor);
  Vector value_of(int value);
  Vector compute(int value);
  Vector compute_sum(int value);
  Vector compute_power(int value);
  Vector convert(int value, ir::Kind kind);
  Vector extreme(bool is_maximum, Vector a, Vector b, Vector target = {});
  Vector combine(int reduction, Vector a, Vector b, Vector target = {});
  void accumulate(int reduction, Vector accumulator);
  Vector identity_of(int reduction);
  Elements elements_of(int cursor) const;
  Vector slot_of(int value) const;
  Vector accumulator(int stage, std::size_t reduction, int strand) const;

  const Call& call_;
  const Loops& loops_;
  const Analysis& analysis_;
  Stores stores_;
  VectorWriter w_;
  std::vector<int> slots_;              // the first of each value's
  int slot_count_ = most_accumulators;  // the totals come first

  // Of the part being written.
  Cadence cadence_ = uniform;
  int stage_ = 0;
  Strand strand_;
  std::vector<Vector> known_;
};

}  // namespace spool::detail::cpu
