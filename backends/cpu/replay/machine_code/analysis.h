#pragma once

#include <optional>

#include "spool/backends/cpu/replay/machine_code/loops.h"

namespace spool::detail::cpu {

/// A call's schedule, with what machine code adds to it: where values wait until they are used, and
/// when outputs are stored. Integers are held as reals, and booleans as masks.
struct Analysis : Schedule {
  /// How a value gets from the code that computes it to the code that uses it.
  struct Handover {
    bool is_shared = false;  // code for another cadence or stage uses it
    int kept = -1;           // its place among the values that one stage keeps for later ones
    int first_stage = -1;    // the first that needs it, if it is a value of each element
  };

  struct Store : Output {
    int stage;
    bool adds;
    bool is_late;  // the output is also another operand, so it is stored when all has been read
  };

  Analysis(const Call& call, const Loops& loops);

  /// The multiplication that `user` does too, in one instruction; or -1.
  int absorbed_by(int user) const;
  /// Of a number that is the same in every run, or of a difference of two, as in pow's derivative.
  std::optional<double> fixed_value(const Call& call, int value) const;

  /// False if machine code cannot do the call, or would do it badly.
  bool is_supported = false;
  std::vector<Handover> handovers;  // of each value
  std::vector<Store> stores;        // of each output
  int kept_count = 0;

 private:
  void place_stores(const Call& call);
  void find_shared_values();
  void need(int value, int stage, std::vector<bool>& seen);
  bool can_compute(const Call& call, const Loops& loops) const;
};

/// The call's number that a constant of the analysis stands for; null for the formula's own.
const Access* source_of(const Call& call, const ir::Instruction& constant);

}  // namespace spool::detail::cpu
