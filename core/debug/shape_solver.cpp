#include "spool/core/debug/shape_solver.h"

#include <algorithm>
#include <deque>

#include "spool/core/layer/engine.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/layer_call.h"

namespace spool {
namespace {

using detail::Sizes;

struct Relation;

struct Variable : Sizes {
  std::vector<Relation*> relations;
  std::size_t number;
};

/// One call of a layer.
struct Relation {
  struct Destroy {
    void operator()(AnyLayer* copy) const { std::destroy_at(copy); }
  };
  std::unique_ptr<AnyLayer, Destroy> layer;
  std::vector<Sizes*> inputs{};  // null for one that is absent
  std::vector<Sizes*> outputs{};
};

bool has_rank(const Sizes* sizes) { return sizes == nullptr || sizes->shape; }

bool is_known(const Sizes* sizes) {
  return sizes == nullptr || (sizes->shape && std::ranges::count(*sizes->shape, unknown) == 0);
}

Tensor tensor_of(const Sizes* sizes) {
  Tensor tensor;
  if (sizes == nullptr) return tensor;
  const Shape shape = sizes->shape.value_or(Shape{unknown});
  detail::describe(tensor, shape, contiguous_strides(shape), sizes->dtype);
  return tensor;
}

void merge(Sizes& sizes, Shape shape) {
  if (sizes.shape) Solving::same(*sizes.shape, shape);
  sizes.shape = shape;
}

void infer(const Relation& relation) {
  std::vector<Tensor> inputs;
  std::ranges::transform(relation.inputs, std::back_inserter(inputs), tensor_of);
  std::vector<Tensor> outputs(relation.outputs.size());
  detail::infer_outputs(*relation.layer, std::vector<Argument>(inputs.begin(), inputs.end()),
                        outputs);
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    merge(*relation.outputs[n], outputs[n].shape());
    relation.outputs[n]->dtype = outputs[n].dtype();
  }
}

std::string shapes_text(const std::vector<Sizes*>& tensors) {
  std::string text;
  for (const Sizes* sizes : tensors) {
    if (sizes != nullptr && sizes->shape) text += " " + to_string(*sizes->shape);
  }
  return text;
}

/// Applies one relation, and adds those that it has news for to `pending`.
void apply_relation(const Relation& relation, std::vector<Relation*>& pending) {
  std::vector<std::pair<Variable*, Sizes>> before;
  for (const auto* tensors : {&relation.inputs, &relation.outputs}) {
    for (Sizes* sizes : *tensors) {
      if (sizes != nullptr) before.emplace_back(static_cast<Variable*>(sizes), *sizes);
    }
  }
  if (std::ranges::all_of(relation.inputs, is_known)) {
    infer(relation);
  } else if (std::ranges::all_of(relation.inputs, has_rank)) {
    Solving solving(relation.inputs, relation.outputs);
    try {
      relation.layer->solve(solving);
    } catch (const Error& error) {
      fail("{}, for the inputs{}", error.what(), shapes_text(relation.inputs));
    }
  }
  for (const auto& [variable, old] : before) {
    if (variable->shape == old.shape && variable->dtype == old.dtype) continue;
    pending.insert(pending.end(), variable->relations.begin(), variable->relations.end());
  }
}

/// Runs to a fixed point, which comes since a size, once known, never changes.
void propagate(std::vector<Relation*> pending) {
  while (!pending.empty()) {
    const Relation& relation = *pending.back();
    pending.pop_back();
    detail::in_name_of(relation.layer->info(), [&] { apply_relation(relation, pending); });
  }
}

void check_sizes(const Shape& shape) {
  Shape known = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == unknown) known[axis] = 1;
  }
  checked_count(known);
}

}  // namespace

class ShapeSolver::Graph final : public detail::Observer {
 public:
  bool lets_layers_run() const override { return false; }
  bool take_call(detail::LayerCall& call) override {
    add(call.layer, call.inputs, call.outputs);
    return true;
  }

  Variable& add_variable(const Sizes& sizes) {
    return variables_.emplace_back(Variable{sizes, {}, variables_.size()});
  }

  Relation& add_relation(const AnyLayer& layer) {
    return relations_.emplace_back(Relation{{layer.copy_into(layers_), {}}});
  }

  /// Null for a tensor that is not one of this solver's placeholders.
  Variable* find(const Tensor& tensor) {
    const detail::Origin& origin = detail::fields(tensor).origin;
    return origin.serial == serial_ ? &variables_[origin.number] : nullptr;
  }

  Variable& at(const Tensor& tensor) {
    Variable* variable = find(tensor);
    if (variable == nullptr)
      fail("the tensor {} is not a placeholder of this solver", tensor.shape());
    return *variable;
  }

  Tensor placeholder_for(Sizes* sizes) const {
    Tensor tensor = tensor_of(sizes);
    detail::fields(tensor).origin = {serial_, static_cast<Variable*>(sizes)->number};
    return tensor;
  }

 private:
  void add(const AnyLayer& layer, std::span<const Argument> inputs, std::span<Tensor> outputs);

  std::uint64_t serial_ = detail::next_serial();
  std::pmr::monotonic_buffer_resource layers_;
  std::deque<Variable> variables_;
  std::deque<Relation> relations_;
};

ShapeSolver::ShapeSolver() : graph_(std::make_unique<Graph>()) {}

ShapeSolver::~ShapeSolver() = default;

Tensor ShapeSolver::placeholder(const Shape& shape, DType dtype) {
  check_sizes(shape);
  return graph_->placeholder_for(&graph_->add_variable({shape, dtype}));
}

void ShapeSolver::expect(const Tensor& placeholder, const Shape& shape) {
  check_sizes(shape);
  Variable& variable = graph_->at(placeholder);
  merge(variable, shape);
  propagate(variable.relations);
}

Shape ShapeSolver::shape(const Tensor& placeholder) const {
  const std::optional<Shape>& shape = graph_->at(placeholder).shape;
  if (!shape) fail("not even the rank of this placeholder is known yet");
  return *shape;
}

DType ShapeSolver::dtype(const Tensor& placeholder) const { return graph_->at(placeholder).dtype; }

void ShapeSolver::Graph::add(const AnyLayer& layer, std::span<const Argument> inputs,
                             std::span<Tensor> outputs) {
  Relation& relation = add_relation(layer);
  std::optional<DType> dtype;
  for (const Argument& argument : inputs) {
    const Tensor& input = argument.tensor();
    Variable* variable = find(input);
    if (variable == nullptr && input.defined())
      variable = &add_variable({input.shape(), input.dtype()});
    relation.inputs.push_back(variable);
    if (variable != nullptr && (!dtype || (!is_floating(*dtype) && is_floating(variable->dtype)))) {
      dtype = variable->dtype;
    }
  }
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    relation.outputs.push_back(&add_variable({.shape = {}, .dtype = dtype.value_or(DType::f32)}));
  }

  // Only a call that was accepted is tied to its tensors, so a refused one leaves no trace.
  std::vector<Relation*> pending;
  apply_relation(relation, pending);
  for (const auto* tensors : {&relation.inputs, &relation.outputs}) {
    for (Sizes* sizes : *tensors) {
      if (sizes != nullptr) static_cast<Variable*>(sizes)->relations.push_back(&relation);
    }
  }
  pending.insert(pending.begin(), &relation);
  propagate(std::move(pending));
  for (std::size_t n = 0; n < outputs.size(); ++n)
    outputs[n] = placeholder_for(relation.outputs[n]);
}

}  // namespace spool
