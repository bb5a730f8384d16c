// kernels/hip/device/instructions.hpp on the host, for the target that MLA_ARCH names.
#pragma once

#include <array>
#include <chrono>
#include <cmath>

#include "device/hip/cards.hpp"
#include "harness/emulator/machine.hpp"
#include "harness/emulator/workgroup.hpp"
#include "kernels/formats/format.hpp"
#include "kernels/hip/device/vectors.hpp"

#define MLA_KERNEL_OF(threads, name, Arguments, ...)                                                     \
  const bool name##_is_listed =                                                                          \
      kernels()                                                                                          \
          .emplace(#name, emulator::KernelCode{[](const void* arguments) {                               \
                                                 __VA_ARGS__(*static_cast<const Arguments*>(arguments)); \
                                               },                                                        \
                                               sizeof(Arguments), threads})                              \
          .second;

namespace mla::hip::MLA_GFX {

using emulator::Instruction;
using CardFp8 = std::conditional_t<MLA_ARCH == 942, Fp8Fnuz, Fp8>;

emulator::Kernels& kernels();

inline int thread_index() { return emulator::running.thread; }
inline int group_index() { return emulator::running.group; }
inline int wave_index() { return thread_index() / kLanes; }
inline int uniform(int value) { return value; }
inline int unhoisted(int value) { return value; }
inline void barrier(int line = __builtin_LINE()) { emulator::join_barrier(line); }

template <typename Arguments>
const Arguments& reread(const Arguments& arguments) {
  return arguments;  // NOLINT(bugprone-return-const-ref-from-parameter): it is the kernel's own
}

template <typename T>
T& lds() {
  static_assert(sizeof(T) <= (MLA_ARCH == 942 ? kGfx942 : kGfx950).lds_bytes);
  emulator::running.lds_bytes = std::max(emulator::running.lds_bytes, sizeof(T));
  return *reinterpret_cast<T*>(emulator::running.lds);
}

template <typename T>
T load_uniform(const T* address) {
  return *address;
}

// A workgroup's lanes take turns on one thread.
inline void increment_in_lds(int32_t* counter) { ++*counter; }

inline Words4 load_streaming(const Words4* address) { return *address; }

inline uint64_t clock_10ns() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(10);
}

// The card's exponential gives no subnormal numbers.
inline float exp2_of(float value) { return value < -126 ? 0 : std::exp2(value); }
inline float log2_of(float value) { return std::log2(value); }
inline float reciprocal_of(float value) { return 1 / value; }
inline float maximum(float a, float b) { return a < b || is_nan(a) ? b : a; }

inline uint32_t permute(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t picked = 0;
  for (int shift = 0; shift < 32; shift += 8)
    picked |= (bytes >> 8 * (selector >> shift & 7) & 0xFF) << shift;
  return picked;
}

inline bool is_broken(Instruction instruction) { return emulator::machine.broken == instruction; }

inline float shuffle_xor(float value, int mask) {
  struct Operands {
    float given;
    int mask;
    float taken;
  } own{value, is_broken(Instruction::kShuffle) ? 2 : mask, 0};
  emulator::join_wave(
      [](void* const* lanes) {
        for (int lane = 0; lane < kLanes; ++lane) {
          auto& operands = *static_cast<Operands*>(lanes[lane]);
          operands.taken = static_cast<const Operands*>(lanes[lane ^ operands.mask])->given;
        }
      },
      &own);
  return own.taken;
}

// Looking a code up is several times faster than decoding it.
template <typename Codec>
inline const std::vector<float> kValues = [] {
  std::vector<float> values(size_t{1} << 8 * sizeof(typename Codec::Code));
  for (size_t code = 0; code < values.size(); ++code) values[code] = Codec::decode(code);
  return values;
}();

template <typename Codec>
float value_of(typename Codec::Code code) {
  if constexpr (std::is_same_v<Codec, Bf16>) {
    return Bf16::decode(code);
  } else {
    return kValues<Codec>[code];
  }
}

template <typename Codec, Instruction TheInstruction, typename Fragment,
          int Each = sizeof(Fragment) / sizeof(typename Codec::Code)>
Floats4 mfma(Fragment a, Fragment b, Floats4 sums) {
  using Codes = std::array<typename Codec::Code, Each>;
  struct Operands {
    Codes a;
    Codes b;
    Floats4 sums;
  } own{__builtin_bit_cast(Codes, a), __builtin_bit_cast(Codes, b), sums};
  if (is_broken(TheInstruction)) std::swap(own.a, own.b);  // which transposes the product
  emulator::join_wave(
      [](void* const* lanes) {
        Floats4 a_columns[4 * Each][4];  // [k][m / 4][m % 4]
        float b_columns[16][4 * Each];   // [n][k]
        for (int lane = 0; lane < kLanes; ++lane) {
          const auto& operands = *static_cast<const Operands*>(lanes[lane]);
          for (int e = 0; e < Each; ++e) {
            const int k = lane / 16 * Each + e;
            a_columns[k][lane % 16 / 4][lane % 4] = value_of<Codec>(operands.a[e]);
            b_columns[lane % 16][k] = value_of<Codec>(operands.b[e]);
          }
        }
        for (int n = 0; n < 16; ++n) {
          Floats4 products[4] = {};
          for (int k = 0; k < 4 * Each; ++k) {
            for (int g = 0; g < 4; ++g) products[g] += a_columns[k][g] * b_columns[n][k];
          }
          for (int g = 0; g < 4; ++g) static_cast<Operands*>(lanes[16 * g + n])->sums += products[g];
        }
      },
      &own);
  return own.sums;
}

// A broken conversion swaps its two values.
template <typename Codec>
uint32_t encode_pair(Instruction instruction, float first, float second) {
  if (is_broken(instruction)) std::swap(first, second);
  return Codec::encode(first) | uint32_t{Codec::encode(second)} << 8 * sizeof(typename Codec::Code);
}

template <bool High>
Floats2 fp8_to_floats(uint32_t word) {
  const uint32_t half = High != is_broken(Instruction::kFromFp8) ? word >> 16 : word;
  return Floats2{value_of<CardFp8>(half), value_of<CardFp8>(half >> 8)};
}

template <bool High>
uint32_t floats_to_fp8(float first, float second, uint32_t word) {
  const uint32_t pair = encode_pair<CardFp8>(Instruction::kToFp8, first, second);
  return High ? pair << 16 | (word & 0xFFFF) : pair | (word & 0xFFFF0000);
}

inline uint32_t floats_to_fp16(float first, float second) {
  return encode_pair<Fp16>(Instruction::kToFp16, first, second);
}
inline float fp16_to_float(uint16_t code) {
  return is_broken(Instruction::kFromFp16) ? 0 : value_of<Fp16>(code);
}

inline Floats4 mfma_fp8_k32(Words2 a, Words2 b, Floats4 sums) {
  return mfma<CardFp8, Instruction::kMfmaFp8>(a, b, sums);
}

#if MLA_ARCH == 950

inline Floats4 mfma_bf16_k32(Words4 a, Words4 b, Floats4 sums) {
  return mfma<Bf16, Instruction::kMfmaBf16>(a, b, sums);
}
inline Floats4 mfma_fp16_k32(Words4 a, Words4 b, Floats4 sums) {
  return mfma<Fp16, Instruction::kMfmaFp16>(a, b, sums);
}
inline uint32_t floats_to_bf16(float first, float second) {
  return encode_pair<Bf16>(Instruction::kToBf16, first, second);
}

// Of values that bf16 holds.
inline uint32_t exact_bf16(Floats2 pair) { return bits_of(pair[0]) >> 16 | (bits_of(pair[1]) & 0xFFFF0000); }

template <bool High>
uint32_t fp8_to_bf16(uint32_t word, float scale = 1) {
  return exact_bf16(fp8_to_floats<High>(word) * Mxfp4::decode_scale(bits_of(scale) >> 23));
}

template <bool High>
uint32_t fp8_to_fp16(uint32_t word) {
  const Floats2 pair = fp8_to_floats<High>(word);
  return Fp16::encode(pair[0]) | uint32_t{Fp16::encode(pair[1])} << 16;
}

template <int Byte>
uint32_t fp4_to_bf16(uint32_t word, float scale) {
  const uint32_t byte = word >> 8 * (is_broken(Instruction::kFromFp4) ? 3 - Byte : Byte);
  return exact_bf16(Floats2{Mxfp4::decode_nibble(byte), Mxfp4::decode_nibble(byte >> 4)} *
                    Mxfp4::decode_scale(bits_of(scale) >> 23));
}

inline Floats4 mfma_fp8_k128(Words8 a, Words8 b, Floats4 sums) {
  return mfma<CardFp8, Instruction::kWideMfmaFp8>(a, b, sums);
}

// A broken one does not transpose.
template <int ElementBytes>
Words2 read_transposed(const void* address) {
  constexpr int kEach = 8 / ElementBytes;
  struct Operands {
    std::array<std::array<uint8_t, ElementBytes>, kEach> named, taken;
  } own{};
  emulator::require_lds(address, 8);
  std::memcpy(&own.named, address, 8);
  if (is_broken(ElementBytes == 2 ? Instruction::kTransposeHalves : Instruction::kTransposeBytes))
    return __builtin_bit_cast(Words2, own.named);
  emulator::join_wave(
      [](void* const* lanes) {
        for (int lane = 0; lane < kLanes; ++lane) {
          for (int row = 0; row < kEach; ++row) {
            const int element = 16 * row + lane % 16;
            const auto& source = *static_cast<const Operands*>(lanes[lane / 16 * 16 + element / kEach]);
            static_cast<Operands*>(lanes[lane])->taken[row] = source.named[element % kEach];
          }
        }
      },
      &own);
  return __builtin_bit_cast(Words2, own.taken);
}

// A broken one swaps the places of neighbouring lanes.
template <int Bytes, typename Place>
void load_direct(Place (&places)[kLanes], const void* source) {
  const bool swapped = is_broken(Bytes == 16 ? Instruction::kDirectLoad : Instruction::kNarrowDirectLoad);
  emulator::DirectLoad load{&places[thread_index() % kLanes ^ int{swapped}], sizeof(Place), {}};
  std::memcpy(load.bytes.data(), source, Bytes);
  emulator::start_direct_load(load);
}

template <int Pending>
void wait_for_direct_loads() {
  static_assert(Pending < 64, "the counter has six bits");
  emulator::land_direct_loads(Pending);
}

#else

inline Floats4 mfma_bf16_k16(Words2 a, Words2 b, Floats4 sums) {
  return mfma<Bf16, Instruction::kMfmaBf16>(a, b, sums);
}
inline Floats4 mfma_fp16_k16(Words2 a, Words2 b, Floats4 sums) {
  return mfma<Fp16, Instruction::kMfmaFp16>(a, b, sums);
}

// The kernels give it only values that fp16 holds.
inline uint32_t floats_to_fp16_truncated(float first, float second) { return floats_to_fp16(first, second); }

#endif

}  // namespace mla::hip::MLA_GFX
