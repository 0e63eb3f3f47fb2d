#pragma once

#include "spool/core/files/path.h"
#include "spool/core/transforms/trees.h"

namespace spool {

/// For `export_onnx`.
struct OnnxOptions {
  /// Lets axis 0 of the inputs have any size, the same in all of them.
  bool open_batch = false;
  /// By default "input", or "input_0", "input_1" and so on if there are several.
  std::vector<std::string> input_names{};
  /// By default "output", or "output_0", "output_1" and so on.
  std::vector<std::string> output_names{};
  /// Names for the tensors that a function captures, such as `state_of(model)`. A module that is
  /// exported itself needs none.
  TensorMap weights{};
};

namespace detail {

void export_onnx(const Path& path, const TensorFunction& function, std::span<const Tensor> examples,
                 const OnnxOptions& options, const TensorMap& state);

template <class Function>
TensorMap state_if_module(Function& function) {
  if constexpr (Module<std::remove_const_t<Function>>) {
    return state_of(function);
  } else {
    return {};
  }
}

}  // namespace detail

/// Writes what `function` computes from tensors like `examples`, in test mode, as an ONNX model.
/// It is a module or any callable that returns a tensor, or a tuple, vector or small struct of
/// them. It is called several times, and the tensors that it captures become constants. If ONNX
/// cannot hold what it does, this throws and writes nothing.
///
///     export_onnx("net.onnx", model, {images}, {.open_batch = true});
template <class Function, std::size_t Count>
void export_onnx(const Path& path, Function&& function, const Tensor (&examples)[Count],
                 const OnnxOptions& options = {}) {
  const auto call = [&]<std::size_t... N>(std::span<const Tensor> x, std::index_sequence<N...>) {
    return detail::tensors_in(function(x[N]...));
  };
  detail::export_onnx(
      path, [&](std::span<const Tensor> x) { return call(x, std::make_index_sequence<Count>()); },
      examples, options, detail::state_if_module(function));
}

/// The same for a function that takes its inputs as one vector.
template <class Function>
void export_onnx(const Path& path, Function&& function, const std::vector<Tensor>& examples,
                 const OnnxOptions& options = {}) {
  const auto call = [&](std::span<const Tensor> x) {
    return detail::tensors_in(function(std::vector<Tensor>(x.begin(), x.end())));
  };
  detail::export_onnx(path, call, examples, options, detail::state_if_module(function));
}

}  // namespace spool
