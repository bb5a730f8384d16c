// The spellings of the public enumerations.
#pragma once

#include "base/names.hpp"
#include "spec/formats.hpp"

namespace mla {

inline constexpr Names<mla_backend, 3> kBackends{"backend", {"cpu", "cuda", "hip"}};
inline constexpr Names<mla_op, 3> kOps{"op", {"mla", "gqa", "indexer"}};
inline constexpr Names<mla_dtype, 3> kDtypes{"q_dtype", {"bf16", "fp16", "fp8"}};
inline constexpr Names<mla_precision, 2> kPrecisions{"precision", {"exact", "fast"}};
inline constexpr auto kKvFormats = [] {
  Names<mla_kv_format, kFormatCount> formats{"kv_format", {}};
  for (int format = 0; format < kFormatCount; ++format) formats.names.at(format) = format_of(format).name;
  return formats;
}();

}  // namespace mla
