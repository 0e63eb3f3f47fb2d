#include "spool/core/train/weights.h"

#include <set>
#include <tuple>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/bypass.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"
#include "spool/core/train/updating.h"

namespace spool::detail {
namespace {

struct Transfer {
  std::string name;
  Tensor to;
  Tensor from;
};

/// Each tensor of `target` with its source. Tied weights come once.
std::vector<Transfer> transfers(const TensorMap& target, const TensorMap& source,
                                std::string_view caller) {
  const auto place_of = [](const Tensor& x) {
    return std::tuple(reinterpret_cast<std::uintptr_t>(fields(x).storage.get()), fields(x).offset,
                      x.count());
  };
  for (const auto& [name, from] : source) {
    if (!target.contains(name)) fail("{}: the target has no '{}'", caller, name);
  }
  std::vector<Transfer> all;
  std::map<decltype(place_of(Tensor())), std::size_t> seen;
  for (const auto& [name, to] : target) {
    if (!source.contains(name)) fail("{}: the source has no '{}'", caller, name);
    const Tensor& from = source.at(name);
    if (to.shape() != from.shape() || is_floating(to.dtype()) != is_floating(from.dtype())) {
      fail("{}: '{}' is {}{} in the target, and {}{} in the source", caller, name, to.dtype(),
           to.shape(), from.dtype(), from.shape());
    }
    const auto [earlier, is_new] = seen.emplace(place_of(to), all.size());
    if (is_new) {
      all.push_back({name, view::of(to), view::of(from)});
    } else if (place_of(all[earlier->second].from) != place_of(from)) {
      fail("{}: '{}' and '{}' are tied in the target, but not in the source", caller,
           all[earlier->second].name, name);
    }
  }
  return all;
}

/// True if both are a module's plain numbers, and it has copied the one to the other. A replayed
/// body's C++ reads and changes those at once, so they must not wait for the plan.
bool copied_as_number(const Tensor& to, const Tensor& from) {
  const auto is_number = [](const Tensor& x) {
    return x.rank() == 0 && fields(x).storage->allocator == nullptr;
  };
  if (!is_number(to) || !is_number(from)) return false;
  const Bypass bypass;
  to.assign(from);
  return true;
}

}  // namespace

void copy_state(const TensorMap& target, const TensorMap& source) {
  for (const auto& [name, to, from] : transfers(target, source, "copy_state")) {
    if (!copied_as_number(to, from)) to.assign(from);
  }
}

void update_ema(const Visit& average, const TensorMap& model, double decay) {
  // It takes 1 - decay, since f32 would lose that difference from 0.9999.
  static const Formula follow = [](Value mean, Value now, Value pull) {
    return mean + pull * (now - mean);
  };
  if (!(decay >= 0 && decay <= 1)) fail("update_ema: decay must be from 0 to 1, not {}", decay);
  const std::vector<Transfer> all = transfers(average.tensors, model, "update_ema");
  std::set<std::string_view> averaged;
  for (const auto& [name, parameter] : average.parameters) {
    averaged.insert(name);
    // A frozen part may well be shared on purpose.
    if (parameter.is_frozen()) continue;
    if (shares_storage(parameter, model.at(name)))
      fail("update_ema: the average shares '{}' with the model; make it with deep_copy", name);
  }
  for (const auto& [name, to, from] : all) {
    if (!averaged.contains(name) || !is_half(to.dtype()) || shares_storage(to, from)) continue;
    fail(
        "update_ema: '{}' is {}, which would round its small steps away; make the average with "
        "deep_copy(model, {{.dtype = DType::f32}})",
        name, to.dtype());
  }

  for (const auto& [name, to, from] : all) {
    if (copied_as_number(to, from)) continue;
    const Tensor now = from.to(to.device());
    std::optional<Updating> updating;
    if (Runtime::on(to.device()).backend().finds_faults_late()) updating.emplace();
    Backend& backend = Runtime::on(to.device()).backend();
    averaged.contains(name) && decay > 0 ? run(backend, follow, {to, now, 1 - decay}, {to})
                                         : copy(backend, now, to);
  }
}

}  // namespace spool::detail
