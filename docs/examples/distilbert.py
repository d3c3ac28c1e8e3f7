# /// script
# dependencies = ["transformers"]
# ///
"""Fine-tunes the pretrained DistilBERT, which transformers downloads on first use, on generated reviews.

The model computes the loss from `labels`. Each batch is padded dynamically, to 8, 16 or 24 tokens.
DistilBERT is by Victor Sanh, Lysandre Debut, Julien Chaumond and Thomas Wolf.
"""

import random

import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    get_linear_schedule_with_warmup,
)

CHECKPOINT = "distilbert/distilbert-base-uncased"
TRAINED_LAYERS = 1  # of 6; the embeddings and the lower layers are frozen
BATCH_SIZE = 4
MAX_GRAD_NORM = 1.0
LEARNING_RATE = 5e-5
WARMUP_STEPS = 20
TOTAL_STEPS = 500

SUBJECTS = ["plot", "acting", "music", "script", "ending", "cast", "dialogue", "direction"]
ADJECTIVES_BY_LABEL = [
    ["bad", "dull", "awful", "weak", "boring", "terrible"],
    ["good", "great", "superb", "clever", "moving", "wonderful"],
]


def generate_review(generator, label):
    (sentence_count,) = generator.choices([1, 2, 4], weights=[7, 2, 1])
    subjects = generator.sample(SUBJECTS, sentence_count)
    adjectives = generator.sample(ADJECTIVES_BY_LABEL[label], sentence_count)
    return " ".join(f"The {noun} was {word}." for noun, word in zip(subjects, adjectives, strict=True))


def model():
    classifier = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT, num_labels=2)
    classifier.distilbert.embeddings.requires_grad_(False)
    layers = classifier.distilbert.transformer.layer
    for index, layer in enumerate(reversed(layers)):
        layer.requires_grad_(index < TRAINED_LAYERS)
    return classifier.train()  # from_pretrained() returns it in evaluation mode


def data():
    tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
    generator = random.Random(0)
    labels = generator.choices([0, 1], k=2048)
    examples = [{**tokenizer(generate_review(generator, label)), "labels": label} for label in labels]
    collator = DataCollatorWithPadding(tokenizer, pad_to_multiple_of=8)
    return torch.utils.data.DataLoader(examples, batch_size=BATCH_SIZE, collate_fn=collator, drop_last=True)


def compute_loss(model, batch):
    return model(**batch).loss


def configure_optimizer(model):
    return torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=LEARNING_RATE)


def scheduler(optimizer):
    return get_linear_schedule_with_warmup(optimizer, WARMUP_STEPS, TOTAL_STEPS)
