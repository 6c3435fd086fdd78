#include "probes/core/libraries.h"

#include <algorithm>

namespace culprit::probes {
namespace {

Library transformers() {
  return {
      {"transformers"},
      {{SetUp::Tokens, "transformers.tokenization_utils_base:PreTrainedTokenizerBase.add_tokens"},
       {SetUp::Checkpointing, "transformers.modeling_utils:PreTrainedModel.gradient_checkpointing_enable"},
       {SetUp::Settings, "transformers.training_args:TrainingArguments.__post_init__"},
       {SetUp::Weights, "transformers.modeling_utils:PreTrainedModel.from_pretrained"},
       {SetUp::Data, "transformers.trainer:Trainer.__init__"}},
      {{Topic::Classes, "pass num_labels={needed} to from_pretrained or to the config (it is {size} now)"},
       {Topic::Tokens,
        "call model.resize_token_embeddings(len(tokenizer)) after the last token is added, and check that "
        "the tokenizer is this model's own"},
       {Topic::Positions,
        "tokenize with truncation=True and a max_length that the model has positions for (its config's "
        "max_position_embeddings or n_positions), or split long samples"},
       {Topic::IgnoredLabels,
        "every label of the batch is -100, and so ignored: raise max_length or truncate the prompt, so that "
        "the answer survives, or filter such samples out"},
       {Topic::Float16,
        "load the model with dtype=torch.bfloat16 or torch.float32 and drop .half(); for mixed precision, "
        "pass bf16=True to TrainingArguments"},
       {Topic::Rate, "lower learning_rate in TrainingArguments, and keep max_grad_norm on"},
       {Topic::Checkpointing,
        "pass gradient_checkpointing_kwargs={\"use_reentrant\": False}, or call "
        "model.enable_input_require_grads()"},
       {Topic::EvalMode,
        "from_pretrained returns a model in eval mode: call train() on it before tuning it"}}};
}

Library peft() {
  return {
      {"peft"},
      {{SetUp::Adapters, "peft.tuners.tuners_utils:BaseTuner.__init__"},
       {SetUp::Checkpointing, "peft.utils.other:prepare_model_for_kbit_training"}},
      {{Topic::Checkpointing,
        "pass gradient_checkpointing_kwargs={\"use_reentrant\": False} to prepare_model_for_kbit_training"},
       {Topic::Frozen,
        "load the adapter with is_trainable=True, or set inference_mode=False in its config; "
        "print_trainable_parameters() should count more than 0"},
       {Topic::Float16, "keep the adapters in float32, as autocast_adapter_dtype=True does"}}};
}

Library lightning() {
  return {{"lightning", "pytorch_lightning", "lightning_fabric"},
          {{SetUp::Settings, "lightning.pytorch.trainer.trainer:Trainer.__init__"},
           {SetUp::Settings, "pytorch_lightning.trainer.trainer:Trainer.__init__"}},
          {{Topic::Float16, "pass precision=\"bf16-mixed\" or \"32-true\" to the Trainer"},
           {Topic::Rate, "lower the rate in configure_optimizers, or pass gradient_clip_val to the Trainer"},
           {Topic::EvalMode,
            "Lightning keeps the mode that it finds, and never calls train() for you: call it after your own "
            "eval(), or in on_train_epoch_start"},
           {Topic::InferenceMode,
            "Lightning evaluates under inference_mode: pass inference_mode=False to the Trainer"}}};
}

Library accelerate() {
  return {
      {"accelerate"},
      {},
      {{Topic::Float16, "keep the weights in float32, and pass mixed_precision=\"bf16\" to the Accelerator"},
       {Topic::Rate,
        "lower the learning rate, or call accelerator.clip_grad_norm_() before optimizer.step()"}}};
}

}  // namespace

const std::vector<Library>& libraries() {
  // Never destroyed: a watched program reports while it exits.
  static const auto& all = *new std::vector{transformers(), peft(), lightning(), accelerate()};
  return all;
}

std::string_view advice_of(std::string_view package, Topic topic) {
  for (const Library& library : libraries()) {
    const auto row = std::ranges::find(library.advice, topic, &Library::Advice::topic);
    if (row != library.advice.end() && std::ranges::count(library.packages, package) > 0) return row->text;
  }
  return {};
}

}  // namespace culprit::probes
