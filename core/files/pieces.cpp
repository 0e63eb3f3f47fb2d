#include "spool/core/files/pieces.h"

#include <algorithm>

#include "spool/core/files/checksums.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

constexpr std::int64_t piece_elements = 1 << 19;

void add_pieces(const Tensor& tensor, std::vector<Tensor>& pieces) {
  if (tensor.count() <= piece_elements) return pieces.push_back(tensor);
  const std::int64_t rows = tensor.size(0);
  const std::int64_t rows_per_piece = piece_elements / (tensor.count() / rows);
  if (rows_per_piece == 0) {
    for (std::int64_t row = 0; row < rows; ++row) add_pieces(view::select(tensor, 0, row), pieces);
    return;
  }
  for (std::int64_t row = 0; row < rows; row += rows_per_piece)
    pieces.push_back(view::slice(tensor, 0, row, std::min(rows_per_piece, rows - row)));
}

}  // namespace

std::vector<Tensor> pieces_of(const Tensor& tensor) {
  std::vector<Tensor> pieces;
  add_pieces(view::of(tensor), pieces);
  return pieces;
}

EntryReader::EntryReader(const TensorFile& file, const std::string& name)
    : file_(file), name_(name), entry_(file.entries().at(name)) {}

void EntryReader::read(void* target, std::int64_t bytes) try {
  file_.read_bytes(target, entry_.offset + done_, bytes);
  done_ += bytes;
  const auto expected = file_.checksums_.find(name_);
  if (expected == file_.checksums_.end()) return;
  checksum_ = extend_checksum(checksum_,
                              {static_cast<const char*>(target), static_cast<std::size_t>(bytes)});
  if (done_ == entry_.bytes && checksum_ != expected->second)
    fail("it is damaged: its data does not match its checksum");
} catch (const Error& error) {
  fail("cannot read '{}' from {}: {}", name_, file_.path(), error.what());
}

Tensor EntryReader::read_piece(const Shape& shape) {
  const DType dtype = entry_.dtype.value_or(DType::u8);
  const std::int64_t bytes = shape.count() * size_of(dtype);
  buffer_.resize(bytes / sizeof buffer_[0] + 1);
  read(buffer_.data(), bytes);
  return borrow(std::as_writable_bytes(std::span(buffer_)).first(bytes), shape, {.dtype = dtype});
}

void EntryReader::check() {
  const std::int64_t element_bytes = size_of(entry_.dtype.value_or(DType::u8));
  while (done_ < entry_.bytes)
    read_piece({std::min((entry_.bytes - done_) / element_bytes, piece_elements)});
}

}  // namespace spool::detail
