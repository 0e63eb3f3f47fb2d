#include "spool/core/transforms/linearization.h"

#include "spool/core/runtime/runtime.h"

namespace spool::detail {
namespace {

bool is_real(const Tensor& x) { return x.defined() && is_floating(x.dtype()); }

/// Follows the variables of a point, also the parameters that the function reaches by itself.
class PointLevel final : public TrailLevel {
 public:
  using TrailLevel::TrailLevel;

  std::unordered_map<const Storage*, Tensor> parameters;  // the copy that stands for each

 private:
  bool stands_in_for(const Tensor& x) const override {
    return fields(x).is_parameter && parameters.contains(fields(x).storage.get()) && listens() &&
           running_layer() == nullptr;
  }
  Tensor adopt(const Tensor& handle, Tensor current) override {
    return stands_in_for(handle) ? parameters.at(fields(handle).storage.get()) : current;
  }
};

}  // namespace

Linearization::Linearization(const TensorFunction& function, const Point& point) {
  // A copy has a storage of its own, so the function may capture the original as a constant.
  for (const Tensor& x : point.tensors) {
    if (x.defined() && !is_real(x))
      fail("only floating tensors have derivatives, and one of the arguments is {}", x.dtype());
    inputs_.push_back(x.defined() ? copy_of(Level::adopted(x)) : x);
  }
  PointLevel level(trail_);
  std::vector<Tensor> arguments = inputs_;
  for (std::size_t n = 0; n < inputs_.size(); ++n) {
    if (point.is_captured[n]) {
      // Weights that two modules share have one copy.
      const Storage* storage = fields(point.tensors[n]).storage.get();
      inputs_[n] = level.parameters.emplace(storage, inputs_[n]).first->second;
    }
    const Place known = level.place_of(inputs_[n]);
    input_places_.push_back(
        known.is_followed() || !inputs_[n].defined() ? known : level.follow(inputs_[n]));
    Level::hand_to_user(arguments[n]);
  }
  for (const Tensor& y : function(arguments)) {
    outputs_.push_back(Level::adopted(y));
    output_places_.push_back(level.place_of(outputs_.back()));
  }
}

std::vector<Tensor> Linearization::pull_back(std::span<const Tensor> dy) const {
  Shadows shadows(trail_.buffers);
  for (std::size_t n = 0; n < dy.size(); ++n) {
    if (dy[n].defined() && output_places_[n].is_followed())
      shadows.add(output_places_[n], Level::adopted(dy[n]), false);
  }
  trail_.pull_back(shadows);

  std::vector<Tensor> dx(inputs_.size());
  for (std::size_t n = 0; n < dx.size(); ++n) {
    const Tensor& x = inputs_[n];
    if (!x.defined()) continue;
    dx[n] = shadows.read(input_places_[n]);
    if (!dx[n].defined()) {
      dx[n] = zeros(x.shape(), options_of(x));
    } else if (!shadows.is_owned(input_places_[n]) || dx[n].dtype() != x.dtype()) {
      dx[n] = copy_of(dx[n], x.dtype());
    }
  }
  return dx;
}

Linearization Linearization::transposed() const {
  Linearization result;
  result.trail_.is_linear = true;
  TrailLevel level(result.trail_);
  std::vector<Tensor> dy;
  for (std::size_t n = 0; n < outputs_.size(); ++n) {
    const Tensor& y = outputs_[n];
    const bool is_followed = output_places_[n].is_followed();
    dy.push_back(is_followed ? Runtime::on(y.device()).backend().empty_like(y) : Tensor());
    result.inputs_.push_back(y);
    result.input_places_.push_back(is_followed ? level.follow(dy.back()) : Place());
  }
  for (const Tensor& dx : pull_back(dy)) result.output_places_.push_back(level.place_of(dx));
  return result;
}

}  // namespace spool::detail
