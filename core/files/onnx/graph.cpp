#include "spool/core/files/onnx/graph.h"

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail::onnx {
namespace {

/// Whether `part`, but for leading axes of size 1, is the last axes of `whole`.
bool is_tail_of(const Shape& part, const Shape& whole) {
  const auto* first = std::ranges::find_if(part, [](std::int64_t size) { return size != 1; });
  const auto rank = part.end() - first;
  return rank <= whole.rank() && std::equal(first, part.end(), whole.end() - rank);
}

}  // namespace

int code_of(DType dtype) {
  constexpr std::array codes = {9, 2, 6, 7, 10, 16, 1, 11};
  return codes.at(static_cast<std::size_t>(dtype));
}

Id Graph::add(Node node) {
  if (node.layer.empty()) node.layer = layer;
  nodes.push_back(std::move(node));
  return static_cast<Id>(nodes.size()) - 1;
}

Id Graph::apply(std::string_view op, List<Id> inputs, const Shape& shape,
                List<Attribute> attributes) {
  return add({op,
              {inputs.begin(), inputs.end()},
              {attributes.begin(), attributes.end()},
              shape,
              dtype(inputs[0])});
}

Id Graph::map(std::string_view op, List<Id> inputs) {
  return map(op, inputs, dtype(inputs.back()));
}

Id Graph::map(std::string_view op, List<Id> inputs, DType dtype) {
  Shape space;
  for (const Id input : inputs) space = broadcast_shapes(space, shape(input));
  const Id result = apply(op, inputs, space);
  nodes[result].dtype = dtype;
  return result;
}

Id Graph::number(Scalar value, DType dtype) { return add({.dtype = dtype, .numbers = {value}}); }

Id Graph::list(const Shape& integers) {
  return add({.shape = {integers.rank()},
              .dtype = DType::i64,
              .numbers = {integers.begin(), integers.end()}});
}

Id Graph::range(std::int64_t count) {
  return apply("Range", {number(0, DType::i64), number(count, DType::i64), number(1, DType::i64)},
               {count});
}

Id Graph::cast(Id x, DType dtype) {
  if (nodes[x].op == "Cast" && widened(this->dtype(nodes[x].inputs[0])) == nodes[x].dtype &&
      dtype != nodes[x].dtype)
    x = nodes[x].inputs[0];
  if (nodes[x].dtype == dtype) return x;
  if (nodes[x].numbers.size() == 1 && nodes[x].dtype == DType::i64 && dtype >= DType::f32)
    return number(nodes[x].numbers[0], dtype);
  return add({"Cast", {x}, {{"to", code_of(dtype)}}, shape(x), dtype});
}

Id Graph::reshape(Id x, const Shape& shape) {
  if (nodes[x].op == "Reshape") x = nodes[x].inputs[0];
  if (nodes[x].shape == shape) return x;
  // So a bias that was stretched over all rows is still only a bias.
  if (const Id small = unexpanded(x); small != x && this->shape(small).rank() <= shape.rank() &&
                                      is_tail_of(this->shape(small), this->shape(x)) &&
                                      is_tail_of(this->shape(small), shape))
    return expand(small, shape);
  if (shape.count() > 0) return apply("Reshape", {x, list(shape)}, shape);
  return apply("Reshape", {x, list(shape)}, shape, {{"allowzero", 1}});
}

Id Graph::transpose(Id x, const Shape& order) {
  Shape whole = order;
  if (nodes[x].op == "Transpose") {
    for (int axis = 0; axis < order.rank(); ++axis)
      whole[axis] = nodes[x].attributes[0].integers[order[axis]];
    x = nodes[x].inputs[0];
  }
  if (std::ranges::is_sorted(whole)) return x;
  Shape result;
  for (const std::int64_t axis : whole) result.push_back(nodes[x].shape[static_cast<int>(axis)]);
  if (const Id small = unexpanded(x); small != x && shape(small).count() == 1)
    return expand(small, result);
  return apply("Transpose", {x}, result, {{"perm", whole}});
}

Id Graph::expand(Id x, const Shape& shape) {
  if (nodes[x].shape == shape) return x;
  return apply("Expand", {unexpanded(x), list(shape)}, shape);
}

void Graph::drop_unused() {
  std::vector<bool> is_used(nodes.size());
  for (const Id output : outputs) is_used[output] = true;
  for (Id x = static_cast<Id>(nodes.size()) - 1; x >= 0; --x) {
    if (x < input_count) is_used[x] = true;
    if (!is_used[x]) continue;
    for (const Id input : nodes[x].inputs) is_used[input] = true;
  }
  std::vector<Node> all = std::exchange(nodes, {});
  std::vector<Id> renamed(all.size());
  for (std::size_t x = 0; x < all.size(); ++x) {
    if (!is_used[x]) continue;
    for (Id& input : all[x].inputs) input = renamed[input];
    renamed[x] = add(std::move(all[x]));
  }
  for (Id& output : outputs) output = renamed[output];
}

std::string bytes_of(const Tensor& tensor) {
  std::string bytes(tensor.count() * size_of(tensor.dtype()), '\0');
  Backend& backend = Runtime::on(tensor.device()).backend();
  if (!bytes.empty()) backend.copy_to_host(packed(backend, tensor, tensor.dtype()), bytes.data());
  return bytes;
}

}  // namespace spool::detail::onnx
