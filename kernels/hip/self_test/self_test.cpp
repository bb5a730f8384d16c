#include "kernels/hip/self_test/self_test.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/formats/format.hpp"

namespace mla::hip {

const void* forms_image(int arch);

namespace {

constexpr int kFloat = -1;  // beside the mla_kv_formats

float read_value(int format, const void* codes, int index) {
  const auto* bytes = static_cast<const uint8_t*>(codes);
  if (format == kFloat) return float_of(static_cast<const uint32_t*>(codes)[index]);
  if (format_of(format).key_bits != 16) return decode_value(format, bytes, nullptr, index);
  uint16_t code = 0;
  std::memcpy(&code, bytes + sizeof code * index, sizeof code);
  return decode_half(format == MLA_KV_BF16 ? MLA_DTYPE_BF16 : MLA_DTYPE_FP16, code);
}

// Up to a block of values.
void write_values(int format, std::vector<float> values, void* codes) {
  const int64_t bytes = format_of(format).row_bytes(std::ssize(values));
  std::array<uint16_t, kBlock> block{};
  values.resize(kBlock);
  encode_block(format, values.data(), 1, 0, reinterpret_cast<uint8_t*>(block.data()), nullptr);
  std::memcpy(codes, block.data(), bytes);
}

// Operands for every thread, and the values that each must return.
struct Exercise {
  std::vector<FormOperands> operands{kGroupThreads};
  int result_format = kFloat;
  std::vector<std::vector<float>> expected{kGroupThreads};
};

// Small whole numbers, so that the sums are exact in any order.
template <int Depth = 32>
Exercise product(int format, std::minstd_rand& random) {
  constexpr int kEach = Depth / 4;
  const auto number = [&] { return static_cast<float>(random() % 15) - 7; };
  Exercise exercise;
  for (int first = 0; first < kGroupThreads; first += 64) {
    std::array<std::array<float, Depth>, 16> a{};  // [m][k]
    std::array<std::array<float, Depth>, 16> b{};  // [n][k]
    for (int i = 0; i < 16 * Depth; ++i) {
      a[i / Depth][i % Depth] = number();
      b[i / Depth][i % Depth] = number();
    }
    for (int lane = 0; lane < 64; ++lane) {
      const int n = lane % 16;
      const ptrdiff_t g = lane / 16;
      FormOperands& operands = exercise.operands[first + lane];
      write_values(format, {a[n].begin() + kEach * g, a[n].begin() + kEach * (g + 1)}, operands.a);
      write_values(format, {b[n].begin() + kEach * g, b[n].begin() + kEach * (g + 1)}, operands.b);
      for (int r = 0; r < 4; ++r) {
        operands.c[r] = number();
        exercise.expected[first + lane].push_back(
            std::inner_product(b[n].begin(), b[n].end(), a[4 * g + r].begin(), operands.c[r]));
      }
    }
  }
  return exercise;
}

// Every byte passes through every position of the word. The conversions to bf16 take a scale.
Exercise widening(int from, int to) {
  Exercise exercise{.result_format = to};
  const int count = from == MLA_KV_FP16 ? 1 : 32 / format_of(from).key_bits;
  for (int thread = 0; thread < kGroupThreads; ++thread) {
    FormOperands& operands = exercise.operands[thread];
    for (int byte = 0; byte < 4; ++byte) operands.a[0] |= (thread + 37U * byte) % 256 << 8 * byte;
    operands.c[0] = to == MLA_KV_BF16 ? power_of_two(thread % 201 - 100) : 1;
    for (int i = 0; i < count; ++i) {
      const float value = from == MLA_KV_MXFP4 ? Mxfp4::decode_nibble(operands.a[0] >> 4 * i)
                                               : read_value(from, operands.a, i);
      exercise.expected[thread].push_back(value * operands.c[0]);
    }
  }
  return exercise;
}

// From below the subnormals to 128, with few enough bits that some are ties.
Exercise narrowing(int to, std::minstd_rand& random) {
  Exercise exercise{.result_format = to};
  for (int thread = 0; thread < kGroupThreads; ++thread) {
    FormOperands& operands = exercise.operands[thread];
    for (float& value : operands.c) {
      const int bits = 4 + thread % 12;
      const auto mantissa = static_cast<float>(random() % (2U << bits)) - static_cast<float>(1U << bits);
      value = std::ldexp(mantissa, 7 - bits - static_cast<int>(random() % 24));
    }
    std::array<uint32_t, 2> codes{};
    write_values(to, {std::begin(operands.c), std::end(operands.c)}, codes.data());
    for (int i = 0; i < 4; ++i) exercise.expected[thread].push_back(read_value(to, codes.data(), i));
  }
  return exercise;
}

Exercise lane_exchange() {
  Exercise exercise;
  for (int thread = 0; thread < kGroupThreads; ++thread) {
    exercise.operands[thread] = {
        .c = {static_cast<float>(thread), float_of(0x33445566), float_of(0x41227788)}};
    for (const int mask : {1, 16, 32}) exercise.expected[thread].push_back(static_cast<float>(thread ^ mask));
    exercise.expected[thread].push_back(float_of(0x41223344));
  }
  return exercise;
}

// Operands that are finite in any format.
Exercise with_random_codes(int result_format, std::minstd_rand& random) {
  Exercise exercise{.result_format = result_format};
  const auto word = [&] { return static_cast<uint32_t>(random() ^ random() << 16) & 0xBFBFBFBF; };
  for (FormOperands& operands : exercise.operands) {
    std::ranges::generate(operands.a, word);
    std::ranges::generate(operands.b, word);
  }
  return exercise;
}

// Each 16 threads hold a matrix row by row, and return its columns.
Exercise transposition(int format, std::minstd_rand& random) {
  Exercise exercise = with_random_codes(format, random);
  const int rows = 64 / format_of(format).key_bits;
  for (int first = 0; first < kGroupThreads; first += 16) {
    for (int i = 0; i < 16 * rows; ++i) {
      exercise.expected[first + i % 16].push_back(
          read_value(format, exercise.operands[first + i / rows].a, i % rows));
    }
  }
  return exercise;
}

// Of four words, or of one word and one byte.
Exercise direct_load(int words, std::minstd_rand& random) {
  Exercise exercise = with_random_codes(kFloat, random);
  for (int thread = 0; thread < kGroupThreads; ++thread) {
    const FormOperands& source = exercise.operands[thread ^ kLoadedPartner];
    std::vector<float>& expected = exercise.expected[thread ^ kReadingPartner];
    for (int i = 0; i < words; ++i) expected.push_back(float_of(source.a[i]));
    if (words == 1) expected.push_back(static_cast<float>(source.b[0] >> 8 & 0xFF));
  }
  return exercise;
}

// In the order of Form.
std::array<Exercise, kForms> exercises_for(const Target& target) {
  std::minstd_rand random(target.arch);
  return {product(MLA_KV_BF16, random),
          product(MLA_KV_FP16, random),
          product(target.fp8, random),
          widening(target.fp8, MLA_KV_BF16),
          widening(target.fp8, MLA_KV_FP16),
          widening(MLA_KV_MXFP4, MLA_KV_BF16),
          widening(MLA_KV_FP16, kFloat),
          narrowing(MLA_KV_BF16, random),
          narrowing(MLA_KV_FP16, random),
          narrowing(target.fp8, random),
          lane_exchange(),
          product<128>(target.fp8, random),
          transposition(MLA_KV_BF16, random),
          transposition(MLA_KV_FP8, random),
          direct_load(4, random),
          direct_load(1, random)};
}

std::string first_fault(const Exercise& exercise) {
  for (int thread = 0; thread < kGroupThreads; ++thread) {
    for (int i = 0; i < std::ssize(exercise.expected[thread]); ++i) {
      const float wanted = exercise.expected[thread][i];
      const float found = read_value(exercise.result_format, exercise.operands[thread].result, i);
      // Cutting a NaN down to 16 bits may leave an infinity, which spoils a result just as well.
      if (std::isnan(wanted) ? std::isfinite(found) : found != wanted)
        return fmt::format("value {} of thread {} is {}, not {}", i, thread, found, wanted);
    }
  }
  return {};
}

bool is_here(int index, const Target& target) {
  try {
    return describe_card(index).info.arch == (index == kEmulatorIndex ? 0 : target.arch);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Faults run_self_test(int index, const Target& target) {
  static Module module(forms_image);
  const CurrentCard current(index);
  const OutsideCapture outside(index);
  const std::unique_ptr<Device> device = attach_to_card(index);
  auto exercises = exercises_for(target);
  Faults faults;
  for (int form = 0; form < form_count(target.arch); ++form) {
    Exercise& exercise = exercises.at(form);
    const Buffer operands(*device, exercise.operands);
    module.launch({index, target.arch}, "apply_form", 1,
                  FormArguments{static_cast<Form>(form), operands.data<FormOperands>()}, device->stream());
    device->copy(exercise.operands.data(), operands.data(), operands.bytes());
    faults.at(form) = first_fault(exercise);
  }
  return faults;
}

const Faults& self_test_faults(int index, const Target& target) {
  static std::mutex mutex;
  static std::map<Card, Faults> tested;
  const std::scoped_lock lock(mutex);
  const Card card{index, target.arch};
  if (const auto found = tested.find(card); found != tested.end()) return found->second;
  return tested.emplace(card, is_here(index, target) ? run_self_test(index, target) : Faults{}).first->second;
}

void require_forms(const Faults& faults, std::initializer_list<Form> forms) {
  for (const Form form : forms) {
    const std::string& fault = faults.at(static_cast<size_t>(form));
    if (!fault.empty())
      fail(MLA_ERROR_UNSUPPORTED, "needs {}, which failed this card's self-test: {}", kFormNames.of(form),
           fault);
  }
}

}  // namespace mla::hip
