// fp8 caches, widened to fp16 in registers. mla/cache_half.cuh describes the interface.
#pragma once

#include "kernels/cuda/common/extras.cuh"
#include "kernels/cuda/common/ptx/mma.cuh"
#include "kernels/cuda/common/ptx/numbers.cuh"
#include "kernels/cuda/common/ptx/shared.cuh"

namespace mla::fused {

struct HardwareWidening {
  static constexpr float kDecodedScale = 1;
  __device__ static void widen(uint32_t bytes, uint32_t& low, uint32_t& high) {
    ptx::widen_fp8(bytes, low, high);
  }
};

// Shifts each byte's exponent and mantissa into an fp16's, which is exact but for a factor of 256.
struct SoftwareWidening {
  static constexpr float kDecodedScale = 256;

  __device__ static uint32_t widen_high_bytes(uint32_t pair) {
    const uint32_t magnitudes = pair & 0x7F007F00;
    const uint32_t nan_bits = (magnitudes + 0x01000100) & 0x80008000;  // only 0x7F carries
    return (pair & 0x80008000) | ((magnitudes | nan_bits) >> 1);
  }

  __device__ static void widen(uint32_t bytes, uint32_t& low, uint32_t& high) {
    low = widen_high_bytes(__byte_perm(bytes, 0, 0x1404));
    high = widen_high_bytes(__byte_perm(bytes, 0, 0x3424));
  }
};

// A Q in fp8 becomes bf16 as it is read. This is the factor that then gives its values.
template <typename Args>
__device__ __forceinline__ float query_scale_of(const Args& args) {
  return has_fp8_query(args) ? SoftwareWidening::kDecodedScale * *args.tensors.q_scale : 1;
}

__device__ __forceinline__ uint4 widen_query_codes(uint2 codes) {
  uint4 halves;
  SoftwareWidening::widen(codes.x, halves.x, halves.y);
  SoftwareWidening::widen(codes.y, halves.z, halves.w);
  float values[8];
  ptx::unpack_eight(false, halves, values);
  return ptx::pack_eight(true, values);
}

template <typename Widening>
struct Fp8Cache {
  static constexpr mla_kv_format kFormat = MLA_KV_FP8;
  static constexpr int kBits = 8;
  static constexpr ptx::Element kKeyType = ptx::Element::kFp16;
  static constexpr ptx::Element kValueType = ptx::Element::kFp16;
  static constexpr float kDecodedScale = Widening::kDecodedScale;
  static constexpr int kValueRun = 2;

  // A thread reads four adjacent columns of K, where a fragment wants two pairs that are eight apart.
  __device__ static void store_query(uint32_t row, int stride, int chunk, uint4 columns) {
    const uint32_t address = row + chunk / 2 * 2 * stride + chunk % 2 * 8;
    ptx::shared_at<uint2>(address) = {columns.x, columns.z};
    ptx::shared_at<uint2>(address + stride) = {columns.y, columns.w};
  }

  struct KeyBlock {
    uint32_t words[4];

    __device__ void decode(ptx::Fragment (&fragments)[2]) const {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        Widening::widen(words[i], fragments[i / 2][i % 2], fragments[i / 2][i % 2 + 2]);
    }
  };

  // A transposed word is two columns of one token and then of the next; a fragment wants them by column.
  struct ValueBlock {
    uint32_t words[4];

    __device__ void decode(ptx::Fragment (&fragments)[2]) const {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Widening::widen(__byte_perm(words[i], 0, 0x3120), fragments[i % 2][i / 2 * 2],
                        fragments[i % 2][i / 2 * 2 + 1]);
      }
    }
  };

  template <typename Tile, typename Block = KeyBlock>
  struct Keys {
    uint32_t address;
    __device__ Keys(uint32_t tile, int first_token) : address(tile + Tile::key_lane_offset(first_token)) {}

    __device__ Block read(int block) const {
      Block raw;
      ptx::load_matrices<false>(Tile::advance(address, 0, 2 * block), raw.words);
      return raw;
    }
  };

  template <typename Tile>
  struct Values {
    uint32_t address;
    __device__ Values(uint32_t tile, int panel) : address(tile + Tile::value_lane_offset(panel)) {}

    __device__ ValueBlock read(int first_token, int block) const {
      ValueBlock raw;
      ptx::load_matrices<true>(Tile::advance(address, first_token, 2 * block), raw.words);
      return raw;
    }
  };
};

// Precision `fast`: Q is rounded to fp8, and K goes to the fp8 tensor cores as it is. Values stay in fp16,
// because those cores accumulate too coarsely for a long sum.
struct Fp8QueryCache : Fp8Cache<HardwareWidening> {
  static constexpr ptx::Element kKeyType = ptx::Element::kFp8;

  __device__ static void store_query(uint32_t row, int stride, int chunk, uint2 columns) {
    ptx::shared_at<uint2>(row + chunk / 2 * stride + chunk % 2 * 8) = columns;
  }

  struct KeyBlock {
    uint32_t words[4];

    __device__ void decode(ptx::Fragment (&fragments)[1]) const {
#pragma unroll
      for (int i = 0; i < 4; ++i) fragments[0][i] = words[i];
    }
  };

  template <typename Tile>
  using Keys = Fp8Cache<HardwareWidening>::Keys<Tile, KeyBlock>;
};

}  // namespace mla::fused
