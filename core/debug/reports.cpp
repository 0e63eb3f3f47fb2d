#include "spool/core/debug/reports.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace spool {
namespace {

double mebibytes(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

}  // namespace

std::string summary(const Parameters& parameters) {
  std::size_t width = 9;
  for (const auto& [name, parameter] : parameters) width = std::max(width, name.size());
  for (const auto& [name, first] : parameters.ties()) width = std::max(width, name.size());
  std::string text = fmt::format("{:<{}}  {:<24} {:>11}\n", "parameter", width, "shape", "count");
  std::int64_t frozen = 0;
  std::int64_t bytes = 0;
  for (const auto& [name, parameter] : parameters) {
    text += fmt::format("{:<{}}  {:<24} {:>11}{}\n", name, width,
                        fmt::format("{}{}", parameter.dtype(), parameter.shape()),
                        parameter.count(), parameter.is_frozen() ? "  frozen" : "");
    frozen += parameter.is_frozen() ? parameter.count() : 0;
    bytes += parameter.count() * size_of(parameter.dtype());
  }
  for (const auto& [name, first] : parameters.ties())
    text += fmt::format("{:<{}}  tied to {}\n", name, width, first);
  return text + fmt::format("{} numbers in {} parameters, {} of them frozen; {:.2f} MiB\n",
                            parameters.count(), parameters.size(), frozen, mebibytes(bytes));
}

std::vector<std::string> without_gradient(const Parameters& parameters) {
  std::vector<std::string> names;
  for (const auto& [name, parameter] : parameters) {
    if (!parameter.is_frozen() && !parameter.has_grad()) names.push_back(name);
  }
  return names;
}

std::string to_string(const Timers& timers) {
  std::vector<LayerTiming> rows = timers.layers();
  const auto seconds = [](const LayerTiming& row) {
    return row.forward.seconds + row.backward.seconds;
  };
  std::ranges::sort(rows, std::greater(), seconds);
  double total = 0;
  std::int64_t peak = 0;
  std::size_t width = 5;
  for (const LayerTiming& row : rows) {
    total += seconds(row);
    peak = std::max(peak, row.peak_bytes);
    width = std::max(width, row.layer.size());
  }
  std::string text = fmt::format("{:<{}} {:>9} {:>11} {:>12} {:>6} {:>9}\n", "layer", width,
                                 "calls", "forward ms", "backward ms", "share", "peak MiB");
  for (const LayerTiming& row : rows) {
    text += fmt::format("{:<{}} {:>9} {:>11.3f} {:>12.3f} {:>5.1f}% {:>9.2f}\n", row.layer, width,
                        row.forward.calls, 1e3 * row.forward.seconds, 1e3 * row.backward.seconds,
                        100 * seconds(row) / total, mebibytes(row.peak_bytes));
  }
  return text +
         fmt::format("{:.3f} ms in all; at most {:.2f} MiB in use\n", 1e3 * total, mebibytes(peak));
}

std::string to_trace(const Timers& timers) {
  using nlohmann::json;
  std::string text = R"({"traceEvents": [)";
  const char* separator = "\n";
  for (const detail::TimedCall& call : detail::calls_of(timers)) {
    const json slice = {{"name", timers.layers()[call.row].layer},
                        {"cat", call.is_backward ? "backward" : "forward"},
                        {"ph", "X"},
                        {"pid", 1},
                        {"tid", 1},
                        {"ts", 1e6 * call.start},
                        {"dur", 1e6 * call.seconds}};
    const json memory = {{"name", "memory"},
                         {"ph", "C"},
                         {"pid", 1},
                         {"ts", 1e6 * (call.start + call.seconds)},
                         {"args", {{"in use", call.bytes_after}, {"peak", call.peak_bytes}}}};
    for (const json* event : {&slice, &memory})
      text += std::exchange(separator, ",\n") +
              event->dump(-1, ' ', false, json::error_handler_t::replace);
  }
  return text + "\n]}\n";
}

}  // namespace spool
