#include "spool/core/transforms/derivatives.h"

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"
#include "spool/core/transforms/batch.h"
#include "spool/core/transforms/linearization.h"
#include "spool/core/transforms/tape_link.h"

namespace spool::detail {
namespace {

std::vector<Tensor> after_outputs(const Linearization& linear,
                                  std::span<const Tensor> derivatives) {
  std::vector<Tensor> all = linear.outputs();
  all.insert(all.end(), derivatives.begin(), derivatives.end());
  return all;
}

/// `name` is what the caller calls the vectors, and `models` are what they belong to.
void check_vectors(std::string_view name, std::span<const Tensor> vectors,
                   std::span<const Tensor> models) {
  if (vectors.size() != models.size())
    fail("{} must have {} tensor(s), not {}", name, models.size(), vectors.size());
  for (std::size_t n = 0; n < vectors.size(); ++n) {
    const Tensor& v = vectors[n];
    if (!v.defined() || !models[n].defined()) continue;
    if (v.shape() != models[n].shape() || v.device() != models[n].device()) {
      fail("{} must be {} on {}, not {} on {}", name, models[n].shape(), models[n].device(),
           v.shape(), v.device());
    }
  }
}

/// Pulls back each unit vector of `model` as the gradient of output `output` of so many. The
/// results have a new axis 0 for those.
std::vector<Tensor> pull_back_basis(const Linearization& linear, std::size_t output,
                                    std::size_t outputs, const Tensor& model) {
  static const Formula diagonal = [](Value size) { return index_in_row() % (size + 1) == 0; };
  Backend& backend = Runtime::on(model.device()).backend();
  const Tensor basis = backend.empty(model.shape().inserted(0, model.count()), model.dtype());
  run(backend, diagonal, {model.count()}, {basis});

  BatchLevel level(std::make_shared<Twins>(Twins{model.count(), model.device()}));
  std::vector<Tensor> dy(outputs);
  dy[output] = level.split(basis);
  std::vector<Tensor> rows = linear.pull_back(dy);
  for (Tensor& row : rows) row = row.defined() ? level.joined(row) : row;
  return rows;
}

/// A tensor of its own in the shape of `y` and then of `x`.
Tensor as_block(const Tensor& values, const Tensor& y, const Tensor& x) {
  Shape shape = y.shape();
  for (const std::int64_t size : x.shape()) shape.push_back(size);
  return view::reshape(packed(Runtime::on(x.device()).backend(), values, x.dtype()), shape);
}

}  // namespace

void check_same_names(const TensorMap& models, const TensorMap& vectors, std::string_view name) {
  for (const auto& [key, model] : models) {
    if (!vectors.contains(key)) fail("{} has no tensor for '{}'", name, key);
  }
}

std::vector<Tensor> value_and_gradients(std::string_view name, const TensorFunction& function,
                                        const Point& point) {
  return run_transform(name, [&] {
    const Linearization linear(function, point);
    const std::vector<Tensor>& y = linear.outputs();
    if (y.empty() || !y[0].defined() || (name == "grad" && y.size() > 1))
      fail("the function must return one tensor; value_and_grad takes one that returns more");
    if (y[0].count() != 1 || !is_floating(y[0].dtype())) {
      fail("the function must return one real number, not {}{}; see also vjp and jacobian",
           y[0].dtype(), y[0].shape());
    }
    const Tensor one = ones(y[0].shape(), options_of(y[0]));
    return after_outputs(linear, linear.pull_back({&one, 1}));
  });
}

std::vector<Tensor> pull_back_at(const TensorFunction& function, const Point& point,
                                 std::span<const Tensor> dy) {
  return run_transform("vjp", [&] {
    const Linearization linear(function, point);
    check_vectors("dy", dy, linear.outputs());
    return after_outputs(linear, linear.pull_back(dy));
  });
}

std::vector<Tensor> push_forward_at(const TensorFunction& function, const Point& point,
                                    std::span<const Tensor> dx) {
  return run_transform("jvp", [&] {
    check_vectors("v", dx, point.tensors);
    const Linearization linear(function, point);
    return after_outputs(linear, linear.transposed().pull_back(dx));
  });
}

std::vector<Tensor> jacobians_at(const TensorFunction& function, const Point& point) {
  return run_transform("jacobian", [&] {
    const Linearization linear(function, point);
    if (linear.outputs().size() != 1 || !linear.outputs()[0].defined() ||
        !is_floating(linear.outputs()[0].dtype()))
      fail("the function must return one floating tensor");
    const Tensor& y = linear.outputs()[0];
    const std::vector<Tensor>& xs = point.tensors;
    std::int64_t columns = 0;
    for (const Tensor& x : xs) columns += x.defined() ? x.count() : 0;

    // The work and the memory grow with the number of unit vectors, so the smaller side gives them.
    std::vector<Tensor> blocks(xs.size());
    if (y.count() <= 2 * columns) {
      blocks = pull_back_basis(linear, 0, 1, y);
    } else {
      const Linearization forward = linear.transposed();
      for (std::size_t n = 0; n < xs.size(); ++n) {
        if (!xs[n].defined()) continue;
        const Tensor by_column = pull_back_basis(forward, n, xs.size(), xs[n])[0];
        Shape order;
        for (int axis = 1; axis <= by_column.rank(); ++axis)
          order.push_back(axis % by_column.rank());
        blocks[n] = view::permute(by_column, order);
      }
    }
    for (std::size_t n = 0; n < xs.size(); ++n) {
      if (xs[n].defined()) blocks[n] = as_block(blocks[n], y, xs[n]);
    }
    return after_outputs(linear, blocks);
  });
}

}  // namespace spool::detail
