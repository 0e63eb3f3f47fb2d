#include "spool/core/debug/graph.h"

#include <algorithm>
#include <unordered_map>

#include "spool/core/layer/layer.h"
#include "spool/core/tape/contents.h"

namespace spool {
namespace {

/// Graphviz gives a meaning to backslashes and to HTML entities, also within quotes.
std::string dot_string(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter == '&' ? "&amp;" : std::string(1, letter == '\0' ? ' ' : letter);
  }
  return result + '"';
}

}  // namespace

std::string to_dot(Tape& tape, const Parameters& named) {
  const detail::TapeContents& contents = detail::contents_of(tape);
  if (contents.is_consumed()) fail("to_dot: backward has consumed this tape; ask before it");
  std::vector<const detail::Node*> nodes;
  for (const detail::Node* node = contents.last_node(); node != nullptr; node = node->previous)
    nodes.push_back(node);
  std::ranges::reverse(nodes);
  std::unordered_map<const detail::Slot*, std::string_view> names;
  for (const auto& [name, parameter] : named) names.emplace(contents.find(parameter), name);

  std::string text = "digraph tape {\n  node [fontname=sans]\n  edge [fontname=sans fontsize=10]\n";
  int count = 0;
  const auto add_vertex = [&](std::string_view label, std::string_view shape) {
    text += fmt::format("  {} [label={} shape={}]\n", count, dot_string(label), shape);
    return count++;
  };
  std::unordered_map<const detail::Slot*, int> sources;
  const auto source_of = [&](const detail::Edge& edge) {
    const auto [source, is_new] = sources.emplace(edge.slot, count);
    if (is_new) {
      const char* kind =
          edge.slot->is_watched ? "watched" : (edge.wants_grad ? "parameter" : "constant");
      add_vertex(names.contains(edge.slot) ? names.at(edge.slot) : kind,
                 edge.wants_grad ? "ellipse" : "plain");
    }
    return source->second;
  };
  for (const detail::Node* node : nodes) {
    const int vertex = add_vertex(node->layer->info().name, "box");
    for (const detail::Edge& input : node->inputs) {
      const Tensor& value = input.slot->value;
      if (!value.defined()) continue;
      const int source = source_of(input);
      text += fmt::format("  {} -> {} [label=\" {}{}\"]\n", source, vertex, value.dtype(),
                          value.shape());
    }
    for (const detail::Edge& output : node->outputs) sources.emplace(output.slot, vertex);
  }
  return text + "}\n";
}

}  // namespace spool
