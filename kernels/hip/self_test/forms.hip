// Applies one form to each thread's operands, through the functions that the other kernels call.
#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/self_test/forms.hpp"

namespace mla::hip::MLA_GFX {

MLA_DEVICE Words4 result_of(Form form, Words4 a, Words4 b, Floats4 c) {
  const auto bits = [](Floats4 values) { return __builtin_bit_cast(Words4, values); };
  switch (form) {
    case Form::kMfmaBf16:
      return bits(mfma_bf16_k32(a, b, c));
    case Form::kMfmaFp16:
      return bits(mfma_fp16_k32(a, b, c));
    case Form::kMfmaFp8:
      return bits(mfma_fp8_k32(Words2{a[0], a[1]}, Words2{b[0], b[1]}, c));
    case Form::kFp8ToBf16:
      return Words4{fp8_to_bf16<false>(a[0], c[0]), fp8_to_bf16<true>(a[0], c[0])};
    case Form::kFp8ToFp16:
      return Words4{fp8_to_fp16<false>(a[0]), fp8_to_fp16<true>(a[0])};
    case Form::kFp4ToBf16:
      return fp4x8_to_bf16(a[0], c[0]);
    case Form::kFp16ToFloat:
      return bits(Floats4{fp16_to_float(a[0])});
    case Form::kFloatToBf16:
      return Words4{floats_to_bf16(c[0], c[1]), floats_to_bf16(c[2], c[3])};
    case Form::kFloatToFp16:
      return Words4{floats_to_fp16(c[0], c[1]), floats_to_fp16(c[2], c[3])};
    case Form::kFloatToFp8:
      return Words4{floats_to_fp8x4(c)};
    default:
      return bits(Floats4{shuffle_xor(c[0], 1), shuffle_xor(c[0], 16), shuffle_xor(c[0], 32),
                          float_of(permute(bits_of(c[1]), bits_of(c[2]), kHighHalves))});
  }
}

#if MLA_ARCH == 950

// The forms use the far end of the LDS, which smaller addresses than gfx950's would miss.
struct WholeLds {
  struct Places {
    Words4 chunks[kLanes];
    uint32_t words[kLanes];
    uint32_t bytes[kLanes];
  };
  Places near[kWaves];
  uint8_t between[(160 << 10) - 2 * sizeof near];
  Places far[kWaves];
};

// The lanes' addresses are neither in order nor neighbours.
template <int ElementBytes>
MLA_DEVICE Words4 transposed(const FormOperands& own) {
  Words4& place = lds<WholeLds>().far[wave_index()].chunks[thread_index() * 5 % kLanes];
  place = load<Words4>(own.a);
  barrier();
  const Words2 column = read_transposed<ElementBytes>(&place);
  return Words4{column[0], column[1]};
}

// As in the kernels, a later load is still pending when another wave reads.
MLA_DEVICE Words4 loaded_directly(Form form, const FormOperands& source) {
  WholeLds& whole = lds<WholeLds>();
  WholeLds::Places& own = whole.far[wave_index()];
  if (form == Form::kDirectLoad) {
    load_direct<16>(own.chunks, source.a);
    load_direct<16>(whole.near[wave_index()].chunks, source.b);
  } else {
    load_direct<4>(own.words, source.a);
    load_direct<1>(own.bytes, reinterpret_cast<const uint8_t*>(source.b) + 1);
    load_direct<4>(whole.near[wave_index()].words, source.b);
  }
  wait_for_direct_loads<1>();
  barrier();
  const WholeLds::Places& other = whole.far[wave_index() ^ kReadingPartner / kLanes];
  const int lane = thread_index() % kLanes;
  const Words4 result =
      form == Form::kDirectLoad
          ? other.chunks[lane]
          : Words4{other.words[lane], bits_of(static_cast<float>(load<uint8_t>(&other.bytes[lane])))};
  wait_for_direct_loads<0>();
  return result;
}

MLA_DEVICE Words4 gfx950_result_of(Form form, const FormOperands* operands) {
  const FormOperands& own = operands[thread_index()];
  switch (form) {
    case Form::kWideMfmaFp8:
      return __builtin_bit_cast(
          Words4, mfma_fp8_k128(load<Words8>(own.a), load<Words8>(own.b), load<Floats4>(own.c)));
    case Form::kTransposedHalves:
      return transposed<2>(own);
    case Form::kTransposedBytes:
      return transposed<1>(own);
    default:
      return loaded_directly(form, operands[thread_index() ^ kLoadedPartner]);
  }
}

#endif

MLA_DEVICE void apply(const FormArguments& args) {
  FormOperands& operands = args.operands[thread_index()];
#if MLA_ARCH == 950
  if (args.form >= Form::kWideMfmaFp8)
    return store(operands.result, gfx950_result_of(args.form, args.operands));
#endif
  store(operands.result,
        result_of(args.form, load<Words4>(operands.a), load<Words4>(operands.b), load<Floats4>(operands.c)));
}

MLA_KERNEL(apply_form, FormArguments, apply)

}  // namespace mla::hip::MLA_GFX
