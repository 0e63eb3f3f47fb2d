// A graph as the protocol buffer that onnx.proto defines. The comments name the fields there.

#include "spool/core/files/onnx/model_file.h"

#include <algorithm>
#include <map>
#include <protozero/pbf_writer.hpp>
#include <set>

#include "spool/core/files/utf8.h"

namespace spool::detail::onnx {
namespace {

using protozero::pbf_writer;

// Those of ONNX 1.13, whose `ScatterElements` can add and whose reductions take axes as an input.
constexpr int ir_version = 8;
constexpr int operator_set = 18;

// Readers refuse a protocol buffer of 2 GiB. This leaves room for the nodes.
constexpr std::int64_t most_bytes = 2'000'000'000;

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::string bytes_of_numbers(const Node& node) {
  std::string bytes;
  for (const Scalar& number : node.numbers) {
    if (node.dtype == DType::f64) {
      append(bytes, number.real());
    } else if (node.dtype == DType::f32) {
      append(bytes, static_cast<float>(number.real()));
    } else if (node.dtype == DType::i64) {
      append(bytes,
             number.is_integer() ? number.integer() : static_cast<std::int64_t>(number.real()));
    } else {
      append(bytes, number.real() != 0);
    }
  }
  return bytes;
}

/// A TensorProto without its name.
std::string encode_constant(const Node& node) {
  std::string bytes;
  pbf_writer tensor(bytes);
  for (const std::int64_t size : node.shape) tensor.add_int64(1, size);  // dims
  tensor.add_int32(2, code_of(node.dtype));                              // data_type
  // raw_data
  tensor.add_bytes(9, node.values.defined() ? bytes_of(node.values) : bytes_of_numbers(node));
  return bytes;
}

/// A NodeProto without its name and outputs.
std::string encode_operator(const Node& node, const std::vector<std::string>& names) {
  std::string bytes;
  pbf_writer message(bytes);
  for (const Id input : node.inputs) message.add_string(1, names[input]);  // input
  message.add_string(4, std::string(node.op));                             // op_type
  for (const auto& [name, integers, text, is_list] : node.attributes) {
    pbf_writer attribute(message, 5);
    attribute.add_string(1, std::string(name));
    for (const std::int64_t number : integers)
      attribute.add_int64(is_list ? 8 : 3, number);                 // ints, i
    if (!text.empty()) attribute.add_string(4, std::string(text));  // s
    attribute.add_enum(20, is_list ? 7 : (text.empty() ? 2 : 3));   // type: INTS, INT, STRING
  }
  return bytes;
}

/// A ValueInfoProto.
void describe_port(pbf_writer port, const Node& node, const std::string& name) {
  port.add_string(1, name);
  pbf_writer type(port, 2);
  pbf_writer tensor(type, 1);
  tensor.add_int32(1, code_of(node.dtype));  // elem_type
  // A nested writer would leave out an empty message, which here means a rank of 0 or an open size.
  std::string shape;
  for (const std::int64_t size : node.shape) {
    std::string dimension;
    if (size >= 0) pbf_writer(dimension).add_int64(1, size);               // dim_value
    if (size == batch_size) pbf_writer(dimension).add_string(2, "batch");  // dim_param
    pbf_writer(shape).add_message(1, dimension);
  }
  tensor.add_message(2, shape);
}

void check_size(const Graph& graph) {
  std::int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    if (node.values.defined()) bytes += node.values.count() * size_of(node.dtype);
  }
  if (bytes > most_bytes)
    fail("its weights take {} bytes, and one ONNX file holds {} at most", bytes, most_bytes);
}

/// A GraphProto. Operators and small constants that repeat earlier ones are left out.
void encode_graph(pbf_writer message, const Graph& graph, const std::vector<std::string>& ports) {
  message.add_string(2, "spool");  // name
  std::vector<std::string> names(graph.nodes.size());
  for (int n = 0; n < std::ssize(ports); ++n) {
    const bool is_input = n < graph.input_count;
    const Id x = is_input ? n : graph.outputs[n - graph.input_count];
    names[x] = ports[n];
    describe_port({message, is_input ? 11U : 12U}, graph.nodes[x], ports[n]);  // input, output
  }
  std::set<std::string> taken(ports.begin(), ports.end());
  const auto unique = [&](std::string name) {
    while (!taken.insert(name).second) name += '_';
    return name;
  };

  std::map<std::string, Id> earlier;
  for (Id x = graph.input_count; x < std::ssize(names); ++x) {
    const Node& node = graph.nodes[x];
    const bool is_constant = node.op.empty();
    std::string bytes = is_constant ? encode_constant(node) : encode_operator(node, names);
    if (names[x].empty()) {
      const Id same = node.values.defined() ? x : earlier.emplace(bytes, x).first->second;
      const std::string made_up = fmt::format("{}/{}", node.layer, x);
      names[x] = same != x ? names[same] : unique(node.name.empty() ? made_up : as_utf8(node.name));
      if (same != x) continue;
    }
    pbf_writer rest(bytes);
    rest.add_string(is_constant ? 8 : 3, names[x]);                           // name
    if (node.op == "TopK") rest.add_string(2, unique(names[x] + "/values"));  // output
    if (!is_constant) rest.add_string(2, names[x]);
    message.add_message(is_constant ? 5 : 1, bytes);  // initializer, node
  }
}

}  // namespace

std::string encode_model(const Graph& graph, const std::vector<std::string>& names) {
  check_size(graph);
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(1, ir_version);
  model.add_string(2, "Spool");                     // producer_name
  pbf_writer(model, 8).add_int64(2, operator_set);  // opset_import.version
  encode_graph({model, 7}, graph, names);
  return bytes;
}

}  // namespace spool::detail::onnx
