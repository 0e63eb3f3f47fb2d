#pragma once

// What a run's next step depends on besides the tensors that its `visit` names: the random streams
// and, if it has an optimizer, the waiting gradients, what is frozen, and the modules' own modes.

#include "spool/core/files/load.h"
#include "spool/core/train/optimizer_state.h"

namespace spool::detail {

/// Begins the names that are the checkpoint format's own.
inline constexpr std::string_view own_prefix = "spool.";

/// Throws if `name` is one of those.
void refuse_own_name(const std::string& name);

/// All the entries of a run's checkpoint.
class RunState {
 public:
  explicit RunState(Visit run);

  /// Those that the run has at any step.
  const TensorMap& fixed() const { return fixed_; }
  /// Those that it has now. They are good while this lives.
  TensorMap current();

  /// Overwrites the run with these entries of a checkpoint. A file of version 1 has no gradients,
  /// so they are cleared, and no frozen flags, so they stay.
  void load(const TensorFile& file, EntryNames names, int version);

 private:
  /// An optimizer's parameter, with the names of its entries.
  struct Trained {
    Parameter parameter;
    std::string frozen;
    std::string gradient;
    std::string gradient_is_real;
  };

  TensorMap fixed_;
  std::vector<OptimizerState> optimizers_;
  std::vector<Trained> trained_;
  std::map<std::string, std::optional<Mode>*> modes_;  // by the names of their entries
};

}  // namespace spool::detail
