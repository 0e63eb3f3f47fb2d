#include "spool/core/replay/recorder.h"

#include <bit>

#include "spool/core/backend/run.h"
#include "spool/core/backend/running_layer.h"

namespace spool::detail {

void Transcript::refuse(std::string_view reason) {
  if (refusal.empty()) refusal = reason;
  fail("replay: {}", reason);
}

void Transcript::clear() noexcept {
  parameters.clear();
  names.end();
  recorded.entries.clear();
  recorded.sites.clear();
  recorded.values.clear();
  passages.clear();
  fingerprint = {};
  refusal.clear();
}

Recorder::Recorder(Backend& below, Transcript& transcript)
    : Interceptor(below, transcript.names.allocator()), transcript_(transcript) {
  set_finds_faults_late();
}

void Recorder::handle(const Operation& operation, Inputs inputs, Outputs outputs) {
  if (std::holds_alternative<operation::Synchronize>(operation)) return;
  if (const auto* upload = std::get_if<operation::CopyFromHost>(&operation))
    return record_upload(upload->source, outputs[0].tensor());
  if (std::holds_alternative<operation::CopyToHost>(operation)) {
    transcript_.refuse(fmt::format(
        "the body reads the tensor {} on the host, but the plan runs only after the body; return "
        "the tensor, and read it outside",
        inputs[0].tensor()->shape()));
  }

  // A call that is refused half way must leave no sites behind, since the body may go on.
  Journal& journal = transcript_.recorded;
  const std::size_t first_site = journal.sites.size();
  try {
    record(operation, inputs, outputs);
  } catch (...) {
    journal.sites.resize(first_site);
    journal.values.resize(first_site);
    throw;
  }
}

// The host's memory may be gone when the plan runs. So the values go into a real tensor now, which
// to the plan is one more from outside.
void Recorder::record_upload(const void* source, const Tensor& target) {
  if (target.count() == 0) return;
  const Tensor values = below().empty(target.shape(), target.dtype());
  below().copy_from_host(source, values);
  copy(*this, values, target);
}

void Recorder::add_site(const Tensor& tensor, Request request) {
  if (tensor.has_data() && fields(tensor).storage->tracking == Tracking::per_sample)
    tensor.address();  // throws, since it has no values
  const auto [buffer, offset] = transcript_.names.place_of(tensor);
  const Geometry* geometry =
      tensor.defined()
          ? transcript_.catalog->geometry(tensor.dtype(), tensor.shape(), tensor.strides())
          : nullptr;
  transcript_.recorded.sites.push_back({geometry, buffer, request});
  transcript_.recorded.values.push_back(offset);
}

void Recorder::record(const Operation& operation, Inputs inputs, Outputs outputs) {
  Journal& journal = transcript_.recorded;
  Catalog& catalog = *transcript_.catalog;
  Fingerprint& fingerprint = transcript_.fingerprint;
  const std::size_t first_site = journal.sites.size();
  for (const Operand& input : inputs) {
    if (input.tensor() != nullptr) {
      add_site(*input.tensor(), Request::skip);
      continue;
    }
    const Scalar& number = input.number();
    journal.sites.push_back(
        {.kind = number.is_integer() ? Variable::Kind::integer : Variable::Kind::real});
    journal.values.push_back(number.is_integer() ? number.integer()
                                                 : std::bit_cast<std::int64_t>(number.real()));
  }
  for (const Destination& output : outputs)
    output.is_skipped() ? add_site({}, Request::skip) : add_site(output.tensor(), output.request());

  Journal::Entry& entry = journal.entries.emplace_back(Journal::Entry{
      operation, {}, static_cast<int>(inputs.size()), static_cast<int>(outputs.size())});
  if (auto* map = std::get_if<operation::Map>(&entry.operation)) {
    map->formula = catalog.copy_of(*map->formula);
    map->shape = catalog.shape(*map->shape);
  }
  std::uint64_t structure = mix(hash_of(operation), fingerprint.calls);
  if (running_layer != nullptr) entry.layer = catalog.text(running_layer->value);
  if (may_fail(operation)) {
    structure = mix(structure, std::hash<std::string_view>()(entry.layer));
    if (!is_within_layer) transcript_.parameters.before_possible_fault(fingerprint.calls);
  }

  std::uint64_t values = fingerprint.calls;
  for (std::size_t n = first_site; n < journal.sites.size(); ++n) {
    const auto& [geometry, buffer, request, kind] = journal.sites[n];
    structure = mix(structure, geometry != nullptr ? geometry->hash : 0);
    structure = mix(structure, std::int64_t{buffer} * 16 + 4 * static_cast<int>(request) +
                                   static_cast<int>(kind));
    values = mix(values, journal.values[n]);
  }
  fingerprint.structure += structure;
  fingerprint.values += values;
  ++fingerprint.calls;

  std::vector<Passage>& passages = transcript_.passages;
  if (passages.empty() || passages.back().journal != &journal)
    passages.push_back({&journal, journal.entries.size() - 1, 0, first_site, 0});
  passages.back().end_entry = journal.entries.size();
  passages.back().end_site = journal.sites.size();
}

}  // namespace spool::detail
