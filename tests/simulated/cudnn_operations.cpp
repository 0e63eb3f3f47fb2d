// Runs cuDNN's operations one after another, in doubles that are rounded to each tensor's type.

#include "cudnn_operations.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "device.h"

namespace simulated {
namespace {

using Four = std::array<std::int64_t, 4>;

template <class Body>
void for_each_index(const Four& sizes, const Body& body) {
  for (Four i{}; i[0] < sizes[0]; ++i[0]) {
    for (i[1] = 0; i[1] < sizes[1]; ++i[1]) {
      for (i[2] = 0; i[2] < sizes[2]; ++i[2]) {
        for (i[3] = 0; i[3] < sizes[3]; ++i[3]) body(i);
      }
    }
  }
}

struct DnnTensor {
  explicit DnnTensor(const DnnDescriptor& tensor)
      : uid(tensor.value<std::int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        type(tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
        alignment(tensor.value<std::int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
        is_virtual(tensor.is_set(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
        is_by_value(tensor.is_set(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    std::ranges::copy(tensor.list<std::int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS), sizes.begin());
    std::ranges::copy(tensor.list<std::int64_t>(CUDNN_ATTR_TENSOR_STRIDES), strides.begin());
  }

  bool is_half() const { return type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16; }
  bool has_memory() const { return !is_virtual && !is_by_value; }
  std::int64_t place(const Four& i) const {
    return i[0] * strides[0] + i[1] * strides[1] + i[2] * strides[2] + i[3] * strides[3];
  }
  std::int64_t bytes() const {
    return (place({sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1}) + 1) *
           (is_half() ? 2 : 4);
  }
  template <class Visit>
  auto visit(void* first, std::int64_t place, Visit visit) const {
    if (type == CUDNN_DATA_HALF) return visit(static_cast<__half*>(first)[place]);
    if (type == CUDNN_DATA_BFLOAT16) return visit(static_cast<__nv_bfloat16*>(first)[place]);
    if (type == CUDNN_DATA_INT32) return visit(static_cast<std::int32_t*>(first)[place]);
    return visit(static_cast<float*>(first)[place]);
  }
  double read(void* first, std::int64_t place) const {
    return visit(first, place, [](auto& x) { return double{static_cast<float>(x)}; });
  }
  double rounded(double x) const {
    if (type == CUDNN_DATA_HALF) return static_cast<float>(static_cast<__half>(x));
    if (type == CUDNN_DATA_BFLOAT16) return static_cast<float>(static_cast<__nv_bfloat16>(x));
    return static_cast<float>(x);
  }

  std::int64_t uid;
  cudnnDataType_t type;
  std::int64_t alignment;
  bool is_virtual;
  bool is_by_value;
  Four sizes = {1, 1, 1, 1};
  Four strides = {1, 1, 1, 1};
};

struct Array {
  explicit Array(const Four& of_axes = {1, 1, 1, 1}, double fill = 0)
      : sizes(of_axes), values(sizes[0] * sizes[1] * sizes[2] * sizes[3], fill) {}

  double& operator[](const Four& i) {
    return values.at(((i[0] * sizes[1] + i[1]) * sizes[2] + i[2]) * sizes[3] + i[3]);
  }
  /// The element that serves place `i` of a larger shape: each is repeated for a run of places.
  double& serving(Four i, const Four& larger) {
    for (std::size_t axis = 0; axis < i.size(); ++axis) i[axis] /= larger[axis] / sizes[axis];
    return (*this)[i];
  }

  Four sizes;
  std::vector<double> values;
};

struct ConvolutionNames {
  cudnnBackendAttributeName_t geometry;
  std::array<cudnnBackendAttributeName_t, 3> tensors;  // image, weight, result
  std::size_t written;
};

const ConvolutionNames* convolution_names(const DnnDescriptor& operation) {
  static const std::map<cudnnBackendDescriptorType_t, ConvolutionNames> all = {
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
        {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
        2}},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
        0}},
      {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
        {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
        1}}};
  const auto found = all.find(operation.type);
  return found != all.end() ? &found->second : nullptr;
}

struct Convolution {
  Convolution(const DnnDescriptor& operation, const ConvolutionNames& names)
      : geometry(operation.child(names.geometry)),
        tensors{DnnTensor(operation.child(names.tensors[0])),
                DnnTensor(operation.child(names.tensors[1])),
                DnnTensor(operation.child(names.tensors[2]))},
        stride(geometry.list<std::int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)),
        before(geometry.list<std::int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)),
        after(geometry.list<std::int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)),
        dilation(geometry.list<std::int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS)) {}

  /// Only packed channels-last tensors of one type are simulated.
  bool is_supported() const {
    const auto& [x, w, y] = tensors;
    for (const DnnTensor& t : tensors) {
      const auto& [n, c, height, width] = t.sizes;
      if (t.type != x.type || t.strides != Four{height * width * c, 1, width * c, c}) return false;
    }
    for (const int axis : {0, 1}) {
      const std::int64_t reach = (w.sizes[2 + axis] - 1) * dilation[axis] + 1;
      const std::int64_t padded = x.sizes[2 + axis] + before[axis] + after[axis];
      if (y.sizes[2 + axis] != (padded - reach) / stride[axis] + 1) return false;
    }
    return geometry.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) ==
               CUDNN_CROSS_CORRELATION &&
           x.sizes[0] == y.sizes[0] && w.sizes[0] == y.sizes[1] && x.sizes[1] % w.sizes[1] == 0 &&
           w.sizes[0] % (x.sizes[1] / w.sizes[1]) == 0;
  }

  const DnnDescriptor& geometry;
  std::array<DnnTensor, 3> tensors;
  std::vector<std::int64_t> stride, before, after, dilation;
};

const auto& operations_of(const DnnDescriptor& graph) {
  return graph.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).descriptors;
}

std::vector<DnnTensor> tensors_of(const DnnDescriptor& operation) {
  std::vector<DnnTensor> tensors;
  for (const auto& [name, attribute] : operation.attributes) {
    for (const auto& child : attribute.descriptors) {
      if (child->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) tensors.emplace_back(*child);
    }
  }
  return tensors;
}

/// Whether attention's kernels can move a tensor's rows or columns 16 bytes at a time.
bool has_packs(const DnnTensor& x) {
  const std::size_t inner = x.strides[3] == 1 ? 3 : 2;
  for (std::size_t axis = 0; axis < x.strides.size(); ++axis) {
    if (axis != inner && x.strides[axis] % 8 != 0) return false;
  }
  return x.strides[inner] == 1 && x.sizes[inner] % 8 == 0 && x.sizes[inner] <= 256;
}

double pointwise(cudnnPointwiseMode_t mode, double x, double b, double t) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD: return x + b;
    case CUDNN_POINTWISE_SUB: return x - b;
    case CUDNN_POINTWISE_MUL: return x * b;
    case CUDNN_POINTWISE_DIV: return x / b;
    case CUDNN_POINTWISE_EXP: return std::exp(x);
    case CUDNN_POINTWISE_LOG: return std::log(x);
    case CUDNN_POINTWISE_IDENTITY: return x;
    case CUDNN_POINTWISE_CMP_GE: return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_CMP_GT: return x > b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT: return t != 0 ? x : b;
    default: return std::numeric_limits<double>::quiet_NaN();
  }
}

/// a [B, H, M, K] times b [B, fewer heads, K, N].
Array product_of(Array& a, Array& b) {
  Array c({a.sizes[0], a.sizes[1], a.sizes[2], b.sizes[3]});
  for_each_index(c.sizes, [&](const Four& i) {
    const double* row = &a[{i[0], i[1], i[2], 0}];
    const double* column = &b[{i[0], i[1] / (a.sizes[1] / b.sizes[1]), 0, i[3]}];
    double& sum = c[i];
    for (std::int64_t k = 0; k < a.sizes[3]; ++k) sum += row[k] * column[k * b.sizes[3]];
  });
  return c;
}

Array transposed(Array& x) {
  Array y({x.sizes[0], x.sizes[1], x.sizes[3], x.sizes[2]});
  for_each_index(y.sizes, [&](const Four& i) { y[i] = x[{i[0], i[1], i[3], i[2]}]; });
  return y;
}

class Interpreter {
 public:
  Interpreter(const std::map<std::int64_t, void*>& addresses,
              const std::map<std::int64_t, double>& numbers, DnnHabits habits)
      : addresses_(addresses), habits_(habits) {
    for (const auto& [uid, number] : numbers) arrays_[uid].values = {number};
  }

  bool is_in_bounds() const { return is_in_bounds_; }

  void run(const DnnDescriptor& operation) {
    operation_ = &operation;
    if (const ConvolutionNames* names = convolution_names(operation)) return convolve(*names);
    switch (operation.type) {
      case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR: return multiply();
      case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return map();
      case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: return reduce();
      case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:  // attention's only exchange two axes
        return store(CUDNN_ATTR_OPERATION_RESHAPE_YDESC,
                     transposed(load(CUDNN_ATTR_OPERATION_RESHAPE_XDESC)));
      default: return attend();
    }
  }

 private:
  DnnTensor tensor(cudnnBackendAttributeName_t name) const {
    return DnnTensor(operation_->child(name));
  }

  void* open(const DnnTensor& x) {
    void* first = addresses_.at(x.uid);
    is_in_bounds_ = is_in_bounds_ && Locked()->reach(first, x.bytes());
    return is_in_bounds_ ? first : nullptr;
  }

  Array& load(cudnnBackendAttributeName_t name) {
    const DnnTensor x = tensor(name);
    const auto [entry, is_new] = arrays_.try_emplace(x.uid, x.sizes);
    Array& array = entry->second;
    if (void* first = is_new ? open(x) : nullptr)
      for_each_index(x.sizes, [&](const Four& i) { array[i] = x.read(first, x.place(i)); });
    return array;
  }

  void store(cudnnBackendAttributeName_t name, Array array) {
    static int runs = 0;
    const DnnTensor y = tensor(name);
    const double drift = habits_.is_unordered && y.has_memory() ? (++runs % 7) * 0x1p-7 : 0;
    for (double& value : array.values) value = y.rounded(value * (1 + drift));
    if (void* first = y.has_memory() ? open(y) : nullptr) {
      for_each_index(y.sizes, [&](const Four& i) {
        y.visit(first, y.place(i), [&]<class T>(T& x) { x = static_cast<T>(array[i]); });
      });
    }
    arrays_[y.uid] = std::move(array);
  }

  // Each of the three tensors is the sum of the products of the other two.
  void convolve(const ConvolutionNames& names) {
    const Convolution convolution(*operation_, names);
    const DnnTensor& x = convolution.tensors[0];
    const DnnTensor& w = convolution.tensors[1];
    std::array<Array, 3> arrays;
    for (std::size_t n = 0; n < arrays.size(); ++n) {
      arrays[n] = n == names.written ? Array(convolution.tensors[n].sizes) : load(names.tensors[n]);
      if (!habits_.takes_tf32 || x.is_half()) continue;
      for (double& value : arrays[n].values)
        value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(float(value)) >> 13 << 13);
    }
    const std::int64_t outputs_in_group = w.sizes[0] / (x.sizes[1] / w.sizes[1]);
    for_each_index(arrays[2].sizes, [&](const Four& out) {
      for_each_index({1, w.sizes[1], w.sizes[2], w.sizes[3]}, [&](const Four& tap) {
        Four in = {out[0], out[1] / outputs_in_group * w.sizes[1] + tap[1], 0, 0};
        for (const int axis : {0, 1}) {
          in[2 + axis] = out[2 + axis] * convolution.stride[axis] - convolution.before[axis] +
                         tap[2 + axis] * convolution.dilation[axis];
          if (in[2 + axis] < 0 || in[2 + axis] >= x.sizes[2 + axis]) return;
        }
        const std::array terms = {&arrays[0][in], &arrays[1][{out[1], tap[1], tap[2], tap[3]}],
                                  &arrays[2][out]};
        *terms[names.written] += *terms[(names.written + 1) % 3] * *terms[(names.written + 2) % 3];
      });
    });
    store(names.tensors[names.written], arrays[names.written]);
  }

  void multiply() {
    // Attention's gradient is given an f32 tensor only to add the queries' gradient with atomics.
    const DnnTensor c = tensor(CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    if (c.has_memory() && !c.is_half()) habits_.is_unordered = true;
    store(CUDNN_ATTR_OPERATION_MATMUL_CDESC, product_of(load(CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                                                        load(CUDNN_ATTR_OPERATION_MATMUL_BDESC)));
  }

  void map() {
    const DnnDescriptor& how = operation_->child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = how.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    Array none;
    const auto operand = [&](cudnnBackendAttributeName_t name) -> Array& {
      return operation_->has(name) ? load(name) : none;
    };
    Array& x = operand(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    Array& b = operand(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    Array& t = operand(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    Array y(tensor(CUDNN_ATTR_OPERATION_POINTWISE_YDESC).sizes);
    const std::int64_t axis =
        mode == CUDNN_POINTWISE_GEN_INDEX ? how.value<std::int64_t>(CUDNN_ATTR_POINTWISE_AXIS) : -1;
    for_each_index(y.sizes, [&](const Four& i) {
      y[i] = axis >= 0 ? static_cast<double>(i[axis])
                       : pointwise(mode, x.serving(i, y.sizes), b.serving(i, y.sizes),
                                   t.serving(i, y.sizes));
    });
    store(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
  }

  void reduce() {
    const bool is_max =
        operation_->child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
            .value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR) == CUDNN_REDUCE_TENSOR_MAX;
    Array& x = load(CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    Array y(tensor(CUDNN_ATTR_OPERATION_REDUCTION_YDESC).sizes,
            is_max ? -std::numeric_limits<double>::infinity() : 0);
    for_each_index(x.sizes, [&](const Four& i) {
      double& total = y.serving(i, x.sizes);
      total = is_max ? std::max(total, x[i]) : total + x[i];
    });
    store(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y);
  }

  /// Attention as one operation, which has no mask. Its keys are not transposed.
  void attend() {
#if CUDNN_VERSION >= 91300
    Array keys = transposed(load(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC));
    Array weights = product_of(load(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC), keys);
    const double scale = load(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC).values[0];
    const DnnTensor y = tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC);
    Array log_sums({y.sizes[0], y.sizes[1], y.sizes[2], 1});
    for_each_index(log_sums.sizes, [&](const Four& i) {
      const std::span row(&weights[i], weights.sizes[3]);
      const double top = scale * std::ranges::max(row);
      double sum = 0;
      for (const double product : row) sum += std::exp(scale * product - top);
      log_sums[i] = top + std::log(sum);
      for (double& product : row) product = y.rounded(std::exp(scale * product - log_sums[i]));
    });
    store(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, log_sums);
    store(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
          product_of(weights, load(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC)));
#endif
  }

  const std::map<std::int64_t, void*>& addresses_;
  DnnHabits habits_;
  std::map<std::int64_t, Array> arrays_;
  const DnnDescriptor* operation_ = nullptr;
  bool is_in_bounds_ = true;
};

}  // namespace

DnnPattern pattern_of(const DnnDescriptor& graph) {
  const auto& operations = operations_of(graph);
  if (const ConvolutionNames* names = convolution_names(*operations.at(0))) {
    return operations.size() == 1 && Convolution(*operations[0], *names).is_supported()
               ? DnnPattern::convolution
               : DnnPattern::unsupported;
  }
  int products = 0;
  for (const auto& operation : operations) {
    const bool is_product = operation->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
    products += is_product ? 1 : 0;
    if (!is_product && operations.size() > 1) continue;
    for (const DnnTensor& x : tensors_of(*operation)) {
      if (x.has_memory() && x.is_half() && !has_packs(x)) return DnnPattern::unsupported;
    }
  }
  return products > 2 ? DnnPattern::attention_grad : DnnPattern::attention;
}

DnnRun::DnnRun(DnnDescriptor graph, std::map<std::int64_t, void*> addresses, DnnHabits habits)
    : graph_(std::move(graph)), addresses_(std::move(addresses)), habits_(habits) {
  for (const auto& operation : operations_of(graph_)) {
    for (const DnnTensor& x : tensors_of(*operation)) {
      if (x.is_virtual) continue;
      void* address = addresses_[x.uid];
      if (address == nullptr ||
          (x.has_memory() && reinterpret_cast<std::uintptr_t>(address) % x.alignment != 0)) {
        is_valid_ = false;
      } else if (x.is_by_value) {
        numbers_[x.uid] = x.read(address, 0);
      }
    }
  }
}

cudaError_t DnnRun::operator()() const {
  Interpreter interpreter(addresses_, numbers_, habits_);
  for (const auto& operation : operations_of(graph_)) interpreter.run(*operation);
  return interpreter.is_in_bounds() ? cudaSuccess : cudaErrorIllegalAddress;
}

}  // namespace simulated
