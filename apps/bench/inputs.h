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
  /// `scale` is by default 1 / sqrt(inputs).
  Linear linear(const std::string& name, std::int64_t inputs, std::int64_t outputs,
                std::optional<double> scale = {});
  Tensor batch(const std::string& name, const Tensor& made_up) const {
    return given("batch." + name, made_up);
  }

  const std::vector<Parameter>& parameters() const { return parameters_; }

  /// For a deep network of ReLUs and batch norms. Rounding puts one or two of its millions of
  /// activations on the other side of 0 than f64 does, and each moves the gradients below it by up
  /// to 1%, in PyTorch too.
  void allow_for_kinks() { gradient_tolerance_ = 5e-2; }
  /// Throws unless `loss` is the file's. Without a file it does nothing.
  void check_loss(const Tensor& loss) const;
  /// Throws unless the first step of `adam`, which is over `parameters()` with the usual options,
  /// had the file's loss and gradients and made its update. Without a file it does nothing.
  void check_first_step(const Tensor& loss, Adam& adam) const;

  std::optional<std::int64_t> batch_size;  ///< in place of its own, for a workload for GPUs

 private:
  void compare(const std::string& name, const Tensor& got, const Tensor& want,
               double tolerance) const;
  /// The file's tensor, which must be like `made_up`, or that if there is no file.
  Tensor given(const std::string& name, const Tensor& made_up) const;

  double gradient_tolerance_ = 2e-3;
  std::string path_;
  std::optional<TensorFile> file_;
  std::vector<std::string> names_;
  std::vector<Parameter> parameters_;
};

}  // namespace bench
