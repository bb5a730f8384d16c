#include "base/json_bounds.hpp"

#include "base/error.hpp"

namespace mla {
namespace {

class Surveyor final : public nlohmann::json_sax<Json> {
 public:
  explicit Surveyor(size_t most_values) : most_values_(most_values) {}

  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& /*name*/) override {
    if (++keys_.back() > kMostKeys) reject("an object of its JSON has more than {} keys", kMostKeys);
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

 private:
  bool count() {
    if (++values_ > most_values_) reject("its JSON has more than {} values", most_values_);
    return true;
  }

  bool open() {
    if (keys_.size() == kMostNesting) reject("its JSON is nested more than {} deep", kMostNesting);
    keys_.push_back(0);
    return count();
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  size_t most_values_;
  size_t values_ = 0;
  std::vector<size_t> keys_;  // of each open object or array
};

}  // namespace

void check_bounds(std::string_view text, size_t most_values) {
  Surveyor surveyor(most_values);
  Json::sax_parse(text, &surveyor);
}

}  // namespace mla
