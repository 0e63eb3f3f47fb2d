#pragma once

#include <map>

#include "spool/backends/cuda/dnn_library.h"
#include "spool/backends/cuda/stream.h"

namespace spool::detail::cuda {

class CudaBackend;

/// One backend's cuDNN, if there is any, and the engines that it has chosen. Here and in its users,
/// a refusal is the reason why the default form must run, and is empty if it need not.
class Dnn {
 public:
  Dnn(CudaBackend& backend, const Stream& stream);
  ~Dnn();
  Dnn(const Dnn&) = delete;
  Dnn& operator=(const Dnn&) = delete;

  /// Why no call can go through cuDNN.
  const std::string& absence() const { return absence_; }
  /// Unless it is absent.
  const DnnLibrary& library() const { return *library_; }

  /// Queues the call, or nothing, and returns the refusal. A call that was made before needs no
  /// choice and no new memory, so a graph can capture it.
  std::string run(const DnnCall& call);

 private:
  struct Choice {
    std::shared_ptr<DnnEngine> engine;
    std::string refusal;
  };

  std::string load();
  const Choice& choice_for(const DnnCall& call);
  template <class Call>
  std::string attempt(std::string_view action, const Call& call) const;

  CudaBackend& backend_;
  const Stream& stream_;
  std::unique_ptr<DnnLibrary> library_;
  std::string absence_;
  std::map<std::vector<std::int64_t>, std::shared_ptr<const Choice>> choices_;
};

}  // namespace spool::detail::cuda
