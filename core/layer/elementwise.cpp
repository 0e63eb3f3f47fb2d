#include "spool/core/layer/elementwise.h"

#include <algorithm>
#include <bit>

#include "spool/core/hash.h"

namespace spool::detail {
namespace {

// The gradient formula's first two inputs. The layer's own follow.
constexpr int dy_operand = 0;
constexpr int y_operand = 1;
constexpr int first_input_operand = 2;

constexpr double mean_noise = 0.5;

/// Promotion in which a tensor of rank 0, like a number, counts only if it is of a wider kind.
class ResultDType {
 public:
  void include(DType dtype, int rank) {
    DType& common = rank == 0 ? of_scalars_ : of_arrays_;
    common = promote(common, dtype);
  }
  DType as(ResultType type) const {
    if (type == ResultType::boolean) return DType::boolean;
    const DType dtype =
        ir::kind_of(of_scalars_) > ir::kind_of(of_arrays_) ? of_scalars_ : of_arrays_;
    return type == ResultType::floating && !is_floating(dtype) ? DType::f32 : dtype;
  }

 private:
  DType of_arrays_ = DType::boolean;
  DType of_scalars_ = DType::boolean;
};

/// A short list that is filled from the front, and costs nothing beyond that.
template <class T>
class ShortList {
 public:
  ShortList() {}  // NOLINT(modernize-use-equals-default): the union leaves the items unset
  void push_back(const T& item) {
    if (size_ == max_operands) fail("a formula has at most {} operands", max_operands);
    std::construct_at(&items_[size_++], item);
  }
  std::span<T> items() { return {items_, size_}; }

 private:
  union {
    T items_[max_operands];
  };
  std::size_t size_ = 0;
};

bool is_passed_on(const Formula& gradient, int input) {
  const ir::Instruction& result = gradient.program().code[gradient.program().outputs[input]];
  return result.op == ir::Op::input && result.number == dy_operand;
}

}  // namespace

std::uint64_t hash_of_formula_settings(std::span<const Scalar> numbers, const RunOptions& rows) {
  std::uint64_t hash = &rows == &no_rows ? 0 : hash_of(rows.along);
  for (const Scalar& number : numbers)
    hash = mix(mix(hash, std::bit_cast<std::uint64_t>(number.real())),
               number.integer() + number.is_integer());
  return hash;
}

void infer_elementwise(Inference& c, ResultType type) {
  ResultDType dtype;
  const Tensor* model = &c.input(0);
  bool alike = true;
  for (int n = 0; n < c.input_count(); ++n) {
    dtype.include(c.input(n).dtype(), c.input(n).rank());
    alike = alike && (n == 0 || c.input(n).shape() == model->shape());
  }
  if (alike) return c.output_like(*model, dtype.as(type));

  Shape shape;
  for (int n = 0; n < c.input_count(); ++n) shape = broadcast_shapes(shape, c.input(n).shape());
  for (int n = 0; n < c.input_count(); ++n) {
    if (c.input(n).shape() == shape) return c.output_like(c.input(n), dtype.as(type));
  }
  c.output(shape, dtype.as(type));
}

void solve_elementwise(Solving& c, ResultType type) {
  ResultDType dtype;
  std::vector<Shape*> inputs;
  int rank = 0;
  for (int n = 0; n < c.input_count(); ++n) {
    inputs.push_back(&c.input(n));
    dtype.include(c.input_dtype(n), c.input(n).rank());
    rank = std::max(rank, c.input(n).rank());
  }
  Solving::broadcast(c.output(0, rank), inputs);
  c.set_output_dtype(0, dtype.as(type));
}

void keep_elementwise(Keep& keep, const Formula& gradient, int input_count) {
  if (std::ssize(gradient.program().outputs) != input_count) {
    fail("gradient must return one value for each of the {} input(s)", input_count);
  }
  for (int wanted = 0; wanted < input_count; ++wanted) {
    if (!keep.wants(wanted)) continue;
    if (gradient.uses(wanted, y_operand)) keep.unrounded_output();
    for (int n = 0; n < input_count; ++n) {
      if (gradient.uses(wanted, first_input_operand + n)) keep.input(n);
    }
  }
}

void forward_elementwise(Forward& c, const Formula& value, std::span<const Scalar> numbers,
                         const RunOptions& rows) {
  ShortList<Operand> operands;
  for (int n = 0; n < c.input_count(); ++n) operands.push_back(c.input(n));
  const auto finish = [&] {
    for (const Scalar& number : numbers) operands.push_back(number);
    c.run(value, operands.items(), {c.output()}, rows);
  };
  if (!c.info().resources.random) return finish();
  const Tensor noise = c.training() ? c.stash(c.random().uniform(c.output_shape())) : Tensor();
  operands.push_back(c.training() ? Operand(noise) : Operand(mean_noise));
  finish();
}

void backward_elementwise(Backward& c, const Formula& value, const Formula& gradient,
                          std::span<const Scalar> numbers, const RunOptions& rows) {
  const Tensor& dy = c.output_grad();
  const int count = c.input_count();
  unsigned left = 0;
  bool uses_y = false;
  for (int n = 0; n < count; ++n) {
    if (!c.wants(n)) continue;
    if (is_passed_on(gradient, n) && c.input(n).shape() == dy.shape()) {
      c.pass(n, dy);
    } else {
      left |= 1U << n;
      uses_y = uses_y || gradient.uses(n, y_operand);
    }
  }
  if (left == 0) return;

  ShortList<Operand> operands;
  ShortList<Destination> gradients;
  operands.push_back(dy);
  operands.push_back(0);
  for (int n = 0; n < count; ++n) {
    operands.push_back(c.input(n));
    gradients.push_back((left >> n & 1U) != 0 ? c.input_grad(n) : Destination());
  }
  if (c.info().resources.random)
    operands.push_back(c.training() ? Operand(c.stashed()) : Operand(mean_noise));
  for (const Scalar& number : numbers) operands.push_back(number);
  if (uses_y)
    operands.items()[y_operand] =
        c.unrounded_output(value, operands.items().subspan(first_input_operand), rows);
  c.run(gradient, operands.items(), gradients.items(), rows);
}

}  // namespace spool::detail
