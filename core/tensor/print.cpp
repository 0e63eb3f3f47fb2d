#include <fmt/format.h>

#include "spool/core/tensor/tensor.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

constexpr std::int64_t most_printed_whole = 1000;
constexpr std::int64_t printed_at_each_end = 3;

std::string specified_text(const Tensor& element, std::string_view specification) {
  const std::string field = fmt::format("{{:{}}}", specification);
  const bool asks_for_real = specification.find_last_of("aAeEfFgG") == specification.size() - 1;
  try {
    if (is_floating(element.dtype()) && element.dtype() != DType::f64)
      return fmt::format(fmt::runtime(field), element.item<float>());
    if (element.dtype() == DType::f64 || asks_for_real)
      return fmt::format(fmt::runtime(field), element.item());
    if (is_integer(element.dtype()))
      return fmt::format(fmt::runtime(field), element.item<std::int64_t>());
    return fmt::format(fmt::runtime(field), element.item<bool>());
  } catch (const fmt::format_error& error) {
    fail("a tensor of {} cannot be printed with {}: {}", element.dtype(), field, error.what());
  }
}

std::string element_text(const Tensor& element, std::string_view specification) {
  if (!specification.empty()) return specified_text(element, specification);
  if (element.dtype() == DType::boolean) return element.item<bool>() ? "true" : "false";
  if (is_integer(element.dtype())) return std::to_string(element.item<std::int64_t>());
  return fmt::format("{:.6g}", element.item());
}

void print_part(const Tensor& part, const Tensor& whole, std::string_view specification,
                std::string& text) {
  if (part.rank() == 0) {
    text += element_text(part, specification);
    return;
  }
  const int depth = whole.rank() - part.rank();
  const std::string separator = part.rank() == 1 ? ", " : ",\n" + std::string(depth + 1, ' ');
  const std::int64_t size = part.size(0);
  const bool abridge = whole.count() > most_printed_whole && size > 2 * printed_at_each_end;
  text += '[';
  for (std::int64_t n = 0; n < size; ++n) {
    if (n > 0) text += separator;
    if (abridge && n == printed_at_each_end) {
      text += "..." + separator;
      n = size - printed_at_each_end;
    }
    print_part(view::select(part, 0, n), whole, specification, text);
  }
  text += ']';
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  std::string text;
  if (!tensor.has_data()) {
    text = "placeholder";
  } else if (tensor.count() == 0) {
    text = "[]";
  } else {
    print_part(tensor, tensor, "", text);
  }
  text += fmt::format(" {}{}", tensor.dtype(), tensor.shape());
  if (tensor.has_data() && !tensor.device().is_host()) text += " on " + to_string(tensor.device());
  return text;
}

std::string detail::formatted_values(const Tensor& tensor, std::string_view specification) {
  if (!tensor.has_data()) return to_string(tensor);
  if (tensor.count() == 0) return "[]";
  std::string text;
  print_part(tensor, tensor, specification, text);
  return text;
}

}  // namespace spool
