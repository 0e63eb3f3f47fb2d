#pragma once

// An ONNX graph while it is being built. Each node has one value, whose shape is known.
//
// ONNX's runtimes have few operators for the narrow dtypes. So values are bool, i64, f32 or f64,
// and have another dtype only on their way in or out, or while they are rounded to it.

#include <string>
#include <vector>

#include "spool/core/backend/operand.h"

namespace spool::detail::onnx {

/// A node's position in its graph.
using Id = int;
using Integers = std::vector<std::int64_t>;

/// In the shapes of a finished graph's inputs and outputs: the size of the batch. Any other size
/// that follows the batch is `unknown`.
inline constexpr std::int64_t batch_size = -2;

/// A setting of an operator.
struct Attribute {
  Attribute(std::string_view key, std::int64_t number) : name(key), integers{number} {}
  Attribute(std::string_view key, const Shape& list)
      : name(key), integers(list.begin(), list.end()), is_list(true) {}
  Attribute(std::string_view key, std::string_view word) : name(key), text(word) {}
  friend bool operator==(const Attribute&, const Attribute&) = default;

  std::string_view name;
  Integers integers;
  std::string_view text;
  bool is_list = false;
};

/// An operator, or if `op` is empty a constant or one of the graph's inputs.
struct Node {
  std::string_view op{};
  std::vector<Id> inputs{};
  std::vector<Attribute> attributes{};
  Shape shape{};
  DType dtype = DType::f32;
  std::vector<Scalar> numbers{};  // of a small constant, which may follow the batch
  Tensor values{};                // of any other constant
  std::string name{};             // of a weight
  std::string_view layer{};       // that it is part of
};

/// The dtype in which the graph holds values of this one.
constexpr DType widened(DType dtype) {
  if (is_floating(dtype)) return compute_dtype(dtype);
  return is_integer(dtype) ? DType::i64 : dtype;
}

/// ONNX's number for a dtype.
int code_of(DType dtype);

/// Nodes come after their inputs, and the graph's own inputs are the first. The methods that change
/// a shape add nothing where it stays the same, and join up with the node before if they can.
class Graph {
 public:
  Shape shape(Id x) const { return nodes[x].shape; }
  DType dtype(Id x) const { return nodes[x].dtype; }

  Id add(Node node);
  /// An operator whose result has the dtype of its first input.
  Id apply(std::string_view op, List<Id> inputs, const Shape& shape,
           List<Attribute> attributes = {});
  /// An operator on each element, whose inputs broadcast. By default it keeps the last one's dtype.
  Id map(std::string_view op, List<Id> inputs);
  Id map(std::string_view op, List<Id> inputs, DType dtype);

  Id number(Scalar value, DType dtype);
  Id list(const Shape& integers);
  /// 0, 1, ..., `count` - 1
  Id range(std::int64_t count);

  Id cast(Id x, DType dtype);
  /// `x` with only the precision of `dtype`.
  Id rounded(Id x, DType dtype) { return cast(cast(x, dtype), widened(dtype)); }
  Id reshape(Id x, const Shape& shape);
  Id transpose(Id x, const Shape& order);
  Id expand(Id x, const Shape& shape);
  /// What `x` was before `expand`, which is enough for an operator that broadcasts.
  Id unexpanded(Id x) const { return nodes[x].op == "Expand" ? nodes[x].inputs[0] : x; }

  /// Leaves only the inputs, and what the outputs need.
  void drop_unused();

  std::vector<Node> nodes;
  int input_count = 0;
  std::vector<Id> outputs;
  std::string_view layer;  // that new nodes are part of
};

/// The elements in row-major order, as ONNX stores them.
std::string bytes_of(const Tensor& tensor);

}  // namespace spool::detail::onnx
