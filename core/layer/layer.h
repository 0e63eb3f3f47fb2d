#pragma once

#include <memory_resource>
#include <new>

#include "spool/core/layer/backward.h"
#include "spool/core/layer/fields.h"
#include "spool/core/layer/forward.h"
#include "spool/core/layer/solving.h"

namespace spool {

/// A layer is a plain struct of its parameters, with
///
///     static constexpr LayerInfo info = {.name = "twice"};
///     void infer(Inference&) const;     // refuses inputs, and states the outputs
///     void forward(Forward&) const;
///     void backward(Backward&) const;   // unless no gradient can pass through it
///
/// and, where the default will not do,
///
///     void declare(Fields&);            // no parameters
///     void keep(Keep&) const;           // backward may read every input and output
///     int output_count() const;         // as many as `info.outputs` names
///     void solve(Solving&) const;       // unknown sizes stop here
///     static constexpr bool is_pure;    // false, so replay runs its C++ in every call
///
/// A pure layer reads nothing but its inputs and the fields that `declare` names.
template <class L>
concept Layer = requires(const L layer, Inference& inference, Forward& forward) {
  { L::info } -> std::convertible_to<LayerInfo>;
  layer.infer(inference);
  layer.forward(forward);
};

/// A layer whose type is known only at run time, as the registry makes and the tape stores them.
class AnyLayer {
 public:
  virtual ~AnyLayer() = default;

  /// Its name, ports and resources.
  const LayerInfo& info() const { return info_; }

  /// See `Layer`.
  bool is_pure() const { return is_pure_; }
  /// Whether it is one of Spool's own.
  bool is_built_in() const { return is_built_in_; }
  /// Equal for pure layers of one type that do the same.
  virtual std::uint64_t settings_hash() { return Fields::hash(*this); }
  /// Names each of its fields.
  virtual void declare(Fields& fields) = 0;
  /// How many outputs a call has.
  virtual int output_count() const = 0;
  /// Checks the inputs and states the outputs.
  virtual void infer(Inference& inference) const = 0;
  /// Relates sizes that may be unknown.
  virtual void solve(Solving& solving) const = 0;
  /// Names what backward will read.
  virtual void keep(Keep& keep) const = 0;
  /// Fills the outputs.
  virtual void forward(Forward& forward) const = 0;
  /// Gives the inputs their gradients.
  virtual void backward(Backward& backward) const = 0;

  /// The caller runs the copy's destructor.
  virtual AnyLayer* copy_into(std::pmr::memory_resource& arena) const = 0;

 protected:
  explicit AnyLayer(const LayerInfo& info, bool is_pure = false, bool is_built_in = false)
      : info_(info), is_pure_(is_pure), is_built_in_(is_built_in) {}

 private:
  const LayerInfo& info_;
  bool is_pure_;
  bool is_built_in_;
};

namespace detail {

/// Spool's own layers are all pure, which layers/authoring.h says once for them.
template <class L>
inline constexpr bool is_own_layer = false;

/// True for an `Elementwise` layer that is nothing but its formulas, their numbers and their rows.
template <class L>
inline constexpr bool has_only_formulas = false;

std::uint64_t hash_of_formula_settings(std::span<const Scalar> numbers, const RunOptions& rows);

template <Layer L>
constexpr bool is_pure_layer() {
  if constexpr (requires { L::is_pure; }) {
    return L::is_pure;
  } else {
    return is_own_layer<L> || has_only_formulas<L>;
  }
}

template <Layer L>
class ErasedLayer final : public AnyLayer {
 public:
  explicit ErasedLayer(L layer)
      : AnyLayer(L::info, is_pure_layer<L>(), is_own_layer<L>), layer_(std::move(layer)) {}

  void declare(Fields& fields) override {
    if constexpr (requires { layer_.declare(fields); }) layer_.declare(fields);
  }
  std::uint64_t settings_hash() override {
    if constexpr (has_only_formulas<L>) {
      return hash_of_formula_settings(layer_.numbers(), layer_.rows());
    } else if constexpr (requires(Fields& fields) { layer_.declare(fields); }) {
      return Fields::hash(layer_);
    } else {
      return 0;
    }
  }
  int output_count() const override {
    if constexpr (requires { layer_.output_count(); }) {
      return static_cast<int>(layer_.output_count());
    } else {
      return L::info.outputs.size();
    }
  }
  void infer(Inference& inference) const override { layer_.infer(inference); }
  void solve(Solving& solving) const override {
    if constexpr (requires { layer_.solve(solving); }) layer_.solve(solving);
  }
  void keep(Keep& keep) const override {
    if constexpr (requires { layer_.keep(keep); }) {
      layer_.keep(keep);
    } else {
      keep.everything();
    }
  }
  void forward(Forward& forward) const override { layer_.forward(forward); }
  void backward(Backward& backward) const override {
    if constexpr (requires { layer_.backward(backward); }) {
      layer_.backward(backward);
    } else {
      fail("it has no `void backward(Backward&) const`");
    }
  }
  AnyLayer* copy_into(std::pmr::memory_resource& arena) const override {
    return new (arena.allocate(sizeof(ErasedLayer), alignof(ErasedLayer))) ErasedLayer(layer_);
  }

 private:
  L layer_;
};

}  // namespace detail
}  // namespace spool
