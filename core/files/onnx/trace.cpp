#include "spool/core/files/onnx/trace.h"

#include <algorithm>
#include <unordered_map>

#include "spool/core/backend/run.h"
#include "spool/core/files/onnx/operators.h"
#include "spool/core/files/onnx/views.h"
#include "spool/core/runtime/bypass.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/swapped.h"
#include "spool/core/tape/layer_call.h"
#include "spool/core/tensor/view.h"

namespace spool::detail::onnx {
namespace {

/// A backend with little more than the methods that every backend must have, which it passes on to
/// `target`. Any other operation that is issued to it reaches `target` as its default form.
class DefaultForms final : public Backend {
 public:
  explicit DefaultForms(Backend& target)
      : Backend(target.device()),
        to_(target),
        own_allocator_(exchange_allocator(*this, &allocator_of(target))) {}
  ~DefaultForms() override { exchange_allocator(*this, own_allocator_); }

  MemoryBlock allocate(std::int64_t bytes) override { return to_.allocate(bytes); }
  void copy_from_host(const void* x, const Tensor& y) override { to_.copy_from_host(x, y); }
  void copy_to_host(const Tensor& x, void* y) override { to_.copy_to_host(x, y); }
  void synchronize() override { to_.synchronize(); }
  void formula(const FormulaCall& call) override { to_.formula(call); }
  void matmul(const Tensor& a, const Tensor& b, Destination c) override { to_.matmul(a, b, c); }
  void gather(const Tensor& x, const Indexing& at, Destination y) override { to_.gather(x, at, y); }
  void scatter_add(const Tensor& x, const Indexing& at, Destination y) override {
    to_.scatter_add(x, at, y);
  }
  void fft(const Tensor& x, const Tensor& y) override { to_.fft(x, y); }
  void inverse_fft(const Tensor& x, Destination y) override { to_.inverse_fft(x, y); }
  void random(const Tensor& state, const Tensor& y) override { to_.random(state, y); }
  void argsort(const Tensor& x, SortOrder order, const Tensor& y) override {
    to_.argsort(x, order, y);
  }
  void unfold(const Tensor& x, const KernelWindow& window, Scalar fill, const Tensor& y) override {
    to_.unfold(x, window, fill, y);
  }

 private:
  Backend& to_;
  Allocator* own_allocator_;
};

template <class Kind>
bool is(const Operation& operation) {
  return std::holds_alternative<Kind>(operation);
}

bool only_copies(const Operation& operation) {
  const auto* map = std::get_if<operation::Map>(&operation);
  return map != nullptr && map->formula->program().code.size() == 1;
}

class Tracer final : public OperationObserver {
 public:
  Tracer(std::span<const Tensor> inputs, const TensorMap& weights, Run run) : run_(run) {
    note_start(Runtime::current().backend());
    graph().input_count = static_cast<int>(inputs.size());
    for (const Tensor& x : inputs) graph().add({.shape = x.shape(), .dtype = x.dtype()});
    for (Id n = 0; n < graph().input_count; ++n) {
      note_start(Runtime::on(inputs[n].device()).backend());
      write(inputs[n], n);
      written_to(inputs[n]).follows_inputs = true;
    }
    for (const auto& [name, weight] : weights) {
      if (weight.has_data() && weight.count() > 0 && is_dense(weight)) add_constant(weight, name);
    }
  }

  Trace finish(std::span<const Tensor> results) {
    if (!refusal_.empty()) fail("{}", refusal_);  // the function has caught it
    if (results.empty()) fail("the function returns no tensor");
    for (const Tensor& y : results) {
      if (!y.defined()) fail("result {} is an undefined tensor", graph().outputs.size());
      add_sizes(y, trace_.sizes);
      const Id value = graph().cast(read(y), y.dtype());
      graph().outputs.push_back(graph().apply("Identity", {value}, y.shape()));
    }
    graph().drop_unused();
    return std::move(trace_);
  }

 private:
  /// A storage that this run has written to.
  struct Written {
    std::uint64_t serial;
    Contents contents;
    bool follows_inputs = false;
  };
  /// A tensor that was read, and that this run had not written.
  struct Constant {
    Tensor tensor;
    Contents contents;
  };

  Graph& graph() { return trace_.graph; }

  [[noreturn]] void refuse(std::string_view cause) {
    if (refusal_.empty())
      refusal_ = fmt::format("{}{}{}", graph().layer, graph().layer.empty() ? "" : ": ", cause);
    fail("{}", cause);
  }

  void add_sizes(const Tensor& x, std::vector<Figure>& sizes) {
    for (const std::int64_t size : x.shape())
      sizes.push_back({static_cast<double>(size), graph().layer});
  }

  void note_start(Backend& backend) {
    first_serials_.emplace(&allocator_of(backend),
                           fields(backend.empty({}, DType::u8)).storage->serial);
  }
  bool is_made_in_this_run(const Storage& storage) const {
    const auto first = first_serials_.find(storage.allocator);
    return first != first_serials_.end() && storage.serial > first->second;
  }

  Written* find_written(const Tensor& x) {
    const Storage* storage = fields(x).storage.get();
    const auto found = written_.find(storage);
    return found != written_.end() && found->second.serial == storage->serial ? &found->second
                                                                              : nullptr;
  }
  Written& written_to(const Tensor& x) {
    if (Written* known = find_written(x)) return *known;
    Storage& storage = *fields(x).storage.get();
    // With `refuses_addresses`, this stops whatever would read or write it behind the backend.
    if (storage.tracking == Tracking::none) storage.tracking = Tracking::differentiated;
    const Written fresh{storage.serial, {graph(), storage.bytes / size_of(x.dtype())}};
    return written_.insert_or_assign(&storage, fresh).first->second;
  }

  Id add_constant(const Tensor& x, const std::string& name = {}) {
    const Id stored =
        graph().add({.shape = x.shape(), .dtype = x.dtype(), .values = x, .name = name});
    const Id value = graph().cast(stored, widened(x.dtype()));
    Constant& constant = constants_[fields(x).storage.get()].emplace_back(
        Constant{x, {graph(), fields(x).storage->bytes / size_of(x.dtype())}});
    constant.contents.write(View(x), value);
    return value;
  }

  /// For values that may change, or be gone, before the file is written.
  Id add_snapshot(const Tensor& x) {
    const Bypass unheard;
    const Swapped<bool> for_the_backend(thread_state.refuses_addresses, false);
    Backend& backend = Runtime::on(x.device()).backend();
    const Tensor snapshot = backend.empty(x.shape(), x.dtype());
    copy(backend, x, snapshot);
    return add_constant(snapshot);
  }

  Id read_constant(const Tensor& x) {
    const Storage& storage = *fields(x).storage.get();
    for (const Constant& constant : constants_[&storage]) {
      if (const auto value = constant.contents.read_within_a_write(View(x))) return *value;
    }
    const bool may_change = storage.allocator == nullptr || is_made_in_this_run(storage);
    return may_change ? add_snapshot(x) : add_constant(view::of(x));
  }

  Id read(const Tensor& x) {
    if (x.count() == 0) return graph().expand(graph().number(0, widened(x.dtype())), x.shape());
    Shape distinct = x.shape();
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.strides()[axis] == 0) distinct[axis] = 1;
    }
    const Tensor part = view::strided(x, distinct, x.strides());
    Written* written = find_written(x);
    const std::optional<Id> value =
        written != nullptr ? written->contents.read(View(part)) : read_constant(part);
    if (!value) refuse("it reads elements that no backend call has written");
    return graph().expand(*value, x.shape());
  }

  /// `value` broadcasts to the target, but for leading axes of size 1.
  void write(Destination target, Id value) {
    const Tensor& y = target.tensor();
    if (y.count() == 0) return;
    value = graph().unexpanded(value);
    if (target.request() == Request::add) {
      const Id before = graph().unexpanded(read(y));
      const DType dtype = promote(promote(graph().dtype(value), graph().dtype(before)), DType::i64);
      value = graph().map("Add", {graph().cast(value, dtype), graph().cast(before, dtype)});
    }
    Shape shape = graph().shape(value);
    while (shape.rank() > y.rank()) shape = shape.without(0);
    value = graph().rounded(graph().reshape(value, shape), y.dtype());
    written_to(y).contents.write(View(y), graph().expand(value, y.shape()));
  }

  bool follows_inputs(Inputs inputs) {
    return std::ranges::any_of(inputs, [&](const Operand& input) {
      const Written* written = input.tensor() != nullptr ? find_written(*input.tensor()) : nullptr;
      return written != nullptr && written->follows_inputs;
    });
  }

  void check(const Operation& operation, Inputs inputs, Outputs outputs) {
    if (is<operation::Draw>(operation))
      refuse("it draws random numbers; let the function take them as an input");
    if (is<operation::CopyToHost>(operation) && follows_inputs(inputs))
      refuse("it reads values on the host that depend on the inputs, as `item` does");
    if (is<operation::Exchange>(operation) ||
        (is<operation::LinearAlgebra>(operation) && follows_inputs(inputs)))
      refuse(fmt::format("ONNX has no operator for {}", name_of(operation)));
    for (const Destination& output : outputs) {
      if (output.is_skipped() || output.tensor().count() == 0) continue;
      const Tensor& y = output.tensor();
      if (find_written(y) != nullptr || is_made_in_this_run(*fields(y).storage.get())) continue;
      refuse(fmt::format(
          "it changes the tensor {}, which outlasts the call, and an ONNX model has no state; let "
          "the function take that tensor and return its new values",
          y.shape()));
    }
  }

  void record(const Operation& operation, Inputs inputs, Outputs outputs) {
    const auto is_filled = [](const Destination& y) {
      return !y.is_skipped() && y.tensor().count() > 0;
    };
    if (std::ranges::none_of(outputs, is_filled)) return;
    const bool follows = follows_inputs(inputs);
    const std::vector<Id> values = add_operation(graph(), operation, inputs, outputs,
                                                 [&](const Tensor& x) { return read(x); });
    for (std::size_t n = 0; n < values.size(); ++n) {
      if (!is_filled(outputs[n])) continue;
      write(outputs[n], values[n]);
      written_to(outputs[n].tensor()).follows_inputs |= follows;
    }
  }

  void handle(Backend& below, const Operation& operation, Inputs inputs, Outputs outputs) override {
    check(operation, inputs, outputs);
    if (!only_copies(operation) && follows_inputs(inputs) && std::exchange(is_layer_new_, false))
      trace_.layers.push_back(graph().layer);
    for (const Operand& input : inputs) {
      if (input.tensor() == nullptr)
        trace_.numbers.push_back({input.number().real(), graph().layer});
    }

    const Swapped<bool> for_the_backend(thread_state.refuses_addresses, false);
    if (is<operation::CopyFromHost>(operation)) {
      issue(below, operation, inputs, outputs);
      return write(outputs[0], add_snapshot(outputs[0].tensor()));
    }
    if (outputs.empty()) return issue(below, operation, inputs, outputs);
    // Only a gradient reads the choices of a `MaxPool`, and it gets them from the default form.
    if (!has_operator(operation) || is<operation::MaxPool>(operation)) {
      DefaultForms forms(route(below));
      issue(forms, operation, inputs, outputs);
      if (has_operator(operation)) record(operation, inputs, outputs);
      return;
    }
    record(operation, inputs, outputs);
    if (run_ == Run::real || !follows_inputs(inputs)) issue(below, operation, inputs, outputs);
  }

  bool take_call(LayerCall& call) override {
    const Swapped<std::string_view> within(graph().layer, call.layer.info().name);
    const Swapped<bool> unlisted(is_layer_new_, true);
    std::vector<Figure> sizes;
    for (const Argument& input : call.inputs) add_sizes(input.tensor(), sizes);
    call.proceed();
    if (!is_layer_new_) trace_.sizes.insert(trace_.sizes.end(), sizes.begin(), sizes.end());
    return true;
  }

  Run run_;
  Trace trace_;
  std::unordered_map<const Allocator*, std::uint64_t> first_serials_;
  std::unordered_map<const Storage*, Written> written_;
  std::unordered_map<const Storage*, std::vector<Constant>> constants_;
  std::string refusal_;
  bool is_layer_new_ = false;  // a layer is running that is not in `trace_.layers` yet
};

}  // namespace

Trace trace(const TensorFunction& function, std::span<const Tensor> inputs,
            const TensorMap& weights, Run run) {
  Tracer tracer(inputs, weights, run);
  const Swapped<bool> only_the_backend(thread_state.refuses_addresses, true);
  return tracer.finish(function(inputs));
}

}  // namespace spool::detail::onnx
