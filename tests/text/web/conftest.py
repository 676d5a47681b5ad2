import fasttext
import pytest


@pytest.fixture(scope="session")
def train_classifier(tmp_path_factory):
    """A function from an example for each label to the path of a fastText model."""

    def train(**examples):
        folder = tmp_path_factory.mktemp("classifier")
        lines = "".join(f"__label__{label} {text}\n" for label, text in examples.items())
        (folder / "train.txt").write_text(lines * 50, encoding="utf-8")
        model = fasttext.train_supervised(str(folder / "train.txt"), dim=8, epoch=30, lr=0.5, thread=1, verbose=0)
        model.save_model(str(folder / "model.bin"))
        return folder / "model.bin"

    return train
