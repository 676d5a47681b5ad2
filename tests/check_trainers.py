"""Real trainers and loaders read what etl writes. It runs only when named:

pip install torch accelerate megatron-core wids
pytest tests/check_trainers.py
"""

import re
import shlex
from pathlib import Path

import datasets
import pytest
import torch
import wids
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
from megatron.core.datasets.utils import get_blend_from_list
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from trl import SFTConfig, SFTTrainer

from tests.support import digests, documents, run_etl, write_jsonl
from tests.tars import entry, save
from tests.text.chat.stock import CHATML, answer, tokenizer_for, user

TEXTS = documents(300, words=(5, 40))
MANUAL = Path(__file__).parent.parent / "docs/chat.md"


def tokenize(folder, tokenizer, *flags):
    corpus = write_jsonl(folder / "corpus.jsonl", TEXTS)
    return run_etl("tokenize", corpus, "-o", folder / "out", "--tokenizer", tokenizer, "--workers", "1", *flags).stdout


def load(folder):
    return datasets.load_dataset(str(folder / "out"), split="train", cache_dir=str(folder / "cache"))


def tiny_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=600, use_cache=False, **sizes))


def collate_padded(rows):
    ids, mask = (torch.tensor([row[name] for row in rows]) for name in ("input_ids", "attention_mask"))
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def collate(rows):
    """As in docs/packing.md."""
    ids = torch.tensor([row["input_ids"] for row in rows])
    positions = torch.zeros_like(ids)
    for number, row in enumerate(rows):
        counted = torch.cat([torch.arange(length) for length in row["document_lengths"]])
        positions[number, : len(counted)] = counted
    return {"input_ids": ids, "position_ids": positions, "labels": ids.masked_fill(positions == 0, -100)}


@pytest.mark.parametrize("layout", ["padded", "packed", "best-fit"])
def test_a_few_optimizer_steps_lower_the_loss(tmp_path, small_tokenizer, layout):
    tokenize(tmp_path, small_tokenizer, "--layout", layout, "--max-length", "64", "--shuffle")
    batches = torch.utils.data.DataLoader(
        load(tmp_path), 8, collate_fn=collate_padded if layout == "padded" else collate
    )
    model, losses = tiny_model(), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for batch, _ in zip(batches, range(10), strict=False):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 1


def test_position_ids_keep_the_documents_of_a_row_apart(tmp_path, small_tokenizer):
    tokenize(tmp_path, small_tokenizer, "--layout", "best-fit", "--max-length", "64")
    row = next(row for row in load(tmp_path) if len(row["document_lengths"]) > 1)
    start, length = row["document_lengths"][:2]
    model = tiny_model().eval()
    together = model(**collate([row])).logits[0, start : start + length]
    alone = model(torch.tensor([row["input_ids"][start : start + length]])).logits[0]
    torch.testing.assert_close(together, alone)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "FacebookAI/xlm-roberta-base"])
def test_megatron_reads_ours_and_would_write_the_same_bytes(tmp_path, name):
    printed = shlex.split(tokenize(tmp_path, name, "--format", "megatron").partition("--data-path")[2])
    (prefix,), _ = get_blend_from_list(printed)
    tokenizer = AutoTokenizer.from_pretrained(name)
    end = tokenizer.eos_token_id
    expected = [ids if ids[-1] == end else [*ids, end] for ids in tokenizer(TEXTS)["input_ids"]]
    ours = IndexedDataset(prefix)
    assert [ours[n].tolist() for n in range(len(ours))] == expected
    assert ours[0].itemsize == (2 if len(tokenizer) <= 65_536 else 4)

    (tmp_path / "theirs").mkdir()
    builder = IndexedDatasetBuilder(str(tmp_path / "theirs/part-00000.bin"), ours.index.dtype)
    for ids in expected:
        builder.add_document(ids, [len(ids)])
    builder.finalize(str(tmp_path / "theirs/part-00000.idx"))
    assert digests(tmp_path / "theirs") == digests(tmp_path / "out")


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    """A folder with the manual's `model` and `sft`, the same chats as `padded` and `ragged`, and their right loss."""
    folder, tokenizer, model = tmp_path_factory.mktemp("chats"), tokenizer_for(CHATML), tiny_model()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)  # so that the loss depends on which tokens are trained and seen
    for each in (tokenizer, model):
        each.save_pretrained(folder / "model")
    talks = [[user(TEXTS[n][:40]), answer(TEXTS[n + 9][: 10 + 5 * n])] for n in range(8)]
    source = write_jsonl(folder / "chats.jsonl", [{"messages": talk} for talk in talks])
    for out, layout in (("sft", "best-fit"), ("padded", "padded"), ("ragged", "ragged")):
        flags = ["--chat", "--layout", layout, "--max-length", "256", "--workers", "1"]
        run_etl("tokenize", source, "-o", folder / out, "--tokenizer", folder / "model", *flags)
    losses = []
    for talk in talks:
        start = len(tokenizer.apply_chat_template(talk[:1], add_generation_prompt=True)["input_ids"])
        ids = torch.tensor(tokenizer.apply_chat_template(talk)["input_ids"][:-1])  # a newline follows the end token
        logits = model(ids[None]).logits[0, start - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, ids[start:], reduction="none"))
    return folder, torch.cat(losses).mean().item()


@pytest.mark.parametrize("library", ["transformers", "trl"])
def test_the_manual_trains_on_packed_chats_with_the_loss_of_their_answers_alone(chats, monkeypatch, library):
    folder, loss = chats
    monkeypatch.chdir(folder)
    blocks = re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text().partition("## Training")[2])
    (training,) = (block for block in blocks if block.startswith(f"from {library} "))
    names = {}
    exec(blocks[0], names)
    assert 1 < len(names["data"]) < 8  # packed, and one batch
    exec(training.replace("trainer.train()", ""), names)
    assert names["trainer"].evaluate(names["data"])["eval_loss"] == pytest.approx(loss, rel=1e-4)
    exec(training, names)
    assert names["trainer"].evaluate(names["data"])["eval_loss"] < loss * (1 - 1e-4)


@pytest.mark.parametrize(("library", "layout"), [("transformers", "padded"), ("trl", "padded"), ("trl", "ragged")])
def test_chats_that_are_not_packed_need_no_collator(chats, monkeypatch, library, layout):
    folder, loss = chats
    monkeypatch.chdir(folder)
    data, model = datasets.load_dataset(layout, split="train"), LlamaForCausalLM.from_pretrained("./model")
    if library == "trl":
        trainer = SFTTrainer(model, SFTConfig("checkpoints", bf16=False, max_steps=1), train_dataset=data)
    else:
        trainer = Trainer(model, TrainingArguments("checkpoints", max_steps=1), train_dataset=data)
    assert trainer.train().training_loss == pytest.approx(loss, rel=1e-4)


def test_wids_finds_any_sample_of_plain_shards(tmp_path):
    save(tmp_path / "in.tar", [entry(f"{number:03d}.txt", b"text %d" % number) for number in range(25)])
    run_etl("reshard", tmp_path / "in.tar", "-o", tmp_path / "out", "--samples-per-shard", 10, "--compression", "none")
    samples = wids.ShardListDataset(str(tmp_path / "out/.wids.json"), cache_dir=str(tmp_path))
    assert len(samples) == 25 and [samples[number][".txt"] for number in (24, 0, 13)] == [
        "text 24",
        "text 0",
        "text 13",
    ]
