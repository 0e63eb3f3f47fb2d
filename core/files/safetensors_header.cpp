#include "spool/core/files/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace spool::detail {
namespace {

using Entry = TensorFile::Entry;
using nlohmann::json;

constexpr std::string_view metadata_key = "__metadata__";

/// In the order of `DType`.
constexpr std::array<std::string_view, 8> type_names = {"BOOL", "U8",   "I32", "I64",
                                                        "F16",  "BF16", "F32", "F64"};

std::vector<std::int64_t> sizes_in(const json& entry, const std::string& name, const char* key) {
  const auto is_size = [](const json& item) {
    return item.is_number_unsigned() && item.get<std::int64_t>() >= 0;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    fail("'{}' needs {}, a list of whole numbers of at least 0", name, key);
  }
  return list->get<std::vector<std::int64_t>>();
}

Entry parse_entry(const std::string& name, const json& object) {
  const auto type = object.find("dtype");
  if (type == object.end() || !type->is_string()) fail("'{}' has no dtype", name);
  const std::vector<std::int64_t> range = sizes_in(object, name, "data_offsets");
  if (range.size() != 2 || range[0] > range[1])
    fail("the data_offsets of '{}' are not a start and an end", name);
  Entry entry{
      type->get<std::string>(), {}, sizes_in(object, name, "shape"), range[0], range[1] - range[0]};

  const auto* known = std::ranges::find(type_names, entry.type);
  if (known == type_names.end()) return entry;
  const auto dtype = static_cast<DType>(known - type_names.begin());
  entry.dtype = dtype;
  std::int64_t bytes = size_of(dtype);
  for (const std::int64_t size : entry.sizes) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) fail("the shape of '{}' is too large", name);
  }
  if (bytes != entry.bytes)
    fail("the shape and dtype of '{}' need {} bytes, but its data_offsets span {}", name, bytes,
         entry.bytes);
  return entry;
}

Metadata parse_metadata(const json& object) {
  Metadata metadata;
  for (const auto& item : object.items()) {
    if (!item.value().is_string()) fail("the metadata '{}' is not a string", item.key());
    metadata.emplace(item.key(), item.value().get<std::string>());
  }
  return metadata;
}

void check_coverage(const Header& header, std::int64_t data_bytes) {
  std::vector<std::tuple<std::int64_t, std::int64_t, std::string_view>> ranges;
  ranges.reserve(header.entries.size());
  for (const auto& [name, entry] : header.entries)
    ranges.emplace_back(entry.offset, entry.bytes, name);
  std::ranges::sort(ranges);
  std::int64_t end = 0;
  for (const auto& [offset, bytes, name] : ranges) {
    if (offset != end)
      fail("'{}' {} the data before it", name, offset < end ? "overlaps" : "leaves a hole after");
    end += bytes;
  }
  if (end > data_bytes)
    fail("it is truncated: the header describes {} bytes of data, and there are {}", end,
         data_bytes);
  if (end < data_bytes) fail("{} bytes trail the last tensor", data_bytes - end);
}

}  // namespace

Header parse_header(std::string_view text, std::int64_t data_bytes) {
  if (!text.starts_with('{'))
    fail("it is not a safetensors file: no JSON object follows the first 8 bytes");
  Header header;
  std::string name;
  std::array<std::set<std::string>, 2> keys;  // of the header, and of the entry being read

  // Entries are taken as they end and then dropped: a finished tree would hide repeated keys.
  const auto take = [&](int depth, json::parse_event_t event, json& parsed) {
    using enum json::parse_event_t;
    if (depth > 3) fail("the header is nested too deeply, in '{}'", name);
    if (event == key && depth <= 2) {
      const auto& text_of_key = parsed.get_ref<const std::string&>();
      if (!keys[depth - 1].insert(text_of_key).second)
        fail("the header has '{}' twice", text_of_key);
      if (depth == 1) name = text_of_key;
    }
    if (depth != 1 || event == key || event == object_start) return true;
    if (name == metadata_key && parsed.is_null()) return false;
    if (event != object_end) fail("the entry '{}' is not an object", name);
    if (name == metadata_key) {
      header.metadata = parse_metadata(parsed);
    } else {
      header.entries.emplace(name, parse_entry(name, parsed));
    }
    keys[1].clear();
    return false;
  };
  try {
    std::ignore = json::parse(text, take);
  } catch (const json::exception& error) {
    fail("the header is not valid JSON: {:.200}", error.what());
  }
  check_coverage(header, data_bytes);
  return header;
}

Header header_for(std::span<const TensorMap::value_type* const> tensors, const Metadata& metadata) {
  Header header{{}, metadata};
  std::int64_t offset = 0;
  for (const auto* named : tensors) {
    const auto& [name, tensor] = *named;
    if (name == metadata_key) fail("a tensor cannot be called {}", metadata_key);
    if (!tensor.has_data()) fail("the tensor '{}' has no data", name);
    const std::int64_t bytes = tensor.count() * size_of(tensor.dtype());
    header.entries[name] = {
        std::string(type_names[static_cast<std::size_t>(tensor.dtype())]), tensor.dtype(),
        std::vector(tensor.shape().begin(), tensor.shape().end()), offset, bytes};
    offset += bytes;
  }
  return header;
}

std::string print_header(const Header& header) {
  json object = json::object();
  if (!header.metadata.empty()) object[metadata_key] = header.metadata;
  for (const auto& [name, entry] : header.entries) {
    object[name] = {{"dtype", entry.type},
                    {"shape", entry.sizes},
                    {"data_offsets", {entry.offset, entry.offset + entry.bytes}}};
  }
  std::string text;
  try {
    text = object.dump();
  } catch (const json::exception& error) {
    fail("names and metadata must be UTF-8: {}", error.what());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (std::ssize(text) > longest_header)
    fail("the header would be longer than {} bytes", longest_header);
  return text;
}

}  // namespace spool::detail
