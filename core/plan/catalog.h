#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "spool/core/formula/formula.h"
#include "spool/core/hash.h"
#include "spool/core/tensor/shape.h"

namespace spool::detail {

/// From `begin` up to but not including `end`.
struct Bytes {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool intersects(const Bytes& other) const { return begin < other.end && other.begin < end; }
};

/// A tensor's layout. A catalog holds each once, so equal ones have equal addresses.
struct Geometry {
  Geometry(DType type, const Shape& sizes, const Strides& steps, std::uint64_t its_hash);

  std::uint64_t hash;
  DType dtype;
  Shape shape;
  Strides strides;
  Bytes reach;  // from the first element
};

/// Holds one copy of each layout, formula and name, so that calls can point to them and compare
/// them by address.
class Catalog {
 public:
  Catalog() = default;
  Catalog(const Catalog&) = delete;
  Catalog& operator=(const Catalog&) = delete;

  const Geometry* geometry(DType dtype, const Shape& shape, const Strides& strides);
  const Shape* shape(const Shape& sizes) { return &geometry(DType::u8, sizes, sizes)->shape; }
  /// Equal programs give one formula, whose kernels are then compiled once.
  const Formula* formula(const ir::Program& program);
  /// A copy that lasts, of a formula that may not.
  const Formula* copy_of(const Formula& original);
  std::string_view text(std::string_view words) { return *texts_.emplace(words).first; }

  /// Roughly.
  std::int64_t catalog_bytes() const { return bytes_; }

 private:
  std::unordered_map<std::uint64_t, Geometry> geometries_;  // by hash
  std::unordered_map<std::uint64_t, std::unique_ptr<Formula>> formulas_;
  std::unordered_set<std::string> texts_;
  // The last geometry of each hash's low bits. Replay looks several up for each small operation.
  std::array<const Geometry*, 64> recent_{};
  std::int64_t bytes_ = 0;
};

inline std::uint64_t hash_of(DType dtype, const Shape& shape, const Strides& strides) {
  std::uint64_t hash = static_cast<std::uint64_t>(dtype) + 16 * shape.rank() + 256;
  for (int axis = 0; axis < shape.rank(); ++axis)
    hash = mix(hash, shape.begin()[axis] * 0xD6E8FEB86659FD93 + strides.begin()[axis]);
  return hash;
}

}  // namespace spool::detail
