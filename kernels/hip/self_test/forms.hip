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

MLA_DEVICE void apply(const FormArguments& args) {
  FormOperands& operands = args.operands[thread_index()];
  store(operands.result,
        result_of(args.form, load<Words4>(operands.a), load<Words4>(operands.b), load<Floats4>(operands.c)));
}

MLA_KERNEL(apply_form, FormArguments, apply)

}  // namespace mla::hip::MLA_GFX
