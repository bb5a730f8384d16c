#include <array>

#include "kernels/cpu/vectors/vectors.hpp"
#include "kernels/formats/packed.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vectors/decode.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace mla::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<int16_t, Floats>;
constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));

template <typename Code, typename Tag>
HWY_INLINE auto load_codes(Tag tag, const uint8_t* row, int column) {
  return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<Code, Tag>(), reinterpret_cast<const Code*>(row) + column));
}

// The small formats go by way of fp16, which most processors widen in one step. No float subnormal arises on
// the way: those are slow on many processors, and zero where the application flushes them.
template <int Bias, typename Vector>
HWY_INLINE auto widen(Vector halves) {
  const auto values = hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), halves));
  return hn::Mul(values, hn::Set(Floats(), power_of_two(15 - Bias)));
}

// Not every target widens a NaN to a NaN, so a row that holds one is decoded value by value.
template <typename Code>
HWY_INLINE bool holds_nan(const uint8_t* row, int dim, Code mask, Code nan) {
  const hn::CappedTag<Code, kBlock> tag;
  auto found = hn::FirstN(tag, 0);
  for (int column = 0; column < dim; column += static_cast<int>(hn::Lanes(tag))) {
    const auto codes = hn::LoadU(tag, reinterpret_cast<const Code*>(row) + column);
    found = hn::Or(found, hn::Eq(hn::And(codes, hn::Set(tag, mask)), hn::Set(tag, nan)));
  }
  return !hn::AllFalse(tag, found);
}

void decode_singly(int codec, const uint8_t* row, int dim, float* values) {
  for (int column = 0; column < dim; ++column) values[column] = decode_value(codec, row, nullptr, column);
}

void decode_bf16(const uint8_t* row, int dim, float* values) {
#pragma GCC unroll 4
  for (int column = 0; column < dim; column += kLanes) {
    hn::StoreU(hn::BitCast(Floats(), hn::ShiftLeft<16>(load_codes<uint16_t>(Words(), row, column))), Floats(),
               values + column);
  }
}

void decode_fp16(const uint8_t* row, int dim, float* values) {
  for (int column = 0; column < dim; column += kLanes) {
    hn::StoreU(widen<15>(hn::LoadU(Halves(), reinterpret_cast<const int16_t*>(row) + column)), Floats(),
               values + column);
  }
}

template <int Bias>
void decode_fp8(const uint8_t* row, int dim, float* values) {
  const auto sign_and_magnitude = hn::Set(Halves(), static_cast<int16_t>(0xBF80));
#pragma GCC unroll 4
  for (int column = 0; column < dim; column += kLanes) {
    const auto shifted = hn::ShiftLeft<7>(load_codes<int8_t>(Halves(), row, column));
    hn::StoreU(widen<Bias>(hn::And(shifted, sign_and_magnitude)), Floats(), values + column);
  }
}

void decode_mxfp4(const uint8_t* row, const uint8_t* row_scales, int dim, float* values) {
  const hn::CappedTag<int16_t, kBlock / 2> tag;
  const auto top_nibble = [&](auto bits) {
    return hn::And(hn::ShiftRight<3>(bits), hn::Set(tag, static_cast<int16_t>(0x8E00)));
  };
  for (int first = 0; first < dim; first += kBlock) {
    std::array<int16_t, kBlock> halves;
    for (int column = 0; column < kBlock; column += 2 * static_cast<int>(hn::Lanes(tag))) {
      const auto bytes = load_codes<int8_t>(tag, row, (first + column) / 2);
      hn::StoreInterleaved2(top_nibble(hn::ShiftLeft<12>(bytes)), top_nibble(hn::ShiftLeft<8>(bytes)), tag,
                            &halves[column]);
    }
    const auto scale = hn::Set(Floats(), Mxfp4::decode_scale(row_scales[first / kBlock]));
#pragma GCC unroll 4
    for (int column = 0; column < kBlock; column += kLanes) {
      hn::StoreU(hn::Mul(widen<1>(hn::LoadU(Halves(), &halves[column])), scale), Floats(),
                 values + first + column);
    }
  }
}

// Shifting a nibble to the top and back extends its sign.
void decode_int4(const uint8_t* row, int dim, float* values) {
  for (int column = 0; column < dim; column += 2 * kLanes) {
    const auto bytes = load_codes<int8_t>(hn::RebindToSigned<Floats>(), row, column / 2);
    hn::StoreInterleaved2(hn::ConvertTo(Floats(), hn::ShiftRight<28>(hn::ShiftLeft<28>(bytes))),
                          hn::ConvertTo(Floats(), hn::ShiftRight<28>(hn::ShiftLeft<24>(bytes))), Floats(),
                          values + column);
  }
}

void decode_codes(int codec, const uint8_t* row, const uint8_t* row_scales, int dim, float* values) {
  switch (codec) {
    case MLA_KV_BF16:
      return decode_bf16(row, dim, values);
    case MLA_KV_FP16:
      if (holds_nan<uint16_t>(row, dim, 0x7C00, 0x7C00)) return decode_singly(codec, row, dim, values);
      return decode_fp16(row, dim, values);
    case MLA_KV_FP8:
      if (holds_nan<uint8_t>(row, dim, 0x7F, 0x7F)) return decode_singly(codec, row, dim, values);
      return decode_fp8<7>(row, dim, values);
    case MLA_KV_FP8_FNUZ:
      if (holds_nan<uint8_t>(row, dim, 0xFF, 0x80)) return decode_singly(codec, row, dim, values);
      return decode_fp8<8>(row, dim, values);
    case MLA_KV_INT4_FP8:
      return decode_int4(row, dim, values);
    default:
      return decode_mxfp4(row, row_scales, dim, values);
  }
}

void multiply(float* values, int count, float factor) {
  const auto scale = hn::Set(Floats(), factor);
  for (int column = 0; column < count; column += kLanes)
    hn::StoreU(hn::Mul(hn::LoadU(Floats(), values + column), scale), Floats(), values + column);
}

void decode_packed(int kv_format, const uint8_t* row, const uint8_t* row_scales, float* values) {
  const Packing packing = packing_of(kv_format);
  decode_codes(MLA_KV_FP8, row, nullptr, packing.scaled_values(), values);
  for (ptrdiff_t group = 0; group < packing.scaled_values() / packing.group; ++group)
    multiply(values + group * packing.group, packing.group, packed_scale(kv_format, row_scales, group));
  decode_bf16(row + packing.tail_offset(), packing.tail, values + packing.scaled_values());
}

void decode_row(const RowFormat& format, const uint8_t* row, const uint8_t* row_scales, float* values) {
  if (format.scaling == Scaling::kPacked) return decode_packed(format.codec, row, row_scales, values);
  decode_codes(format.codec, row, row_scales, format.dim, values);
  if (format.scaling == Scaling::kPerToken)
    multiply(values, format.dim, *reinterpret_cast<const float*>(row_scales));
}

const char* vector_target() { return hwy::TargetName(HWY_TARGET); }

}  // namespace mla::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mla::cpu {

HWY_EXPORT(decode_row);
HWY_EXPORT(vector_target);

void decode_row(const RowFormat& format, const uint8_t* row, const uint8_t* row_scales, float* values) {
  HWY_DYNAMIC_DISPATCH(decode_row)(format, row, row_scales, values);
}

const char* vector_target() { return HWY_DYNAMIC_DISPATCH(vector_target)(); }

}  // namespace mla::cpu
#endif
