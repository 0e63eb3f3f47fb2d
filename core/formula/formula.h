#pragma once

#include <memory>
#include <utility>

#include "spool/core/formula/kernel_cache.h"
#include "spool/core/formula/program.h"
#include "spool/core/formula/value.h"

namespace spool {

/// The most inputs and outputs that one formula may have together.
inline constexpr int max_operands = 20;

class Formula;

namespace detail {

std::unique_ptr<Formula> formula_of(ir::Program program);

template <std::size_t>
using ValueAt = Value;

/// The indices of the `Value` arguments that `Function` takes.
template <class Function, std::size_t... N>
constexpr auto value_arguments(std::index_sequence<N...> indices = {}) {
  if constexpr (std::is_invocable_v<const Function&, ValueAt<N>...>) {
    return indices;
  } else {
    static_assert(sizeof...(N) < max_operands, "a formula's arguments must all be Values");
    return value_arguments<Function>(std::index_sequence<N..., sizeof...(N)>());
  }
}

}  // namespace detail

/// Arithmetic as data, which every backend can run. The function is called once, on symbolic
/// values, and returns a `Value` or `Values`. Keep a formula in a static: it caches its kernels.
///
///     static const Formula normalize = [](Value x) { return x / sum(x); };
class Formula {
 public:
  template <class Function>
  Formula(const Function& function) : Formula(function, detail::value_arguments<Function>()) {}

  /// The gradients of the first `count` inputs of `value`, which has one output, as a formula of
  /// dy, y and those inputs. It does not read y. Where dy is 0, so is the gradient.
  static Formula gradient_of(const Formula& value, int count);

  /// Its instructions.
  const ir::Program& program() const { return program_; }
  /// What backends have compiled it into.
  KernelCache& kernels() const { return kernels_; }
  /// Unlike its address, this is never another formula's.
  std::int64_t serial() const { return serial_; }

  /// Equal for formulas with equal programs.
  std::uint64_t hash() const { return hash_; }

  /// Whether it reduces, or asks for an index or a size, so that `along` means something.
  bool has_rows() const { return has_rows_; }
  /// Whether it uses `index_in_row`.
  bool has_index() const { return has_index_; }

  /// Whether `output` depends on `input` at all.
  bool uses(int output, int input) const { return (inputs_[output].all >> input & 1U) != 0; }

  /// Whether `output` differs along a row, given the set of inputs that do (bit `n`: input `n`).
  bool varies_in_row(int output, unsigned varying_inputs) const;

  /// For a formula without rows: the one that gives the sum of each output along a row.
  const Formula& summed() const { return *summed_; }
  /// The other way round; null for any other formula.
  const Formula* terms() const { return terms_; }

 private:
  friend std::unique_ptr<Formula> detail::formula_of(ir::Program program);

  struct InputSets {
    unsigned all = 0;
    unsigned direct = 0;  // not through a reduction
  };
  using Body = Values (*)(const void* function, const Values& inputs);

  template <class Function, std::size_t... N>
  Formula(const Function& function, std::index_sequence<N...> /*indices*/)
      : Formula(build(sizeof...(N), static_cast<const void*>(&function),
                      [](const void* erased, const Values& inputs) {
                        static_cast<void>(inputs);
                        return Values{(*static_cast<const Function*>(erased))(inputs[N]...)};
                      })) {}
  explicit Formula(ir::Program&& program);
  static ir::Program build(int input_count, const void* function, Body body);

  ir::Program program_;
  std::int64_t serial_;
  std::uint64_t hash_;
  bool has_rows_ = false;
  bool has_index_ = false;
  std::vector<InputSets> inputs_;  // of each output
  std::unique_ptr<Formula> summed_;
  const Formula* terms_ = nullptr;
  mutable KernelCache kernels_;
};

}  // namespace spool
