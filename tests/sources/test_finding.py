import bz2
import gzip
import io
import lzma
import zipfile

import pytest

import etl
from tests.sources.support import jsonl, load, records, saved, source_of, texts
from tests.support import documents


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def test_every_compression_in_a_folder_is_read_and_the_rest_is_in_the_summary(tmp_path, client):
    for ending, compress in (("bz2", bz2.compress), ("gz", gzip.compress), ("xz", lzma.compress)):
        saved(tmp_path / f"in/a.jsonl.{ending}", compress(jsonl([{"text": ending}])))
    for n in range(3):
        saved(tmp_path / f"in/{n}.pdf", b"%PDF")
    assert texts(tmp_path / "in") == ["bz2", "gz", "xz"]
    assert etl.write_jsonl(etl.read(tmp_path / "in"), tmp_path / "out").notes == ["passed over 3 .pdf files (12 bytes)"]


@pytest.mark.parametrize(
    "name",
    ["md5sums.txt", "SHA256SUMS.txt", "README.txt", "LICENSE.txt", "state.json", "dataset_info.json", "._xx.txt"],
)
def test_a_side_file_is_data_only_when_it_is_named(tmp_path, name):
    saved(tmp_path / "xx.txt.xz", lzma.compress(b"one\ntwo\n"))
    saved(tmp_path / name, '{"text": "side"}\n')
    assert texts(tmp_path) == texts(tmp_path / "*") == ["one", "two"]
    assert name in source_of(tmp_path).notes()[0]
    assert load(tmp_path / name).num_rows == 1


def test_a_folder_whose_data_cannot_be_read_is_refused(tmp_path):
    saved(tmp_path / "corpus.7z", bytes(5000))
    saved(tmp_path / "md5sums.txt", "0\n")
    with pytest.raises(etl.InputError, match=r"Found no .* It holds corpus\.7z \(5 KB\)"):
        etl.read(tmp_path)
    saved(tmp_path / "notes.txt", "a few words\n")
    with pytest.raises(etl.InputError, match=r"Most of the data .*corpus\.7z.*a glob such as '.*/\*\.txt'"):
        etl.read(tmp_path)
    assert texts(tmp_path / "*.txt") == ["a few words"]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_is_read_as_a_folder_is(tmp_path, method, client):
    many = documents(200)
    members = {
        "set/b.jsonl": jsonl({"text": text} for text in many),
        "set/a.csv.gz": gzip.compress(b"text\nfirst\n"),
        "set/README.txt": "about",
        "__MACOSX/set/._b.jsonl": "litter",
    }
    path = saved(tmp_path / "corpus.zip", zipped(members, method))
    table = load(path, split_size=20_000)
    assert table["text"].to_pylist() == ["first", *many]
    assert table["_source"][0].as_py() == f"{path}/set/a.csv.gz"
    summary = etl.write_parquet(etl.read(path, split_size=20_000), tmp_path / "out")
    assert summary.rows.kept == 201 and "README.txt" in summary.notes[0]
    assert etl.write_parquet(etl.read(path, split_size=20_000), tmp_path / "out").status == "already complete"


def test_a_zip_that_is_cut_or_holds_no_data_fails_by_name(tmp_path):
    with pytest.raises(etl.InputError, match=r"a\.zip is cut short"):
        etl.read(saved(tmp_path / "a.zip", zipped({"a.txt": "one"})[:-30]))
    with pytest.raises(etl.InputError, match=r"at .*b\.zip\. It holds a\.docx"):
        etl.read(saved(tmp_path / "b.zip", zipped({"a.docx": "one"})))


def test_each_file_of_any_ending_is_one_row_with_its_path(tmp_path):
    files = {"pkg/__init__.py": "import a\n\n\tb\n", "pkg/main.rs": "fn main() {}", "story.txt": "One\n\n  two\n"}
    for name, text in {**files, ".git/config": "no", "LICENSE": "no", "pkg/__pycache__/a.pyc": "no"}.items():
        saved(tmp_path / name, text)
    expected = [{"text": text, "path": str(tmp_path / name)} for name, text in files.items()]
    assert records(tmp_path, document="file") == expected
    assert records(tmp_path / "**/*.py", document="file") == expected[:1]


def test_a_whole_file_is_decoded_and_a_binary_one_rejected(tmp_path):
    saved(tmp_path / "a.md.gz", gzip.compress(b"\xef\xbb\xbfone\r\ntwo"))
    saved(tmp_path / "b.png", b"\x89PNG\xff")
    saved(tmp_path / "c.txt", b"")
    table = load(tmp_path, document="file")
    assert table["text"].to_pylist() == ["one\ntwo", None, ""]
    assert table["_reason"].to_pylist() == [None, "bad_utf8", None]


@pytest.mark.parametrize("split_size", [300, "1MB"])
@pytest.mark.parametrize(("ending", "compress"), [("", bytes), (".xz", lzma.compress)])
@pytest.mark.parametrize(("newline", "gap"), [("\n", "\n\n"), ("\r\n", "\r\n \r\n\r\n"), ("\r", "\r\r")])
def test_paragraphs_lie_between_blank_lines(tmp_path, ending, compress, newline, gap, split_size):
    paragraphs = [f"  First line {n}\nand the second." for n in range(40)]
    data = "\ufeff" + gap + gap.join(paragraph.replace("\n", newline) for paragraph in paragraphs) + newline
    path = saved(tmp_path / f"a.txt{ending}", compress(data.encode()))
    assert texts(path, document="paragraph", split_size=split_size) == paragraphs


def test_an_unknown_choice_is_refused(tmp_path):
    with pytest.raises(etl.UsageError, match="line, paragraph, file"):
        etl.read(tmp_path, document="page")
