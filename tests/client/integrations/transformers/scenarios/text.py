import logging.handlers
import random

import numpy
import torch
from toys import (
    PAIRS,
    Stream,
    arguments,
    completions,
    fingerprint,
    gpt2,
    scenario,
    sequences,
    t5,
    tokenizer,
    trainer,
    translations,
)
from transformers import (
    DataCollatorForSeq2Seq,
    GPT2ForTokenClassification,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

from caboose.integrations.transformers import CabooseCallback

UNTIL_LEARNT = {
    "max_steps": 60,
    "logging_steps": 30,
    "eval_steps": 60,
    "gradient_accumulation_steps": 1,
    "per_device_train_batch_size": len(PAIRS),
}


def on(rows, model, padding_side="right"):
    words = tokenizer()
    words.padding_side = padding_side
    collator = DataCollatorForSeq2Seq(words, model)
    data = {"train_dataset": rows, "eval_dataset": rows, "data_collator": collator}
    return {"model": model, "processing_class": words, **data}


@scenario
def seq2seq(name):
    trainer(arguments(name, **UNTIL_LEARNT), **on(translations(), t5())).train()


@scenario
def seq2seq_smoothed(name):
    trainer(arguments(name, **UNTIL_LEARNT, label_smoothing_factor=0.1), **on(translations(), t5())).train()


@scenario
def seq2seq_generating(name):
    args = arguments(name, Seq2SeqTrainingArguments, **UNTIL_LEARNT, predict_with_generate=True)
    callback = CabooseCallback(losses=["loss"])
    made = trainer(args, callback=callback, kind=Seq2SeqTrainer, **on(translations(), t5()))
    made.compute_metrics = lambda predictions: {"rows": len(predictions.predictions)}
    made.train()


@scenario
def causal(name):
    trainer(arguments(name, **UNTIL_LEARNT), **on(completions(), gpt2())).train()


@scenario
def causal_streamed(name):
    parts = on(completions(), gpt2()) | {"eval_dataset": Stream(completions())}
    trainer(arguments(name, **UNTIL_LEARNT), **parts).train()


@scenario
def left_padded(name):
    parts = on(completions(), gpt2(), padding_side="left")
    parts["data_collator"] = DataCollatorForSeq2Seq(
        parts["processing_class"], padding="max_length", max_length=9
    )
    trainer(arguments(name), **parts).evaluate()


@scenario
def unprompted(name):
    rows = [{"input_ids": [3, 4, 5, 6, 7, 8], "labels": [3, 4, 5, 6, 7, 8]}]
    model = gpt2(positions=7)
    model.generation_config.suppress_tokens = [0, 1, 2]
    trainer(arguments(name), **on(rows, model)).evaluate()


@scenario
def few_and_seldom(name):
    model = gpt2()
    model.generation_config.suppress_tokens = [0, 1, 2]
    callback = CabooseCallback(samples=1, samples_every=2, max_new_tokens=3)
    trainer(arguments(name), callback=callback, **on(sequences(22), model)).train()


@scenario
def by_epoch(name):
    args = arguments(name, logging_strategy="epoch", logging_first_step=True, eval_strategy="no")
    trainer(args, **on(sequences(22), gpt2())).train()


@scenario
def by_epoch_streamed(name):
    args = arguments(name, logging_strategy="epoch", max_steps=14, eval_strategy="no")
    trainer(args, callback=CabooseCallback(samples_every=2), **on(Stream(sequences(22)), gpt2())).train()


@scenario
def own_max_length(name):
    model, heard = t5(), logging.handlers.BufferingHandler(100)
    model.generation_config.max_length = 2
    model.generation_config.suppress_tokens = [0, 1, 2]
    logging.getLogger("transformers.generation").addHandler(heard)
    callback = CabooseCallback(max_new_tokens=5)
    trainer(arguments(name), callback=callback, **on(translations(), model)).evaluate()
    return [record.getMessage() for record in heard.buffer]


@scenario
def turned_off(name):
    trainer(arguments(name), callback=CabooseCallback(samples=0), **on(sequences(6), gpt2())).train()


@scenario
def no_tokenizer(name):
    trainer(arguments(name), **on(sequences(6), gpt2()) | {"processing_class": None}).train()


@scenario
def classifier(name):
    config = gpt2().config
    config.num_labels = 16
    trainer(arguments(name), **on(sequences(6), GPT2ForTokenClassification(config))).train()


def broken(*arguments, **options):
    raise RuntimeError("out of order")


@scenario
def generate_raises(name):
    parts = on(sequences(22), gpt2())
    parts["model"].generate = broken
    return trainer(arguments(name), **parts).train().global_step


@scenario
def tokenizer_raises(name):
    parts = on(sequences(22), gpt2())
    parts["processing_class"].decode = broken
    return trainer(arguments(name), **parts).train().global_step


class NoisyCollator:
    """Draws from every shared generator, and from its own and a closure's."""

    def __init__(self):
        self.pad, self.generator = DataCollatorForSeq2Seq(tokenizer()), torch.Generator().manual_seed(0)
        hidden = numpy.random.default_rng(0)
        self.draw = lambda: int(hidden.integers(13))

    def __call__(self, rows):
        batch = self.pad(rows)
        own = torch.randint(13, (), generator=self.generator) + self.draw()
        draws = own + torch.randint(13, ()) + random.randrange(13) + numpy.random.randint(13)
        batch["input_ids"][:, 0] = 3 + draws % 13
        return batch


@scenario
def weights(name):
    def trained(make, callback):
        parts = on(sequences(22), make(dropout=0.1)) | {"data_collator": NoisyCollator()}
        trainer(arguments(name), callback=callback, **parts).train()
        return fingerprint(parts["model"])

    return {make.__name__: [trained(make, None), trained(make, CabooseCallback())] for make in (t5, gpt2)}
