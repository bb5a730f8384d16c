// The instructions that the kernels use. harness/emulator/instructions.hpp gives the same names on the host.
//
// An MFMA multiplies A[16][K] by B[K][16]. Lane l, with n = l % 16 and g = l / 16, holds A[n][k] and B[k][n]
// for k from g K / 4 up, and gets D[4 g + r][n] in register r.
#pragma once

#include "kernels/hip/device/vectors.hpp"

// Two waves for each SIMD hold a kernel to 256 registers, and keep MFMA results where other instructions can
// read them.
#define MLA_KERNEL_OF(threads, name, Arguments, ...)                                                      \
  extern "C"                                                                                              \
      __attribute__((global, amdgpu_flat_work_group_size(threads, threads), amdgpu_waves_per_eu(2))) void \
      name(const Arguments arguments) {                                                                   \
    __VA_ARGS__(arguments);                                                                               \
  }

namespace mla::hip::MLA_GFX {

template <typename T, int Count>
using Native = T __attribute__((ext_vector_type(Count)));

// Through a function, since clang 22 reads element 0 where the builtin is given an element of a vector.
template <typename To, typename From>
MLA_DEVICE To as(From value) {
  return __builtin_bit_cast(To, value);
}

MLA_DEVICE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
MLA_DEVICE int group_index() { return __builtin_amdgcn_workgroup_id_x(); }
MLA_DEVICE int wave_index() { return __builtin_amdgcn_readfirstlane(thread_index() / kLanes); }

// Stops the compiler from computing what depends on `value` ahead of a loop, and holding it in registers.
MLA_DEVICE int unhoisted(int value) {
  asm volatile("" : "+v"(value));
  return value;
}

// The kernel's argument, read afresh. Fields that a long loop does not need then take no registers during it.
template <typename Arguments>
MLA_DEVICE const Arguments& reread(const Arguments& /*arguments*/) {
  auto* address = __builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(address));
  return *(const Arguments*)address;
}

// A kernel may use one T.
template <typename T>
MLA_DEVICE T& lds() {
  static __attribute__((shared)) T storage;
  return storage;
}

// Loads from global memory stay in flight across it.
MLA_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

MLA_DEVICE void increment_in_lds(int32_t* counter) {
  __hip_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

MLA_DEVICE float shuffle_xor(float value, int mask) {
  return as<float>(__builtin_amdgcn_ds_bpermute(((thread_index() % kLanes) ^ mask) * 4, as<int>(value)));
}

// Each byte of the selector picks a byte: 0 to 3 of `low`, 4 to 7 of `high`.
MLA_DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t selector) {
  return __builtin_amdgcn_perm(high, low, selector);
}

MLA_DEVICE float exp2_of(float value) { return __builtin_amdgcn_exp2f(value); }
MLA_DEVICE float log2_of(float value) { return __builtin_amdgcn_logf(value); }
MLA_DEVICE float reciprocal_of(float value) { return __builtin_amdgcn_rcpf(value); }
MLA_DEVICE float maximum(float a, float b) { return __builtin_fmaxf(a, b); }  // ignores a NaN

MLA_DEVICE Words4 load_streaming(const Words4* address) { return __builtin_nontemporal_load(address); }

// Into a scalar register. All lanes must have the same value.
MLA_DEVICE int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }

// Into scalar registers, from memory that this kernel does not write.
template <typename T>
MLA_DEVICE T load_uniform(const T* address) {
  using Constant = const __attribute__((address_space(4))) uint32_t*;
  std::array<uint32_t, sizeof(T) / 4> words;
  MLA_UNROLL
  for (size_t i = 0; i < words.size(); ++i) words[i] = Constant(reinterpret_cast<uintptr_t>(address))[i];
  return as<T>(words);
}

MLA_DEVICE uint64_t clock_10ns() { return __builtin_amdgcn_s_memrealtime(); }

// fp8 is the card's kind. `High` picks a half of the word.
MLA_DEVICE Floats4 mfma_fp8_k32(Words2 a, Words2 b, Floats4 sums) {
  return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(as<int64_t>(a), as<int64_t>(b), sums, 0, 0, 0);
}

template <bool High>
MLA_DEVICE uint32_t floats_to_fp8(float first, float second, uint32_t word) {
  return __builtin_amdgcn_cvt_pk_fp8_f32(first, second, word, High);
}

MLA_DEVICE uint32_t floats_to_fp16(float first, float second) {
  return as<uint32_t>(Native<_Float16, 2>{static_cast<_Float16>(first), static_cast<_Float16>(second)});
}

MLA_DEVICE float fp16_to_float(uint16_t code) { return as<_Float16>(code); }

#if MLA_ARCH == 950

MLA_DEVICE Floats4 mfma_bf16_k32(Words4 a, Words4 b, Floats4 sums) {
  using Operand = Native<__bf16, 8>;
  return __builtin_amdgcn_mfma_f32_16x16x32_bf16(as<Operand>(a), as<Operand>(b), sums, 0, 0, 0);
}

MLA_DEVICE Floats4 mfma_fp16_k32(Words4 a, Words4 b, Floats4 sums) {
  using Operand = Native<_Float16, 8>;
  return __builtin_amdgcn_mfma_f32_16x16x32_f16(as<Operand>(a), as<Operand>(b), sums, 0, 0, 0);
}

MLA_DEVICE uint32_t floats_to_bf16(float first, float second) {
  return as<uint32_t>(__builtin_convertvector((Native<float, 2>{first, second}), Native<__bf16, 2>));
}

// Here and for fp4, only the scale's exponent counts.
template <bool High>
MLA_DEVICE uint32_t fp8_to_bf16(uint32_t word, float scale = 1) {
  return as<uint32_t>(__builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(word, scale, High));
}

template <bool High>
MLA_DEVICE uint32_t fp8_to_fp16(uint32_t word) {
  return as<uint32_t>(__builtin_amdgcn_cvt_scalef32_pk_f16_fp8(word, 1.0F, High));
}

template <int Byte>
MLA_DEVICE uint32_t fp4_to_bf16(uint32_t word, float scale) {
  return as<uint32_t>(__builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(word, scale, Byte));
}

// Both operands order k alike, so it does not matter how. Scales of 0 select the form that has none.
MLA_DEVICE Floats4 mfma_fp8_k128(Words8 a, Words8 b, Floats4 sums) {
  using Operand = Native<int32_t, 8>;
  return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(as<Operand>(a), as<Operand>(b), sums, 0, 0, 0, 0, 0,
                                                          0);
}

template <typename T>
using InLds = __attribute__((address_space(3))) T*;

// Each 16 lanes name 8 bytes of LDS apiece. In the order of the lanes, these are a matrix with rows of 16
// elements, and lane n gets its column n.
template <int ElementBytes>
MLA_DEVICE Words2 read_transposed(const void* address) {
  if constexpr (ElementBytes == 2)
    return as<Words2>(__builtin_amdgcn_ds_read_tr16_b64_v4i16((InLds<Native<int16_t, 4>>)address));
  return as<Words2>(__builtin_amdgcn_ds_read_tr8_b64_v2i32((InLds<Native<int32_t, 2>>)address));
}

// Starts a copy from global memory to LDS, of 16, 4 or 1 bytes for each lane. Lane l's go to places[l], where
// a byte takes a word. All lanes must name the same `places`.
//
// It is assembly because the compiler would wait for every such load before the next read of LDS. So only
// wait_for_direct_loads() waits. The s_nop is due after the write to m0.
template <int Bytes, typename Place>
MLA_DEVICE void load_direct(Place (&places)[kLanes], const void* source) {
  static_assert(sizeof(Place) == (Bytes == 16 ? 16 : 4));
  const auto base = static_cast<uint32_t>(reinterpret_cast<uintptr_t>((InLds<void>)places));
  if constexpr (Bytes == 16) {
    asm volatile("s_nop 0\nglobal_load_lds_dwordx4 %0, off" : : "v"(source), "{m0}"(base) : "memory");
  } else if constexpr (Bytes == 4) {
    asm volatile("s_nop 0\nglobal_load_lds_dword %0, off" : : "v"(source), "{m0}"(base) : "memory");
  } else {
    asm volatile("s_nop 0\nglobal_load_lds_ubyte %0, off" : : "v"(source), "{m0}"(base) : "memory");
  }
}

// Until all but this wave's latest `Pending` have landed. Other waves need a barrier after it too.
template <int Pending>
MLA_DEVICE void wait_for_direct_loads() {
  asm volatile("s_waitcnt vmcnt(%0)" : : "n"(Pending) : "memory");
}

#else

MLA_DEVICE Floats4 mfma_bf16_k16(Words2 a, Words2 b, Floats4 sums) {
  using Operand = Native<int16_t, 4>;
  return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as<Operand>(a), as<Operand>(b), sums, 0, 0, 0);
}

MLA_DEVICE Floats4 mfma_fp16_k16(Words2 a, Words2 b, Floats4 sums) {
  using Operand = Native<_Float16, 4>;
  return __builtin_amdgcn_mfma_f32_16x16x16f16(as<Operand>(a), as<Operand>(b), sums, 0, 0, 0);
}

template <bool High>
MLA_DEVICE Floats2 fp8_to_floats(uint32_t word) {
  return __builtin_amdgcn_cvt_pk_f32_fp8(word, High);
}

MLA_DEVICE uint32_t floats_to_fp16_truncated(float first, float second) {
  return as<uint32_t>(__builtin_amdgcn_cvt_pkrtz(first, second));
}

#endif

}  // namespace mla::hip::MLA_GFX
