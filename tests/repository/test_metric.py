"""Reading a number from a command's output."""

import random

import pytest

from eventflow.repository.metric import MetricError, MetricReader


def read(output, name="loss"):
    """However the stream is cut into chunks."""
    rng = random.Random(0)
    data = output.encode()
    reader = MetricReader(name)
    while data:
        size = rng.choice([1, 3, 70_000])
        reader.add(data[:size])
        data = data[size:]
    return reader.value()


@pytest.mark.parametrize(
    "output",
    [
        "loss: 0.25",
        "loss=.25\r\n",
        "loss  =  2.5e-1, lr=0.1",
        '{"step": 3, "loss": 0.25}',
        '{\n  "loss": 0.25,\n  "acc": 1\n}',
        "{'loss': np.float64(0.25)}",
        "loss: tensor(0.2500, device='cuda:0')",
        "\x1b[1mloss\x1b[0m: \x1b[32m0.25\x1b[0m",
        "loss: 9\nloss=3\rloss: 0.25.\n",
        "loss: nan\nloss: 0.25",
        "loss: Array(0.25, dtype=float32)",
        "loss: 1.2 s\nloss: 250 ms",
        "loss: 250_000 usec per loop",
        "loss: 0.25 k=3",
        "loss: 0.25 ms=3",
        "val loss: 1\nvalidation loss: 0.25",
        "loss: 0.25 val_loss: 7 train/loss=8 loss_scale: 9 best-loss: 1",
        "loss: 0.25\nloss: information follows",
        pytest.param("x\n" * 99_999 + "loss: 0.25\n" + "x\n" * 999_999, id="in the middle of much else"),
    ],
)
def test_the_last_value_is_read_in_any_usual_form(output):
    assert read(output) == 0.25


@pytest.mark.parametrize(("text", "value"), [("1.2k", 1200), ("3 GB/s", 3e9), ("2KiB", 2048), ("95%", 95)])
def test_a_scaled_unit_is_multiplied_out(text, value):
    assert read(f"loss: {text}") == value


def test_a_name_is_text_and_not_a_pattern():
    assert read("mAP@0.5(all): -1E2\nmAP@005all: 7", "mAP@0.5(all)") == -100


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("loss: 1\nloss: NaN", "not a finite number"),
        ('{"loss": null}', "not a finite number"),
        ("loss=-inf", "not a finite number"),
        ("loss: 0,25", "no comma"),
        ("loss: 25%\nloss: 0.25", "different units"),
        ("loss: 900 ms\nloss: 1.2", "different units"),
        ("loss: 1:23", "one number"),
        ("loss: 1m23s", "one number"),
        ("val loss: 1\ntrain loss: 2", "both `val loss` and `train loss`"),
        ('{"val": {"loss": 1}, "train": {"loss": 2}}', "printed both"),
        ("loss 1.5", "put a colon"),
        ("val_loss: 1 acc=2", "did print: val_loss, acc"),
        ("0.25", "no named number"),
    ],
)
def test_what_is_unclear_names_its_cause(output, words):
    with pytest.raises(MetricError, match=words):
        read(output)
