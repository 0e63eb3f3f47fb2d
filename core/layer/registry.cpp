#include "spool/core/layer/registry.h"

#include <fmt/ranges.h>

#include <map>
#include <mutex>

#include "spool/core/layer/engine.h"

namespace spool {
namespace {

struct LayerRegistry {
  struct Entry {
    const LayerInfo* info;
    detail::LayerFactory make;
  };
  std::mutex mutex;
  std::map<std::string_view, Entry> entries;
};

LayerRegistry& layer_registry() {
  static LayerRegistry registry;
  return registry;
}

std::unique_ptr<AnyLayer> make_default(std::string_view name) {
  LayerRegistry& registry = layer_registry();
  std::unique_lock guard(registry.mutex);
  if (const auto found = registry.entries.find(name); found != registry.entries.end()) {
    return found->second.make();
  }
  guard.unlock();
  fail("there is no layer '{}'; there are: {}", name,
       fmt::format("{}", fmt::join(layer_names(), ", ")));
}

}  // namespace

void detail::register_layer(const LayerInfo& info, LayerFactory factory) {
  LayerRegistry& registry = layer_registry();
  const std::lock_guard guard(registry.mutex);
  for (const std::string_view name : {info.name, info.alias}) {
    if (name.empty()) continue;
    const auto entry = registry.entries.try_emplace(name, &info, factory).first;
    if (entry->second.info != &info) fail("there is a layer '{}' already", name);
  }
}

std::unique_ptr<AnyLayer> make_layer(std::string_view name, List<std::string> settings) {
  std::unique_ptr<AnyLayer> layer = make_default(name);
  detail::in_name_of(layer->info(), [&] { Fields::set(*layer, settings); });
  return layer;
}

std::vector<std::string_view> layer_names() {
  LayerRegistry& registry = layer_registry();
  const std::lock_guard guard(registry.mutex);
  std::vector<std::string_view> names;
  for (const auto& [name, entry] : registry.entries) {
    if (name == entry.info->name) names.push_back(name);
  }
  return names;
}

LayerDescription describe_layer(std::string_view name) {
  const std::unique_ptr<AnyLayer> layer = make_default(name);
  return {layer->info(), Fields::list(*layer)};
}

}  // namespace spool
