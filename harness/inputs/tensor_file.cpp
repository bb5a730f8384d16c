#include "harness/inputs/tensor_file.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/json.hpp"

namespace mla {
namespace {

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kHeaderLimitBytes = 1 << 20;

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

}  // namespace

TensorFile::TensorFile(std::string_view content) {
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

const std::string& TensorFile::text(const std::string& key) const {
  const auto found = metadata_.find(key);
  if (found == metadata_.end()) reject("the metadata lacks '{}'; add it as a string", key);
  return found->second;
}

const StoredTensor& TensorFile::tensor(const std::string& name, const std::vector<std::string>& dtypes,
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

}  // namespace mla
