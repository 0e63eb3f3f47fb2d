#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "spool/core/backend/matrix_method.h"
#include "spool/core/backend/operand.h"
#include "spool/core/backend/window.h"
#include "spool/core/formula/formula.h"
#include "spool/core/tensor/axes.h"

namespace spool {

class Backend;

namespace detail {
class Interceptor;
class Plan;
class Routine;

/// Allocates for a tensor that has a layout without gaps and no data yet.
void give_storage(Backend& backend, Tensor& tensor);
Allocator& allocator_of(Backend& backend);
/// Has the backend take its tensors from another allocator, and returns the one before.
Allocator* exchange_allocator(Backend& backend, Allocator* allocator);
}  // namespace detail

/// In bytes, as rounded up by the allocator.
struct MemoryStatistics {
  std::int64_t in_use = 0;              ///< held by tensors now
  std::int64_t peak = 0;                ///< of `in_use`
  std::int64_t reserved = 0;            ///< in use or cached
  std::int64_t system_allocations = 0;  ///< a count, which stops growing in a steady loop
};

/// One run of a formula. Every tensor broadcasts to `shape`. An output either has that shape, or
/// has size 1 on the axes `along` and a value that is the same throughout a row. It may be exactly
/// one of the inputs, or another output: all inputs are read first, and outputs stored in order.
/// An input that no output in use depends on may lack data.
struct FormulaCall {
  const Formula& formula;                ///< what to compute
  std::span<const Operand> inputs;       ///< one for each of its arguments
  std::span<const Destination> outputs;  ///< one for each of its results
  const Shape& shape;                    ///< of the elements to run it on
  AxisMask along;                        ///< the axes of a row
  std::int64_t first_row = 0;            ///< for errors, if the host runs a larger call in parts
  /// Part of an optimizer's step. It is set only for a backend that `finds_faults_late`.
  bool is_update = false;
};

/// Positions along one axis, each with an optional factor.
struct Indexing {
  int axis;             ///< a negative one counts from the end
  const Tensor& index;  ///< [n], of an integer dtype; a position out of range is an error
  const Tensor& scale;  ///< [n], of the values' dtype, or undefined
};

/// Which end of a sorted row has the least element.
enum class SortOrder : std::uint8_t {
  ascending,   ///< the least first
  descending,  ///< the greatest first
};

/// The settings of a convolution, as a backend gets them.
struct ConvolutionOptions {
  KernelWindow window;      ///< how the kernel slides
  std::int64_t groups = 1;  ///< parts of the channels that are convolved apart
};

/// The weights softmax(scale query key^T) over the keys that a query may see, or zeros if there are
/// none. All four tensors have the same leading sizes, and no size is 0.
struct AttentionCall {
  const Tensor& query;  ///< [..., L, D]
  const Tensor& key;    ///< [..., S, D]
  const Tensor& value;  ///< [..., S, E]
  const Tensor& mask;   ///< bool [..., L, S], true where a query may see a key; or undefined
  double scale;         ///< multiplies the scores before the softmax
  bool causal;          ///< query i sees only the keys up to i
};

/// Attention with a bias, and with the results from which a kernel that never stores the weights
/// gets their gradient. All tensors have the leading sizes of the query.
struct FusedAttentionCall {
  const AttentionCall& attention;  ///< the other inputs
  const Tensor& bias;              ///< [..., L, S], added to the scaled scores; or undefined
  const Tensor& y;                 ///< [..., L, E]
  /// [..., L, 1], in the compute dtype: the logarithm of each query's sum of exp(score). Only the
  /// backend that wrote it reads it, so that one may count each row's scores from any level.
  const Tensor& log_sums;
};

/// How some of a backend's calls were done.
struct LibraryUse {
  std::string method;      ///< such as "convolve"
  std::string library;     ///< such as "cuDNN"; empty if the method's default form ran
  std::string reason;      ///< why the default form ran
  std::int64_t calls = 0;  ///< those that a plan repeats on the device are not counted again
};

/// What a backend runs on, to send with a bug.
struct LibraryReport {
  std::vector<std::string> versions;  ///< a line for the device, and one for each library
  std::vector<LibraryUse> uses;       ///< so far, of the methods that a library may decline
};

/// The ways of touching a device's memory. Tensors may have any strides unless a method says
/// otherwise, and where it computes in f32 they may mix that with the half types. Only `formula`
/// and `fused_attend_grad` are ever given a destination that is skipped.
class Backend {
 public:
  explicit Backend(const Device& device, int threads = 1);
  virtual ~Backend();
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  /// Aligned to 64 bytes; null if there is none. The block may outlive the backend.
  virtual MemoryBlock allocate(std::int64_t bytes) = 0;
  /// The tensor is contiguous, and the host's memory is done with when the call returns.
  virtual void copy_from_host(const void* source, const Tensor& target) = 0;
  /// The other way: from a contiguous tensor into the host's memory.
  virtual void copy_to_host(const Tensor& source, void* target) = 0;
  /// Waits for all work so far. This and `copy_to_host` throw the faults that it has found.
  virtual void synchronize() = 0;

  /// Runs a formula on every element.
  virtual void formula(const FormulaCall& call) = 0;

  /// [..., M, K] x [..., K, N] -> [..., M, N], with the same leading sizes, and none of them 0.
  virtual void matmul(const Tensor& a, const Tensor& b, Destination c) = 0;

  /// y[..., i, ...] = scale[i] * x[..., index[i], ...]
  virtual void gather(const Tensor& x, const Indexing& indexing, Destination y) = 0;
  /// y[..., index[i], ...] += scale[i] * x[..., i, ...] in a fixed order; "write" starts from 0.
  virtual void scatter_add(const Tensor& x, const Indexing& indexing, Destination y) = 0;

  /// The discrete Fourier transform of real rows [..., D], for any D from 1. The spectrum is
  /// contiguous [..., 2, D / 2 + 1], real parts and then imaginary, in the rows' compute dtype.
  virtual void fft(const Tensor& signal, const Tensor& spectrum) = 0;
  /// Undoes `fft`, scale included.
  virtual void inverse_fft(const Tensor& spectrum, Destination signal) = 0;

  /// Fills a contiguous tensor from Philox4x32-10, one word for each element: i32 takes the word,
  /// and f32 its top 24 bits as a number in [0, 1). `state` is i64 {seed, counter}; each counter
  /// gives four words, and the call advances it past those that it used.
  virtual void random(const Tensor& state, const Tensor& target) = 0;

  // The rest have defaults made of the above, which are also the oracles of their overrides.
  // Images are [N, C, H, W], and columns [N, C, places down, places across, kernel H, kernel W].

  /// Copies each window of `image`, with `fill` for the padding.
  virtual void unfold(const Tensor& image, const KernelWindow& window, Scalar fill,
                      const Tensor& columns);
  /// The adjoint of `unfold`.
  virtual void fold(const Tensor& columns, const KernelWindow& window, Destination image);

  /// `weight` is [O, C / groups, kernel H, kernel W], and `bias` is [O] or undefined.
  virtual void convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvolutionOptions& convolution, const Tensor& y);
  /// The gradient of `convolve` by its image.
  virtual void convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                   const ConvolutionOptions& convolution, Destination dx);
  /// The gradient of `convolve` by its weight.
  virtual void convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                    const ConvolutionOptions& convolution, Destination dweight);

  /// `choice` is i32, laid out as `y`: the row-major place in its window of the first maximum.
  virtual void max_pool(const Tensor& x, const KernelWindow& window, const Tensor& y,
                        const Tensor& choice);
  /// Sends each element of `dy` to the place that `max_pool` chose.
  virtual void max_pool_grad(const Tensor& dy, const Tensor& choice, const KernelWindow& window,
                             Destination dx);

  /// y [..., L, E] = weights value
  virtual void attend(const AttentionCall& attention, const Tensor& y);
  /// Destinations that are the same tensor are filled in this order.
  virtual void attend_grad(const AttentionCall& attention, const Tensor& dy, Destination dquery,
                           Destination dkey, Destination dvalue);

  /// y [M, N] = x [M, K] weight^T + bias, for `weight` [N, K] and `bias` [N]. No size is 0.
  virtual void fused_linear(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& y);
  /// Fills `y` and `log_sums`.
  virtual void fused_attend(const FusedAttentionCall& call);
  /// Gets the `y` and `log_sums` that `fused_attend` filled, which the default does not read. A
  /// destination of size 1 on a leading axis, or `dbias` on any axis, gets the sum along it.
  /// Destinations that are the same tensor are filled in this order.
  virtual void fused_attend_grad(const FusedAttentionCall& call, const Tensor& dy,
                                 Destination dquery, Destination dkey, Destination dvalue,
                                 Destination dbias);

  /// The i64 positions that put each row along the last axis in order. Equal elements keep their
  /// order, and NaN is the largest.
  virtual void argsort(const Tensor& x, SortOrder order, const Tensor& positions);

  /// Factors or solves with each matrix. All tensors have the same leading sizes. It throws for a
  /// matrix that the method cannot take. By default the work is done on the host.
  virtual void linear_algebra(MatrixMethod method, List<Operand> inputs, List<Destination> outputs);

  /// y[..., index[i], ...] = x[..., i, ...] for `index` [n], and the rest of `y` stays. Where a
  /// position is named twice, the last is written.
  virtual void scatter(const Tensor& x, int axis, const Tensor& index, const Tensor& y);
  /// For rows `x` and `index` [..., n], fills the i64 `winners` [..., m]. Winner j is the i with
  /// index[i] = j that has the largest x[i], or -1 if there is none. NaN is the largest, and the
  /// last of equals wins.
  virtual void scatter_argmax(const Tensor& x, const Tensor& index, const Tensor& winners);

  /// Gets ready to replay a plan, which outlives the result. By default it is run call by call.
  virtual std::unique_ptr<detail::Routine> prepare(const detail::Plan& plan);

  /// Its libraries, and which calls they have done. By default it is empty.
  virtual LibraryReport library_report() { return {}; }

  /// Whose memory it works on.
  const Device& device() const { return device_; }

  /// How many host threads a call may use.
  int threads() const { return threads_; }
  /// Whether products in f32 may round their factors to the 11 bits of TF32.
  bool allows_tf32() const { return allows_tf32_; }

  /// Whether a fault in the data may be thrown after the call that met it has returned.
  bool finds_faults_late() const { return finds_faults_late_; }

  /// Whether layers call the `fused_` methods wherever they can. Otherwise they call them only for
  /// attention with a bias.
  bool prefers_fused_calls() const { return prefers_fused_calls_; }

  /// Tensors from the caching allocator. Strides must leave no gaps.
  Tensor empty(const Shape& shape, DType dtype);
  Tensor empty(const Shape& shape, const Strides& strides, DType dtype);
  /// With the axes in the same order in memory.
  Tensor empty_like(const Tensor& model);

 protected:
  /// Says that this backend will skip the formulas that are marked `is_update`, once it has met a
  /// fault that it has not thrown yet.
  void set_finds_faults_late() { finds_faults_late_ = true; }
  /// Says that this backend overrides the `fused_` methods with something faster.
  void set_prefers_fused_calls() { prefers_fused_calls_ = true; }

 private:
  friend class Runtime;
  friend class detail::Interceptor;
  friend void detail::give_storage(Backend& backend, Tensor& tensor);
  friend detail::Allocator& detail::allocator_of(Backend& backend);
  friend detail::Allocator* detail::exchange_allocator(Backend& backend,
                                                       detail::Allocator* allocator);

  Backend(Backend& below, detail::Allocator& allocator);

  Device device_;
  int threads_;
  bool allows_tf32_ = false;
  bool finds_faults_late_ = false;
  bool prefers_fused_calls_ = false;
  detail::Allocator* allocator_;  // deletes itself once closed and unused
  Backend* below_ = nullptr;      // of an interceptor, which does not own its allocator
};

/// Makes a backend for one device.
using BackendFactory = std::unique_ptr<Backend> (*)(const Device& device);

/// Makes `name` a device. It must come before the first use of that device, which otherwise looks
/// for the shared library libspool-NAME.so.
void register_backend(std::string_view name, BackendFactory factory);

namespace detail {
std::unique_ptr<Backend> make_backend(const Device& device);
}

}  // namespace spool
