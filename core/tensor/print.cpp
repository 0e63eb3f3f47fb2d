#include "spool/core/tensor/tensor.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

constexpr std::int64_t most_printed_whole = 1000;
constexpr std::int64_t printed_at_each_end = 3;

std::string element_text(const Tensor& element) {
  if (element.dtype() == DType::boolean) return element.item<bool>() ? "true" : "false";
  if (is_integer(element.dtype())) return std::to_string(element.item<std::int64_t>());
  return fmt::format("{:.6g}", element.item());
}

void print_part(const Tensor& part, const Tensor& whole, std::string& text) {
  if (part.rank() == 0) {
    text += element_text(part);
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
    print_part(view::select(part, 0, n), whole, text);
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
    print_part(tensor, tensor, text);
  }
  text += fmt::format(" {}{}", tensor.dtype(), tensor.shape());
  if (tensor.has_data() && !tensor.device().is_host()) text += " on " + to_string(tensor.device());
  return text;
}

}  // namespace spool
