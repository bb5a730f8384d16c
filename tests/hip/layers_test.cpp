// What only the HIP backend must do for sparse layers and for dims, beyond the conformance suite.
#include "dispatch/router.hpp"
#include "kernels/cpu/quantise/quantise.hpp"
#include "kernels/hip/families.hpp"
#include "support/conformance.hpp"
#include "support/sparse_layers.hpp"

namespace mla::test {
namespace {

class HipLayers : public OnEveryBackend {
 protected:
  // One query token, which weighs its listed rows alike. Every byte of the cache is `fill`.
  static Case flat_case(mla_kv_format format, uint8_t fill, std::vector<int32_t> indices) {
    constexpr int kSlots = 4;
    Case data{.geometry = one_cache(format, 1, 8, {1}).geometry,
              .sm_scale = 1,
              .qo_indptr = {0, 1},
              .kv_lens = {static_cast<int32_t>(indices.size())},
              .q = std::vector<uint16_t>(576)};
    data.geometry.page_size = kSlots;
    const int64_t bytes = page_bytes(data.geometry, kSlots);
    data.listed = {{.pages = std::vector(bytes, fill),
                    .page_size = kSlots,
                    .page_bytes = bytes,
                    .width = data.kv_lens[0],
                    .indices = std::move(indices)}};
    return data;
  }

  // Of each fused kernel's first candidate.
  std::vector<Observed> results_of(const Case& data, const ParamValues& pinned = {}) const {
    const Operands operands(device(), data);
    std::vector<Observed> results;
    for (const auto& [kernel, candidate] : offers(operands, pinned, 1)) {
      const Execution execution(kernel, candidate.params, operands);
      execution.plan();
      execution.poison();
      execution.run();
      results.push_back(execution.observe());
    }
    EXPECT_EQ(results.size(), emulated() ? 4 : 2);
    return results;
  }
};

INSTANTIATE_TEST_SUITE_P(, HipLayers, testing::Values(MLA_BACKEND_HIP), backend_name);

TEST_P(HipLayers, EachCardReadsEveryCodeOfEitherFp8) {
  for (const mla_kv_format format : {MLA_KV_FP8, MLA_KV_FP8_FNUZ}) {
    Case data = flat_case(format, 0, {0});
    std::vector<uint8_t>& row = data.listed[0].pages;
    const auto value = [&](int column) { return decode_value(format, row.data(), nullptr, column); };
    for (int column = 0; column < 512; ++column) {
      row[column] = static_cast<uint8_t>(column + column / 256);
      if (std::isnan(value(column))) row[column] = 0;
    }
    for (const Observed& result : results_of(data)) {
      for (int column = 0; column < 512; ++column)
        ASSERT_EQ(Bf16::decode(result.out[column]), value(column)) << column;
    }
    row[570] = format_of(format).nan_byte;
    for (const Observed& result : results_of(data))
      EXPECT_GE(result.not_finite, 512) << "a listed NaN must show";
  }
}

TEST_P(HipLayers, EntriesAndLengthsOutOfRangeReadNothing) {
  constexpr uint8_t kTwo = 0x40;
  for (const auto& [length, seen] : {std::pair(1 << 30, 2), {-5, 0}}) {
    Case data = flat_case(MLA_KV_FP8, kTwo, {3, 4, INT32_MAX, INT32_MIN, -2, 0});
    data.listed[0].lens = {length};
    for (const Observed& result : results_of(data)) {
      EXPECT_EQ(Bf16::decode(result.out[0]), seen == 0 ? 0 : 2);
      EXPECT_FLOAT_EQ(result.lse[0], std::log(static_cast<float>(seen)));
    }
  }
}

TEST_P(HipLayers, PaddingAListMovesNoCutOfAnEvenSplit) {
  std::vector<int32_t> indices(200);
  for (int entry = 0; int32_t & index : indices) index = entry++ % 4;
  const auto first_result = [&] {
    Case data = flat_case(MLA_KV_BF16, 0, indices);
    data.geometry.topk = 2048;
    data.sm_scale = 0.05F;
    for (int i = 0; uint16_t & code : data.q) code = Bf16::encode(normal_at(1, i++));
    auto* codes = reinterpret_cast<uint16_t*>(data.listed[0].pages.data());
    for (int i = 0; i < 4 * 576; ++i) codes[i] = Bf16::encode(normal_at(2, i));
    return results_of(data, splits_of(4)).front();
  };
  const Observed plain = first_result();
  indices.resize(1500, -1);
  const Observed padded = first_result();
  EXPECT_EQ(plain.not_finite, 0);
  EXPECT_TRUE(padded.out == plain.out && padded.lse == plain.lse);
}

TEST_P(HipLayers, TheLibraryHasADefaultForEachSparseLayer) {
  for (const Problem& problem :
       {one_cache(MLA_KV_FP8_DSV32, 128, 2048, {9000}), two_caches(MLA_KV_FP8_DSV4, 64, 512, 4, {9000}),
        two_caches(MLA_KV_FP8_FNUZ, 64, 0, 128, {9000})}) {
    for (const bool invariant : {false, true}) {
      const Router router({.info = device().info()}, problem.geometry, {.batch_invariant = invariant});
      EXPECT_TRUE(
          kernel_matches(invariant ? "splitk" : "persistent", router.choose(problem.step()).kernel->name()));
    }
  }
}

TEST_P(HipLayers, PackedRowsHaveTheCpusBytes) {
  constexpr int kRows = 640;  // The first hold every 16-bit code.
  constexpr int kPageSize = 7;
  constexpr int kPages = 100;
  std::vector<int32_t> slots(kRows);
  for (int row = 0; row < kRows; ++row)
    slots[row] = row == 600 ? -1 : row == 601 ? kPages * kPageSize : row * 3 % (kPages * kPageSize);
  const Buffer slots_there(device(), slots);
  for (const auto& [format, find_scale] : {std::pair(MLA_KV_FP8_DSV32, 0),
                                           {MLA_KV_FP8_DSV32, MLA_UNROUNDED_SCALES},
                                           {MLA_KV_FP8_DSV4, 0},
                                           {MLA_KV_FP8_INDEXER, 0},
                                           {MLA_KV_FP8_INDEXER, MLA_UNROUNDED_SCALES}}) {
    for (const mla_dtype dtype : {MLA_DTYPE_BF16, MLA_DTYPE_FP16}) {
      const Packing packing = packing_of(format);
      std::vector<uint16_t> source(size_t{kRows} * packing.dim);
      for (int i = 0; i < std::ssize(source) - packing.dim; ++i)
        source[i] = i < 1 << 16 ? i : encode_half(dtype, std::ldexp(normal_at(3, i), i / 64 % 29 - 18));
      const int64_t page_stride =
          page_bytes({.kv_heads = 1, .qk_dim = packing.dim, .kv_format = format}, kPageSize);
      std::vector<uint8_t> expected(kPages * page_stride, 0xEE);
      const Buffer source_there(device(), source);
      const Buffer cache(device(), expected);
      mla_quantise_args args{.device_index = device().info().index,
                             .source_dtype = dtype,
                             .kv_format = format,
                             .source = source.data(),
                             .source_stride_bytes = int64_t{2} * packing.dim,
                             .rows = kRows,
                             .dim = packing.dim,
                             .page_size = kPageSize,
                             .slot_count = int64_t{kPages} * kPageSize,
                             .slot_mapping = slots.data(),
                             .find_scale = find_scale,
                             .codes = {expected.data(), page_stride, packing.row_bytes}};
      cpu::quantise_rows(args);
      args.source = source_there.data();
      args.slot_mapping = slots_there.data();
      args.codes.data = cache.data();
      hip::enqueue_quantise(args, device().stream());
      std::vector<uint8_t> found(expected.size());
      device().copy(found.data(), cache.data(), found.size());
      EXPECT_EQ(std::ranges::mismatch(found, expected).in1 - found.begin(), std::ssize(found))
          << kKvFormats.of(format) << " from " << kDtypes.of(dtype);
    }
  }
}

TEST_P(HipLayers, DimsBetweenThePowersOfTwo) {
  for (const mla_kv_format format : {MLA_KV_BF16, MLA_KV_FP16, native_fp8()}) {
    for (const auto& [qk_dim, v_dim] : {std::pair(96, 96), {192, 128}, {192, 192}, {320, 256}}) {
      mla_geometry geometry = qk_dim == 320 ? geometry_of(format) : gqa_geometry(format, 6, 2, qk_dim);
      geometry.qk_dim = qk_dim;
      geometry.v_dim = v_dim;
      expect_conformance(make_case(random_values(geometry, {150, 3}, 4)), splits_of(2), 1);
    }
  }
}

}  // namespace
}  // namespace mla::test
