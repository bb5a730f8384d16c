// The emulator cannot catch a mistaken layout that it shares with the kernels. So before its first kernel, a
// card runs each form, and the host checks the results with plain arithmetic.
#pragma once

#include <string>

#include "device/hip/cards.hpp"
#include "device/hip/module.hpp"
#include "kernels/hip/self_test/forms.hpp"
#include "spec/names.hpp"

namespace mla::hip {

inline constexpr Names<Form, kForms> kFormNames{
    "form",
    {"the bf16 MFMA", "the fp16 MFMA", "the fp8 MFMA", "fp8 to bf16", "fp8 to fp16", "fp4 to bf16",
     "fp16 to fp32", "fp32 to bf16", "fp32 to fp16", "fp32 to fp8", "the lane exchange", "the wide fp8 MFMA",
     "the transposing 16-bit read", "the transposing 8-bit read", "the 16-byte load into LDS",
     "the narrow load into LDS"}};

// For each form, what went wrong; empty if it passed, or if the card lacks it.
using Faults = std::array<std::string, kForms>;

Faults run_self_test(int index, const Target& target);

// The same, run once. A device that is not in this machine, such as a table's, has no faults.
const Faults& self_test_faults(int index, const Target& target);

// Throws MLA_ERROR_UNSUPPORTED, with the fault, unless all of these passed.
void require_forms(const Faults& faults, std::initializer_list<Form> forms);

}  // namespace mla::hip
