#pragma once

// Working out the loops costs a small call several times what running them does. So a call that
// fits in one tile leaves its frame behind, and a later call of the same form starts from that.

#include <memory>

#include "spool/backends/cpu/formula/operands.h"

namespace spool::detail::cpu {

/// A call that has run once, without the loads and stores that had nothing to move.
class Memo {
 public:
  void keep(const FormulaCall& call, const Recipe& recipe, const Frame& frame);

  const Frame& frame() const { return frame_; }
  Denormals denormals() const { return denormals_; }

  const Failure& run();

 private:
  friend class Memos;

  /// Points the frame at the call's operands, if it differs only in its addresses and numbers.
  bool bind(const FormulaCall& call);

  /// What a frame depends on in one operand.
  struct Form {
    DType dtype{};
    Request request = Request::skip;  // for a tensor without data, too
    bool is_number = false;
    Shape shape{};
    Strides strides{};
    Number number{};

    bool fits(const Tensor& tensor, Request use) const;
  };

  std::int64_t serial_ = 0;
  AxisMask along_ = 0;
  bool aliased_ = false;
  Denormals denormals_ = Denormals::keep;
  Shape shape_;
  std::vector<Form> forms_;

  std::vector<Step> steps_;
  struct ReadInPlace {
    int result;
    int cursor;
    std::int64_t skip;
  };
  std::vector<ReadInPlace> read_in_place_;
  Frame frame_{};
};

/// A hash table of bounded size: when a bucket is full, its memos take turns at being replaced.
class Memos {
 public:
  /// A memo that is bound to this call, or null.
  Memo* find(const FormulaCall& call);
  /// The memo to keep this call in.
  Memo& place_for(const FormulaCall& call);

 private:
  struct Bucket {
    std::array<std::unique_ptr<Memo>, 7> memos;
    std::size_t next = 0;
  };
  Bucket& bucket_of(const FormulaCall& call);

  std::array<Bucket, 512> buckets_;
};

}  // namespace spool::detail::cpu
