#pragma once

#include <memory>

#include "spool/core/runtime/runtime.h"
#include "spool/core/train/module.h"

namespace spool {

class Ranks;

namespace detail {
class Job;
/// Null for a process that is alone.
Job* job_of(const Ranks& ranks);
}  // namespace detail

/// The processes that `mpirun` or `srun` started together. One that was started by itself is the
/// only rank, and loads no MPI.
///
/// All ranks must make the same exchanges, on one thread and in the same order: `sum`, `mean`,
/// `broadcast`, `check_same`, `barrier`, and whatever else is given a `Ranks`. If one does
/// something else or leaves, the others throw.
class Ranks {
 public:
  /// Joins the job, which a process can do once. It also limits the current runtime to this rank's
  /// share of the machine's cores.
  Ranks();
  ~Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  /// From 0.
  int rank() const { return rank_; }
  /// How many there are.
  int count() const { return count_; }
  /// Rank 0, which is the one that should print and write.
  bool is_root() const { return rank_ == 0; }
  /// Among those on this machine.
  int local_rank() const { return local_rank_; }

  /// Options for a runtime of this rank: at most its share of the cores, and a device of its own,
  /// whose index is the given one plus `local_rank()`.
  RuntimeOptions runtime_options(RuntimeOptions options) const;

  /// This rank's part of `x`, as a view. Lower ranks get one more where the size does not divide.
  Tensor shard(const Tensor& x, int axis = 0) const;

  /// Over the ranks, with the same bits on each. Integers and booleans give i64. No gradient flows
  /// back.
  Tensor sum(const Tensor& x) const;
  /// The same, with each rank counted equally. Integers and booleans give f64.
  Tensor mean(const Tensor& x) const;

  /// Overwrites the tensors with rank 0's. It throws on all ranks if they differ in names, shapes
  /// or dtypes.
  void broadcast(const TensorMap& tensors) const;
  template <Module M>
  void broadcast(M& module) const {
    broadcast(state_of(module));
  }

  /// Throws on all ranks, with the first line that differs, unless they give the same text.
  void check_same(const std::string& settings) const;

  /// Waits until all ranks have come here.
  void barrier() const;

 private:
  friend detail::Job* detail::job_of(const Ranks& ranks);

  std::shared_ptr<detail::Job> job_;
  int rank_ = 0;
  int count_ = 1;
  int local_rank_ = 0;
  int threads_ = 0;
};

}  // namespace spool
