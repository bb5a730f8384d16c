// The forms of MFMA, conversion and LDS access whose meaning the kernels take from AMD's documents.
#pragma once

#include <cstdint>

namespace mla::hip {

enum class Form : uint8_t {
  kMfmaBf16,
  kMfmaFp16,
  kMfmaFp8,
  kFp8ToBf16,
  kFp8ToFp16,
  kFp4ToBf16,
  kFp16ToFloat,
  kFloatToBf16,
  kFloatToFp16,
  kFloatToFp8,
  kLaneExchange,
  // Only gfx950 has the rest.
  kWideMfmaFp8,
  kTransposedHalves,
  kTransposedBytes,
  kDirectLoad,
  kNarrowDirectLoad
};
inline constexpr int kForms = 16;

constexpr int form_count(int arch) { return arch == 950 ? kForms : static_cast<int>(Form::kWideMfmaFp8); }

// A direct load takes the operands of thread t ^ kLoadedPartner, and thread t ^ kReadingPartner returns them.
inline constexpr int kLoadedPartner = 21;
inline constexpr int kReadingPartner = 64;

// One thread's.
struct alignas(16) FormOperands {
  uint32_t a[8];
  uint32_t b[8];
  float c[4];
  uint32_t result[4];
};

struct FormArguments {
  Form form;
  FormOperands* operands;
};

}  // namespace mla::hip
