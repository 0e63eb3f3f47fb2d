#pragma once

// A body's backend calls as data. The recorder writes them down, the passes of passes.h rewrite
// them, and a backend's `Routine` runs them.

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "spool/core/backend/backend.h"
#include "spool/core/hash.h"

namespace spool::detail {

/// From `begin` up to but not including `end`.
struct Bytes {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool intersects(const Bytes& other) const { return begin < other.end && other.begin < end; }
};

/// A tensor's layout. A plan holds each once, so equal ones have equal addresses.
struct Geometry {
  DType dtype;
  Shape shape;
  Strides strides;
  Bytes reach{};  // from the first element
  std::uint64_t hash = 0;

  bool operator==(const Geometry& other) const {
    return dtype == other.dtype && shape == other.shape && strides == other.strides;
  }
};

/// One operand of a call: part of a buffer, a number, a tensor without data, or nothing.
struct Access {
  const Geometry* geometry = nullptr;
  std::int64_t offset = 0;  // in bytes
  int buffer = -1;
  Request request = Request::skip;  // of an output
  const Scalar* number = nullptr;   // held once, like a geometry

  bool has_data() const { return buffer >= 0; }
  Access as_input() const { return {geometry, offset, buffer, Request::skip, number}; }
  DType dtype() const { return geometry->dtype; }
  const Shape& shape() const { return geometry->shape; }
  const Strides& strides() const { return geometry->strides; }
  Bytes bytes() const { return {offset + geometry->reach.begin, offset + geometry->reach.end}; }
};

/// Makes a call that the passes do not look into. It may keep no tensor.
using Action = std::function<void(Backend& backend, std::span<const Tensor> inputs,
                                  std::span<const Destination> outputs)>;

struct Call {
  enum class Kind : std::uint8_t { formula, matmul, other };

  Kind kind = Kind::other;
  bool may_fail = false;    // on some data
  bool is_ordered = false;  // it has effects beyond its outputs
  bool is_update = false;   // part of an optimizer's step
  std::string_view name{};
  std::string_view layer{};  // for errors
  std::vector<Access> inputs{};
  std::vector<Access> outputs{};

  const Action* action = nullptr;

  // The tensors of a formula have the rank of `shape`, which has no axis of size 1. Where one is
  // broadcast, it has size 1 and stride 0.
  const Formula* formula = nullptr;
  const Shape* shape = nullptr;
  AxisMask along = 0;
  std::int64_t first_row = 0;

  // Neighbours with one `section` lie lane by lane, and their lanes may run at the same time.
  int section = -1;
  int lane = 0;

  /// The inputs come first.
  const Access& operand(std::size_t n) const {
    return n < inputs.size() ? inputs[n] : outputs[n - inputs.size()];
  }

  template <class Visit>
  void for_each_access(const Visit& visit) {
    for (std::vector<Access>* side : {&inputs, &outputs}) {
      for (Access& access : *side) {
        if (access.has_data()) visit(access);
      }
    }
  }
};

/// Whether a formula computes in f64.
bool is_in_doubles(const Call& call);
/// In simple operations on one element.
std::int64_t work_of(const Call& call);

/// One allocation. Offsets count from the first element of the tensor that a run has for it.
struct Buffer {
  enum class Role : std::uint8_t {
    temporary,  // in the end all lie in buffer 0, which moves only when it grows
    captured,   // a tensor from outside the body, the same in every run
    given,      // an argument, or a gradient that was there before; it moves from run to run
    result,     // allocated afresh for each run
  };

  Role role = Role::temporary;
  bool is_written = false;
  int lane = -1;  // the only one that touches it, if any
  Bytes reach{};
};

class Plan {
 public:
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  const Geometry* geometry(DType dtype, const Shape& shape, const Strides& strides);
  const Shape* shape(const Shape& sizes) { return &geometry(DType::u8, sizes, sizes)->shape; }
  Access number(Scalar value);
  /// Equal programs give one formula, whose kernels are then compiled once.
  const Formula* formula(const ir::Program& program);
  const Action* action(Action action) { return &actions_.emplace_back(std::move(action)); }
  std::string_view text(std::string_view words) { return *texts_.emplace(words).first; }

  /// All of a new contiguous temporary, to be written.
  Access add_temporary(DType dtype, const Shape& shape);
  /// `count` positions along `axis`.
  Access slice(Access whole, int axis, std::int64_t start, std::int64_t count);
  Access transposed(Access matrix);
  /// Brings the operands into the form that `Call` describes.
  Call formula_call(const Formula& formula, const Shape& shape, AxisMask along,
                    std::vector<Access> inputs, std::vector<Access> outputs);
  const Formula& identity();
  Call copy_call(const Access& source, const Access& target);
  /// Puts each list in the place of the call with that number.
  void replace(std::unordered_map<std::size_t, std::vector<Call>> replacements);

  std::vector<Call> calls;
  std::vector<Buffer> buffers;  // the block, then those from outside, then the temporaries

 private:
  struct GeometryHash {
    std::size_t operator()(const Geometry& geometry) const { return geometry.hash; }
  };

  std::unordered_set<Geometry, GeometryHash> geometries_;
  std::unordered_map<std::string, std::unique_ptr<Formula>> formulas_;
  std::map<std::tuple<bool, std::int64_t, std::uint64_t>, Scalar> numbers_;
  std::deque<Action> actions_;
  std::unordered_set<std::string> texts_;
};

/// The same for equal programs, and for no others.
std::string identity_of(const ir::Program& program);

std::string to_string(const Plan& plan, const Call& call);
/// A line for each call.
std::string to_string(const Plan& plan);

/// A plan as one backend runs it. It may outlive that backend, but is then never run.
class Routine {
 public:
  virtual ~Routine() = default;
  /// There is a tensor for each of the plan's buffers.
  virtual void run(std::span<const Tensor> buffers) = 0;
};

Tensor tensor_of(const Access& access, std::span<const Tensor> buffers);

/// Makes one call through the backend's usual methods, with its layer's name in front of any error.
void issue(Backend& backend, const Call& call, std::span<const Tensor> buffers);

}  // namespace spool::detail
