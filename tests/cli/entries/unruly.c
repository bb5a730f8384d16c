/* A right answer for one new token on a bf16 cache, and the misbehaviour that -DFAULT=... adds to each call.
 */
#include <math.h>
#include <mla/addressing.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef ABI
#define ABI MLA_KERNEL_ABI_VERSION
#endif

#ifndef FEATURES
#define FEATURES NULL
#endif

#ifndef START_UP_S
#define START_UP_S 0
#endif

static void* volatile lost;

static void leak(size_t bytes) { lost = memset(malloc(bytes), 1, bytes); }

typedef union {
  uint32_t bits;
  float value;
} number;

static float widen(uint16_t code) { return (number){.bits = (uint32_t)code << 16}.value; }
static uint16_t narrow(float value) { return ((number){.value = value}.bits + 0x8000) >> 16; }

static mla_status supports(const mla_config* config, mla_reason* reason) {
  return config->step.q_len == 1 ? MLA_OK : MLA_ERROR_UNSUPPORTED;
}

static void attend(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                   int index, int head) {
  const mla_sequence sequence = mla_sequence_at(config, sequences, index);
  float sums[512] = {0};
  float total = 0;
  for (int position = 0; position < sequence.kv_len; ++position) {
    const uint16_t* key = mla_cache_row(config, sequences, &sequence, &tensors->k, position);
    float score = 0;
    for (int i = 0; i < config->geometry.qk_dim; ++i)
      score += widen(key[i]) * widen(mla_query_at(config, tensors, index, head, i));
    const float weight = expf(score * tensors->sm_scale);
    for (int i = 0; i < config->geometry.v_dim; ++i) sums[i] += weight * widen(key[i]);
    total += weight;
  }
  for (int i = 0; i < config->geometry.v_dim; ++i)
    mla_row(&tensors->out, index, head)[i] = narrow(total > 0 ? sums[i] / total : 0);
  tensors->lse[index * config->geometry.heads + head] = logf(total);
}

static mla_status prepare(const mla_device_info* device, mla_reason* reason) {
  static unsigned left_s = START_UP_S;
  left_s = sleep(left_s);
  return MLA_OK;
}

static mla_status run(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                      const mla_workspace* workspace, void* stream, mla_reason* reason) {
  for (int row = 0; row < config->step.batch * config->geometry.heads; ++row)
    attend(config, sequences, tensors, row / config->geometry.heads, row % config->geometry.heads);
  uint16_t* const key = (uint16_t*)((char*)tensors->k.data + tensors->k.page_stride_bytes);
  uint16_t* const out = tensors->out.data;
  FAULT;
  return MLA_OK;
}

const mla_kernel* mla_plugin_kernel(int32_t index) {
  static const mla_kernel kernel = {.abi_version = ABI,
                                    .name = "unruly",
                                    .supports = supports,
                                    .prepare = prepare,
                                    .run = run,
                                    .features = FEATURES};
  return index == 0 ? &kernel : NULL;
}
