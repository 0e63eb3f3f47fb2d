#include "spool/core/files/run_state.h"

#include <algorithm>
#include <set>

#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/sparse_gradient.h"

namespace spool::detail {
namespace {

constexpr std::string_view mode_prefix = "spool.mode.";

/// A mode is stored as its place here.
constexpr std::array<std::optional<Mode>, 3> stored_modes = {std::nullopt, Mode::test,
                                                             Mode::training};

Tensor host_number(Scalar value, DType dtype) { return full({}, value, {dtype, Device()}); }

/// A half-precision parameter's gradient may have been saved as a sum that was still in f32.
Tensor empty_gradient(Backend& backend, const Tensor& parameter, std::optional<DType> stored) {
  const DType wide = compute_dtype(parameter.dtype());
  return backend.empty(parameter.shape(), parameter.strides(),
                       stored == wide ? wide : parameter.dtype());
}

// A program draws from the current runtime, and its layers from that of their tensors' device.
// Often the two are one.
void add_random_streams(TensorMap& state) {
  Runtime* of_layers = &Runtime::current();
  for (const auto& [name, tensor] : state) {
    if (!tensor.device().is_host()) of_layers = &Runtime::on(tensor.device());
  }
  state["spool.random.program"] = Runtime::current().random().state();
  // Where they are one, as after a move to another device, the second is read and dropped.
  const Tensor& second = of_layers->random().state();
  state["spool.random.layers"] = of_layers != &Runtime::current() ? second : second.clone();
}

}  // namespace

void refuse_own_name(const std::string& name) {
  if (name.starts_with(own_prefix))
    fail("'{}' cannot be in a checkpoint: names that start with '{}' are taken", name, own_prefix);
}

RunState::RunState(Visit run)
    : fixed_(std::move(run.tensors)), optimizers_(OptimizerState::all_in(fixed_)) {
  for (const auto& [name, tensor] : fixed_) refuse_own_name(name);
  add_random_streams(fixed_);

  std::set<const Storage*> seen;  // two optimizers may share a parameter
  for (const OptimizerState& optimizer : optimizers_) {
    optimizer.remove_from(fixed_);
    for (const auto& [name, parameter] : optimizer.parameters()) {
      if (!seen.insert(fields(parameter).storage.get()).second) continue;
      const std::string path = optimizer.prefix() + name;
      trained_.push_back({parameter, "spool.frozen." + path, "spool.gradient." + path,
                          "spool.gradient_is_real." + path});
    }
  }
  if (optimizers_.empty()) return;
  for (const auto& [name, mode] : run.modes) modes_[std::string(mode_prefix) + name] = mode;
}

TensorMap RunState::current() {
  TensorMap entries = fixed_;
  for (OptimizerState& optimizer : optimizers_) optimizer.add_to(entries);
  for (const Trained& trained : trained_) {
    ParameterState& state = parameter_state(trained.parameter);
    make_dense(state.grad, state.grad_rows, trained.parameter.shape());
    entries[trained.frozen] = host_number(state.is_frozen, DType::boolean);
    if (state.grad.defined()) entries[trained.gradient] = state.grad;
    if (state.grad_is_real.defined()) entries[trained.gradient_is_real] = state.grad_is_real;
  }
  for (const auto& [name, mode] : modes_) {
    entries[name] =
        host_number(std::ranges::find(stored_modes, *mode) - stored_modes.begin(), DType::u8);
  }
  return entries;
}

void RunState::load(const TensorFile& file, EntryNames names, int version) {
  // What is not a tensor of the run is loaded into a new one, and handed over when all has loaded.
  TensorMap targets = fixed_;
  for (const Trained& trained : trained_) {
    Backend& backend = Runtime::on(trained.parameter.device()).backend();
    if (version > 1) targets[trained.frozen] = host_number(false, DType::boolean);
    if (names.contains(trained.gradient))
      targets[trained.gradient] = empty_gradient(
          backend, trained.parameter, file.entries().at(names.at(trained.gradient)).dtype);
    if (names.contains(trained.gradient_is_real))
      targets[trained.gradient_is_real] = backend.empty({}, DType::boolean);
  }
  // A run that is given as a `TensorMap` has no modes, so either side may lack them.
  std::erase_if(names, [&](const auto& named) {
    return named.first.starts_with(mode_prefix) && !modes_.contains(named.first);
  });
  for (const auto& [name, mode] : modes_) {
    if (names.contains(name)) targets[name] = host_number(0, DType::u8);
  }

  load_entries(file, names, targets);

  for (const Trained& trained : trained_) {
    ParameterState& state = parameter_state(trained.parameter);
    if (version > 1) state.is_frozen = targets[trained.frozen].item<bool>();
    state.grad = targets[trained.gradient];
    state.grad_rows = Tensor();
    state.grad_is_real = targets[trained.gradient_is_real];
  }
  for (const auto& [name, mode] : modes_) {
    if (names.contains(name)) *mode = stored_modes[targets[name].item<int>() % stored_modes.size()];
  }
}

}  // namespace spool::detail
