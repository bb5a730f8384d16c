// The codecs of spec/formats.hpp, behind a run-time choice.
#pragma once

#include "kernels/formats/bf16.hpp"
#include "kernels/formats/fp16.hpp"
#include "kernels/formats/fp8.hpp"
#include "kernels/formats/fp8_fnuz.hpp"
#include "kernels/formats/int4.hpp"
#include "kernels/formats/mxfp4.hpp"
#include "spec/formats.hpp"

namespace mla {

static_assert(kBlock == Mxfp4::kBlock && format_of(MLA_KV_MXFP4).nan_byte == Mxfp4::kNanScale);
static_assert(format_of(MLA_KV_FP8).largest == Fp8::kLargest &&
              format_of(MLA_KV_FP8_FNUZ).largest == Fp8Fnuz::kLargest &&
              format_of(MLA_KV_INT4_FP8).largest == Int4::kLargest);

MLA_PORTABLE float decode_half(int dtype, uint16_t code) {
  return dtype == MLA_DTYPE_BF16 ? Bf16::decode(code) : Fp16::decode(code);
}

MLA_PORTABLE uint16_t encode_half(int dtype, float value) {
  return dtype == MLA_DTYPE_BF16 ? Bf16::encode(value) : Fp16::encode(value);
}

// Before the scale of an fp8 Q.
MLA_PORTABLE float decode_query(int dtype, uint16_t code) {
  return dtype == MLA_DTYPE_FP8 ? Fp8::decode(static_cast<uint8_t>(code)) : decode_half(dtype, code);
}

// A tensor of zeros gets the scale 1, so that dividing by the scale is always defined.
MLA_PORTABLE float tensor_scale(int kv_format, float amax) {
  const float scale = amax / format_of(kv_format).largest;
  return scale > 0 ? scale : 1;
}

template <typename Codec>
MLA_PORTABLE void encode_values(const float* values, float scale, void* codes) {
  for (int i = 0; i < kBlock; ++i)
    static_cast<typename Codec::Code*>(codes)[i] = Codec::encode(values[i] / scale);
}

// Encodes block number `block` of a row. `scale` is the tensor's or the token's; mxfp4 writes `row_scales`.
// Here and below int4_fp8 stands for its K: see row_format.
MLA_PORTABLE void encode_block(int kv_format, const float* values, float scale, int block, uint8_t* row,
                               uint8_t* row_scales) {
  uint8_t* codes = row + block * format_of(kv_format).row_bytes(kBlock);
  switch (kv_format) {
    case MLA_KV_BF16:
      return encode_values<Bf16>(values, 1, codes);
    case MLA_KV_FP16:
      return encode_values<Fp16>(values, 1, codes);
    case MLA_KV_FP8:
      return encode_values<Fp8>(values, scale, codes);
    case MLA_KV_FP8_FNUZ:
      return encode_values<Fp8Fnuz>(values, scale, codes);
    case MLA_KV_INT4_FP8:
      for (int i = 0; i < kBlock; i += 2)
        codes[i / 2] = Int4::encode_pair(values[i] / scale, values[i + 1] / scale);
      return;
    default:
      row_scales[block] = Mxfp4::encode_block(values, codes);
  }
}

// One value of a row, before the scale of its tensor or token.
MLA_PORTABLE float decode_value(int kv_format, const uint8_t* row, const uint8_t* row_scales, int column) {
  switch (kv_format) {
    case MLA_KV_BF16:
      return Bf16::decode(reinterpret_cast<const uint16_t*>(row)[column]);
    case MLA_KV_FP16:
      return Fp16::decode(reinterpret_cast<const uint16_t*>(row)[column]);
    case MLA_KV_FP8:
      return Fp8::decode(row[column]);
    case MLA_KV_FP8_FNUZ:
      return Fp8Fnuz::decode(row[column]);
    case MLA_KV_INT4_FP8:
      return Int4::decode_nibble(row[column / 2] >> (column % 2 * 4));
    default:
      return Mxfp4::decode_nibble(row[column / 2] >> (column % 2 * 4)) *
             Mxfp4::decode_scale(row_scales[column / kBlock]);
  }
}

}  // namespace mla
