#pragma once

#include <spool/spool.h>

namespace bench {

using namespace spool;

/// Where a workload gets its parameters and its batch: from a file, which also has the answers, or
/// else at random.
class Inputs {
 public:
  Inputs() = default;
  explicit Inputs(const std::string& path) : path_(path), file_(std::in_place, path) {}

  /// Uniform within `scale` of `mean`.
  Parameter parameter(const std::string& name, const Shape& shape, double scale, double mean = 0);
  /// Makes a module's parameters the workload's, under their own names.
  void adopt(const Parameters& parameters);
  Linear linear(const std::string& name, std::int64_t inputs, std::int64_t outputs);
  Tensor batch(const std::string& name, const Tensor& made_up) const {
    return given("batch." + name, made_up);
  }

  const std::vector<Parameter>& parameters() const { return parameters_; }

  /// Throws unless the first step of `adam`, which is over `parameters()` with the usual options,
  /// had the file's loss and gradients and made its update. Without a file it does nothing.
  void check_first_step(const Tensor& loss, Adam& adam) const;

 private:
  /// The file's tensor, which must be like `made_up`, or that if there is no file.
  Tensor given(const std::string& name, const Tensor& made_up) const;

  std::string path_;
  std::optional<TensorFile> file_;
  std::vector<std::string> names_;
  std::vector<Parameter> parameters_;
};

}  // namespace bench
