#pragma once

// Spool's operations read and write strided views of storages, and ONNX has only values. `Contents`
// bridges the two: it remembers which value was written to which view, and makes the value of any
// view out of those.

#include <optional>

#include "spool/core/files/onnx/graph.h"

namespace spool::detail::onnx {

/// Where a tensor's elements lie in its storage, counted in elements.
struct View {
  explicit View(const Tensor& tensor);
  View(const Shape& sizes, const Strides& steps, std::int64_t first)
      : shape(sizes), strides(steps), offset(first) {}
  friend bool operator==(const View&, const View&) = default;

  Shape shape;
  Strides strides;
  std::int64_t offset;
};

/// What one storage holds. No view that it is given is empty or broadcast.
class Contents {
 public:
  /// For a storage of `count` elements.
  Contents(Graph& graph, std::int64_t count) : graph_(&graph), count_(count) {}

  /// `value` has the view's shape.
  void write(View view, Id value);
  /// Nothing if the view has more elements than were ever written.
  std::optional<Id> read(View view);
  /// Nothing unless the view lies within one that was written.
  std::optional<Id> read_within_a_write(View view) const;

 private:
  /// One write. Its strides are positive.
  struct Piece {
    View view;
    Id value;
  };

  std::optional<Id> find(const View& view) const;
  Id cut(const Piece& piece, const View& view) const;
  Id in_memory_order(const Piece& piece) const;
  Id positions(const View& view) const;
  Id flipped(Id value, const Shape& axes) const;
  bool join_neighbours();
  void scatter_all();

  Graph* graph_;
  std::int64_t count_;
  std::vector<Piece> pieces_;  // in the order of their writing
};

}  // namespace spool::detail::onnx
