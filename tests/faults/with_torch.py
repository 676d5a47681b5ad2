"""Checks that need torch or a real model server. `make faults` runs them in an environment of their own."""

import io
import json
import shutil
import subprocess
import sys
import urllib.request

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from PIL import Image

import etl
from etl.models.scoring.finding import find_model
from tests.images.commands import samples
from tests.images.site import encoded, scene
from tests.support import documents, free_port, manifest, run_etl, wait_until, write_jsonl
from tests.tars import entry, save
from tests.text.marks import frame_of, marked

SST2, CHAT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [*documents(6), "山水 [SEP] </s>", " ", "a long one " * 20_000]
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
OWN_CODE = """
from transformers import BertConfig, BertForSequenceClassification

class OwnConfig(BertConfig):
    model_type = "own"

class Own(BertForSequenceClassification):
    config_class = OwnConfig
"""


def text_model(folder, kind="bert", tokenizer="google-bert/bert-base-uncased", **settings):
    """Its weights are random, and large enough for texts to get different scores."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), initializer_range=0.5, **TINY, **settings
    )
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def by_pipeline(task, model, inputs, label, **options):
    found = transformers.pipeline(task, model=str(model))(inputs, top_k=10_000, **options)
    return [next(each["score"] for each in scores if each["label"] == label) for scores in found]


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"num_labels": 1, "problem_type": "regression"}, 512),  # as FineWeb-Edu's classifier
        ({"num_labels": 3, "problem_type": "multi_label_classification", "max_position_embeddings": 64}, 64),
        ({"kind": "roberta", "tokenizer": "FacebookAI/roberta-base", "max_position_embeddings": 66}, 64),
        ({"kind": "gpt2", "tokenizer": "openai-community/gpt2"}, 1024),
    ],
    ids=["regressor", "multi-label", "roberta", "decoder"],
)
def test_scores_of_texts_are_the_pipelines_alone_and_in_batches(settings, length, tmp_path):
    model = text_model(tmp_path, **settings)
    expected = by_pipeline("text-classification", model, TEXTS, "LABEL_0", truncation=True, max_length=length)
    assert len({round(score, 3) for score in expected}) > 2
    result = marked(etl.score_text(frame_of(text=TEXTS), model, score_label="LABEL_0"))
    assert result["score"] == pytest.approx(expected, abs=1e-4)
    network = find_model(model, "SequenceClassification", False, None).load()
    network.batcher.room = 2000 * network.can_pad
    assert network(pa.array(TEXTS))[:, 0] == pytest.approx(expected, abs=1e-4)


def test_a_model_from_the_hub_runs_in_a_job_and_is_pinned(tmp_path):
    texts = ["A wonderful film.", "A dull, endless film.", "It is a film."]
    command = ["clean", write_jsonl(tmp_path / "a.jsonl", texts), "-o", tmp_path / "out", "--workers", 1]
    run_etl(*command, "--score", f"p={SST2}", "--score-label", "p=POSITIVE", "--score", f"mood={SST2}")
    written = pq.read_table(tmp_path / "out").to_pydict()
    assert written["p"] == pytest.approx(by_pipeline("text-classification", SST2, texts, "POSITIVE"), abs=1e-4)
    assert written["mood"][:2] == ["POSITIVE", "NEGATIVE"]
    assert len(manifest(tmp_path / "out")["about"]["scored"]["p"].removeprefix(f"{SST2}@")) == 40


def test_scores_of_images_are_the_pipelines(tmp_path):
    torch.manual_seed(0)
    model, config = tmp_path / "model", transformers.ViTConfig(image_size=32, initializer_range=0.2, **TINY)
    transformers.ViTForImageClassification(config).save_pretrained(model)
    transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(model)
    pictures = [scene(0), scene(1).convert("L"), scene(2).resize((3, 3)), scene(3).resize((40, 1))]
    save(tmp_path / "a.tar", [entry(f"{n}.png", encoded(picture, "PNG")) for n, picture in enumerate(pictures)])
    flags = ["--score", model, "--score-label", "LABEL_1", "--compression", "none", "--workers", 1]
    run_etl("images", tmp_path / "a.tar", "-o", tmp_path / "out", *flags)
    written = samples(tmp_path / "out")
    stored = [Image.open(io.BytesIO(sample["jpg"])) for sample in written]
    expected = by_pipeline("image-classification", model, stored, "LABEL_1")
    assert len({round(score, 3) for score in expected}) == len(pictures)
    assert [json.loads(sample["json"])["score"] for sample in written] == pytest.approx(expected, abs=1e-4)
    network = find_model(model, "ImageClassification", False, None).load()
    network.batcher.room = 3
    assert network([each.convert("RGB") for each in stored])[:, 1] == pytest.approx(expected, abs=1e-4)


def test_a_model_that_would_give_random_scores_is_refused(tmp_path):
    whole = text_model(tmp_path / "whole")
    headless, mute = (shutil.copytree(whole, tmp_path / name) for name in ("headless", "mute"))
    transformers.AutoModel.from_pretrained(whole).save_pretrained(headless)
    shutil.copy(whole / "config.json", headless)
    for file in mute.glob("tokenizer*"):
        file.unlink()
    for model, message in [(headless, "weights lack classifier"), (mute, "tokenizer")]:
        with pytest.raises(etl.EtlError, match=message):
            marked(etl.score_text(frame_of(text=["a"]), model))


def test_a_models_own_code_runs_only_if_it_is_trusted(tmp_path):
    model = text_model(tmp_path / "model")
    expected = marked(etl.score_text(frame_of(text=TEXTS), model, score_label=1))["score"]
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{OWN_CODE}")
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForSequenceClassification": "own.Own"}
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps({**config, "model_type": "own", "auto_map": classes}))
    with pytest.raises(etl.UsageError, match="trust_remote_code"):
        etl.score_text(frame_of(text=TEXTS), model)
    assert not (tmp_path / "ran").exists()
    trusted = etl.score_text(frame_of(text=TEXTS), model, score_label=1, trust_remote_code=True)
    assert marked(trusted)["score"] == expected and (tmp_path / "ran").exists()


def test_a_model_can_be_in_a_bucket(minio, bucket, tmp_path):
    for file in text_model(tmp_path).iterdir():
        minio.fs.put(str(file), f"{bucket}/model/{file.name}")
    docs = frame_of(text=TEXTS)
    remote = etl.score_text(docs, f"{bucket}/model", score_label=1, storage_options=minio.options)
    assert marked(remote)["score"] == marked(etl.score_text(docs, tmp_path, score_label=1))["score"]


@pytest.fixture
def endpoint():
    def is_up():
        assert server.poll() is None, "the server did not start"
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    port = free_port()
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        CHAT,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen([*command, "--dtype", "float32"]) as server:
        try:
            wait_until(is_up, 600)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.mark.timeout(900)
def test_generate_runs_against_a_real_server(endpoint, tmp_path):
    (tmp_path / "prompt.txt").write_text("{text}")
    source = write_jsonl(tmp_path / "a.jsonl", ["What is the capital of France?", "Write a long story about a boat."])
    flags = ["--model", CHAT, "--prompt", tmp_path / "prompt.txt", "--max-tokens", 16, "--temperature", 0]
    run_etl("generate", source, "-o", tmp_path / "out", "--endpoint", endpoint, *flags, "--workers", 1)
    [answer] = pq.read_table(tmp_path / "out")["answer"].to_pylist()
    written = manifest(tmp_path / "out")
    assert "Paris" in answer and written["rows"]["rejected"] == {"answer_cut_off": 1}
    assert 16 < written["counts"]["generate.answer_tokens"] < 32 < written["counts"]["generate.prompt_tokens"]


@pytest.mark.parametrize(("workers", "drops_columns"), [(0, True), (1, True), (1, False)])
def test_a_trainer_that_drops_the_lengths_of_packed_documents_is_refused(tmp_path, workers, drops_columns):
    padded = {"input_ids": [1, 2, 3, 0], "attention_mask": [1, 1, 1, 0]}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=8, **TINY))
    options = {"remove_unused_columns": drops_columns, "dataloader_num_workers": workers, "max_steps": 1}
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, save_strategy="no", **options)
    rows = [{**padded, "document_lengths": [2, 1]}, padded]
    trainer = transformers.Trainer(model, arguments, data_collator=etl.collate, train_dataset=rows)
    if drops_columns:
        with pytest.raises(etl.UsageError, match="remove_unused_columns=False"):
            trainer.train()
    else:
        assert trainer.train().global_step == 1
