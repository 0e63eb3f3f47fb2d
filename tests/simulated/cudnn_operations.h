#pragma once

// cuDNN's descriptors, and the graphs of operations that are made of them.

#include <cudnn.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

namespace simulated {

struct DnnDescriptor {
  struct Attribute {
    std::vector<std::byte> bytes;
    std::vector<std::shared_ptr<const DnnDescriptor>> descriptors;
  };

  bool has(cudnnBackendAttributeName_t name) const { return attributes.contains(name); }
  const DnnDescriptor& child(cudnnBackendAttributeName_t name) const {
    return *attributes.at(name).descriptors.at(0);
  }
  template <class T>
  std::vector<T> list(cudnnBackendAttributeName_t name) const {
    const std::vector<std::byte>& bytes = attributes.at(name).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  template <class T>
  T value(cudnnBackendAttributeName_t name) const {
    return list<T>(name).at(0);
  }
  bool is_set(cudnnBackendAttributeName_t flag) const {
    return has(flag) && value<char>(flag) != 0;
  }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes{};
  bool is_final = false;
};

/// How an engine departs from exact arithmetic.
struct DnnHabits {
  bool takes_tf32 = false;
  bool is_unordered = false;  ///< its results differ from run to run
};

enum class DnnPattern : std::uint8_t { convolution, attention, attention_grad, unsupported };
DnnPattern pattern_of(const DnnDescriptor& graph);

/// One run of a graph, on tensors that are given by their numbers.
class DnnRun {
 public:
  /// Reads the numbers that are passed by value. `is_valid` says if the addresses will do.
  DnnRun(DnnDescriptor graph, std::map<std::int64_t, void*> addresses, DnnHabits habits);
  bool is_valid() const { return is_valid_; }
  cudaError_t operator()() const;

 private:
  DnnDescriptor graph_;
  std::map<std::int64_t, void*> addresses_;
  std::map<std::int64_t, double> numbers_;
  DnnHabits habits_;
  bool is_valid_ = true;
};

}  // namespace simulated
