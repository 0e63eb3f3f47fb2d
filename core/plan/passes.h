#pragma once

// The passes that turn a body's calls into a fast plan. Each is in the file of its name, and takes
// time in proportion to the calls. None looks at an address, and they ask about numbers and offsets
// only through hazards.h, so equal calls always round alike.

#include "spool/core/plan/plan.h"

namespace spool::detail {

struct PassOptions {
  std::int64_t live_bytes = 0;  // the most that the body holds without replay
  int host_threads = 0;         // 0 on a device

  bool is_on_device() const { return host_threads == 0; }
};

/// Formulas read a number in place of a tensor that is filled with it, and write where they would
/// add to zeros.
void fold_fills(Plan& plan);
/// Drops the calls, and the outputs and inputs of formulas, that nothing depends on.
void drop_dead_calls(Plan& plan);
/// Has formulas read a tensor of a half type itself, where they would read its copy in f32.
void skip_widenings(Plan& plan);
/// Has products and attentions write their results where those would be copied to.
void skip_copies(Plan& plan);
/// Makes one large product of the small ones that add up to one tensor, as a recurrent weight's
/// gradient does. On the host, it does the same for sums over the batch.
void gather_terms(Plan& plan, const PassOptions& options);
/// Joins nearby formulas over one shape.
void fuse_formulas(Plan& plan, const PassOptions& options);
/// Has the formulas that read a large, cheap result compute it themselves, if fewer bytes then
/// move.
void inline_cheap_results(Plan& plan, const PassOptions& options);
/// Turns a formula of sums down long columns, such as a batch norm's statistics, into plain sums.
void split_column_sums(Plan& plan);
/// Has formulas write their results over inputs that are no longer needed.
void overwrite_inputs(Plan& plan);
/// Cuts whole runs of calls by row, so that their tensors stay in the cache and threads meet only
/// at the end of each run. The threads decide nothing that changes a result.
void split_into_grains(Plan& plan, const PassOptions& options);
/// Copies a matrix into panels once, where many products would each have to.
void pack_weights(Plan& plan, const PassOptions& options);
/// Brings calls that do not depend on each other together, for a device to run at the same time.
void form_sections(Plan& plan, const PassOptions& options);
/// Whether two calls of such a section are formulas that suit one launch.
bool may_share_a_launch(const Call& a, const Call& b);
/// Fills `Plan::half_copies`.
void find_half_copies(Plan& plan);
/// Has formulas read their variable numbers from `Plan::number_buffer`, since a device's graph has
/// the arguments of its kernels built in.
void load_numbers(Plan& plan);
/// What that buffer holds for the variables as they are now.
std::vector<std::int64_t> number_buffer_contents(const Plan& plan);

/// Lays all temporaries out in buffer 0.
void plan_memory(Plan& plan);

inline void optimize(Plan& plan, const PassOptions& options) {
  fold_fills(plan);
  drop_dead_calls(plan);
  if (options.is_on_device()) {
    skip_widenings(plan);
    skip_copies(plan);
  }
  gather_terms(plan, options);
  // Outputs that the first round leaves dead have kept some formulas from growing.
  for (int round = 0; round < 2; ++round) {
    fuse_formulas(plan, options);
    drop_dead_calls(plan);
  }
  inline_cheap_results(plan, options);
  if (!options.is_on_device()) {
    split_column_sums(plan);
    overwrite_inputs(plan);
    split_into_grains(plan, options);
    pack_weights(plan, options);
  } else {
    form_sections(plan, options);
    find_half_copies(plan);
  }
  if (plan.number_buffer >= 0) load_numbers(plan);
  plan_memory(plan);
}

}  // namespace spool::detail
