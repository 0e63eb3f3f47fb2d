#include "spool/core/backend/backend.h"

#include <map>
#include <mutex>
#include <string>

#include "spool/core/backend/allocator.h"
#include "spool/core/backend/plugin.h"
#include "spool/core/backend/running_layer.h"

namespace spool {
namespace {

struct BackendRegistry {
  std::mutex mutex;
  std::map<std::string, BackendFactory, std::less<>> factories;
};

BackendRegistry& backend_registry() {
  static BackendRegistry registry;
  return registry;
}

BackendFactory find_backend(const Device& device) {
  BackendRegistry& registry = backend_registry();
  const std::lock_guard guard(registry.mutex);
  const auto found = registry.factories.find(device.backend());
  if (found != registry.factories.end()) return found->second;
  if (const auto loaded =
          detail::load_plugin<BackendFactory>(device.backend(), SPOOL_TEXT_OF(SPOOL_BACKEND_ENTRY)))
    return registry.factories[std::string(device.backend())] = loaded;
  std::string names;
  for (const auto& [name, factory] : registry.factories)
    names += (names.empty() ? "" : ", ") + name;
  fail("there is no device '{}'; this build has: {}, and can load no other: {}", device, names,
       dlerror());
}

}  // namespace

constinit thread_local detail::Scope<std::string_view>* detail::running_layer = nullptr;

Backend::Backend(const Device& device, int threads)
    : device_(device), threads_(threads), allocator_(new detail::Allocator) {}
Backend::Backend(Backend& below, detail::Allocator& allocator)
    : device_(below.device_),
      threads_(below.threads_),
      allows_tf32_(below.allows_tf32_),
      finds_faults_late_(below.finds_faults_late_),
      prefers_fused_calls_(below.prefers_fused_calls_),
      allocator_(&allocator),
      below_(&below) {}

Backend::~Backend() {
  if (below_ == nullptr) allocator_->close();
}

Tensor Backend::empty(const Shape& shape, DType dtype) {
  checked_count(shape);
  return empty(shape, contiguous_strides(shape), dtype);
}

Tensor Backend::empty(const Shape& shape, const Strides& strides, DType dtype) {
  Tensor result;
  detail::describe(result, shape, strides, dtype);
  detail::give_storage(*this, result);
  return result;
}

Tensor Backend::empty_like(const Tensor& model) {
  return empty(model.shape(), dense_strides(model.shape(), model.strides()), model.dtype());
}

void detail::give_storage(Backend& backend, Tensor& tensor) {
  const std::int64_t bytes = checked_count(tensor.shape()) * size_of(tensor.dtype());
  fields(tensor).storage = backend.allocator_->take(bytes, backend);
  fields(tensor).offset = 0;
}

detail::Allocator& detail::allocator_of(Backend& backend) { return *backend.allocator_; }

detail::Allocator* detail::exchange_allocator(Backend& backend, Allocator* allocator) {
  return std::exchange(backend.allocator_, allocator);
}

void register_backend(std::string_view name, BackendFactory factory) {
  BackendRegistry& registry = backend_registry();
  const std::lock_guard guard(registry.mutex);
  if (!registry.factories.emplace(name, factory).second)
    fail("there is a backend '{}' already", name);
}

std::unique_ptr<Backend> detail::make_backend(const Device& device) {
  return find_backend(device)(device);
}

}  // namespace spool
