// A safetensors file. Each tensor's bytes are checked against its type and shape.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace mla {

inline constexpr int64_t kAnySize = -1;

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

// It points into `content`.
class TensorFile {
 public:
  explicit TensorFile(std::string_view content);

  std::string_view data() const { return data_; }
  bool has_text(const std::string& key) const { return metadata_.contains(key); }
  bool has_tensor(const std::string& name) const { return tensors_.contains(name); }

  // Both reject what is missing, or of another type or shape.
  const std::string& text(const std::string& key) const;
  const StoredTensor& tensor(const std::string& name, const std::vector<std::string>& dtypes,
                             const std::vector<int64_t>& shape) const;

 private:
  std::string_view data_;
  std::map<std::string, std::string> metadata_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace mla
