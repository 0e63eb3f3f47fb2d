#pragma once

// Layers that own their weights. Names and initial distributions are PyTorch's, and the values come
// from the current runtime's random stream. Given f16 or bf16 data, a module rounds its f32 weights
// for that call, so they and their gradients stay f32.

#include "spool/core/train/module.h"
#include "spool/layers/image.h"
#include "spool/layers/normalization.h"

namespace spool {

/// x weight^T + bias
struct Linear {
  /// For the constructor.
  struct Options {
    bool bias = true;          ///< whether it has a bias
    DType dtype = DType::f32;  ///< of the weights
  };
  Linear(std::int64_t inputs, std::int64_t outputs) : Linear(inputs, outputs, {}) {}
  Linear(std::int64_t inputs, std::int64_t outputs, const Options& options);

  /// [..., inputs] -> [..., outputs]
  Tensor operator()(const Tensor& x) const;
  /// Names its tensors.
  void visit(Visitor& v);

  Parameter weight;  ///< [outputs, inputs]
  Parameter bias;    ///< [outputs], or undefined
};

/// A convolution of images.
struct Conv2d {
  /// For the constructor.
  struct Options {
    Size2d stride = 1;         ///< the step from one place of the kernel to the next
    Size2d padding = 0;        ///< zeros on each side
    Size2d dilation = 1;       ///< the step from one tap to the next
    std::int64_t groups = 1;   ///< parts of the channels that are convolved apart
    bool bias = true;          ///< whether it has a bias
    DType dtype = DType::f32;  ///< of the weights
  };
  Conv2d(std::int64_t inputs, std::int64_t outputs, Size2d kernel_size)
      : Conv2d(inputs, outputs, kernel_size, {}) {}
  Conv2d(std::int64_t inputs, std::int64_t outputs, Size2d kernel_size, const Options& options);

  /// [N, inputs, H, W] -> [N, outputs, H', W']
  Tensor operator()(const Tensor& x) const;
  /// Names its tensors.
  void visit(Visitor& v);

  Parameter weight;        ///< [outputs, inputs / groups, kernel H, kernel W]
  Parameter bias;          ///< [outputs], or undefined
  Conv2dOptions geometry;  ///< how the kernel slides
};

/// A convolution of sequences.
struct Conv1d {
  /// For the constructor.
  struct Options {
    std::int64_t stride = 1;    ///< the step from one place of the kernel to the next
    std::int64_t padding = 0;   ///< zeros on each side
    std::int64_t dilation = 1;  ///< the step from one tap to the next
    std::int64_t groups = 1;    ///< parts of the channels that are convolved apart
    bool bias = true;           ///< whether it has a bias
    DType dtype = DType::f32;   ///< of the weights
  };
  Conv1d(std::int64_t inputs, std::int64_t outputs, std::int64_t kernel_size)
      : Conv1d(inputs, outputs, kernel_size, {}) {}
  Conv1d(std::int64_t inputs, std::int64_t outputs, std::int64_t kernel_size,
         const Options& options);

  /// [N, inputs, L] -> [N, outputs, L']
  Tensor operator()(const Tensor& x) const;
  /// Names its tensors.
  void visit(Visitor& v);

  Parameter weight;        ///< [outputs, inputs / groups, kernel]
  Parameter bias;          ///< [outputs], or undefined
  Conv1dOptions geometry;  ///< how the kernel slides
};

/// `conv3d` with its weights.
struct Conv3d {
  /// Those of `Conv3dOptions`, and how to make the weights.
  struct Options {
    Size3d stride = 1;         ///< from one window to the next
    Size3d padding = 0;        ///< zeros on each side, or `same_padding`
    Size3d dilation = 1;       ///< from one tap to the next
    std::int64_t groups = 1;   ///< into how many independent parts the channels fall
    bool bias = true;          ///< whether it has one
    DType dtype = DType::f32;  ///< of the weights
  };
  /// From `inputs` channels to `outputs`.
  Conv3d(std::int64_t inputs, std::int64_t outputs, Size3d kernel_size)
      : Conv3d(inputs, outputs, kernel_size, {}) {}
  /// The same with options.
  Conv3d(std::int64_t inputs, std::int64_t outputs, Size3d kernel_size, const Options& options);

  /// Applies it.
  Tensor operator()(const Tensor& x) const;
  /// Names its weights.
  void visit(Visitor& v);

  Parameter weight;        ///< [outputs, inputs / groups, kernel D, kernel H, kernel W]
  Parameter bias;          ///< [outputs], or undefined
  Conv3dOptions geometry;  ///< how the kernel slides
};

/// `conv_transpose2d` with its weights.
struct ConvTranspose2d {
  /// Those of `ConvTranspose2dOptions`, and how to make the weights.
  struct Options {
    Size2d stride = 1;          ///< by how much the data grows
    Size2d padding = 0;         ///< taken off each side of the result
    Size2d output_padding = 0;  ///< added to its far side
    Size2d dilation = 1;        ///< from one tap to the next
    std::int64_t groups = 1;    ///< into how many independent parts the channels fall
    bool bias = true;           ///< whether it has one
    DType dtype = DType::f32;   ///< of the weights
  };
  /// From `inputs` channels to `outputs`.
  ConvTranspose2d(std::int64_t inputs, std::int64_t outputs, Size2d kernel_size)
      : ConvTranspose2d(inputs, outputs, kernel_size, {}) {}
  /// The same with options.
  ConvTranspose2d(std::int64_t inputs, std::int64_t outputs, Size2d kernel_size,
                  const Options& options);

  /// Applies it.
  Tensor operator()(const Tensor& x) const;
  /// Names its weights.
  void visit(Visitor& v);

  Parameter weight;                 ///< [inputs, outputs / groups, kernel H, kernel W]
  Parameter bias;                   ///< [outputs], or undefined
  ConvTranspose2dOptions geometry;  ///< how the kernel slides
};

/// `conv_transpose1d` with its weights.
struct ConvTranspose1d {
  /// Those of `ConvTranspose1dOptions`, and how to make the weights.
  struct Options {
    std::int64_t stride = 1;          ///< by how much the data grows
    std::int64_t padding = 0;         ///< taken off each side of the result
    std::int64_t output_padding = 0;  ///< added to its far side
    std::int64_t dilation = 1;        ///< from one tap to the next
    std::int64_t groups = 1;          ///< into how many independent parts the channels fall
    bool bias = true;                 ///< whether it has one
    DType dtype = DType::f32;         ///< of the weights
  };
  /// From `inputs` channels to `outputs`.
  ConvTranspose1d(std::int64_t inputs, std::int64_t outputs, std::int64_t kernel_size)
      : ConvTranspose1d(inputs, outputs, kernel_size, {}) {}
  /// The same with options.
  ConvTranspose1d(std::int64_t inputs, std::int64_t outputs, std::int64_t kernel_size,
                  const Options& options);

  /// Applies it.
  Tensor operator()(const Tensor& x) const;
  /// Names its weights.
  void visit(Visitor& v);

  Parameter weight;                 ///< [inputs, outputs / groups, kernel]
  Parameter bias;                   ///< [outputs], or undefined
  ConvTranspose1dOptions geometry;  ///< how the kernel slides
};

/// A table with a trained row for each index.
struct Embedding {
  /// For the constructor.
  struct Options {
    DType dtype = DType::f32;  ///< of the weights
    bool sparse = false;  ///< a step touches only the rows in use: see `Parameter::make_sparse`
  };
  Embedding(std::int64_t count, std::int64_t width) : Embedding(count, width, {}) {}
  Embedding(std::int64_t count, std::int64_t width, const Options& options);

  /// Integers [...] -> their rows [..., width]
  Tensor operator()(const Tensor& indices) const;
  /// Names its tensors.
  void visit(Visitor& v);

  Parameter weight;  ///< [count, width]
};

/// Gives each row the mean 0 and the variance 1, then scales and shifts it.
struct LayerNorm {
  /// For the constructor.
  struct Options {
    double eps = 1e-5;         ///< added to the variance
    bool bias = true;          ///< whether it has a bias
    DType dtype = DType::f32;  ///< of the weights
  };
  /// Over the last axis.
  explicit LayerNorm(std::int64_t width) : LayerNorm(width, {}) {}
  LayerNorm(std::int64_t width, const Options& options);

  /// [..., width] -> the same shape
  Tensor operator()(const Tensor& x) const;
  /// Names its tensors.
  void visit(Visitor& v);

  Parameter weight;  ///< [width]; it starts at 1
  Parameter bias;    ///< [width]; it starts at 0, or is undefined
  double eps;        ///< added to the variance
};

/// Divides each row by the root of its mean square, then scales it.
struct RmsNorm {
  /// For the constructor.
  struct Options {
    double eps = 1e-6;         ///< added to the mean square
    DType dtype = DType::f32;  ///< of the weights
  };
  explicit RmsNorm(std::int64_t width) : RmsNorm(width, {}) {}
  RmsNorm(std::int64_t width, const Options& options);

  /// [..., width] -> the same shape
  Tensor operator()(const Tensor& x) const;
  /// Names its tensors.
  void visit(Visitor& v);

  Parameter weight;  ///< [width]; it starts at 1
  double eps;        ///< added to the mean square
};

/// For [N, C, ...], so it is PyTorch's BatchNorm1d, 2d and 3d.
struct BatchNorm {
  /// For the constructor.
  struct Options {
    double momentum = 0.1;     ///< the share of each batch in the running statistics
    double eps = 1e-5;         ///< added to the variance
    DType dtype = DType::f32;  ///< of the weights
  };
  explicit BatchNorm(std::int64_t channels) : BatchNorm(channels, {}) {}
  BatchNorm(std::int64_t channels, const Options& options);

  /// In training it uses the batch's statistics and updates the running ones; else it uses those.
  Tensor operator()(const Tensor& x) const;
  /// Names its tensors.
  void visit(Visitor& v);

  Parameter weight;            ///< [channels]; it starts at 1
  Parameter bias;              ///< [channels]; it starts at 0
  Tensor running_mean;         ///< [channels]
  Tensor running_var;          ///< [channels]
  Tensor num_batches_tracked;  ///< i64: the calls in training so far
  BatchNormOptions settings;   ///< the momentum and eps
  std::optional<Mode> mode;    ///< if it is not to follow the thread's
};

/// `group_norm` with its weights.
struct GroupNorm {
  /// How to make it.
  struct Options {
    double eps = 1e-5;         ///< added to the variance
    bool affine = true;        ///< whether it has a weight and a bias
    DType dtype = DType::f32;  ///< of those
  };
  /// For data [N, `channels`, ...], whose channels fall into `group_count` runs.
  GroupNorm(std::int64_t group_count, std::int64_t channels)
      : GroupNorm(group_count, channels, {}) {}
  /// The same with options.
  GroupNorm(std::int64_t group_count, std::int64_t channels, const Options& options);

  /// Applies it.
  Tensor operator()(const Tensor& x) const;
  /// Names its weights.
  void visit(Visitor& v);

  Parameter weight;     ///< [channels], or undefined
  Parameter bias;       ///< likewise
  std::int64_t groups;  ///< the number of runs
  double eps;           ///< added to the variance
};

/// PyTorch's InstanceNorm1d, 2d and 3d, without running statistics: a group for each channel.
struct InstanceNorm : GroupNorm {
  /// How to make it.
  struct Options {
    double eps = 1e-5;         ///< added to the variance
    bool affine = false;       ///< whether it has a weight and a bias
    DType dtype = DType::f32;  ///< of those
  };
  /// For data [N, `channels`, ...].
  explicit InstanceNorm(std::int64_t channels) : InstanceNorm(channels, {}) {}
  /// The same with options.
  InstanceNorm(std::int64_t channels, const Options& options);

  /// Applies it.
  Tensor operator()(const Tensor& x) const;
};

/// `prelu` with its slopes.
struct Prelu {
  /// How to make it.
  struct Options {
    double init = 0.25;        ///< the slopes' first value
    DType dtype = DType::f32;  ///< of the slopes
  };
  /// With one slope, or one for each channel.
  explicit Prelu(std::int64_t slopes = 1) : Prelu(slopes, {}) {}
  /// The same with options.
  Prelu(std::int64_t slopes, const Options& options);

  /// Applies it.
  Tensor operator()(const Tensor& x) const;
  /// Names its weight.
  void visit(Visitor& v);

  Parameter weight;  ///< [slopes]
};

/// `dropout`, for where `set_mode` should reach it.
struct Dropout {
  /// In training it zeroes elements at random, and scales the rest by 1 / (1 - p).
  Tensor operator()(Tensor x) const;
  /// Names its mode.
  void visit(Visitor& v) { v(mode); }

  double p = 0.5;              ///< the probability of a zero
  std::optional<Mode> mode{};  ///< if it is not to follow the thread's
};

/// Compact bilinear pooling, with its two pairs of tables. They are drawn independently, are not
/// trained, and are saved with the model.
struct CompactBilinear {
  /// For the constructor.
  struct Options {
    DType dtype = DType::f32;  ///< of the signs
  };
  CompactBilinear(std::int64_t lhs_channels, std::int64_t rhs_channels, std::int64_t buckets)
      : CompactBilinear(lhs_channels, rhs_channels, buckets, {}) {}
  CompactBilinear(std::int64_t lhs_channels, std::int64_t rhs_channels, std::int64_t buckets,
                  const Options& options);

  /// [B, P, lhs_channels], [B, P, rhs_channels] -> [B, out_dim]
  Tensor operator()(const Tensor& lhs, const Tensor& rhs) const;
  /// Names its tensors.
  void visit(Visitor& v);

  std::int64_t out_dim;  ///< the number of buckets
  Tensor h0;             ///< the bucket of each channel of `lhs`
  Tensor s0;             ///< and its sign
  Tensor h1;             ///< the bucket of each channel of `rhs`
  Tensor s1;             ///< and its sign
};

}  // namespace spool
