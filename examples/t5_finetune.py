"""Teach t5-small to rewrite dates, with metrics, loss components, text and hardware from one callback.

python examples/t5_finetune.py
tensorboard --logdir t5-dates/runs
"""

import random
from calendar import month_name
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import torch
from transformers import (
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    T5ForConditionalGeneration,
    Trainer,
    TrainingArguments,
)
from transformers.modeling_outputs import Seq2SeqLMOutput

from caboose.integrations.transformers import CabooseCallback

MODEL = "google-t5/t5-small"


@dataclass
class OutputWithComponents(Seq2SeqLMOutput):
    ce_loss: torch.Tensor | None = None
    z_loss: torch.Tensor | None = None


class T5WithZLoss(T5ForConditionalGeneration):
    """Adds a penalty on the softmax's normaliser. The callback finds both terms in the output."""

    accepts_loss_kwargs = False  # the loss is a micro-batch's mean, so Trainer must average those

    def forward(
        self, input_ids: Any = None, attention_mask: Any = None, labels: Any = None, **more: Any
    ) -> Any:
        output = super().forward(input_ids, attention_mask, labels=labels, **more)
        if labels is None:
            return output
        z_loss = 1e-3 * output.logits.logsumexp(-1)[labels != -100].square().mean()
        terms = {"loss": output.loss + z_loss, "ce_loss": output.loss, "z_loss": z_loss}
        return OutputWithComponents(**{**output, **terms})


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    days = [date(1950, 1, 1) + timedelta(days) for days in random.Random(0).sample(range(30_000), 496)]
    rows = [
        tokenizer(f"rewrite date: {day}", text_target=f"{month_name[day.month]} {day.day}, {day.year}")
        for day in days
    ]
    args = TrainingArguments(
        "t5-dates",
        num_train_epochs=1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=1e-3,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=20,
        eval_on_start=True,
        save_strategy="no",
    )
    Trainer(
        T5WithZLoss.from_pretrained(MODEL),
        args,
        data_collator=DataCollatorForSeq2Seq(tokenizer),
        train_dataset=rows[16:],
        eval_dataset=rows[:16],
        processing_class=tokenizer,
        callbacks=[CabooseCallback()],
    ).train()


if __name__ == "__main__":
    main()
