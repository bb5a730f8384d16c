// The rules that the table of families refers to. `Family` says when each kind is called.
#pragma once

#include "workloads/models/family.hpp"

namespace mla::family_rules {

// Which layers have a window. A period is `sliding_window_pattern`, and has one full layer: by default its
// last.
bool by_period(const Settings& settings, LayerPlace place);
bool by_period_but_not_last(const Settings& settings, LayerPlace place);
bool by_period_from_first(const Settings& settings, LayerPlace place);
bool by_period_from_last(const Settings& settings, LayerPlace place);
bool by_period_after_dense_layers(const Settings& settings, LayerPlace place);
bool from_some_layer_on(const Settings& settings, LayerPlace place);
bool alternating_up_to_some_layer(const Settings& settings, LayerPlace place);
bool where_rope_is_off(const Settings& settings, LayerPlace place);
bool where_local(const Settings& settings, LayerPlace place);
bool only_if_listed(const Settings& settings, LayerPlace place);

void chatglm(Settings& settings);
void dbrx(Settings& settings);
void deepseek_ocr2(Settings& settings);
void diffllama(Settings& settings);
void gemma3(Settings& settings);
void gemma4(Settings& settings);
void gpt_neo(Settings& settings);
void hrm(Settings& settings);
void jetmoe(Settings& settings);
void longcat(Settings& settings);
void mimo(Settings& settings);
void mistral4(Settings& settings);
void modernbert(Settings& settings);
void step3p5(Settings& settings);

void gemma4_layer(Settings& settings, LayerPlace place);
void gpt2_layer(Settings& settings, LayerPlace place);
void laguna_layer(Settings& settings, LayerPlace place);
void mimo_layer(Settings& settings, LayerPlace place);
void step3p5_layer(Settings& settings, LayerPlace place);

}  // namespace mla::family_rules
