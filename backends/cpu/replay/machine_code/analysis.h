#pragma once

#include "spool/backends/cpu/replay/machine_code/loops.h"

namespace spool::detail::cpu {

/// When each value of a formula is computed. A row takes one pass, or stage, for each reduction
/// that depends on another. Integers are held as reals, and booleans as masks.
struct Analysis {
  struct Facts {
    Level level = uniform;
    int stage = 0;  // the first in which it can be computed
    int uses = 0;
    bool is_shared = false;  // with code for another level or stage
    int kept = -1;           // its place among those that one stage keeps for later ones
    int first_stage = -1;    // that needs it, for a value of each element
  };

  struct Output {
    int cursor;
    int value;
    Level level;
    int stage;
    bool adds;
    bool is_late;  // it is also another operand, so it is stored when all has been read
  };

  Analysis(const Call& call, const Loops& loops);

  ir::Op op_of(int value) const { return program.code[value].op; }
  int argument(int value, int n) const { return program.code[value].arguments[n]; }
  /// Whether `user` may do the multiplication `value` too.
  bool absorbs(int user, int value) const;
  std::vector<int> reductions(int stage) const;

  /// False if machine code cannot do it, or would do it badly.
  bool is_supported = false;
  ir::Program program;  // with its kinds, and its numbers as constants
  std::vector<Facts> facts;
  std::vector<Output> outputs;
  int last_stage = 0;  // of those that go through the elements
  int kept_count = 0;

 private:
  void read_program(const Call& call, const Loops& loops);
  void find_levels(const Call& call, const Loops& loops);
  void count_uses();
  void need(int value, int stage, std::vector<bool>& seen);
  bool can_compute(const Call& call, const Loops& loops) const;
};

}  // namespace spool::detail::cpu
