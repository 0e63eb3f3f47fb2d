#pragma once

#include "spool/core/tensor/tensor.h"

namespace spool::detail {

/// The bytes of a PNG file, from `pixels` [H, W, C] that are grey, grey and alpha, RGB or RGBA.
std::string encode_png(std::span<const std::uint8_t> pixels, const Shape& shape);

}  // namespace spool::detail
