#include "spool/core/plan/catalog.h"

namespace spool::detail {

const Geometry* Catalog::geometry(DType dtype, const Shape& shape, const Strides& strides) {
  const std::uint64_t hash = hash_of(dtype, shape, strides);
  const Geometry*& recent = recent_[hash % recent_.size()];
  if (recent != nullptr && recent->hash == hash) return recent;

  const auto [entry, is_new] = geometries_.try_emplace(hash, dtype, shape, strides, hash);
  if (is_new) bytes_ += sizeof(Geometry);
  return recent = &entry->second;
}

Geometry::Geometry(DType type, const Shape& sizes, const Strides& steps, std::uint64_t its_hash)
    : hash(its_hash), dtype(type), shape(sizes), strides(steps) {
  if (shape.count() == 0) return;
  reach.end = size_of(dtype);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t span = (shape[axis] - 1) * strides[axis] * size_of(dtype);
    (span < 0 ? reach.begin : reach.end) += span;
  }
}

const Formula* Catalog::formula(const ir::Program& program) {
  std::unique_ptr<Formula>& known = formulas_[hash_of(program)];
  if (!known) {
    known = formula_of(program);
    // It also holds its summed form, and will hold kernels.
    bytes_ += 4 * std::ssize(program.code) * static_cast<std::int64_t>(sizeof(ir::Instruction));
  }
  return known.get();
}

const Formula* Catalog::copy_of(const Formula& original) {
  if (original.terms() != nullptr) return &copy_of(*original.terms())->summed();
  const auto known = formulas_.find(original.hash());
  return known != formulas_.end() ? known->second.get() : formula(original.program());
}

}  // namespace spool::detail
