#include "harness/inputs/case_file.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/files.hpp"
#include "base/json.hpp"
#include "dispatch/list_bounds.hpp"
#include "harness/inputs/generated_call.hpp"
#include "kernels/common/paging.hpp"
#include "spec/fields.hpp"
#include "spec/geometry.hpp"

namespace mla {
namespace {

constexpr size_t kLimitBytes = size_t{8} << 30;
constexpr int64_t kAnySize = -1;
constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kHeaderLimitBytes = 1 << 20;

struct StoredTensor {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string_view bytes;

  template <typename T>
  std::vector<T> values() const {
    std::vector<T> result(bytes.size() / sizeof(T));
    if (!result.empty()) std::memcpy(result.data(), bytes.data(), bytes.size());
    return result;
  }
};

uint64_t element_bytes(const std::string& dtype) {
  if (dtype.starts_with("F8_") || dtype == "U8" || dtype == "I8" || dtype == "BOOL") return 1;
  if (dtype.ends_with("16")) return 2;
  if (dtype.ends_with("32")) return 4;
  if (dtype.ends_with("64")) return 8;
  reject("the tensor type '{}' is unknown", dtype);
}

StoredTensor parse_tensor(const std::string& name, const Json& entry, std::string_view data) {
  StoredTensor tensor{entry.at("dtype"), {}, {}};
  uint64_t bytes = element_bytes(tensor.dtype);
  for (const Json& extent : entry.at("shape")) {
    const int32_t size = int_from_json(extent);
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      reject("tensor '{}' has an impossible shape", name);
    tensor.shape.push_back(size);
  }
  const Json& offsets = entry.at("data_offsets");
  if (!offsets.at(0).is_number_unsigned() || !offsets.at(1).is_number_unsigned())
    reject("tensor '{}' has data_offsets that are no whole numbers", name);
  const uint64_t begin = offsets.at(0);
  const uint64_t end = offsets.at(1);
  if (begin > end || end > data.size())
    reject("tensor '{}' runs past the end, so the file is cut short", name);
  if (end - begin != bytes)
    reject("tensor '{}' has {} bytes, and its shape needs {}", name, end - begin, bytes);
  tensor.bytes = data.substr(begin, bytes);
  return tensor;
}

class CaseReader {
 public:
  // Of a safetensors file. Each tensor's bytes are checked against its type and shape, and point into
  // `content`.
  explicit CaseReader(std::string_view content) {
    uint64_t header_bytes = UINT64_MAX;
    if (content.size() >= kLengthBytes) std::memcpy(&header_bytes, content.data(), kLengthBytes);
    if (header_bytes > kHeaderLimitBytes || header_bytes > content.size() - kLengthBytes) {
      reject("not a safetensors file, or cut short within its header");
    }
    data_ = content.substr(kLengthBytes + header_bytes);
    try {
      const Json header = parse_json(content.substr(kLengthBytes, header_bytes));
      for (const auto& [name, entry] : header.items()) {
        if (name == "__metadata__") {
          entry.get_to(metadata_);
        } else {
          tensors_[name] = parse_tensor(name, entry, data_);
        }
      }
    } catch (const Json::exception& error) {
      reject("its safetensors header is malformed ({})", error.what());
    }
  }

  AnyCase read_any() {
    if (!metadata_.contains(kGeneratedKey)) return read();
    if (content_hash(data_) != text(kTensorsHashKey))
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
      case_.k = read_rows("k", row_format(geometry, Side::kKey));
      if (geometry.op == MLA_OP_GQA) case_.v = read_rows("v", row_format(geometry, Side::kValue));
    }
    if (geometry.sinks != 0) case_.sinks = tensor("sinks", {"F32"}, {geometry.heads}).values<float>();
    const int64_t tokens = case_.qo_indptr.back();
    case_.q = tensor("q", {"BF16", "F16"}, {tokens, geometry.heads, geometry.qk_dim}).values<uint16_t>();
    const auto widened = [](const std::vector<float>& values) {
      return std::vector<double>(values.begin(), values.end());
    };
    case_.expected = {
        widened(tensor("out", {"F32"}, {tokens, geometry.heads, geometry.v_dim}).values<float>()),
        widened(tensor("lse", {"F32"}, {tokens, geometry.heads}).values<float>())};
    return std::move(case_);
  }

 private:
  const std::string& text(const std::string& key) const {
    const auto found = metadata_.find(key);
    if (found == metadata_.end()) reject("the metadata lacks '{}'; add it as a string", key);
    return found->second;
  }

  double number(const Field& field) const { return field.parse(text(field.name)); }

  const StoredTensor& tensor(const std::string& name, const std::vector<std::string>& dtypes,
                             const std::vector<int64_t>& shape) const {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) reject("the tensor '{}' is missing; add it", name);
    const StoredTensor& stored = found->second;
    if (std::ranges::find(dtypes, stored.dtype) == dtypes.end()) {
      reject("tensor '{}' is {}; save it as {}", name, stored.dtype, fmt::join(dtypes, " or "));
    }
    if (!std::ranges::equal(shape, stored.shape,
                            [](int64_t want, int64_t have) { return want == kAnySize || want == have; })) {
      reject("tensor '{}' has the shape [{}]; it needs [{}], where -1 is any size", name,
             fmt::join(stored.shape, ", "), fmt::join(shape, ", "));
    }
    return stored;
  }

  const StoredTensor& codes(const std::string& name, int codec, int64_t dim,
                            std::vector<int64_t> shape) const {
    shape.push_back(format_of(codec).key_bits == 4 ? dim / 2 : dim);
    return tensor(name, {format_of(codec).file_type}, shape);
  }

  void read_geometry() {
    const mla_kv_format format = kKvFormats.parse(text("kv_format"));
    const StoredTensor& q = tensor("q", {"BF16", "F16"}, {kAnySize, kAnySize, kAnySize});
    case_.geometry = {.op = kOps.parse(text("op")),
                      .heads = static_cast<int32_t>(q.shape[1]),
                      .kv_heads = 1,
                      .qk_dim = static_cast<int32_t>(q.shape[2]),
                      .v_dim = static_cast<int32_t>(number(field_named("v_dim"))),
                      .q_dtype = q.dtype == "BF16" ? MLA_DTYPE_BF16 : MLA_DTYPE_FP16,
                      .kv_format = format};
    const bool has_lists = tensors_.contains("indices");
    for (const Field& field : geometry_fields()) {
      if (field.role == Field::Role::kOption &&
          ((field.always_stored && !has_lists) || metadata_.contains(field.name)))
        field.set(case_.geometry, number(field));
    }
    if (metadata_.contains("precision")) case_.geometry.precision = kPrecisions.parse(text("precision"));
    if (tensors_.contains("sinks")) case_.geometry.sinks = 1;
    if (has_lists || is_sparse(case_.geometry)) {
      read_listed_caches(q.shape[0]);
    } else {
      const StoredTensor& k = codes("k", format, q.shape[2], {kAnySize, kAnySize, kAnySize});
      pages_ = k.shape[0];
      case_.geometry.page_size = static_cast<int32_t>(k.shape[1]);
      case_.geometry.kv_heads = static_cast<int32_t>(k.shape[2]);
    }
    check_geometry_is_valid(case_.geometry);
    case_.sm_scale = static_cast<float>(number(field_named("sm_scale")));
  }

  // The widths of the lists stand for the fields that the metadata lacks.
  void read_listed_caches(int64_t tokens) {
    if (tokens == 0 || tokens > kMaxBatch) reject("q has {} tokens; use 1 to {}", tokens, kMaxBatch);
    mla_geometry& geometry = case_.geometry;
    case_.listed.push_back(read_listed_cache("", tokens));
    geometry.page_size = case_.listed.front().page_size;
    if (geometry.compress > 0 || tensors_.contains("k2") || tensors_.contains("indices2")) {
      case_.listed.push_back(read_listed_cache("2", tokens));
      if (geometry.window == 0) geometry.window = std::max(case_.listed.front().width, 1);
    }
    if (geometry.compress > 0) return;
    if (case_.listed.size() == 1) geometry.window = 0;
    if (case_.listed.size() == 2) geometry.compress = 1;
    if (geometry.topk == 0) geometry.topk = std::max(case_.listed.back().width, 1);
  }

  StoredCache read_listed_cache(const std::string& suffix, int64_t tokens) const {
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

    const std::string indices = "indices" + suffix;
    const std::string lens = "index_lens" + suffix;
    const StoredTensor& lists = tensor(indices, {"I32"}, {tokens, 1, kAnySize});
    cache.width = static_cast<int32_t>(lists.shape[2]);
    cache.indices = lists.values<int32_t>();
    if (tensors_.contains(lens)) cache.lens = tensor(lens, {"I32"}, {tokens}).values<int32_t>();
    check_list_bounds(
        {cache.indices.data(), cache.lens.empty() ? nullptr : cache.lens.data(), int64_t{4} * cache.width,
         cache.width, static_cast<int32_t>(pages.shape[0] * cache.page_size)},
        tokens, indices.c_str(), lens.c_str());
    return cache;
  }

  void count_listed_entries() {
    case_.qo_indptr = {0};
    for (int token = 0; token < tensors_.at("q").shape[0]; ++token) {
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
    if (case_.qo_indptr[0] != 0) reject("qo_indptr starts at {}; start it at 0", case_.qo_indptr[0]);
    for (int index = 0; index < batch; ++index) check_sequence(index);
  }

  void check_sequence(int index) const {
    const int64_t q_len = int64_t{case_.qo_indptr[index + 1]} - case_.qo_indptr[index];
    if (q_len < 0 || q_len > MLA_MAX_Q_LEN) {
      reject("qo_indptr gives sequence {} {} new tokens; use 0 to {}", index, q_len, MLA_MAX_Q_LEN);
    }
    const int32_t length = case_.kv_lens[index];
    const int64_t page_size = case_.geometry.page_size;
    const int64_t capacity = std::min<int64_t>(case_.table_width() * page_size, MLA_MAX_KV_LEN);
    if (length < 0 || length > capacity) {
      reject("kv_lens[{}] is {}; its row of block_table holds 0 to {} tokens", index, length, capacity);
    }
    const int first = first_visible(length - static_cast<int>(q_len), case_.geometry.window);
    for (int64_t entry = first / page_size; entry < ceil_div<int64_t>(length, page_size); ++entry) {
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
    if (format.scaling == Scaling::kPerTensor) rows.scales = tensor(scales, {"F32"}, {1}).values<uint8_t>();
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

  std::string_view data_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, StoredTensor> tensors_;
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
