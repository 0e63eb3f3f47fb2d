// cuDNN 9.19's graph API, under the real cudnn-frontend. For a convolution, its heuristic first
// offers an engine that does not repeat, then one that takes f32 as TF32, and then an exact one.
// SIMULATED_DNN_DECLINES may name patterns for which it offers none: convolution, forward,
// backward.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>
#include <string_view>

#include "cudnn_operations.h"
#include "device.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

struct cudnnContext {
  int device = current_device;
  cudaStream_t stream = nullptr;
};

namespace {

constexpr std::int64_t dnn_workspace_bytes = 2048;
enum EngineNumber : std::uint8_t { unordered_engine, tensor_core_engine, exact_engine };

DnnDescriptor& descriptor_at(const void* handle) {
  return *static_cast<DnnDescriptor*>(const_cast<void*>(handle));
}

std::size_t element_bytes(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_HANDLE: return 8;
    default: return 4;  // a float, an int or an enum
  }
}

template <class T>
DnnDescriptor::Attribute numbers_as(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {{bytes.begin(), bytes.end()}, {}};
}

DnnDescriptor::Attribute holding(const DnnDescriptor& descriptor) {
  return {{}, {std::make_shared<DnnDescriptor>(descriptor)}};
}

std::vector<EngineNumber> engines_for(const DnnDescriptor& graph) {
  const char* declined = std::getenv("SIMULATED_DNN_DECLINES");
  const DnnPattern pattern = pattern_of(graph);
  if (pattern == DnnPattern::unsupported) return {};
  const char* name = std::array{"convolution", "forward", "backward"}[static_cast<int>(pattern)];
  if (declined != nullptr && std::string_view(declined).find(name) != std::string_view::npos)
    return {};
  if (pattern != DnnPattern::convolution) return {tensor_core_engine};
  return {unordered_engine, tensor_core_engine, exact_engine};
}

DnnDescriptor configuration_of(const DnnDescriptor& graph, EngineNumber number) {
  std::vector<cudnnBackendNumericalNote_t> notes;
  if (number == unordered_engine) notes = {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC};
  if (number == tensor_core_engine) notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
  const DnnDescriptor engine = {
      CUDNN_BACKEND_ENGINE_DESCRIPTOR,
      {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, holding(graph)},
       {CUDNN_ATTR_ENGINE_GLOBAL_INDEX, numbers_as<std::int64_t>({number})},
       {CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, numbers_as(notes)}},
      true};
  return {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
          {{CUDNN_ATTR_ENGINECFG_ENGINE, holding(engine)},
           {CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, numbers_as<std::int64_t>({dnn_workspace_bytes})},
           {CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, numbers_as<std::int32_t>({0})}},
          true};
}

bool is_valid_tensor(const DnnDescriptor& tensor) {
  const auto sizes = tensor.list<std::int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  const auto strides = tensor.list<std::int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
  return !sizes.empty() && sizes.size() <= 4 && sizes.size() == strides.size() &&
         std::ranges::min(sizes) > 0 && std::ranges::min(strides) > 0;
}

}  // namespace

// cudnn-frontend links these for its log, and for choosing engines by timing, which must not
// happen.
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes*, const void*) { std::abort(); }
cudaError_t cudaDeviceSynchronize() { std::abort(); }
cudaError_t cudaEventCreate(cudaEvent_t*) { std::abort(); }
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) { std::abort(); }

size_t cudnnGetVersion() { return 91900; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED)
    return "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED";
  if (status == CUDNN_STATUS_BAD_PARAM) return "CUDNN_STATUS_BAD_PARAM";
  return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED"
                                              : "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char* message, size_t max_size) {
  if (max_size > 0) *message = '\0';
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  if (breaks_capture()) return CUDNN_STATUS_EXECUTION_FAILED;
  if (!library_has_room()) return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  if (handle->device != current_device) Locked()->failure = cudaErrorInvalidResourceHandle;
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* streamId) {
  *streamId = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new DnnDescriptor{descriptorType};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<DnnDescriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void* arrayOfElements) {
  if (descriptor_at(descriptor).is_final) return CUDNN_STATUS_BAD_PARAM;
  DnnDescriptor::Attribute& attribute = descriptor_at(descriptor).attributes[attributeName] = {};
  if (attributeType != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto* first = static_cast<const std::byte*>(arrayOfElements);
    attribute.bytes.assign(first, first + elementCount * element_bytes(attributeType));
    return CUDNN_STATUS_SUCCESS;
  }
  for (const void* child : std::span(static_cast<void* const*>(arrayOfElements), elementCount)) {
    if (!descriptor_at(child).is_final) return CUDNN_STATUS_BAD_PARAM;
    attribute.descriptors.push_back(std::make_shared<DnnDescriptor>(descriptor_at(child)));
  }
  return CUDNN_STATUS_SUCCESS;
}

// An attribute that was never set is an empty list.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t* elementCount,
                                       void* arrayOfElements) {
  if (!descriptor_at(descriptor).is_final) return CUDNN_STATUS_BAD_PARAM;
  const DnnDescriptor::Attribute& attribute = descriptor_at(descriptor).attributes[attributeName];
  const bool has_descriptors = attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  const std::size_t each = element_bytes(attributeType);
  std::size_t count =
      has_descriptors ? attribute.descriptors.size() : attribute.bytes.size() / each;
  if (arrayOfElements != nullptr) {
    count = std::min<std::size_t>(count, requestedElementCount);
    for (std::size_t n = 0; has_descriptors && n < count; ++n)
      descriptor_at(static_cast<void**>(arrayOfElements)[n]) = *attribute.descriptors[n];
    if (!has_descriptors)
      std::copy_n(attribute.bytes.begin(), count * each, static_cast<std::byte*>(arrayOfElements));
  }
  if (elementCount != nullptr) *elementCount = static_cast<std::int64_t>(count);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  DnnDescriptor& own = descriptor_at(descriptor);
  if (own.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR && !is_valid_tensor(own))
    return CUDNN_STATUS_BAD_PARAM;
  if (own.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    const DnnDescriptor& graph = own.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
    for (const EngineNumber number : engines_for(graph)) {
      own.attributes[CUDNN_ATTR_ENGINEHEUR_RESULTS].descriptors.push_back(
          std::make_shared<DnnDescriptor>(configuration_of(graph, number)));
    }
  }
  // A plan compiles its kernels and loads them.
  if (own.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    if (breaks_capture()) return CUDNN_STATUS_EXECUTION_FAILED;
    if (!library_has_room()) return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
    own.attributes[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] =
        numbers_as<std::int64_t>({dnn_workspace_bytes});
  }
  own.is_final = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  const DnnDescriptor& pack = descriptor_at(variantPack);
  const DnnDescriptor& engine = descriptor_at(executionPlan)
                                    .child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                    .child(CUDNN_ATTR_ENGINECFG_ENGINE);
  const auto uids = pack.list<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<std::int64_t, void*> addresses;
  for (std::size_t n = 0; n < uids.size(); ++n) addresses[uids[n]] = pointers.at(n);
  const auto number = engine.value<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  const DnnRun run(engine.child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH), addresses,
                   {number == tensor_core_engine, number == unordered_engine});
  void* workspace = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  if (!run.is_valid() || handle->device != current_device) return CUDNN_STATUS_BAD_PARAM;
  if (!library_has_room()) return CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  const cudaError_t status = Locked()->enqueue(handle->stream, [run, workspace] {
    if (!Locked()->reach(workspace, dnn_workspace_bytes)) return cudaErrorIllegalAddress;
    std::memset(workspace, garbage, dnn_workspace_bytes);
    return run();
  });
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}
