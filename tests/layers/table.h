#pragma once

// Every registered layer has at least one row in its family's file under table/, and
// generic_test.cpp multiplies the rows by its checks.

#include <string>

#include "layers/array.h"

/// In a shape, these stand for a batch size, which the checks take down to 0, and for a size that
/// they move around the vector width and past a tile.
inline constexpr std::int64_t B = -2;
inline constexpr std::int64_t N = -3;

enum class Draw : std::uint8_t {
  any,
  positive,
  sign,
  flag,
  index_below_5,
  absent,
  rising_diagonal
};

struct Input {
  Index shape{};
  Draw draw = Draw::any;
};

/// A call that must be refused with a message that has the layer's name and these words.
struct Refusal {
  std::string words;
  std::vector<Input> inputs;
  std::string settings{};
};

/// How far inputs may go while each result and gradient that fits the dtype is still right.
enum class Extremes : std::uint8_t {
  large,     ///< one input at a time, up to 1e30: the terms of a sum must not overflow
  largest,   ///< all inputs, up to the largest f32
  infinite,  ///< and the first may be infinite, which gives the limit
};

struct Row {
  std::string call;  ///< the layer and its settings, as `spool apply` takes them
  std::vector<Input> inputs;
  std::function<Arrays(const Arrays&)> reference;
  std::vector<Refusal> refusals{};
  bool takes_integers = false;  ///< if not, they must be refused
  Extremes extremes = Extremes::largest;
};

const std::vector<Row>& layer_table();
