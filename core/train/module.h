#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spool/core/runtime/create.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/parameter.h"

namespace spool {

class Optimizer;
class Visitor;

/// Anything that names its tensors and its children, as in
/// `void visit(Visitor& v) { v("hidden", hidden); v("scale", scale); }`.
template <class M>
concept Module = requires(M& module, Visitor& visitor) { module.visit(visitor); };

/// Tensors by name, as PyTorch's `state_dict`.
using TensorMap = std::map<std::string, Tensor>;

/// An item of `Parameters`.
struct NamedParameter {
  std::string name;     ///< such as "blocks.0.weight"
  Parameter parameter;  ///< shares its values and gradient with the module's
};

/// For `deep_copy`. What is not given stays as it is.
struct CopyOptions {
  std::optional<Device> device{};  ///< for all the tensors
  std::optional<DType> dtype{};    ///< for the floating tensors
};

namespace detail {

/// What one visit is to change, and what it finds.
struct Visit {
  std::optional<CopyOptions> copy{};
  std::optional<std::optional<Mode>> mode{};
  std::function<void(const std::string& name, Parameter&)> on_parameter{};

  TensorMap tensors{};
  std::vector<NamedParameter> parameters{};
  std::map<std::string, std::optional<Mode>*> modes{};  // by their module's name and a number
  std::map<const void*, Parameter> copies{};            // by the storage of the original
};

template <Module M>
Visit visited(M& module, Visit visit = {});

/// Whether a name fits one of these shell patterns.
bool matches_any(const std::vector<std::string>& patterns, const std::string& name);

}  // namespace detail

/// Collects a module's tensors under PyTorch's names, such as `blocks.0.weight`. Undefined
/// tensors are left out.
class Visitor {
 public:
  void operator()(std::string_view name, Parameter& parameter);
  /// State that is saved but not trained.
  void operator()(std::string_view name, Tensor& buffer);
  /// The same for a number, such as a count of steps. It becomes a tensor of rank 0 over the
  /// variable itself.
  template <Element T>
  void operator()(std::string_view name, T& number) {
    add(name, borrow(std::span(&number, 1), {}));
  }
  /// A mode of the module's own, for `set_mode` to reach.
  void operator()(std::optional<Mode>& mode);

  template <Module M>
  void operator()(std::string_view name, M& child) {
    const std::size_t length = enter(name);
    child.visit(*this);
    prefix_.resize(length);
  }

  /// The items of a vector or an array are named by their positions.
  template <class Item>
  void operator()(std::string_view name, std::vector<Item>& items) {
    add_numbered(name, items);
  }
  template <class Item, std::size_t Size>
  void operator()(std::string_view name, std::array<Item, Size>& items) {
    add_numbered(name, items);
  }
  template <class Item, std::size_t Size>
  void operator()(std::string_view name, Item (&items)[Size]) {
    add_numbered(name, items);
  }

  /// Those of a map are named by their keys, which are strings or integers.
  template <class Key, class Item, class Order>
  void operator()(std::string_view name, std::map<Key, Item, Order>& items) {
    const std::size_t length = enter(name);
    for (auto& [key, item] : items) (*this)(fmt::format("{}", key), item);
    prefix_.resize(length);
  }

  /// An empty pointer or optional is left out.
  template <class Item>
  void operator()(std::string_view name, std::unique_ptr<Item>& item) {
    if (item) (*this)(name, *item);
  }
  template <class Item>
  void operator()(std::string_view name, std::optional<Item>& item) {
    if (item) (*this)(name, *item);
  }

 private:
  template <Module M>
  friend detail::Visit detail::visited(M& module, detail::Visit visit);

  void add(std::string_view name, const Tensor& tensor);

  template <class Items>
  void add_numbered(std::string_view name, Items& items) {
    const std::size_t length = enter(name);
    for (std::size_t n = 0; n < std::size(items); ++n) (*this)(std::to_string(n), items[n]);
    prefix_.resize(length);
  }

  /// Returns the length of the prefix before.
  std::size_t enter(std::string_view name);

  std::string prefix_;
  detail::Visit visit_;
};

template <Module M>
detail::Visit detail::visited(M& module, Visit visit) {
  Visitor visitor;
  visitor.visit_ = std::move(visit);
  module.visit(visitor);
  return std::move(visitor.visit_);
}

/// Every parameter, buffer and number of a module. They share the module's memory, so the numbers
/// are good only while it lives.
template <Module M>
TensorMap state_of(M& module) {
  return detail::visited(module).tensors;
}

/// The same for a const module, whose `visit` need not be const. Only read them.
template <Module M>
  requires(!Module<const M>)
TensorMap state_of(const M& module) {
  return state_of(const_cast<M&>(module));
}

/// Fixes the mode of the batch norms and dropouts within a module, whatever the thread's is.
/// `std::nullopt` lets them follow it again.
template <Module M>
void set_mode(M& module, std::optional<Mode> mode) {
  detail::visited(module, {.mode = std::make_optional(mode)});
  detail::settings_changed();
}

/// A plain copy of a module shares its tensors; this one has its own. Tied weights stay tied and
/// frozen ones frozen, and gradients are left behind.
template <Module M>
M deep_copy(const M& module, const CopyOptions& options = {}) {
  M copy = module;
  detail::visited(copy, {.copy = options});
  return copy;
}

/// The parameters of a module, of an optimizer, or of a list, where their names are their
/// positions. Tied weights are here once, under their first name.
class Parameters {
 public:
  Parameters() = default;
  template <Module M>
  Parameters(M& module) {
    if constexpr (std::is_convertible_v<M*, const Optimizer*>) {
      *this = module.parameters();
    } else {
      keep_distinct(detail::visited(module).parameters);
    }
  }
  Parameters(const std::vector<Parameter>& parameters);
  Parameters(std::initializer_list<Parameter> parameters) : Parameters(std::vector(parameters)) {}

  /// The first `NamedParameter`, in the order of the module's `visit`.
  auto begin() const { return parameters_.begin(); }
  /// Past the last.
  auto end() const { return parameters_.end(); }
  /// How many parameters there are.
  std::size_t size() const { return parameters_.size(); }
  /// Of all their elements.
  std::int64_t count() const;

  /// Each further name of a tied weight, with the first name, under which it is listed.
  const std::map<std::string, std::string>& ties() const { return ties_; }

  /// Those whose names fit a pattern such as "*.bias". Each pattern must fit at least one.
  Parameters matching(const std::vector<std::string>& patterns) const;
  /// Makes each a constant.
  void freeze() const;
  /// Lets each have gradients again.
  void unfreeze() const;

 private:
  void keep_distinct(std::vector<NamedParameter> parameters);

  std::vector<NamedParameter> parameters_;
  std::map<std::string, std::string> ties_;
};

}  // namespace spool
