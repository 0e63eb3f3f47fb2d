#pragma once

// Cuts the text of a CSV file into records and fields.

#include <optional>
#include <string_view>
#include <vector>

#include "spool/core/error.h"

namespace spool::detail {

class CsvRecords {
 public:
  /// Goes past a byte-order mark, `skip_lines` lines, and Excel's "sep=" line.
  CsvRecords(std::string_view text, std::int64_t skip_lines, std::optional<char> delimiter,
             std::optional<char> decimal = {});

  /// Moves to the next record that is not blank, empty or a comment. False at the end.
  bool next();

  /// Without the quotes and spaces around them. A quote within one is still doubled.
  const std::vector<std::string_view>& fields() const { return fields_; }
  char delimiter() const { return delimiter_; }
  /// Where the record starts, from 1.
  std::int64_t line() const { return line_; }
  /// The line of a row of empty fields between the record before and this one, or 0.
  std::int64_t empty_row_above() const { return empty_row_above_; }
  /// The text from the start of this record to the end.
  std::string_view from_here() const { return from_here_; }
  /// The last comment so far, without its '#'.
  std::string_view comment() const { return comment_; }

 private:
  std::string_view take_line();
  std::string_view take_field();
  void skip_spaces();
  char find_delimiter(std::optional<char> decimal) const;

  std::string_view from_here_;
  std::string_view rest_;
  char delimiter_ = ',';
  std::int64_t line_ = 0;
  std::int64_t next_line_ = 1;
  std::int64_t empty_row_above_ = 0;
  std::string_view comment_;
  std::vector<std::string_view> fields_;
};

}  // namespace spool::detail
