#pragma once

// <spool/spool.h> leaves this header out, since programs have their own of these names.

#include "spool/core/files/path.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// One line, in a frame of its own.
struct Chart {
  /// A place that the line goes through.
  struct Point {
    double x;  ///< across
    double y;  ///< up
  };

  std::string title;            ///< above the frame
  std::string x_label;          ///< below it
  std::vector<Point> points{};  ///< those that are not finite are left out
};

/// A matrix in shades of grey.
struct HeatMap {
  std::string title;  ///< above it
  Tensor values;      ///< [columns, rows], from 0 for black to 1 for white
};

/// An SVG picture of the charts, side by side.
std::string draw_charts(const std::vector<Chart>& charts);

/// An SVG picture of maps that have the same columns, one above another.
std::string draw_heat_maps(const std::vector<HeatMap>& maps, std::string_view x_label);

/// Replaces a file with a picture in one step, so that a viewer never finds half of it.
void save_svg(const Path& path, std::string_view picture);

}  // namespace spool
