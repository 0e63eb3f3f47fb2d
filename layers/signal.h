#pragma once

// Fourier transforms of real signals. Spool has no complex dtype, so a spectrum has a last axis of
// size 2 for its real and imaginary parts, as after PyTorch's `view_as_real`.

#include <optional>

#include "spool/core/tensor/tensor.h"

namespace spool {

/// Which of a transform and its inverse is divided by the signal's length.
enum class FftNorm : std::uint8_t {
  backward,  ///< the inverse
  ortho,     ///< both, by its square root
  forward,   ///< the transform
};

/// The settings of `rfft` and `irfft`.
struct FftOptions {
  /// The signal's length. The input is cut or padded with zeros to suit it. By default `rfft` takes
  /// the whole axis, and `irfft` gives an even length.
  std::optional<std::int64_t> n{};
  int axis = -1;                     ///< of the signal; a spectrum's last axis does not count
  FftNorm norm = FftNorm::backward;  ///< the scale
};
/// [..., n] -> [..., n / 2 + 1, 2]: the discrete Fourier transform, without its mirrored half.
Tensor rfft(const Tensor& x, const FftOptions& options = {});
/// [..., n / 2 + 1, 2] -> [..., n]: it undoes `rfft`.
Tensor irfft(const Tensor& spectrum, const FftOptions& options = {});

/// The settings of `stft`.
struct StftOptions {
  std::int64_t hop_length = 0;  ///< from one frame to the next; 0 for a quarter of a frame
  Tensor window{};              ///< the factors of a frame, centred in it if they are fewer
  bool center = true;       ///< whether the signal is first reflected by half a frame at each end
  bool normalized = false;  ///< whether it divides by the square root of a frame's length
};
/// [..., T] -> [..., n_fft / 2 + 1, frames, 2]: `rfft` of frames of `n_fft` samples.
Tensor stft(const Tensor& x, std::int64_t n_fft, const StftOptions& options = {});

}  // namespace spool
