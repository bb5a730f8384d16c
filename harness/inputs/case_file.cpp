#include "harness/inputs/case_file.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/files.hpp"
#include "base/json.hpp"
#include "dispatch/list_bounds.hpp"
#include "harness/inputs/generated_call.hpp"
#include "harness/inputs/tensor_file.hpp"
#include "kernels/common/paging.hpp"
#include "spec/fields.hpp"
#include "spec/geometry.hpp"

namespace mla {
namespace {

constexpr size_t kLimitBytes = size_t{8} << 30;

class CaseReader : TensorFile {
 public:
  explicit CaseReader(std::string_view content) : TensorFile(content) {}

  AnyCase read_any() {
    if (!has_text(kGeneratedKey)) return read();
    if (content_hash(data()) != text(kTensorsHashKey))
      reject("its tensors have changed since it was saved; to check them, remove the metadata '{}'",
             kGeneratedKey);
    try {
      return generated_call_from_json(parse_json(text(kGeneratedKey)));
    } catch (const Json::exception& error) {
      reject("the metadata '{}' is malformed ({})", kGeneratedKey, error.what());
    }
  }

  Case read() {
    read_geometry();
    const mla_geometry& geometry = case_.geometry;
    if (is_sparse(geometry)) {
      count_listed_entries();
    } else {
      read_sequences();
      if (!is_indexer(geometry)) case_.k = read_rows("k", row_format(geometry, Side::kKey));
      if (geometry.op == MLA_OP_GQA) case_.v = read_rows("v", row_format(geometry, Side::kValue));
    }
    if (geometry.sinks != 0) case_.sinks = tensor("sinks", {"F32"}, {geometry.heads}).values<float>();
    const int64_t tokens = case_.qo_indptr.back();
    const StoredTensor& q = queries({tokens, geometry.heads, geometry.qk_dim});
    const std::vector<uint8_t> bytes = q.values<uint8_t>();
    case_.q = geometry.q_dtype == MLA_DTYPE_FP8 ? std::vector<uint16_t>(bytes.begin(), bytes.end())
                                                : q.values<uint16_t>();
    if (is_indexer(geometry)) {
      case_.weights = tensor("weights", {"F32"}, {tokens, geometry.heads}).values<float>();
      read_rankings(tensor("logits", {"F32"}, {tokens, kAnySize}));
      return std::move(case_);
    }
    if (geometry.q_dtype == MLA_DTYPE_FP8)
      case_.q_scale = tensor("q_scale", {"F32"}, {1}).values<float>().front();
    const auto widened = [](const std::vector<float>& values) {
      return std::vector<double>(values.begin(), values.end());
    };
    case_.expected = {
        widened(tensor("out", {"F32"}, {tokens, geometry.heads, geometry.v_dim}).values<float>()),
        widened(tensor("lse", {"F32"}, {tokens, geometry.heads}).values<float>())};
    return std::move(case_);
  }

 private:
  double number(const Field& field) const { return field.parse(text(field.name)); }

  const StoredTensor& queries(const std::vector<int64_t>& shape = {kAnySize, kAnySize, kAnySize}) const {
    return tensor("q", {"BF16", "F16", "F8_E4M3"}, shape);
  }

  const StoredTensor& codes(const std::string& name, int codec, int64_t dim,
                            std::vector<int64_t> shape) const {
    shape.push_back(format_of(codec).key_bits == 4 ? dim / 2 : dim);
    return tensor(name, {format_of(codec).file_type}, shape);
  }

  void read_geometry() {
    const mla_kv_format format = kKvFormats.parse(text("kv_format"));
    const StoredTensor& q = queries();
    const mla_op op = kOps.parse(text("op"));
    case_.geometry = {.op = op,
                      .heads = static_cast<int32_t>(q.shape[1]),
                      .kv_heads = 1,
                      .qk_dim = static_cast<int32_t>(q.shape[2]),
                      .v_dim = op == MLA_OP_INDEXER ? static_cast<int32_t>(q.shape[2])
                                                    : static_cast<int32_t>(number(field_named("v_dim"))),
                      .q_dtype = q.dtype == "BF16"  ? MLA_DTYPE_BF16
                                 : q.dtype == "F16" ? MLA_DTYPE_FP16
                                                    : MLA_DTYPE_FP8,
                      .kv_format = format};
    const bool has_lists = has_tensor("indices");
    for (const Field& field : geometry_fields()) {
      if (field.role == Field::Role::kOption &&
          ((field.always_stored && !has_lists && op != MLA_OP_INDEXER) || has_text(field.name)))
        field.set(case_.geometry, number(field));
    }
    if (has_text("precision")) case_.geometry.precision = kPrecisions.parse(text("precision"));
    if (has_tensor("sinks")) case_.geometry.sinks = 1;
    if (op == MLA_OP_INDEXER) return read_indexer_keys();
    if (case_.geometry.index_block > 0 || has_tensor("blocks")) read_blocks(q.shape[0]);
    if (has_lists || is_sparse(case_.geometry)) {
      read_listed_caches(q.shape[0]);
    } else {
      const StoredTensor& k = codes("k", format, q.shape[2], {kAnySize, kAnySize, kAnySize});
      pages_ = k.shape[0];
      case_.geometry.page_size = static_cast<int32_t>(k.shape[1]);
      case_.geometry.kv_heads = static_cast<int32_t>(k.shape[2]);
      if (format_of(format).scaling == Scaling::kPerTensor &&
          tensor("k_scale", {"F32"}, {kAnySize}).shape[0] > 1)
        case_.geometry.head_scales = 1;
    }
    check_geometry_is_valid(case_.geometry);
    case_.sm_scale = static_cast<float>(number(field_named("sm_scale")));
  }

  void read_indexer_keys() {
    case_.geometry.page_size = static_cast<int32_t>(number(field_named("page_size")));
    check_geometry_is_valid(case_.geometry);
    StoredCache keys = read_pages("");
    pages_ = std::ssize(keys.pages) / keys.page_bytes;
    case_.k = {.codes = std::move(keys.pages), .page_bytes = keys.page_bytes};
  }

  void read_rankings(const StoredTensor& stored) {
    const std::vector<float> logits = stored.values<float>();
    for (int index = 0; index < std::ssize(case_.kv_lens); ++index) {
      const int end = case_.qo_indptr[index + 1];
      for (int token = case_.qo_indptr[index]; token < end; ++token) {
        const int seen = stored_rows(case_.geometry, std::max(case_.kv_lens[index] - (end - 1 - token), 0));
        if (seen > stored.shape[1])
          reject("logits has {} columns, and token {} sees {} keys", stored.shape[1], token, seen);
        const std::span own = std::span(logits).subspan(token * stored.shape[1], seen);
        if (!std::ranges::all_of(own, [](float logit) { return std::isfinite(logit); }))
          reject("logits is not finite for one of the {} keys that token {} sees", seen, token);
        const std::span pages =
            std::span(case_.block_table).subspan(index * case_.table_width(), case_.table_width());
        case_.expected.rankings.push_back({{own.begin(), own.end()}, {pages.begin(), pages.end()}});
      }
    }
  }

  void read_blocks(int64_t tokens) {
    mla_geometry& geometry = case_.geometry;
    const StoredTensor& lists = tensor("blocks", {"I32"}, {tokens, kAnySize, kAnySize});
    const int64_t width = lists.shape[2];
    if (geometry.index_block == 0)
      reject("the metadata lacks 'index_block', which the tensor 'blocks' needs");
    if (width == 0 || lists.shape[1] == 0 || width * geometry.index_block > MLA_MAX_KV_LEN / MLA_MAX_Q_LEN)
      reject("blocks must list from 1 to {} tokens for each query", MLA_MAX_KV_LEN / MLA_MAX_Q_LEN);
    case_.blocks = {static_cast<int32_t>(width), lists.values<int32_t>()};
    field_named("index_lists").set(geometry, static_cast<double>(lists.shape[1]));
    if (geometry.topk == 0) geometry.topk = case_.blocks.width * geometry.index_block;
  }

  // The widths of the lists stand for the fields that the metadata lacks.
  void read_listed_caches(int64_t tokens) {
    if (tokens == 0 || tokens > kMaxBatch) reject("q has {} tokens; use 1 to {}", tokens, kMaxBatch);
    mla_geometry& geometry = case_.geometry;
    case_.listed.push_back(read_listed_cache("", tokens));
    geometry.page_size = case_.listed.front().page_size;
    if (geometry.compress > 0 || has_tensor("k2") || has_tensor("indices2")) {
      case_.listed.push_back(read_listed_cache("2", tokens));
      if (geometry.window == 0) geometry.window = std::max(case_.listed.front().width, 1);
    }
    if (geometry.compress > 0) return;
    if (case_.listed.size() == 1) geometry.window = 0;
    if (case_.listed.size() == 2) geometry.compress = 1;
    if (geometry.topk == 0) geometry.topk = std::max(case_.listed.back().width, 1);
  }

  StoredCache read_pages(const std::string& suffix) const {
    const mla_geometry& geometry = case_.geometry;
    const Format format = format_of(geometry.kv_format);
    const std::string name = "k" + suffix;
    const bool packed = format.scaling == Scaling::kPacked;
    const StoredTensor& pages =
        packed ? tensor(name, {format.file_type}, {kAnySize, kAnySize})
               : codes(name, geometry.kv_format, geometry.qk_dim, {kAnySize, kAnySize, 1});
    const Field& page_size = field_named("page_size");
    StoredCache cache{
        pages.values<uint8_t>(),
        static_cast<int32_t>(packed ? page_size.parse(text("page_size" + suffix)) : pages.shape[1])};
    if (pages.bytes.empty() || pages.shape[0] * cache.page_size > INT32_MAX)
      reject("tensor '{}' must have from 1 to {} slots", name, INT32_MAX);
    cache.page_bytes = std::ssize(cache.pages) / pages.shape[0];
    if (const int64_t least = cache.page_size * token_bytes(geometry);
        packed && (cache.page_bytes < least || cache.page_bytes % 16 != 0)) {
      reject("tensor '{}' has pages of {} bytes; {} tokens of {} need a multiple of 16 from {} up", name,
             cache.page_bytes, cache.page_size, format.name, least);
    }
    if (format.scaling == Scaling::kPerTensor)
      cache.scale = tensor(name + "_scale", {"F32"}, {1}).values<float>().front();
    return cache;
  }

  StoredCache read_listed_cache(const std::string& suffix, int64_t tokens) const {
    StoredCache cache = read_pages(suffix);
    const std::string indices = "indices" + suffix;
    const std::string lens = "index_lens" + suffix;
    const StoredTensor& lists = tensor(indices, {"I32"}, {tokens, 1, kAnySize});
    cache.width = static_cast<int32_t>(lists.shape[2]);
    cache.indices = lists.values<int32_t>();
    if (has_tensor(lens)) cache.lens = tensor(lens, {"I32"}, {tokens}).values<int32_t>();
    check_list_bounds(
        {cache.indices.data(), cache.lens.empty() ? nullptr : cache.lens.data(), int64_t{4} * cache.width,
         cache.width, static_cast<int32_t>(std::ssize(cache.pages) / cache.page_bytes * cache.page_size)},
        tokens, indices.c_str(), lens.c_str());
    return cache;
  }

  void count_listed_entries() {
    case_.qo_indptr = {0};
    for (int token = 0; token < queries().shape[0]; ++token) {
      int64_t entries = 0;
      for (const StoredCache& cache : case_.listed) entries += cache.length(token);
      if (entries > MLA_MAX_KV_LEN) reject("token {} lists more than {} entries", token, MLA_MAX_KV_LEN);
      case_.kv_lens.push_back(static_cast<int32_t>(entries));
      case_.qo_indptr.push_back(token + 1);
    }
  }

  void read_sequences() {
    case_.kv_lens = tensor("kv_lens", {"I32"}, {kAnySize}).values<int32_t>();
    const int64_t batch = std::ssize(case_.kv_lens);
    if (batch == 0 || batch > kMaxBatch) reject("kv_lens has {} entries; use 1 to {}", batch, kMaxBatch);
    case_.qo_indptr = tensor("qo_indptr", {"I32"}, {batch + 1}).values<int32_t>();
    case_.block_table = tensor("block_table", {"I32"}, {batch, kAnySize}).values<int32_t>();
    if (case_.geometry.cp_size > 1)
      case_.global_lens = tensor("global_lens", {"I32"}, {batch}).values<int32_t>();
    if (case_.qo_indptr[0] != 0) reject("qo_indptr starts at {}; start it at 0", case_.qo_indptr[0]);
    for (int index = 0; index < batch; ++index) check_sequence(index);
  }

  void check_sequence(int index) const {
    const int64_t q_len = int64_t{case_.qo_indptr[index + 1]} - case_.qo_indptr[index];
    if (q_len < 0 || q_len > MLA_MAX_Q_LEN) {
      reject("qo_indptr gives sequence {} {} new tokens; use 0 to {}", index, q_len, MLA_MAX_Q_LEN);
    }
    const int32_t length = case_.kv_lens[index];
    const int32_t rows = stored_rows(case_.geometry, length);
    const int64_t page_size = case_.geometry.page_size;
    const int64_t capacity = std::min<int64_t>(case_.table_width() * page_size, MLA_MAX_KV_LEN);
    if (length < 0 || length > MLA_MAX_KV_LEN || rows > capacity) {
      reject("kv_lens[{}] is {}; its row of block_table holds 0 to {} tokens", index, length, capacity);
    }
    const int32_t global_len = case_.global_lens.empty() ? rows : case_.global_lens[index];
    if (global_len < 0 || RankShare::of(case_.geometry).held(global_len) != rows)
      reject("global_lens[{}] is {}, of which this rank does not hold its {} tokens", index, global_len,
             length);
    const int first =
        Mask::of(case_.geometry, rows, global_len, std::max<int>(static_cast<int>(q_len), 1)).of_any().begin;
    for (int64_t entry = first / page_size; entry < ceil_div<int64_t>(rows, page_size); ++entry) {
      const int32_t page = case_.block_table[index * case_.table_width() + entry];
      if (page < 0 || page >= pages_) {
        reject("block_table[{}][{}] is {}; that entry is in use, and k has {} pages", index, entry, page,
               pages_);
      }
    }
  }

  StoredRows read_rows(const std::string& name, const RowFormat& format) const {
    std::vector<int64_t> shape{pages_, case_.geometry.page_size, case_.geometry.kv_heads};
    StoredRows rows{codes(name, format.codec, format.dim, shape).values<uint8_t>(), {}, format.scale_bytes()};
    const std::string scales = name + "_scale";
    if (format.scaling == Scaling::kPerTensor)
      rows.scales =
          tensor(scales, {"F32"}, {case_.geometry.head_scales != 0 ? shape[2] : 1}).values<uint8_t>();
    if (format.scaling == Scaling::kPerToken) rows.scales = tensor(scales, {"F32"}, shape).values<uint8_t>();
    if (format.scaling != Scaling::kPerBlock) return rows;
    shape.push_back(kAnySize);
    const StoredTensor& blocks = tensor(scales, {"U8", "F8_E8M0"}, shape);
    rows.scales = blocks.values<uint8_t>();
    rows.scale_row_bytes = blocks.shape[3];
    if (rows.scale_row_bytes < format.scale_bytes()) {
      reject("{} has {} bytes a row; it needs one for every {} columns", scales, rows.scale_row_bytes,
             kBlock);
    }
    return rows;
  }

  Case case_;
  int64_t pages_ = 0;
};

template <typename Result>
Result read_case_file(const std::filesystem::path& path, Result (CaseReader::*read)()) {
  const std::string content = read_file(path, kLimitBytes);
  try {
    return (CaseReader(content).*read)();
  } catch (const Error& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

}  // namespace

CacheSide side_of_pages(const mla_geometry& geometry, const void* pages, int32_t page_size,
                        int64_t page_bytes) {
  const RowFormat format = row_format(geometry, Side::kKey);
  return listed_side(format, {pages, page_bytes, format.bytes(), format.bytes()}, nullptr, page_size);
}

std::vector<uint8_t> stored_queries(const mla_geometry& geometry, const std::vector<uint16_t>& codes) {
  if (geometry.q_dtype == MLA_DTYPE_FP8) return {codes.begin(), codes.end()};
  const auto* bytes = reinterpret_cast<const uint8_t*>(codes.data());
  return {bytes, bytes + 2 * codes.size()};
}

mla_step Case::step() const {
  int32_t q_len = 1;
  for (size_t index = 0; index < kv_lens.size(); ++index)
    q_len = std::max(q_len, qo_indptr[index + 1] - qo_indptr[index]);
  const int32_t longest = std::max(std::ranges::max(kv_lens), 1);
  return {.batch = static_cast<int32_t>(kv_lens.size()),
          .q_len = q_len,
          .kv_capacity = longest,
          .max_kv_len = longest,
          .total_kv_len = std::accumulate(kv_lens.begin(), kv_lens.end(), int64_t{0})};
}

Case read_case(const std::filesystem::path& path) { return read_case_file(path, &CaseReader::read); }

AnyCase read_any_case(const std::filesystem::path& path) {
  return read_case_file(path, &CaseReader::read_any);
}

}  // namespace mla
