#pragma once

#include <memory>

#include "spool/core/layer/layer.h"

namespace spool {

/// The layer of this name or alias, with its parameters set from `key=value` text.
std::unique_ptr<AnyLayer> make_layer(std::string_view name, List<std::string> settings = {});

/// Sorted, without aliases.
std::vector<std::string_view> layer_names();

/// One layer of the registry, for people to read.
struct LayerDescription {
  const LayerInfo& info;              ///< its name, ports and resources
  std::vector<FieldInfo> parameters;  ///< its fields
};

/// Of the layer with this name or alias.
LayerDescription describe_layer(std::string_view name);

namespace detail {

using LayerFactory = std::unique_ptr<AnyLayer> (*)();
void register_layer(const LayerInfo& info, LayerFactory factory);

}  // namespace detail

/// An object of this type, usually a global, adds its layers to the registry. A layer needs that
/// only to be found by name. Spool's own are all there once `main` has begun.
template <Layer... Layers>
struct Registration {
  Registration() {
    (detail::register_layer(Layers::info,
                            []() -> std::unique_ptr<AnyLayer> {
                              return std::make_unique<detail::ErasedLayer<Layers>>(Layers{});
                            }),
     ...);
  }
};

}  // namespace spool
