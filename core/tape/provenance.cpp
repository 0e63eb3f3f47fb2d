#include "spool/core/tape/provenance.h"

#include <bit>

#include "spool/core/hash.h"

namespace spool::detail {
namespace {

std::uint64_t identity_of(const Storage& storage) {
  // Memory that is borrowed again is the same tensor, though it has a new storage.
  const void* owner = storage.allocator != nullptr ? storage.allocator : storage.block.get();
  return mix(reinterpret_cast<std::uintptr_t>(owner), storage.serial);
}

std::uint64_t with_layout(std::uint64_t hash, const Tensor& tensor) {
  hash = mix(mix(hash, static_cast<int>(tensor.dtype())), fields(tensor).offset);
  for (int axis = 0; axis < tensor.rank(); ++axis)
    hash = mix(mix(hash, tensor.shape()[axis]), tensor.strides()[axis]);
  return hash;
}

std::uint64_t hash_of_number(const Scalar& number) {
  return mix(std::bit_cast<std::uint64_t>(number.real()), number.integer());
}

}  // namespace

Provenance::Provenance(Table earlier) : table_(std::move(earlier)) {
  for (auto& [identity, known] : table_) known.is_earlier = true;
}

std::uint64_t Provenance::hash_of(const Tensor& tensor) const {
  if (!tensor.has_data()) return 0;
  const Storage& storage = *fields(tensor).storage.get();
  const std::uint64_t identity = identity_of(storage);
  const auto known = table_.find(identity);
  const bool is_known = known != table_.end() && known->second.version == storage.version;
  return with_layout(is_known ? known->second.hash : mix(identity, storage.version), tensor);
}

void Provenance::handle(Backend& below, const Operation& operation, Inputs inputs,
                        Outputs outputs) {
  const auto note_versions = [&] {
    for (const Destination& output : outputs) {
      if (output.is_skipped()) continue;
      const Storage& storage = *fields(output.tensor()).storage.get();
      const auto known = table_.find(identity_of(storage));
      if (known != table_.end()) known->second.version = storage.version;
    }
  };
  note_versions();  // `run` has advanced them already, and an output may be an input too

  std::uint64_t settings = detail::hash_of(operation);
  if (const auto* upload = std::get_if<operation::CopyFromHost>(&operation)) {
    const Tensor& target = outputs[0].tensor();
    const auto bytes = static_cast<std::size_t>(target.count() * size_of(target.dtype()));
    settings = std::hash<std::string_view>()({static_cast<const char*>(upload->source), bytes});
  }
  const auto* map = std::get_if<operation::Map>(&operation);
  std::array<std::uint64_t, max_operands> hashes{};
  for (int n = 0; n < std::ssize(inputs); ++n) {
    const Tensor* tensor = inputs[n].tensor();
    const std::uint64_t input =
        tensor != nullptr ? hash_of(*tensor) : hash_of_number(inputs[n].number());
    for (int output = 0; output < std::ssize(outputs); ++output) {
      if (map == nullptr || map->formula->uses(output, n))
        hashes.at(output) = mix(hashes.at(output), input);
    }
  }

  for (std::size_t n = 0; n < outputs.size(); ++n) {
    if (outputs[n].is_skipped()) continue;
    const Tensor& tensor = outputs[n].tensor();
    const Storage& storage = *fields(tensor).storage.get();
    // What was written before stays in the hash, since this may fill only a part.
    const std::uint64_t added_to = outputs[n].request() == Request::add ? hash_of(tensor) : 0;
    Known& known = table_[identity_of(storage)];
    const std::uint64_t before = known.is_earlier ? 0 : known.hash;
    known = {storage.version,
             with_layout(mix(mix(mix(before, added_to), settings + n), hashes.at(n)), tensor)};
  }
  issue(below, operation, inputs, outputs);
  note_versions();
}

}  // namespace spool::detail
