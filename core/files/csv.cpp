#include "spool/core/files/csv.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>

#include "spool/core/backend/run.h"
#include "spool/core/files/csv_records.h"
#include "spool/core/files/reading.h"
#include "spool/core/runtime/runtime.h"

namespace spool {
namespace {

using detail::CsvRecords;

constexpr std::int64_t largest_csv = std::int64_t{4} << 30;

std::string read_text(const Path& path) {
  const std::int64_t size = detail::size_of_file(path);
  if (size > largest_csv) fail("it has {} bytes, and the limit is {}; use .npy", size, largest_csv);
  std::ifstream file(path.string(), std::ios::binary);
  if (!file) detail::fail_with_errno();
  std::string text;
  text.reserve(size);
  // In blocks, so that gigabytes of something else are refused at their start.
  constexpr std::int64_t block = 1 << 20;
  for (std::int64_t done = 0; done < size; done += block) {
    text.resize(std::min(done + block, size));
    if (!file.read(text.data() + done, std::ssize(text) - done)) detail::fail_with_errno();
    if (text.find('\0', done) != std::string::npos)
      fail("it is not plain text; save it as CSV in UTF-8, not as UTF-16 or a workbook");
  }
  detail::refuse_lfs_pointer(text);
  return text;
}

template <class T>
std::optional<T> parse_number(std::string_view field, char decimal) {
  std::string text(field.substr(field.starts_with('+') && !field.starts_with("+-") ? 1 : 0));
  if (decimal == ',') {
    if (text.find('.') != std::string::npos) return std::nullopt;
    std::ranges::replace(text, ',', '.');
  }
  const char* const end = text.data() + text.size();
  T value{};
  if constexpr (std::is_integral_v<T>) {
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    return stop == end && error == std::errc() ? std::optional(value) : std::nullopt;
  } else {
    // Out of range, every version of fast_float gives 0 or infinity, but only some report it.
    const auto result = fast_float::from_chars(text.data(), end, value);
    if (result.ptr != end || result.ec == std::errc::invalid_argument) return std::nullopt;
    if (std::isinf(value) && text.find_first_of("iI") == std::string::npos)
      fail("{:.40} does not fit f64", field);
    return value;
  }
}

bool is_number(std::string_view field) {
  return parse_number<double>(field, '.') || parse_number<double>(field, ',');
}

bool has_header(const CsvRecords& first) {
  const std::vector<std::string_view>& fields = first.fields();
  bool counts_up = fields.size() >= 3;  // as pandas names columns that have no names
  for (std::size_t n = 0; n < fields.size(); ++n)
    counts_up = counts_up && fields[n] == std::to_string(n);
  const bool has_numbers = std::ranges::any_of(fields, is_number);
  const bool has_words = std::ranges::any_of(fields, [](std::string_view field) {
    return !field.empty() && field != "NA" && !is_number(field);
  });
  if (counts_up || (has_numbers && has_words))
    fail("line {}: it could be a header or data; say which with the option `header`", first.line());
  return has_words;
}

std::vector<std::string> names_in(const CsvRecords& record) {
  std::vector<std::string> names(record.fields().begin(), record.fields().end());
  for (std::string& name : names)
    name.erase(
        std::unique(name.begin(), name.end(), [](char a, char b) { return a == '"' && b == '"'; }),
        name.end());
  return names;
}

/// The first mark that cannot be one between thousands, as that of 1.234 can.
char find_decimal_mark(CsvRecords records) {
  // Most files of whole numbers show by a search that there is nothing to settle.
  const std::string_view telling = records.delimiter() == ',' ? "\"" : ".,";
  const auto is_in_text = [&](char letter) {
    return records.from_here().find(letter) != std::string_view::npos;
  };
  if (std::ranges::none_of(telling, is_in_text)) return '.';

  std::string doubt;
  do {
    for (const std::string_view field : records.fields()) {
      const std::size_t mark = field.find_first_of(".,");
      if (mark == std::string_view::npos || !is_number(field)) continue;
      const std::size_t first = field.find_first_not_of("+-");
      const bool ends_in_three_digits =
          field.size() == mark + 4 && field.find_first_of("eE") == std::string_view::npos;
      const bool may_group =
          ends_in_three_digits && mark > first && mark <= first + 3 && field[first] != '0';
      if (!may_group || (records.delimiter() == ',' && field[mark] == '.')) return field[mark];
      if (doubt.empty()) doubt = fmt::format("line {}: in {}", records.line(), field);
    }
  } while (records.next());
  if (!doubt.empty())
    fail("{} the mark could be decimal or between thousands; give the option `decimal`", doubt);
  return '.';
}

/// What a field holds, which must fit `dtype`. T is double or std::int64_t.
template <class T>
T value_of(std::string_view field, char decimal, DType dtype) {
  if (field.empty()) fail("it is empty; write nan for a missing number");
  if constexpr (std::is_integral_v<T>) {
    if (dtype == DType::i64) {
      if (const std::optional<T> exact = parse_number<T>(field, decimal)) return *exact;
    }
  }
  const std::optional<double> value = parse_number<double>(field, decimal);
  if (!value) fail("'{:.40}' is not a number with the decimal mark '{}'", field, decimal);
  constexpr std::array<double, 8> most = {1,     255,        0x1p31 - 1,     0x1p53,
                                          65504, 0x1.fep127, 0x1.fffffep127, HUGE_VAL};
  const double limit = most.at(static_cast<std::size_t>(dtype));
  const bool fits = is_floating(dtype) ? !std::isfinite(*value) || std::abs(*value) <= limit
                                       : *value == std::floor(*value) && *value <= limit &&
                                             *value >= (size_of(dtype) == 1 ? 0 : -limit - 1);
  if (!fits) fail("{:.40} does not fit {}", field, dtype);
  return static_cast<T>(*value);
}

template <class T>
Tensor read_values(CsvRecords& records, std::size_t width, const CsvOptions& options) {
  const char decimal = options.decimal ? *options.decimal : find_decimal_mark(records);
  std::vector<T> values;
  do {
    if (records.fields().size() != width) {
      fail("line {}: it has {} values, and the first row {}; {}", records.line(),
           records.fields().size(), width,
           values.empty() && records.fields().size() > width
               ? "for a title give the option `skip_lines`, and for decimal commas `decimal`"
               : "write nan for a missing number");
    }
    if (records.empty_row_above() != 0 && !options.skip_empty_rows) {
      fail(
          "line {}: all its fields are empty; write nan for a missing number, or give the option "
          "`skip_empty_rows`",
          records.empty_row_above());
    }
    for (const std::string_view field : records.fields()) {
      try {
        values.push_back(value_of<T>(field, decimal, options.dtype));
      } catch (const Error& error) {
        fail("line {}, column {}: {}", records.line(), values.size() % width + 1, error.what());
      }
    }
  } while (records.next());
  const Shape shape = {static_cast<std::int64_t>(values.size() / width),
                       static_cast<std::int64_t>(width)};
  Tensor result = empty(shape, {options.dtype, Device()});
  result.assign(borrow(std::span(values), shape));
  return result;
}

}  // namespace

CsvTable read_csv(const Path& path, const CsvOptions& options) try {
  if (options.decimal.value_or('.') != '.' && options.decimal != ',')
    fail("the option `decimal` must be '.' or ','");
  const std::string text = read_text(path);
  CsvRecords records(text, options.skip_lines, options.delimiter, options.decimal);
  if (!records.next()) fail("it has no rows");
  const std::size_t width = records.fields().size();

  CsvTable table;
  if (options.header ? *options.header : has_header(records)) {
    table.columns = names_in(records);
    if (!records.next()) fail("it has no rows below its header");
  } else if (CsvRecords comment(records.comment(), 0, records.delimiter());  // np.savetxt's header
             records.comment().find('"') == std::string_view::npos && comment.next() &&
             comment.fields().size() == width) {
    table.columns = names_in(comment);
  }
  table.values = is_floating(options.dtype) ? read_values<double>(records, width, options)
                                            : read_values<std::int64_t>(records, width, options);
  table.values = table.values.to(Runtime::current().device());
  return table;
} catch (const Error& error) {
  fail("cannot read {}: {}", path.string(), error.what());
}

}  // namespace spool
