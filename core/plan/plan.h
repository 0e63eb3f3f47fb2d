#pragma once

// A body's backend calls as data. The recorder writes them down, the passes of passes.h rewrite
// them, and a backend's `Routine` runs them.

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "spool/core/backend/operation.h"
#include "spool/core/plan/catalog.h"

namespace spool::detail {

class Plan;

/// A number or an offset that changes from run to run. The passes see the value that it had when
/// the plan was made.
struct Variable {
  enum class Kind : std::uint8_t { offset, integer, real };

  /// From an offset in bytes, an integer, or the bits of a double.
  void set(std::int64_t value);

  Plan* plan;
  std::size_t site;  // its place among the values that each run brings
  Kind kind;
  bool is_rounded = false;   // the number is read as f32
  Scalar number{};           // as it is now
  std::int64_t planned = 0;  // the offset that the passes saw
  std::int64_t shift = 0;    // how far the offset has moved since
};

/// One operand of a call: part of a buffer, a number, a tensor without data, or nothing.
struct Access {
  const Geometry* geometry = nullptr;
  std::int64_t offset = 0;  // in bytes
  int buffer = -1;
  Request request = Request::skip;     // of an output
  const Scalar* number = nullptr;      // held once, like a geometry, unless it is a variable's
  const Variable* variable = nullptr;  // if the number or the offset changes

  bool has_data() const { return buffer >= 0; }
  Access as_input() const { return {geometry, offset, buffer, Request::skip, number, variable}; }
  std::int64_t offset_now() const { return offset + (variable != nullptr ? variable->shift : 0); }
  DType dtype() const { return geometry->dtype; }
  const Shape& shape() const { return geometry->shape; }
  const Strides& strides() const { return geometry->strides; }
  Bytes bytes() const { return {offset + geometry->reach.begin, offset + geometry->reach.end}; }
};

struct Call {
  // The tensors of a `Map` have the rank of its shape, which has no axis of size 1. Where one is
  // broadcast, it has size 1 and stride 0.
  Operation operation{};
  std::vector<Access> inputs{};
  std::vector<Access> outputs{};

  bool may_fail = false;     // on some data
  int moment = 0;            // what `PlanFault` says if it does
  std::string_view layer{};  // for errors

  // Neighbours with one `section` lie grain by grain. A part is a run of grains, and parts may run
  // at the same time. On a device there are neither, and no call of a section depends on another.
  int section = -1;
  int grain = 0;
  int part = 0;

  bool is_map() const { return std::holds_alternative<operation::Map>(operation); }
  bool is_product() const { return std::holds_alternative<operation::Product>(operation); }
  /// Whether it has effects beyond its outputs.
  bool is_ordered() const { return std::holds_alternative<operation::Exchange>(operation); }
  operation::Map& map() { return std::get<operation::Map>(operation); }
  const operation::Map& map() const { return std::get<operation::Map>(operation); }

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

/// A fault in the data. It tells how far the body had got, so that the caller can leave things as
/// eager mode would have.
class PlanFault : public Error {
 public:
  PlanFault(const std::string& message, int when) : Error(message), moment(when) {}
  int moment;
};

/// Whether a formula computes in f64.
bool is_in_doubles(const Call& call);
/// Whether it is a formula to which a number and a tensor that is filled with it are the same.
bool takes_numbers(const Call& call);
/// Whether it is a formula that only copies one tensor to another, perhaps of another dtype.
bool is_copy(const Call& call);
/// Leaves operand n only if `set` has bit n.
void keep_only(std::vector<Access>& operands, std::uint64_t set);
/// In simple operations on one element.
std::int64_t work_of(const Call& call);

/// One allocation. Offsets count from the first element of the tensor that a run has for it.
struct Buffer {
  enum class Role : std::uint8_t {
    temporary,  // in the end all lie in buffer 0, which moves only when it grows
    captured,   // a tensor from outside the body, which seldom moves
    given,      // an argument, or a gradient that was there before; it moves from run to run
    result,     // allocated afresh for each run
  };

  Role role = Role::temporary;
  bool is_written = false;
  bool outlasts_faults = false;  // a result that the caller gets even if a later call fails
  bool is_of_one_grain = false;  // in any section, only one grain touches it
  Bytes reach{};
};

/// A weight that the plan rounds to a half type, and later updates. A routine may leave the cast
/// out, if it keeps the copy between runs and has the update write it. Calls are named by place.
struct HalfCopy {
  std::size_t cast;
  std::size_t update;
  const Formula* update_and_copy;                            // has the copy as a further output
  std::vector<std::pair<std::size_t, std::size_t>> readers;  // a call, and one of its inputs
};

class Plan : public Catalog {
 public:
  Access number(Scalar value);
  /// The number that `source` holds, after it has been stored as f32.
  Access rounded_number(const Access& source);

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

  std::deque<Variable> variables;
  /// Whatever a pass has concluded from a variable. While all of these hold, planning anew would
  /// give this very plan, so a run's bits do not depend on the values that the plan was made with.
  std::vector<std::function<bool()>> assumptions;
  /// On a device, the buffer from which formulas read the variable numbers; else -1.
  int number_buffer = -1;
  std::vector<HalfCopy> half_copies;

 private:
  std::map<std::tuple<bool, std::int64_t, std::uint64_t>, Scalar> numbers_;
};

/// Whether any call still has a variable as an operand.
bool has_variable_operands(const Plan& plan);

std::string to_string(const Plan& plan, const Call& call);
/// A line for each call.
std::string to_string(const Plan& plan);

/// A plan as one backend runs it. On the host, any backend with as many threads may run it too.
class Routine {
 public:
  virtual ~Routine() = default;
  /// There is a tensor for each of the plan's buffers.
  virtual void run(Backend& backend, std::span<const Tensor> buffers) = 0;
};

Tensor tensor_of(const Access& access, std::span<const Tensor> buffers);

/// Makes one call through the backend's usual methods. It throws a `PlanFault`, with the name of
/// the call's layer in front.
void issue(Backend& backend, const Call& call, std::span<const Tensor> buffers);

}  // namespace spool::detail
