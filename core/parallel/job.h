#pragma once

#include "spool/core/backend/operand.h"
#include "spool/core/backend/transport.h"
#include "spool/core/runtime/random.h"
#include "spool/core/train/module.h"

namespace spool::detail {

/// The exchanges between several ranks, of which `Ranks` and its users are made.
class Job : public std::enable_shared_from_this<Job> {
 public:
  /// Null unless a launcher has started this process as one of several.
  static std::shared_ptr<Job> join();
  explicit Job(std::unique_ptr<Transport> hosts) : hosts_(std::move(hosts)) {}

  int rank() const { return hosts_->rank(); }
  int count() const { return hosts_->count(); }
  Transport& hosts() { return *hosts_; }

  // These two can be replayed. An `action` completes "rank 1 is".

  /// As in `Sums`. Until they are finished, the tensors must be left alone.
  void start_sum(Backend& backend, const std::string& action, const Tensor& term,
                 const Tensor& total);
  void finish_sums(Backend& backend, List<Tensor> terms, List<Tensor> totals);

  // These two wait for all ranks, and begin an exchange that cannot be replayed.

  void meet(const std::string& action);
  /// Throws on all ranks, with the first difference, unless they have the same lines.
  void agree(const std::string& action, const std::string& lines);

  /// Rank 0's.
  std::string broadcast(std::string bytes);
  /// Gives another seed to each rank that has a lower one's, in the current runtime and `device`'s.
  void separate_random_streams(const Device& device);

 private:
  Sums& sums_on(const Device& device);
  void separate(Random& random);

  std::unique_ptr<Transport> hosts_;
  std::map<std::string, std::unique_ptr<Sums>> devices_;  // by name
};

/// A line with the name, dtype and shape of each.
std::string describe_each(const TensorMap& tensors);

/// The elements in row-major order, and a host tensor like `model` that has them again.
std::string contents_of(const Tensor& tensor);
Tensor with_contents(const Tensor& model, std::string_view bytes);

}  // namespace spool::detail
