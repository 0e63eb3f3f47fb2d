#include "spool/core/files/csv_records.h"

#include <algorithm>
#include <utility>

namespace spool::detail {
namespace {

constexpr std::size_t most_columns = 1'000'000;

/// Without spaces at either end, of which a no-break space is one.
std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\xC2\xA0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

}  // namespace

CsvRecords::CsvRecords(std::string_view text, std::int64_t skip_lines,
                       std::optional<char> delimiter, std::optional<char> decimal)
    : rest_(text) {
  if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
  while (next_line_ <= skip_lines && !rest_.empty()) take_line();
  if (rest_.starts_with("sep=") && rest_.size() > 4) {
    delimiter = delimiter.value_or(rest_[4]);
    take_line();
  }
  delimiter_ = delimiter ? *delimiter : find_delimiter(decimal);
}

// A comma may be a decimal mark and a name may hold anything, so the first few records below the
// top one decide, and commas and spaces count only if nothing else cuts those.
char CsvRecords::find_delimiter(std::optional<char> decimal) const {
  for (const char candidate : {';', '\t', '|', ',', ' '}) {
    // A decimal comma can also be the delimiter only in a file that quotes its numbers.
    if (candidate == decimal && rest_.find('"') == std::string_view::npos) continue;
    CsvRecords trial = *this;
    trial.delimiter_ = candidate;
    std::size_t widest = 0;
    try {
      for (int n = 0; n < 5 && trial.next(); ++n)
        widest = std::max(n > 1 ? widest : 0, trial.fields_.size());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): reading for real will report it
    }
    if (widest > 1) return candidate;
  }
  return decimal == ',' ? ';' : ',';
}

std::string_view CsvRecords::take_line() {
  const std::string_view line = rest_.substr(0, rest_.find_first_of("\r\n"));
  rest_.remove_prefix(line.size());
  rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest_.size(), 1));
  ++next_line_;
  return line;
}

void CsvRecords::skip_spaces() {
  rest_.remove_prefix(
      std::min(rest_.find_first_not_of(delimiter_ == '\t' ? " " : " \t"), rest_.size()));
}

std::string_view CsvRecords::take_field() {
  const auto ends_field = [&](char letter) {
    return letter == delimiter_ || letter == '\n' || letter == '\r' ||
           (letter == '\t' && delimiter_ == ' ');
  };
  skip_spaces();
  if (!rest_.starts_with('"')) {
    const std::size_t length = std::ranges::find_if(rest_, ends_field) - rest_.begin();
    return trimmed(std::exchange(rest_, rest_.substr(length)).substr(0, length));
  }
  std::size_t close = rest_.find('"', 1);
  while (close != std::string_view::npos && rest_.substr(close).starts_with("\"\""))
    close = rest_.find('"', close + 2);
  if (close == std::string_view::npos) fail("line {}: a quote is never closed", next_line_);
  const std::string_view field = std::exchange(rest_, rest_.substr(close + 1)).substr(1, close - 1);
  next_line_ += std::ranges::count(field, '\n');
  if (delimiter_ != ' ') skip_spaces();
  if (!rest_.empty() && !ends_field(rest_[0]))
    fail("line {}: text follows a closing quote", next_line_);
  return trimmed(field);
}

bool CsvRecords::next() {
  empty_row_above_ = 0;
  while (!rest_.empty()) {
    line_ = next_line_;
    from_here_ = rest_;
    if (rest_.starts_with("# ") || rest_.starts_with("#\n") || rest_.starts_with("#\r")) {
      comment_ = take_line().substr(1);
      continue;
    }
    fields_.assign(1, take_field());
    while (!rest_.empty() && rest_[0] != '\n' && rest_[0] != '\r') {
      if (fields_.size() == most_columns)
        fail("line {}: it has more than {} columns", line_, most_columns);
      rest_.remove_prefix(1);
      fields_.push_back(take_field());
    }
    take_line();
    const bool is_row = fields_.size() > 1 || from_here_.starts_with('"');  // and no blank line
    // Spreadsheets write out empty columns and rows that once were formatted.
    while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
    if (!fields_.empty()) return true;
    if (is_row) empty_row_above_ = line_;
  }
  return false;
}

}  // namespace spool::detail
