#pragma once

// The backend calls of one run of a body, written down as cheaply as possible. They become a plan
// only if no plan has the same structure.

#include <vector>

#include "spool/core/plan/plan.h"

namespace spool::detail {

/// Names a storage within one run of a body, by the order of first use. Placeholders count up from
/// 1, tensors from outside the body count down from -1, and 0 is none. So two runs that do the same
/// to different tensors use the same names.
using BufferName = int;

struct Journal {
  struct Entry {
    Operation operation;     // it points into a `Catalog`
    std::string_view layer;  // for errors
    int inputs;
    int outputs;
  };

  /// An input or output. Its number, or its offset in bytes, is among `values`.
  struct Site {
    const Geometry* geometry = nullptr;  // null for a number, and for an undefined tensor
    BufferName buffer = 0;
    Request request = Request::skip;
    Variable::Kind kind = Variable::Kind::offset;  // of its value
  };

  std::vector<Entry> entries;
  std::vector<Site> sites;           // of each entry in turn, inputs first
  std::vector<std::int64_t> values;  // for each site
};

/// Some consecutive entries of a journal.
struct Passage {
  const Journal* journal;
  std::size_t first_entry;
  std::size_t end_entry;
  std::size_t first_site;
  std::size_t end_site;
};

/// Hashes of a list of calls. Each call adds a term that depends on its place, so the hashes of a
/// passage are the difference of those after and before it.
struct Fingerprint {
  std::uint64_t structure = 0;  // of all that needs a plan of its own if it changes
  std::uint64_t values = 0;     // of the numbers and offsets, which do not
  std::size_t calls = 0;

  bool operator==(const Fingerprint&) const = default;
};

}  // namespace spool::detail
