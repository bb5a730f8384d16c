#include "kernels/cuda/common/quantise.hpp"

#include <bit>

#include "definitions.hpp"
#include "fixture.hpp"

namespace mla::api_test {
namespace {

constexpr int kDim = 64;

// bf16 values of either sign, below 2 in magnitude.
std::vector<uint16_t> small_values(size_t count) {
  std::vector<uint16_t> codes(count);
  Random random(kSeed);
  for (uint16_t& code : codes)
    code = static_cast<uint16_t>(0x3C00 + random.below(0x400) + 0x8000 * random.below(2));
  return codes;
}

class Quantising : public OnBackend {
 protected:
  mla_quantise_args dense(mla_kv_format format, mla_dtype dtype, const std::vector<uint16_t>& source,
                          float scale = 1) {
    const int64_t rows = std::ssize(source) / kDim;
    return {.struct_size = sizeof(mla_quantise_args),
            .backend = GetParam(),
            .source_dtype = dtype,
            .kv_format = format,
            .source = upload(source),
            .source_stride_bytes = int64_t{2} * kDim,
            .rows = rows,
            .dim = kDim,
            .slot_count = rows,
            .scale = upload(std::vector{scale}),
            .scratch = poisoned(MLA_QUANTISE_SCRATCH_BYTES),
            .codes = {poisoned(source.size()), 0, format == MLA_KV_MXFP4 ? kDim / 2 : kDim},
            .block_scales = {poisoned(source.size() / 32), 0, kDim / 32}};
  }

  uint8_t* poisoned(size_t bytes) { return upload(std::vector<uint8_t>(bytes, 0xFF)); }

  void expect_fp8(const void* data, mla_kv_format format, mla_dtype dtype,
                  const std::vector<uint16_t>& source, float scale) const {
    const Definition definition(format);
    const auto codes = download<uint8_t>(data, source.size());
    for (size_t index = 0; index < source.size(); ++index) {
      ASSERT_EQ(codes[index], definition.code_of(value_of(dtype, source[index]) / scale))
          << kKvFormats.of(format) << " of " << kDtypes.of(dtype) << " " << source[index] << " / " << scale;
    }
  }
};
MLA_ON_EVERY_BACKEND(Quantising);

TEST_P(Quantising, EveryValueGetsItsNearestFp8Code) {
  for (const mla_kv_format format : {MLA_KV_FP8, MLA_KV_FP8_FNUZ}) {
    for (const mla_dtype dtype : {MLA_DTYPE_BF16, MLA_DTYPE_FP16}) {
      for (const float scale : {1.0F, 0.0123F}) {
        const mla_quantise_args args = dense(format, dtype, every_code(), scale);
        libmla::quantise(args, stream());
        expect_fp8(args.codes.data, format, dtype, every_code(), scale);
      }
    }
  }
}

TEST_P(Quantising, EveryValueGetsItsNearestMxfp4Code) {
  const Definition definition(MLA_KV_MXFP4);
  for (const mla_dtype dtype : {MLA_DTYPE_BF16, MLA_DTYPE_FP16}) {
    for (const int step : {1, 7, 21, 161}) {  // Larger steps put a value further below its block's largest.
      const auto source = every_code(step);
      const mla_quantise_args args = dense(MLA_KV_MXFP4, dtype, source);
      libmla::quantise(args, stream());
      const auto codes = download<uint8_t>(args.codes.data, source.size() / 2);
      const auto scales = download<uint8_t>(args.block_scales.data, source.size() / 32);
      for (size_t block = 0; block < scales.size(); ++block) {
        float amax = 0;
        for (const uint16_t code : std::span(source).subspan(32 * block, 32)) {
          const float magnitude = std::abs(value_of(dtype, code));
          if (magnitude > amax || std::isnan(magnitude)) amax = magnitude;
        }
        const int exponent = static_cast<int>((std::bit_cast<uint32_t>(amax) + 0x200000) >> 23);
        const int scale = std::isnan(amax) ? 255 : std::clamp(exponent - 2, 0, 254);
        ASSERT_EQ(scales[block], scale) << "largest " << amax;
        for (size_t index = 32 * block; index < 32 * (block + 1) && scale != 255; ++index) {
          const double value = value_of(dtype, source[index]);
          ASSERT_EQ(codes[index / 2] >> (index % 2 * 4) & 15,
                    definition.code_of(std::ldexp(value, 127 - scale)))
              << value << " in a block up to " << amax;
        }
      }
    }
  }
}

TEST_P(Quantising, FindsTheScaleOfSmallAndLargeTensors) {
  for (const mla_kv_format format : {MLA_KV_FP8, MLA_KV_FP8_FNUZ}) {
    for (const size_t rows : {1, 300, 17000}) {
      auto source = small_values(rows * kDim);
      source[3] = 0x7F80;      // infinity
      source[5] = 0x7FC0;      // NaN
      source.back() = 0xC0A0;  // -5
      mla_quantise_args args = dense(format, MLA_DTYPE_BF16, source, NAN);
      args.find_scale = 1;
      libmla::quantise(args, stream());
      const float scale = download<float>(args.scale, 1)[0];
      ASSERT_EQ(scale, 5 / Definition(format).largest());
      expect_fp8(args.codes.data, format, MLA_DTYPE_BF16, source, scale);
    }
  }
  mla_quantise_args zeros = dense(MLA_KV_FP8, MLA_DTYPE_BF16, std::vector<uint16_t>(kDim), NAN);
  zeros.find_scale = 1;
  libmla::quantise(zeros, stream());
  EXPECT_EQ(download<float>(zeros.scale, 1)[0], 1);
}

TEST_P(Quantising, FillsOnlyTheMappedSlotsOfAPagedCache) {
  constexpr int64_t kTokenBytes = 80;
  constexpr int64_t kPageBytes = 400;
  const std::vector<int64_t> slots{9, -1, 0, 12, 7};
  for (const mla_kv_format format : {MLA_KV_FP8, MLA_KV_MXFP4}) {
    const mla_quantise_args plain = dense(format, MLA_DTYPE_BF16, small_values(2 * slots.size() * kDim));
    libmla::quantise(plain, stream());
    mla_quantise_args paged = plain;
    paged.rows = std::ssize(slots);
    paged.source_stride_bytes *= 2;
    paged.page_size = 4;
    paged.slot_count = 12;
    paged.slot_mapping = upload(slots);
    paged.slot_type = MLA_INDEX_INT64;
    paged.codes = {poisoned(4 * kPageBytes), kPageBytes, kTokenBytes};
    paged.block_scales = {poisoned(4 * kPageBytes), kPageBytes, kTokenBytes};
    libmla::quantise(paged, stream());

    for (const auto part : {&mla_quantise_args::codes, &mla_quantise_args::block_scales}) {
      const int64_t row_bytes = (plain.*part).token_stride_bytes;
      const auto rows = download<uint8_t>((plain.*part).data, plain.rows * row_bytes);
      std::vector<uint8_t> expected(4 * kPageBytes, 0xFF);
      for (const int64_t row : {0, 2, 4}) {
        std::copy_n(&rows[2 * row * row_bytes], row_bytes,
                    &expected[slots[row] / 4 * kPageBytes + slots[row] % 4 * kTokenBytes]);
      }
      EXPECT_EQ(download<uint8_t>((paged.*part).data, expected.size()), expected) << kKvFormats.of(format);
    }
  }
}

TEST_P(Quantising, BadArgumentsWriteNothing) {
  constexpr size_t kValues = size_t{4} * kDim;
  const mla_quantise_args good = dense(MLA_KV_FP8, MLA_DTYPE_BF16, small_values(kValues));
  mla_quantise_args args = good;
  const auto attempt = [&] {
    const mla_quantise_args tried = std::exchange(args, good);
    return mla_quantise(&tried, stream());
  };
  EXPECT_TRUE(rejected((args.kv_format = MLA_KV_BF16, attempt()), "kv_format"));
  EXPECT_TRUE(rejected((args.dim = 48, attempt()), "dim is 48"));
  EXPECT_TRUE(rejected((args.scale = nullptr, attempt()), "scale is NULL"));
  EXPECT_TRUE(rejected((args.find_scale = 1, args.scratch = nullptr, attempt()), "scratch is NULL"));
  EXPECT_TRUE(rejected((args.slot_count = 3, attempt()), "slot_count is 3"));
  EXPECT_TRUE(rejected((args.source_stride_bytes = kDim, attempt()), "rows overlap"));
  EXPECT_TRUE(rejected((args.page_size = 2, attempt()), "page_stride_bytes is 0"));
  EXPECT_EQ(download<uint8_t>(good.codes.data, kValues), std::vector<uint8_t>(kValues, 0xFF));
}

#ifdef MLA_WITH_CUDA
class QuantisingQueries : public Quantising {};
INSTANTIATE_TEST_SUITE_P(Api, QuantisingQueries, testing::Values(MLA_BACKEND_CUDA),
                         [](const auto& backend) { return kBackends.of(backend.param); });

TEST_P(QuantisingQueries, ReadsOnlyTheTokensOfASplitQuery) {
  constexpr int64_t kRow = 576;
  constexpr size_t kUsed = size_t{5} * 16 * kRow;
  auto source = small_values(kUsed);
  source.back() = 0xC0A0;  // -5
  auto padded = source;
  padded.resize(size_t{6} * 16 * kRow, 0x4700);  // a token that the batch lacks
  auto latent = padded;
  for (size_t index = 0; index < latent.size(); ++index) {
    if (index % kRow >= 512) latent[index] = 0x4700;
  }
  const mla_tensors tensors{.q = {upload(latent), 32 * kRow, 2 * kRow},
                            .q_rope = {upload(padded) + 512, 32 * kRow, 2 * kRow}};
  const mla_sequences sequences{.qo_indptr = upload(std::vector{0, 2, 3, 5})};
  gpu_quantise::load();
  for (const auto passes : {gpu_quantise::Passes::kOneBlock, gpu_quantise::Passes::kTwo}) {
    uint8_t* codes = poisoned(padded.size());
    float* scale = upload(std::vector<float>{NAN});
    gpu_quantise::enqueue_query_to_fp8(default_geometry(), {.batch = 3, .q_len = 2}, sequences, tensors,
                                       passes, codes, scale, poisoned(gpu_quantise::scratch_bytes()),
                                       stream());
    ASSERT_EQ(download<float>(scale, 1)[0], 5 / 448.0F);
    expect_fp8(codes, MLA_KV_FP8, MLA_DTYPE_BF16, source, 5 / 448.0F);
    EXPECT_EQ(download<uint8_t>(codes + kUsed, 1)[0], 0xFF);
  }
}
#endif

}  // namespace
}  // namespace mla::api_test
