#include "spool/core/debug/launches.h"

#include <algorithm>
#include <utility>

#include "spool/core/plan/launch_listener.h"

namespace spool {
namespace {

/// Of the products in a call, a multiplication and an addition for each term.
double operations_of(const detail::Call& call) {
  const std::string_view name = detail::name_of(call.operation);
  const auto has = [&](std::string_view word) { return name.find(word) != name.npos; };
  const auto count = [](const Shape& shape) { return static_cast<double>(shape.count()); };
  const auto input = [&](int n) { return call.inputs[n].shape(); };
  if (call.is_product() || name.ends_with("linear"))
    return 2 * count(call.outputs[0].shape()) * static_cast<double>(input(0)[-1]);
  if (has("convolve")) {
    const Shape y = has("grad") ? input(0) : call.outputs[0].shape();
    const Shape weight = has("weight_grad") ? call.outputs[0].shape() : input(1);
    return 2 * count(y) * count(weight.without(0));
  }
  if (!has("attend")) return 0;
  const bool is_causal = std::visit(
      [](const auto& settings) {
        if constexpr (requires { settings.causal; }) return settings.causal;
        return false;
      },
      call.operation);
  const double scores = count(input(0).with(-1, input(1)[-2])) / (is_causal ? 2 : 1);
  // Backward has four products for the two of forward, and finds the scores again.
  return 2 * scores * static_cast<double>(input(0)[-1] + input(2)[-1]) * (has("grad") ? 2.5 : 1);
}

/// An element that a view repeats, as by broadcasting or in overlapping windows, counts once.
std::int64_t bytes_moved_for(const Tensor& tensor) {
  std::int64_t elements = 1;
  std::int64_t reach = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides()[axis] != 0) elements *= tensor.size(axis);
    reach += std::abs(tensor.strides()[axis]) * (tensor.size(axis) - 1);
  }
  return tensor.count() == 0 ? 0 : std::min(elements, reach) * size_of(tensor.dtype());
}

class LaunchList final : public detail::LaunchListener {
 public:
  LaunchList() : outer_(std::exchange(detail::launch_listener, this)) {}
  ~LaunchList() override { detail::launch_listener = outer_; }
  LaunchList(const LaunchList&) = delete;
  LaunchList& operator=(const LaunchList&) = delete;

  void launched(List<const Tensor*> tensors) override {
    DeviceLaunch& launch = launches.emplace_back(DeviceLaunch{"other"});
    for (const Tensor* tensor : tensors) {
      if (tensor != nullptr && tensor->has_data()) launch.bytes += bytes_moved_for(*tensor);
    }
  }

  void before_call() override { first_of_call_ = launches.size(); }

  void after_call(const detail::Call& call) override {
    const std::span own = std::span(launches).subspan(first_of_call_);
    const bool is_update = call.is_map() && call.map().is_update;
    for (DeviceLaunch& launch : own)
      launch.kind = is_update ? "update" : detail::name_of(call.operation);
    if (own.empty() || operations_of(call) == 0) return;

    DeviceLaunch& largest = *std::ranges::max_element(own, {}, &DeviceLaunch::bytes);
    largest.operations = operations_of(call);
    const DType dtype = call.inputs[0].dtype();
    largest.dtype = dtype == call.inputs[1].dtype() ? dtype : compute_dtype(dtype);
    // A library that adds to its output reads that too. Spool's own kernels say so themselves.
    for (const detail::Access& output : call.outputs) {
      if (own.size() == 1 && output.request == Request::add)
        largest.bytes += output.shape().count() * size_of(output.dtype());
    }
  }

  std::vector<DeviceLaunch> launches;

 private:
  LaunchListener* outer_;
  std::size_t first_of_call_ = 0;
};

}  // namespace

std::vector<DeviceLaunch> list_launches(const std::function<void()>& work) {
  LaunchList list;
  work();
  return std::move(list.launches);
}

}  // namespace spool
