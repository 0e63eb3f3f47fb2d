#pragma once

#include <unordered_map>
#include <unordered_set>

#include "spool/core/replay/prepared_plan.h"

namespace spool::detail {

/// The plans of one `Replay`. A transcript's structure picks a family of them, and its values pick
/// one of the family. A new family's plan has every value built in. When a value is seen to differ,
/// the next plan has a variable there, and takes the place of the one before.
class PlanCache {
 public:
  PlanCache(const ReplayOptions& options, ReplayStatistics& statistics);

  /// The plan for this run of the body, with its variables set. It makes one if it must.
  std::shared_ptr<PreparedPlan> plan_for(Transcript& transcript, const Ending& ending,
                                         std::span<const Tensor* const> arguments,
                                         Backend& backend);

  /// `buffers[0]` for this plan. All plans share one block, as large as the largest needs.
  const Tensor& block_for(const PreparedPlan& prepared, Backend& backend);

 private:
  struct Member {
    std::shared_ptr<PreparedPlan> prepared;
    std::uint64_t last_use;
  };
  struct Family {
    std::vector<Member> members;
    int plans_made = 0;
  };

  std::vector<bool> choose_variables(const Family& family, const Transcript& transcript,
                                     std::span<const std::int64_t> values) const;
  void drop_oldest();
  void note_remaking(std::uint64_t key);

  ReplayOptions options_;
  ReplayStatistics& statistics_;
  std::unordered_map<std::uint64_t, Family> families_;
  std::int64_t count_ = 0;
  std::int64_t bytes_ = 0;
  std::uint64_t uses_ = 0;
  std::unordered_set<std::uint64_t> dropped_;  // the keys of families that have lost a plan
  int remade_ = 0;
  Tensor block_;
};

/// Equal for backends that can run each other's plans, with the same bits.
std::uint64_t hash_of(Backend& backend);

}  // namespace spool::detail
