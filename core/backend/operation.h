#pragma once

// A backend call as data: an `Operation` holds its settings, and its tensors and numbers travel
// beside it. So code under the layers can record, compare or rewrite any call in one way.

#include <functional>
#include <memory>
#include <string>
#include <variant>

#include "spool/core/backend/backend.h"

namespace spool::detail {

using Inputs = std::span<const Operand>;
using Outputs = std::span<const Destination>;

/// Each stands for one method of `Backend`. The comments give its inputs and outputs, in order.
namespace operation {

/// A formula. The fields are those of `FormulaCall`.
struct Map {
  const Formula* formula = nullptr;
  const Shape* shape = nullptr;
  AxisMask along = 0;
  bool is_update = false;
  std::int64_t first_row = 0;
};
/// a, b -> c
struct Product {};
/// x, index, scale -> y
struct Gather {
  int axis;
};
/// x, index, scale -> y
struct ScatterAdd {
  int axis;
};
/// signal -> spectrum
struct Fft {};
/// spectrum -> signal
struct InverseFft {};
/// -> target, state. The state is read as well, so its request is "add".
struct Draw {};
/// image, fill -> columns
struct Unfold {
  KernelWindow window;
};
/// columns -> image
struct Fold {
  KernelWindow window;
};
/// x, weight, bias -> y
struct Convolve {
  ConvolutionOptions options;
};
/// dy, weight -> dx
struct ConvolveInputGrad {
  ConvolutionOptions options;
};
/// dy, x -> dweight
struct ConvolveWeightGrad {
  ConvolutionOptions options;
};
/// x -> y, choice
struct MaxPool {
  KernelWindow window;
};
/// dy, choice -> dx
struct MaxPoolGrad {
  KernelWindow window;
};
/// query, key, value, mask, scale -> y
struct Attend {
  bool causal;
};
/// query, key, value, mask, scale, dy -> dquery, dkey, dvalue
struct AttendGrad {
  bool causal;
};
/// x, weight, bias -> y
struct FusedLinear {};
/// query, key, value, mask, scale, bias -> y, log_sums
struct FusedAttend {
  bool causal;
};
/// query, key, value, mask, scale, bias, y, log_sums, dy -> dquery, dkey, dvalue, dbias
struct FusedAttendGrad {
  bool causal;
};
/// x -> positions
struct Argsort {
  SortOrder order;
};
/// As `MatrixMethod` says.
struct LinearAlgebra {
  MatrixMethod method;
};
/// x, index -> y. Most of y stays, so its request is "add".
struct Scatter {
  int axis;
};
/// x, index -> winners
struct ScatterArgmax {};
/// -> target
struct CopyFromHost {
  const void* source;
};
/// source ->
struct CopyToHost {
  void* target;
};
struct Synchronize {};

/// Work that no backend has a method for, such as talking to other processes. In a plan these keep
/// their order, and come after any earlier call that may fail. An output that is also read has the
/// request "add".
struct Exchange {
  struct Action {
    std::string name;  // equal names must mean equal work
    std::function<void(Backend&, Inputs, Outputs)> run;
  };
  std::shared_ptr<const Action> action;
};

using Any =
    std::variant<Map, Product, Gather, ScatterAdd, Fft, InverseFft, Draw, Unfold, Fold, Convolve,
                 ConvolveInputGrad, ConvolveWeightGrad, MaxPool, MaxPoolGrad, Attend, AttendGrad,
                 FusedLinear, FusedAttend, FusedAttendGrad, Argsort, LinearAlgebra, Scatter,
                 ScatterArgmax, CopyFromHost, CopyToHost, Synchronize, Exchange>;

}  // namespace operation

using Operation = operation::Any;

/// Has `backend` do the operation. This is the one place that turns one into a method's call.
void issue(Backend& backend, const Operation& operation, Inputs inputs, Outputs outputs);

/// As the method is called.
std::string_view name_of(const Operation& operation);

/// Whether some data makes it throw, such as an index out of range.
bool may_fail(const Operation& operation);

/// Equal for operations of one kind with equal settings. Addresses on the host do not count.
std::uint64_t hash_of(const Operation& operation);

}  // namespace spool::detail
