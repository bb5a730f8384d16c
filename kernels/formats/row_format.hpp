// Encodes whole rows, whose scale may depend on all of their values.
#pragma once

#include "kernels/formats/format.hpp"

namespace mla {

// The largest of these over a row sets its scale. No nibble is a NaN, so there a NaN spoils the scale.
MLA_PORTABLE uint32_t scale_setting_bits(int codec, float value) {
  return codec == MLA_KV_INT4_FP8 && is_nan(value) ? kQuietNanBits : finite_magnitude_bits(value);
}

MLA_PORTABLE float row_scale(int codec, uint32_t largest_bits) {
  const float largest = float_of(largest_bits);
  return is_nan(largest) ? largest : tensor_scale(codec, largest);
}

// Encodes blocks [first, last) of a row, whose values `read(block, values)` gives. `scale` is the tensor's.
template <typename Read>
MLA_PORTABLE void encode_row(const RowFormat& format, const Read& read, float scale, int first, int last,
                             uint8_t* codes, uint8_t* scales) {
  float values[kBlock];
  if (format.scaling == Scaling::kPerToken) {
    uint32_t largest_bits = 0;
    for (int block = 0; block < format.blocks(); ++block) {
      read(block, values);
      for (const float value : values)
        largest_bits = greater(largest_bits, scale_setting_bits(format.codec, value));
    }
    scale = row_scale(format.codec, largest_bits);
    if (first == 0) memcpy(scales, &scale, sizeof scale);
  }
  for (int block = first; block < last; ++block) {
    read(block, values);
    encode_block(format.codec, values, scale, block, codes, scales);
  }
}

}  // namespace mla
