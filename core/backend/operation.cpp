#include "spool/core/backend/operation.h"

#include "spool/core/backend/interceptor.h"
#include "spool/core/hash.h"

namespace spool::detail {
namespace {

/// Calls the method that an operation stands for.
struct MethodCall {
  Backend& backend;
  Inputs inputs;
  Outputs outputs;

  const Tensor& in(std::size_t n) const { return *inputs[n].tensor(); }
  const Tensor& out(std::size_t n) const { return outputs[n].tensor(); }
  AttentionCall attention(bool causal) const {
    return {in(0), in(1), in(2), in(3), inputs[4].number().real(), causal};
  }

  void operator()(const operation::Map& map) const {
    backend.formula(
        {*map.formula, inputs, outputs, *map.shape, map.along, map.first_row, map.is_update});
  }
  void operator()(operation::Product /*product*/) const {
    backend.matmul(in(0), in(1), outputs[0]);
  }
  void operator()(operation::Gather gather) const {
    backend.gather(in(0), {gather.axis, in(1), in(2)}, outputs[0]);
  }
  void operator()(operation::ScatterAdd scatter) const {
    backend.scatter_add(in(0), {scatter.axis, in(1), in(2)}, outputs[0]);
  }
  void operator()(operation::Fft /*fft*/) const { backend.fft(in(0), out(0)); }
  void operator()(operation::InverseFft /*fft*/) const { backend.inverse_fft(in(0), outputs[0]); }
  void operator()(operation::Draw /*draw*/) const { backend.random(out(1), out(0)); }
  void operator()(const operation::Unfold& unfold) const {
    backend.unfold(in(0), unfold.window, inputs[1].number(), out(0));
  }
  void operator()(const operation::Fold& fold) const {
    backend.fold(in(0), fold.window, outputs[0]);
  }
  void operator()(const operation::Convolve& convolve) const {
    backend.convolve(in(0), in(1), in(2), convolve.options, out(0));
  }
  void operator()(const operation::ConvolveInputGrad& convolve) const {
    backend.convolve_input_grad(in(0), in(1), convolve.options, outputs[0]);
  }
  void operator()(const operation::ConvolveWeightGrad& convolve) const {
    backend.convolve_weight_grad(in(0), in(1), convolve.options, outputs[0]);
  }
  void operator()(const operation::MaxPool& pool) const {
    backend.max_pool(in(0), pool.window, out(0), out(1));
  }
  void operator()(const operation::MaxPoolGrad& pool) const {
    backend.max_pool_grad(in(0), in(1), pool.window, outputs[0]);
  }
  void operator()(operation::Attend attend) const {
    backend.attend(attention(attend.causal), out(0));
  }
  void operator()(operation::AttendGrad attend) const {
    backend.attend_grad(attention(attend.causal), in(5), outputs[0], outputs[1], outputs[2]);
  }
  void operator()(operation::FusedLinear /*linear*/) const {
    backend.fused_linear(in(0), in(1), in(2), out(0));
  }
  void operator()(operation::FusedAttend attend) const {
    backend.fused_attend({attention(attend.causal), in(5), out(0), out(1)});
  }
  void operator()(operation::FusedAttendGrad attend) const {
    backend.fused_attend_grad({attention(attend.causal), in(5), in(6), in(7)}, in(8), outputs[0],
                              outputs[1], outputs[2], outputs[3]);
  }
  void operator()(operation::Argsort sort) const { backend.argsort(in(0), sort.order, out(0)); }
  void operator()(operation::LinearAlgebra algebra) const {
    backend.linear_algebra(algebra.method, inputs, outputs);
  }
  void operator()(operation::Scatter scatter) const {
    backend.scatter(in(0), scatter.axis, in(1), out(0));
  }
  void operator()(operation::ScatterArgmax /*scatter*/) const {
    backend.scatter_argmax(in(0), in(1), out(0));
  }
  void operator()(operation::CopyFromHost copy) const {
    backend.copy_from_host(copy.source, out(0));
  }
  void operator()(operation::CopyToHost copy) const { backend.copy_to_host(in(0), copy.target); }
  void operator()(operation::Synchronize /*wait*/) const { backend.synchronize(); }
  void operator()(const operation::Exchange& exchange) const {
    exchange.action->run(backend, inputs, outputs);
  }
};

std::uint64_t with_window(std::uint64_t hash, const KernelWindow& window) {
  for (const Size2d& size : {window.kernel, window.stride, window.padding, window.dilation})
    hash = mix(mix(hash, size.height), size.width);
  return hash;
}

template <class Kind>
std::uint64_t with_settings(std::uint64_t hash, const Kind& settings) {
  if constexpr (std::is_same_v<Kind, operation::Map>) {
    hash = mix(mix(hash, settings.formula->hash()), 2 * settings.along + settings.is_update);
    for (const std::int64_t size : *settings.shape) hash = mix(hash, size);
  } else if constexpr (requires { settings.axis; }) {
    hash = mix(hash, settings.axis);
  } else if constexpr (requires { settings.window; }) {
    hash = with_window(hash, settings.window);
  } else if constexpr (requires { settings.options; }) {
    hash = with_window(mix(hash, settings.options.groups), settings.options.window);
  } else if constexpr (requires { settings.causal; }) {
    hash = mix(hash, settings.causal);
  } else if constexpr (requires { settings.order; }) {
    hash = mix(hash, static_cast<std::uint64_t>(settings.order));
  } else if constexpr (requires { settings.method; }) {
    hash = mix(hash, static_cast<std::uint64_t>(settings.method));
  } else if constexpr (requires { settings.action; }) {
    hash = mix(hash, std::hash<std::string>()(settings.action->name));
  } else {
    static_assert(std::is_empty_v<Kind> || std::is_same_v<Kind, operation::CopyFromHost> ||
                      std::is_same_v<Kind, operation::CopyToHost>,
                  "an operation's settings must be hashed, or replay would miss a change in them");
  }
  return hash;
}

}  // namespace

void issue(Backend& backend, const Operation& operation, Inputs inputs, Outputs outputs) {
  if (Interceptor* interceptor = Interceptor::of(backend))
    return interceptor->handle(operation, inputs, outputs);
  std::visit(MethodCall{backend, inputs, outputs}, operation);
}

std::string_view name_of(const Operation& operation) {
  // clang-format off
  constexpr std::array<std::string_view, std::variant_size_v<Operation> - 1> names = {
      "formula", "matmul", "gather", "scatter_add", "fft", "inverse_fft", "random", "unfold",
      "fold", "convolve", "convolve_input_grad", "convolve_weight_grad", "max_pool",
      "max_pool_grad", "attend", "attend_grad", "fused_linear", "fused_attend", "fused_attend_grad",
      "argsort", "linear_algebra", "scatter", "scatter_argmax", "copy_from_host", "copy_to_host",
      "synchronize"};
  // clang-format on
  static_assert(!names.back().empty(), "each operation needs a name");
  const auto* exchange = std::get_if<operation::Exchange>(&operation);
  return exchange != nullptr ? exchange->action->name : names.at(operation.index());
}

bool may_fail(const Operation& operation) {
  if (const auto* map = std::get_if<operation::Map>(&operation))
    return !map->formula->program().messages.empty();
  return std::holds_alternative<operation::Gather>(operation) ||
         std::holds_alternative<operation::ScatterAdd>(operation) ||
         std::holds_alternative<operation::LinearAlgebra>(operation) ||
         std::holds_alternative<operation::Scatter>(operation) ||
         std::holds_alternative<operation::ScatterArgmax>(operation);
}

std::uint64_t hash_of(const Operation& operation) {
  const std::uint64_t kind = mix(0, operation.index());
  return std::visit([&](const auto& settings) { return with_settings(kind, settings); }, operation);
}

}  // namespace spool::detail
