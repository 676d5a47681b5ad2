import subprocess
import sys

import pytest

# In a process of its own: fastText leaves part of its weights as it finds the memory, which must be fresh.
TRAIN = """
import fasttext, sys
model = fasttext.train_supervised(sys.argv[1], dim=8, epoch=30, lr=0.5, thread=1, verbose=0)
model.save_model(sys.argv[2])
"""


@pytest.fixture(scope="session")
def train_classifier(tmp_path_factory):
    """A function from an example for each label to the path of a fastText model."""

    def train(**examples):
        folder = tmp_path_factory.mktemp("classifier")
        lines = "".join(f"__label__{label} {text}\n" for label, text in examples.items())
        (folder / "train.txt").write_text(lines * 50, encoding="utf-8")
        command = [sys.executable, "-c", TRAIN, folder / "train.txt", folder / "model.bin"]
        subprocess.run(command, check=True, env={"MALLOC_PERTURB_": "255"})
        return folder / "model.bin"

    return train
