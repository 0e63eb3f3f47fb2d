#pragma once

// Under `vmap` the function sees tensors of one sample's shape. A storage that differs from sample
// to sample gets a twin with a leading axis, and each operation on it is done once, on the twins.

#include <unordered_map>

#include "spool/core/transforms/level.h"

namespace spool::detail {

/// The twins of one `vmap`. They last as long as the rules of its layers do.
struct Twins {
  struct Twin {
    StorageRef of;
    Tensor first;  // any view that starts at the first sample's first element
    std::int64_t stride;
  };

  std::int64_t count;  // of samples
  Device device;
  std::unordered_map<const Storage*, Twin> by_storage{};
  std::size_t next_sweep = 0;
};

/// The operands of an operation that concerns a twin.
struct BatchedOperands {
  /// With a leading axis if it `is_batched`. A number stays in the operation's own inputs.
  struct Item {
    Tensor tensor{};
    bool is_batched = false;
    Request request = Request::skip;
  };

  std::int64_t count;
  Inputs originals;
  std::vector<Item> inputs{};
  /// One that is not batched takes the sum over the samples, unless it is the random state.
  std::vector<Item> outputs{};
};

/// Does for all samples at once what the operation does for one.
void issue_batched(Backend& backend, const Operation& operation, const BatchedOperands& operands);

class BatchLevel final : public Level {
 public:
  explicit BatchLevel(const std::shared_ptr<Twins>& twins);

  /// A tensor that stands for each of the slices along axis 0 of `all`.
  Tensor split(const Tensor& all);
  bool is_batched(const Tensor& x) const { return twin_of(x) != nullptr; }
  /// The values of `x` in all samples, along a new axis 0.
  Tensor joined(const Tensor& x) const;

 private:
  BatchLevel(std::shared_ptr<Twins> twins, Backend& outside);

  void transform(Backend& below, const Operation& operation, Inputs inputs,
                 Outputs outputs) override;
  Tensor seen_outside(const Tensor& x) const override { return is_batched(x) ? joined(x) : x; }
  void take_rule(const Mark& start, Rule& rule) override;

  const Twins::Twin* twin_of(const Tensor& x) const;
  void add_twin(const Tensor& x, const Tensor& first, std::int64_t stride);
  void make_batched(const Tensor& x, bool keeps_values);
  bool is_from_outside(const Tensor& x) const;
  bool is_sum(const Tensor& x) const;
  static void pull_back_samples(const std::shared_ptr<Twins>& twins, const Rule& of_sample,
                                const std::vector<bool>& is_mapped, std::span<const Tensor> dy,
                                std::span<InputGradient> dx);

  std::shared_ptr<Twins> twins_;
  Backend& outside_;
  Tensor first_made_;  // storage with a later serial was made within this level
  std::unordered_map<const Storage*, std::uint64_t> written_;  // their serials
  std::vector<Tensor> sums_;  // gradients of what all samples share, to which each one adds
};

}  // namespace spool::detail
