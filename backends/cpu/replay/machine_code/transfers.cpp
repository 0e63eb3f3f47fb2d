// Loads and stores. Elements that cannot be moved at once are moved by quarters, which are the four
// lanes of an xmm register. Elements of one or two bytes are "small", and are packed in
// register 14.

#include <algorithm>

#include "spool/backends/cpu/replay/machine_code/assembler.h"

namespace spool::detail::cpu {

using Xbyak::Xmm;
using Xbyak::Ymm;
using namespace Xbyak::util;

/// If they do not fill the vector, it sets k1 to their lanes. Masked moves are slow in AVX2 on some
/// processors, and a load waits long for a masked store, so the shortest runs are moved in parts.
bool Assembler::moves_at_once(const Elements& elements) {
  if (elements.stride != size_of(elements.dtype) || elements.dtype == DType::i64) return false;
  if (elements.count == width_) return true;
  if (!is_wide() || elements.count <= 4) return false;
  x_.mov(eax, (1U << elements.count) - 1);
  x_.kmovw(k1, eax);
  return true;
}

void Assembler::load_position(const Ymm& target, const Elements& elements) {
  const Xmm low(target.getIdx());
  x_.lea(rax, ptr[address(elements)]);
  x_.vxorps(low, low, low);
  x_.vcvtsi2ss(low, low, rax);
  x_.vbroadcastss(target, low);
}

/// From packed elements to f32. `target` may have a mask.
void Assembler::convert(const Ymm& target, const Xbyak::Operand& source, DType dtype) {
  const Ymm all = vector(target.getIdx());
  if (dtype == DType::f32) return x_.vmovups(target, source);
  if (dtype == DType::f16) return x_.vcvtph2ps(target, source);
  if (dtype == DType::i32) return x_.vcvtdq2ps(target, source);
  dtype == DType::bf16 ? x_.vpmovzxwd(target, source) : x_.vpmovzxbd(target, source);
  dtype == DType::bf16 ? x_.vpslld(all, all, 16) : x_.vcvtdq2ps(all, all);
}

void Assembler::load_one(const Xmm& target, const Elements& elements, int lane) {
  const Xbyak::RegExp place = address(elements, lane);
  if (elements.dtype == DType::f32) return x_.vmovss(target, dword[place]);
  elements.dtype == DType::i32 ? x_.movsxd(rax, dword[place]) : x_.mov(rax, qword[place]);
  x_.vxorps(target, target, target);
  x_.vcvtsi2ss(target, target, rax);
}

void Assembler::load_quarter(const Xmm& target, const Elements& elements, int first) {
  const int count = std::min(elements.count - first, 4);
  const bool is_plain = elements.dtype == DType::f32 && elements.stride == 4;
  if (is_plain && count == 4) return x_.vmovups(target, ptr[address(elements, first)]);
  int lane = is_plain && count >= 2 ? 2 : 1;
  lane == 2 ? x_.vmovsd(target, qword[address(elements, first)])
            : load_one(target, elements, first);
  for (; lane < count; ++lane) {
    if (elements.dtype == DType::f32) {
      x_.vinsertps(target, target, dword[address(elements, first + lane)], lane << 4);
    } else {
      load_one(xmm15, elements, first + lane);
      x_.vinsertps(target, target, xmm15, lane << 4);
    }
  }
}

void Assembler::load_small(const Ymm& target, const Elements& elements) {
  const bool are_bytes = size_of(elements.dtype) == 1;
  if (elements.stride == 0) {
    const Xbyak::Address source = ptr[address(elements)];
    are_bytes ? x_.vpbroadcastb(xmm14, source) : x_.vpbroadcastw(half(14), source);
  } else {
    for (int lane = 0; lane < elements.count; ++lane) {
      const int place = are_bytes ? lane : lane % 8;
      const Xmm& packed = place == lane ? xmm14 : xmm15;
      if (place == 0) x_.vxorps(packed, packed, packed);
      const Xbyak::Address source = ptr[address(elements, lane)];
      are_bytes ? x_.vpinsrb(packed, packed, source, place)
                : x_.vpinsrw(packed, packed, source, place);
    }
    if (!are_bytes && elements.count > 8) x_.vinserti128(ymm14, ymm14, xmm15, 1);
  }
  convert(target, are_bytes ? xmm14 : half(14), elements.dtype);
}

void Assembler::load(const Ymm& target, const Elements& elements) {
  if (moves_at_once(elements)) {
    const Ymm masked = elements.count < width_ ? target | k1 | T_z : target;
    return convert(masked, ptr[address(elements)], elements.dtype);
  }
  if (size_of(elements.dtype) < 4) return load_small(target, elements);
  const Xmm low(target.getIdx());
  if (elements.stride == 0) {
    if (elements.dtype == DType::f32) return x_.vbroadcastss(target, dword[address(elements)]);
    load_one(low, elements, 0);
    return x_.vbroadcastss(target, low);
  }
  load_quarter(low, elements, 0);
  for (int first = 4; first < elements.count; first += 4) {
    load_quarter(xmm14, elements, first);
    is_wide() ? x_.vinsertf32x4(target, target, xmm14, first / 4)
              : x_.vinsertf128(target, target, xmm14, 1);
  }
}

void Assembler::store_quarter(const Xmm& source, const Elements& elements, int first) {
  const int count = std::min(elements.count - first, 4);
  const bool is_plain = elements.stride == 4;
  if (is_plain && count == 4) return x_.vmovups(ptr[address(elements, first)], source);
  int lane = is_plain && count >= 2 ? 2 : 1;
  lane == 2 ? x_.vmovlps(qword[address(elements, first)], source)
            : x_.vmovss(dword[address(elements, first)], source);
  for (; lane < count; ++lane) x_.vextractps(dword[address(elements, first + lane)], source, lane);
}

void Assembler::store_small(const Ymm& source, const Elements& elements) {
  const bool are_bytes = elements.dtype == DType::boolean;
  const Xmm packed = are_bytes ? xmm14 : half(14);
  if (elements.dtype == DType::f16) {
    x_.vcvtps2ph(packed, source, 0);  // to the nearest
  } else if (x_.vpsrld(vector(14), source, are_bytes ? 31 : 16); is_wide()) {
    are_bytes ? x_.vpmovdb(packed, zmm14) : x_.vpmovdw(packed, zmm14);
  } else {
    x_.vextracti128(xmm15, ymm14, 1);
    x_.vpackusdw(xmm14, xmm14, xmm15);
    if (are_bytes) x_.vpackuswb(xmm14, xmm14, xmm14);
  }

  if (moves_at_once(elements)) {
    const Xbyak::Address target = ptr[address(elements)];
    if (elements.count < width_)
      return are_bytes ? x_.vmovdqu8(target | k1, packed) : x_.vmovdqu16(target | k1, packed);
    return are_bytes && !is_wide() ? x_.vmovq(target, packed) : x_.vmovups(target, packed);
  }
  for (int lane = 0; lane < elements.count; ++lane) {
    if (!are_bytes && lane == 8) x_.vextracti128(xmm14, ymm14, 1);
    are_bytes ? x_.vpextrb(byte[address(elements, lane)], xmm14, lane)
              : x_.vpextrw(word[address(elements, lane)], xmm14, lane % 8);
  }
}

void Assembler::store(const Ymm& source, const Elements& elements) {
  if (size_of(elements.dtype) < 4) return store_small(source, elements);
  if (moves_at_once(elements)) {
    const Xbyak::Address target = ptr[address(elements)];
    return x_.vmovups(elements.count < width_ ? target | k1 : target, source);
  }
  store_quarter(Xmm(source.getIdx()), elements, 0);
  for (int first = 4; first < elements.count; first += 4) {
    is_wide() ? x_.vextractf32x4(xmm14, source, first / 4) : x_.vextractf128(xmm14, source, 1);
    store_quarter(xmm14, elements, first);
  }
}

void Assembler::stream(const Ymm& source, const Elements& elements) {
  has_streamed_ = true;
  x_.vmovntps(ptr[address(elements)], source);
}

}  // namespace spool::detail::cpu
