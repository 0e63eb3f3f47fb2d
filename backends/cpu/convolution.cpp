// Convolution by oneDNN, in f32. Images stay channels-last; weights are reordered as it prefers.

#include <dnnl.hpp>
#include <map>

#include "spool/backends/cpu/cpu_backend.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/backends/cpu/staging.h"

namespace spool::detail::cpu {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

enum class Pass : std::uint8_t { forward, forward_with_bias, input_grad, weight_grad };

struct Problem {
  Pass pass;
  const Shape& x;
  const Shape& weight;
  const Shape& y;
  const Convolution& convolution;
};

memory::desc describe(const memory::dims& sizes, Tag tag) {
  return {sizes, memory::data_type::f32, tag};
}

/// oneDNN 3 takes the engine first, where 2 takes a descriptor of the operation.
template <class Primitive, class... Arguments, class... Hint>
typename Primitive::primitive_desc choose(const dnnl::engine& engine,
                                          const std::tuple<Arguments...>& arguments,
                                          const Hint&... hint) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return std::apply(
      [&](const auto&... each) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
        return {engine, each..., hint..., attributes};
#else
        return {typename Primitive::desc(each...), attributes, engine, hint...};
#endif
      },
      arguments);
}

/// One pass of one convolution, with the memory objects that it is run on.
class Convolver {
 public:
  Convolver(const dnnl::engine& engine, const Problem& problem)
      : pass_(problem.pass), stream_(engine) {
    const auto& [window, groups] = problem.convolution;
    memory::dims weight_sizes(problem.weight.begin(), problem.weight.end());
    if (groups > 1) {
      weight_sizes[0] /= groups;
      weight_sizes.insert(weight_sizes.begin(), groups);
    }
    const memory::desc x = describe({problem.x.begin(), problem.x.end()}, Tag::nhwc);
    const memory::desc y = describe({problem.y.begin(), problem.y.end()}, Tag::nhwc);
    const memory::desc any_weight = describe(weight_sizes, Tag::any);
    const memory::desc bias =
        pass_ == Pass::forward_with_bias ? describe({problem.y[1]}, Tag::x) : memory::desc();
    const memory::dims padding = {window.padding.height, window.padding.width};
    // oneDNN counts the gaps between taps, which is one less than the dilation.
    const std::tuple sliding{memory::dims{window.stride.height, window.stride.width},
                             memory::dims{window.dilation.height - 1, window.dilation.width - 1},
                             padding, padding};
    const auto direct = dnnl::algorithm::convolution_direct;

    const auto forward = choose<dnnl::convolution_forward>(
        engine, std::tuple_cat(
                    std::tuple(dnnl::prop_kind::forward_training, direct, x, any_weight, bias, y),
                    sliding));
    const std::tuple backward = std::tuple_cat(std::tuple(direct, x, any_weight, y), sliding);
    const auto adopt = [&](const auto& chosen, const memory::desc& preferred, int x_role,
                           int weight_role, int y_role) {
      primitive_ = dnnl::primitive(chosen);
      const auto bind = [&](int role, const memory::desc& layout) {
        return arguments_[role] = memory(layout, engine, nullptr);
      };
      x_ = bind(x_role, x);
      y_ = bind(y_role, y);
      packed_weight_ = bind(weight_role, preferred);
      scratch_ = bind(DNNL_ARG_SCRATCHPAD, chosen.scratchpad_desc());
      if (pass_ == Pass::forward_with_bias) bias_ = bind(DNNL_ARG_BIAS, bias);
    };
    if (pass_ == Pass::input_grad) {
      const auto chosen = choose<dnnl::convolution_backward_data>(engine, backward, forward);
      adopt(chosen, chosen.weights_desc(), DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST);
    } else if (pass_ == Pass::weight_grad) {
      const auto chosen = choose<dnnl::convolution_backward_weights>(engine, backward, forward);
      adopt(chosen, chosen.diff_weights_desc(), DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS,
            DNNL_ARG_DIFF_DST);
    } else {
      adopt(forward, forward.weights_desc(), DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST);
    }

    weight_ = memory(describe(weight_sizes, groups > 1 ? Tag::goihw : Tag::oihw), engine, nullptr);
    reorder_ = pass_ == Pass::weight_grad ? dnnl::reorder(packed_weight_, weight_)
                                          : dnnl::reorder(weight_, packed_weight_);
  }

  /// Each of the three is a value or its gradient, as the pass has it.
  void run(Backend& backend, const Tensor& x, const Tensor& weight, const Tensor& y,
           const Tensor& bias) {
    const auto room_for = [&](const memory& object) {
      Tensor room =
          backend.empty({static_cast<std::int64_t>(object.get_desc().get_size())}, DType::u8);
      object.set_data_handle(room.address());
      return room;
    };
    const Tensor packed_weight = room_for(packed_weight_);
    const Tensor scratch = room_for(scratch_);
    x_.set_data_handle(x.address());
    y_.set_data_handle(y.address());
    weight_.set_data_handle(weight.address());
    if (bias.defined()) bias_.set_data_handle(bias.address());

    if (pass_ != Pass::weight_grad) reorder_.execute(stream_, weight_, packed_weight_);
    primitive_.execute(stream_, arguments_);
    if (pass_ == Pass::weight_grad) reorder_.execute(stream_, packed_weight_, weight_);
    stream_.wait();
  }

 private:
  Pass pass_;
  dnnl::stream stream_;
  dnnl::primitive primitive_;
  dnnl::reorder reorder_;
  std::unordered_map<int, memory> arguments_;
  memory x_, y_, weight_, packed_weight_, bias_, scratch_;
};

bool suits_onednn(const Tensor& a, const Tensor& b, const Tensor& c) {
  return a.dtype() != DType::f64 && a.count() > 0 && b.count() > 0 && c.count() > 0;
}

Tensor staged_image(Backend& backend, const Tensor& x) {
  return staged_input(backend, x, channels_last(x.shape()), DType::f32);
}

}  // namespace

class ConvolutionCache {
 public:
  static void run(std::shared_ptr<ConvolutionCache>& cache, Backend& backend, Pass pass,
                  const Convolution& convolution, const Tensor& x, const Tensor& weight,
                  const Tensor& y, const Tensor& bias = {}) try {
    const ThreadLimit limit(backend.threads());
    if (!cache) cache = std::make_shared<ConvolutionCache>();
    cache->find({pass, x.shape(), weight.shape(), y.shape(), convolution}, backend.threads())
        .run(backend, x, weight, y, bias);
  } catch (const dnnl::error& error) {
    fail("oneDNN cannot convolve {} with {}: {}", x.shape(), weight.shape(), error.what());
  }

 private:
  using Key = std::array<std::int64_t, 16>;

  Convolver& find(const Problem& p, int threads) {
    constexpr std::size_t most_kept = 512;
    const auto& [window, groups] = p.convolution;
    const Key key = {static_cast<std::int64_t>(p.pass),
                     threads,
                     groups,
                     p.x[0],
                     p.x[1],
                     p.x[2],
                     p.x[3],
                     p.y[1],
                     window.kernel[0],
                     window.kernel[1],
                     window.stride[0],
                     window.stride[1],
                     window.padding[0],
                     window.padding[1],
                     window.dilation[0],
                     window.dilation[1]};
    if (convolvers_.size() == most_kept && !convolvers_.contains(key)) convolvers_.clear();
    return convolvers_.try_emplace(key, engine_, p).first->second;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::map<Key, Convolver> convolvers_;
};

void CpuBackend::convolve(const Tensor& x, const Tensor& weight, const Tensor& bias,
                          const Convolution& convolution, const Tensor& y) {
  if (!suits_onednn(x, weight, y)) return Backend::convolve(x, weight, bias, convolution, y);
  with_overwritten_output(
      *this, y, channels_last(y.shape()), DType::f32, [&](const Tensor& result) {
        ConvolutionCache::run(convolutions_, *this,
                              bias.defined() ? Pass::forward_with_bias : Pass::forward, convolution,
                              staged_image(*this, x), packed(*this, weight, DType::f32), result,
                              bias.defined() ? packed(*this, bias, DType::f32) : bias);
      });
}

void CpuBackend::convolve_input_grad(const Tensor& dy, const Tensor& weight,
                                     const Convolution& convolution, Destination dx) {
  if (!suits_onednn(dy, weight, dx.tensor()))
    return Backend::convolve_input_grad(dy, weight, convolution, dx);
  with_overwritten_output(
      *this, dx, channels_last(dx.tensor().shape()), DType::f32, [&](const Tensor& result) {
        ConvolutionCache::run(convolutions_, *this, Pass::input_grad, convolution, result,
                              packed(*this, weight, DType::f32), staged_image(*this, dy));
      });
}

void CpuBackend::convolve_weight_grad(const Tensor& dy, const Tensor& x,
                                      const Convolution& convolution, Destination dweight) {
  if (!suits_onednn(dy, x, dweight.tensor()))
    return Backend::convolve_weight_grad(dy, x, convolution, dweight);
  with_overwritten_output(*this, dweight, contiguous_strides(dweight.tensor().shape()), DType::f32,
                          [&](const Tensor& result) {
                            ConvolutionCache::run(convolutions_, *this, Pass::weight_grad,
                                                  convolution, staged_image(*this, x), result,
                                                  staged_image(*this, dy));
                          });
}

}  // namespace spool::detail::cpu
