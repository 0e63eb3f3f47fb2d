#include "spool/core/train/optimizer_state.h"

#include <algorithm>
#include <mutex>

namespace spool::detail {
namespace {

struct OptimizerRegistry {
  std::mutex mutex;
  std::map<Optimizer*, const Storage*, std::less<>> rates;
};

OptimizerRegistry& optimizer_registry() {
  // Never destroyed, since an optimizer may be held by a static that is older.
  static auto* const registry = new OptimizerRegistry;
  return *registry;
}

void adapt_group(std::optional<GroupOptions>& group, Offer lr_scale, Offer weight_decay) {
  if (lr_scale == Offer::nothing) group.reset();
  if (!group && (lr_scale == Offer::tensor || weight_decay == Offer::tensor)) group.emplace();
  if (group && weight_decay == Offer::tensor) group->weight_decay = 0;
  if (group && weight_decay == Offer::nothing) group->weight_decay.reset();
}

}  // namespace

void register_optimizer(Optimizer& optimizer, const Tensor& lr) {
  OptimizerRegistry& registry = optimizer_registry();
  const std::lock_guard guard(registry.mutex);
  registry.rates[&optimizer] = fields(lr).storage.get();
}

void unregister_optimizer(const Optimizer& optimizer) {
  OptimizerRegistry& registry = optimizer_registry();
  const std::lock_guard guard(registry.mutex);
  registry.rates.erase(registry.rates.find(&optimizer));
}

OptimizerState::OptimizerState(Optimizer& optimizer, std::string prefix)
    : optimizer_(&optimizer), prefix_(std::move(prefix)), draft_(optimizer.holdings_) {}

std::vector<OptimizerState> OptimizerState::all_in(const TensorMap& tensors) {
  constexpr std::string_view rate_name = "lr";
  OptimizerRegistry& registry = optimizer_registry();
  const std::lock_guard guard(registry.mutex);
  std::vector<OptimizerState> found;
  for (const auto& [name, tensor] : tensors) {
    if (!name.ends_with(rate_name) || !tensor.has_data()) continue;
    for (const auto& [optimizer, rate] : registry.rates) {
      if (rate != fields(tensor).storage.get()) continue;
      const std::string prefix = name.substr(0, name.size() - rate_name.size());
      // A map with only some of its entries, or with other names for them, is just tensors.
      const auto is_there = [&](const auto& own) { return tensors.contains(prefix + own.first); };
      if (std::ranges::all_of(optimizer->state_, is_there)) found.push_back({*optimizer, prefix});
    }
  }
  return found;
}

void OptimizerState::remove_from(TensorMap& tensors) const {
  for (const auto& [name, parameter] : parameters()) {
    const std::string start = prefix_ + name + ".";
    for (const Optimizer::StateKind& kind : optimizer_->kinds_) tensors.erase(start + kind.name);
    tensors.erase(start + "lr_scale");
    tensors.erase(start + "weight_decay");
  }
}

void OptimizerState::add_to(TensorMap& tensors) {
  struct Draft {
    void visit(Visitor& v) const { optimizer.visit_holdings(v, holdings); }
    const Optimizer& optimizer;
    std::vector<Optimizer::Holdings>& holdings;
  } draft{*optimizer_, draft_};
  remove_from(tensors);
  for (const auto& [name, tensor] : state_of(draft)) tensors.emplace(prefix_ + name, tensor);
}

void OptimizerState::adapt(const std::function<Offer(const std::string& name)>& offer) {
  const std::vector<Optimizer::StateKind>& kinds = optimizer_->kinds_;
  auto holdings = draft_.begin();
  for (const auto& [name, parameter] : parameters()) {
    const std::string start = prefix_ + name + ".";
    const bool has_any = std::ranges::any_of(kinds, [&](const Optimizer::StateKind& kind) {
      return offer(start + kind.name) == Offer::tensor;
    });
    for (std::size_t n = 0; n < kinds.size(); ++n) {
      const Offer offered = offer(start + kinds[n].name);
      if (offered == Offer::skipped) continue;
      // Kinds that no setting switches off are made together. If the file has only some of them,
      // the draft gets the others too, and loading reports them as missing.
      const bool is_wanted = offered == Offer::tensor || (has_any && kinds[n].setting == nullptr);
      Tensor& tensor = holdings->state[n];
      if (!is_wanted) tensor = Tensor();
      if (is_wanted && !tensor.defined()) tensor = kinds[n].make(parameter);
    }
    adapt_group(holdings->group, offer(start + "lr_scale"), offer(start + "weight_decay"));
    ++holdings;
  }
}

// It copies in place, since an earlier `state_of` may still point at a group's options.
void OptimizerState::commit() const { std::ranges::copy(draft_, optimizer_->holdings_.begin()); }

}  // namespace spool::detail
