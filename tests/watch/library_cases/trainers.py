import contextlib
import sys
import tempfile

import torch
from cases import expects, healthy, warns
from peft import LoraConfig, PeftModel, get_peft_model
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    DataCollatorForLanguageModeling,
    DataCollatorWithPadding,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    RobertaConfig,
    RobertaForSequenceClassification,
    Trainer,
    TrainingArguments,
)

QUIET = {"use_cpu": True, "save_strategy": "no", "report_to": [], "disable_tqdm": True, "num_train_epochs": 1}
BERT = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
GPT = {"vocab_size": 40, "n_layer": 1, "n_embd": 16, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
LORA = {"task_type": "CAUSAL_LM", "target_modules": ["c_attn"], "fan_in_fan_out": True}
FOLDER = tempfile.TemporaryDirectory()


def arguments(batch_size=4, **more):
    return TrainingArguments(FOLDER.name, per_device_train_batch_size=batch_size, **QUIET, **more)


def train(trainer):
    with contextlib.redirect_stdout(sys.stderr):  # It prints its metrics.
        trainer.train()


def texts(*lengths):
    rows = [torch.randint(40, (length,)).tolist() for length in lengths]
    return [{"input_ids": row, "labels": row} for row in rows]


def reviews(labels):
    return [{"input_ids": torch.randint(40, (6,)).tolist(), "label": label} for label in labels]


def word_tokenizer():
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(40)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words)


@expects("device-assert", library="transformers", topic="classes", value=2, size=2)
def head_with_too_few_labels():
    model = BertForSequenceClassification(BertConfig(**BERT))  # cause
    train(Trainer(model, arguments(), train_dataset=reviews([0, 1, 2] * 8)))


@expects("device-assert", library=None, origin="data", sample=19, offenders=1)
def one_stray_label_among_accumulated_batches():
    model = BertForSequenceClassification(BertConfig(**BERT))
    data = reviews([0, 1] * 16)  # cause
    data[19]["label"] = 2
    train(Trainer(model, arguments(2, gradient_accumulation_steps=16), train_dataset=data))


@expects("device-assert", library="transformers", topic="classes")
def pretrained_head_in_a_loop_of_our_own():
    BertForSequenceClassification(BertConfig(**BERT)).save_pretrained(FOLDER.name)
    model = BertForSequenceClassification.from_pretrained(FOLDER.name)  # cause
    columns = torch.randint(40, (16, 6)), torch.arange(16) % 4
    for tokens, labels in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*columns), 4):
        model(tokens, labels=labels).loss.backward()


@expects("device-assert", library="transformers", topic="tokens", by_collator=True)
def pad_token_added_without_resizing():
    model, tokenizer = GPT2LMHeadModel(GPT2Config(**GPT)), word_tokenizer()
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})  # cause
    data = [tokenizer("w1 w2 w3" + " w4" * (i % 3)) for i in range(16)]
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    train(Trainer(model, arguments(dataloader_num_workers=1), train_dataset=data, data_collator=collator))


@expects("device-assert", library="transformers", topic="positions", sample=11)
def sample_longer_than_the_positions():
    model = GPT2LMHeadModel(GPT2Config(**GPT, n_positions=32))  # cause
    train(Trainer(model, arguments(1), train_dataset=texts(*[9] * 11, 41, 9, 9)))


@expects("invalid-op", library="transformers", topic="positions", length=41, sample=5)
def sample_longer_than_the_positions_of_an_encoder():
    model = BertForSequenceClassification(BertConfig(**BERT, max_position_embeddings=32))  # cause
    data = reviews([0, 1] * 4)
    data[5]["input_ids"] = [1] * 41
    train(Trainer(model, arguments(1), train_dataset=data))


@expects("device-assert", library="transformers", topic="positions", sample=5)
def long_sample_among_padded_ones():
    model = RobertaForSequenceClassification(RobertaConfig(**BERT, max_position_embeddings=34))  # cause
    tokenizer = word_tokenizer()
    tokenizer.pad_token = "w1"
    data = [{"input_ids": [5] * (40 if i == 5 else 6 + i % 3), "label": i % 2} for i in range(12)]
    train(Trainer(model, arguments(), train_dataset=data, data_collator=DataCollatorWithPadding(tokenizer)))


@expects("no-grad-path", cut="frozen")
def whole_model_frozen():
    model = GPT2LMHeadModel(GPT2Config(**GPT))
    for parameter in model.parameters():
        parameter.requires_grad = False  # cause
    train(Trainer(model, arguments(), train_dataset=texts(*[8] * 8)))


@expects("non-finite", library="transformers", topic="ignored-labels", sample=3)
def every_label_is_ignored():
    model = GPT2LMHeadModel(GPT2Config(**GPT))
    data = texts(*[8] * 6)  # cause
    data[3]["labels"] = [-100] * 8
    train(Trainer(model, arguments(1), train_dataset=data))


@expects("non-finite", library="transformers", topic="float16")
def whole_model_in_float16():
    model = GPT2LMHeadModel(GPT2Config(**GPT))
    model.half()  # cause
    train(Trainer(model, arguments(optim="adamw_torch"), train_dataset=texts(*[8] * 16)))


@expects("no-grad-path", library="transformers", topic="checkpointing", cut="checkpoint")
def adapters_behind_reentrant_checkpoints():
    model = get_peft_model(GPT2LMHeadModel(GPT2Config(**GPT, use_cache=False)), LoraConfig(**LORA))
    model.gradient_checkpointing_enable({"use_reentrant": True})  # cause
    model.disable_input_require_grads()
    train(Trainer(model, arguments(), train_dataset=texts(*[8] * 8)))


@expects("no-grad-path", library="peft", topic="frozen")
def adapters_made_for_inference():
    model = GPT2LMHeadModel(GPT2Config(**GPT))
    model = get_peft_model(model, LoraConfig(**LORA, inference_mode=True))  # cause
    tokens = torch.randint(40, (2, 8))
    model(tokens, labels=tokens).loss.backward()


@warns("untrained-parameter", reason="frozen", library="peft")
def adapters_reloaded_beside_a_head_that_learns():
    get_peft_model(GPT2LMHeadModel(GPT2Config(**GPT)), LoraConfig(**LORA)).save_pretrained(FOLDER.name + "/adapter")
    base, head = GPT2LMHeadModel(GPT2Config(**GPT)), torch.nn.Linear(40, 1)
    encoder = PeftModel.from_pretrained(base, FOLDER.name + "/adapter").train()  # cause
    optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        head(encoder(torch.randint(40, (2, 8))).logits).mean().backward()
        optimizer.step()  # symptom


@healthy
def frozen_adapter_beside_one_that_learns():
    model = get_peft_model(GPT2LMHeadModel(GPT2Config(**GPT)), LoraConfig(**LORA, inference_mode=True), "reference")
    model.add_adapter("policy", LoraConfig(**LORA))
    model.set_adapter("policy")
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randint(40, (2, 8))).logits.mean().backward()
        optimizer.step()


@healthy
def adapters_with_checkpoints_and_accumulation():
    model = get_peft_model(GPT2LMHeadModel(GPT2Config(**GPT, use_cache=False)), LoraConfig(**LORA))
    settings = arguments(gradient_checkpointing=True, gradient_accumulation_steps=2, warmup_steps=2)
    train(Trainer(model, settings, train_dataset=texts(*[8] * 48)))
