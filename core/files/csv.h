#pragma once

#include <optional>
#include <string>
#include <vector>

#include "spool/core/files/path.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// What is not given is told from the file, or asked for by an error if the file is ambiguous.
struct CsvOptions {
  DType dtype = DType::f32;         ///< of the values
  std::optional<char> delimiter{};  ///< a space stands for any run of spaces and tabs
  std::optional<char> decimal{};    ///< '.' or ','
  std::optional<bool> header{};     ///< whether the first row names the columns
  std::int64_t skip_lines = 0;      ///< at the top, such as a title
  /// A row of delimiters alone is a spacer to a spreadsheet and missing numbers to pandas, so above
  /// a row of numbers it is refused unless this is set.
  bool skip_empty_rows = false;
};

/// What `read_csv` finds.
struct CsvTable {
  std::vector<std::string> columns;  ///< empty without a header
  Tensor values;                     ///< [rows, columns], on the current runtime's device
};

/// Reads a text file of numbers. An error names the file, the line and the cause.
CsvTable read_csv(const Path& path, const CsvOptions& options = {});

}  // namespace spool
