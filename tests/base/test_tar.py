import io
import random
import subprocess
import tarfile

import pytest
import zstandard

from etl.base.errors import InputError
from etl.base.tars import archive
from etl.base.tars.archive import Archive
from etl.base.tars.sample_keys import Grouping, split_name
from etl.base.tars.tar import END, MAX_HEADER, MAX_NAME, TarReader, file_header, padding
from tests.tars import compress, describe, entry, listing, samples, tar_bytes

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]


def members(data):
    return TarReader(Archive(iter([data]), "in.tar"))


def read(data):
    return [(m.name.decode(errors="surrogateescape"), m.content()) for m in members(data) if m.kind != "directory"]


def copied(data):
    return b"".join(m.header + b"".join(m.body) for m in members(data)) + END


def generated(rng, format):
    """Entries of every kind that the format can hold."""
    rich = format != tarfile.USTAR_FORMAT
    entries = []
    for number in range(rng.randint(1, 12)):
        stem = "".join(rng.choices("ab .é图\udcff", k=rng.choice([3, 25, 300] if rich else [3, 25])))
        name = "d" * rng.choice([1, 120]) + f"/{number}{stem}"
        fields = {"mode": rng.randrange(0o7777), "mtime": rng.randrange(2**33), "uid": rng.randrange(2**21)}
        if rich and rng.random() < 0.3:
            fields |= {"uid": 2**30, "mtime": rng.choice([-5, 2**40]), "uname": "zoë"}
        kind = rng.choice([tarfile.REGTYPE] * 6 + [tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
        if kind == tarfile.REGTYPE:
            size = rng.choice([0, 1, 511, 512, 513, 1024, rng.randrange(9000)])
            entries.append(entry(name, rng.choice([rng.randbytes, bytes])(size), **fields))
        else:
            entries.append(entry(name, type=kind, linkname="t" * rng.choice([5, 200 if rich else 100]), **fields))
    return entries


@pytest.fixture(params=[509, 4096, 1 << 20])
def chunk_size(request, monkeypatch):
    monkeypatch.setattr(archive, "CHUNK", request.param)


@pytest.mark.parametrize("format", FORMATS)
def test_members_equal_those_of_tarfile(format, chunk_size):
    for seed in range(25):
        rng = random.Random(seed)
        plain = tar_bytes(generated(rng, format), format)
        stored = compress(plain, rng.choice(["", ".zst", ".gz"]))
        expected = listing(plain)
        assert [describe(m.info(), m.content() if m.kind == "file" else None) for m in members(stored)] == expected
        assert [m.name.rstrip(b"/").decode(errors="surrogateescape") for m in members(stored)] == [
            name for name, *_ in expected
        ]
        assert listing(copied(stored)) == expected


@pytest.mark.parametrize("suffix", ["", ".zst", ".gz"])
def test_a_cut_archive_is_whole_or_an_error(suffix, chunk_size):
    for seed in range(10):
        rng = random.Random(seed)
        plain = tar_bytes(generated(rng, FORMATS[seed % 3]), FORMATS[seed % 3])
        stored, whole = compress(plain, suffix), copied(plain)
        cuts = [*rng.choices(range(len(stored)), k=8), *rng.choices(range(0, len(stored), 512), k=4), len(stored) - 1]
        for cut in cuts:
            if not suffix and cut >= len(whole):  # only padding is gone
                assert copied(stored[:cut]) == whole
            else:
                with pytest.raises(InputError, match=r"in\.tar is cut short"):
                    copied(stored[:cut])


@pytest.mark.parametrize("suffix", ["", ".zst", ".gz"])
def test_a_corrupted_archive_is_whole_or_an_error(suffix):
    errors = 0
    for seed in range(200):
        rng = random.Random(seed)
        plain = tar_bytes(generated(rng, FORMATS[seed % 3]), FORMATS[seed % 3])
        stored = bytearray(compress(plain, suffix))
        if suffix:
            at = rng.randrange(len(stored))
        else:  # a plain tar has a checksum on its headers only
            with tarfile.open(fileobj=io.BytesIO(plain)) as tar:
                at = rng.choice(tar.getmembers()).offset_data - 512 + rng.choice([*range(154), *range(156, 512)])
        stored[at] ^= rng.randrange(1, 256)
        try:
            assert listing(copied(bytes(stored))) == listing(plain)
        except InputError:
            errors += 1
    assert errors > 150


def test_a_cut_at_a_member_boundary_inside_a_sound_frame_is_an_error():
    plain = tar_bytes([entry("a.txt", b"a"), entry("b.txt", b"b")], tarfile.GNU_FORMAT)
    with pytest.raises(InputError, match=r"cut short.* at byte 1,024 .*'a\.txt'"):
        read(compress(plain[:1024], ".zst"))


@pytest.mark.parametrize("blank", [512, 1024])
def test_blanked_members_are_not_taken_for_the_end(blank):
    plain = bytearray(tar_bytes([entry(f"{n}.txt", b"x") for n in range(4)], tarfile.GNU_FORMAT))
    plain[1024 : 1024 + blank] = bytes(blank)
    with pytest.raises(InputError, match="blank"):
        read(bytes(plain))


def test_several_frames_and_skippable_frames_are_read_whole(chunk_size):
    plain = tar_bytes([*samples(range(20)), entry("zeros.bin", bytes(400_000))])
    skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc"
    frames = [
        zstandard.ZstdCompressor(write_checksum=n % 2, write_content_size=n % 3).compress(plain[a:b])
        for n, (a, b) in enumerate([(0, 0), (0, 100), (100, 3000), (3000, 40_000), (40_000, None)])
    ]
    assert read(skippable + skippable.join(frames) + skippable) == read(plain)
    with pytest.raises(InputError, match="cut short"):
        read(b"".join(frames[:-1]))


def test_a_long_window_is_read():
    plain = tar_bytes(samples(range(3)))
    assert read(subprocess.check_output(["zstd", "--long=31"], input=plain)) == read(plain)


@pytest.mark.parametrize("suffix", ["", ".zst", ".gz"])
def test_joined_archives_are_read_whole(suffix):
    first, second = tar_bytes(samples([1])), tar_bytes(samples([2]))
    assert read(compress(first, suffix) + compress(second, suffix)) == read(first) + read(second)


def test_each_member_carries_the_global_header():
    entries = [entry("a.txt", b"a"), entry("é" * 80 + ".txt", b"b")]
    plain = tar_bytes(entries, pax_headers={"uname": "everyone", "comment": "a commit"})
    alone = [listing(m.header + b"".join(m.body) + END)[0] for m in members(plain)]
    assert alone == listing(plain)
    assert alone[1][6] == "everyone"


@pytest.mark.parametrize("flags", ["-Hgnu", "-Hpax", "-Hpax --sparse-version=0.0", "-Hpax --sparse-version=0.1"])
def test_sparse_files_keep_their_holes(tmp_path, flags):
    with (tmp_path / "holes.bin").open("wb") as file:
        for island in range(40):
            file.seek(island * 65536)
            file.write(b"island")
    (tmp_path / "next.txt").write_text("next")
    plain = subprocess.check_output(["tar", "-cSf-", *flags.split(), "holes.bin", "next.txt"], cwd=tmp_path)
    assert read(copied(plain)) == [("holes.bin", (tmp_path / "holes.bin").read_bytes()), ("next.txt", b"next")]


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_size_above_8_gib_is_read_from_the_header(format):
    header = entry("huge.bin", size=9 << 30)[0].tobuf(format)
    assert next(iter(members(header))).size == 9 << 30


@pytest.mark.parametrize("format", FORMATS[1:])
def test_names_and_headers_past_the_limits_are_refused(format):
    assert read(tar_bytes([entry("n" * MAX_NAME)], format)) == [("n" * MAX_NAME, b"")]
    with pytest.raises(InputError, match="name of 4,097 bytes, above the limit"):
        read(tar_bytes([entry("n" * (MAX_NAME + 1))], format))
    with pytest.raises(InputError, match=r"header of .* above the limit"):  # before any of it is read
        read(tar_bytes([entry("n" * (MAX_HEADER + 1))], format)[:512])


@pytest.mark.parametrize("data", [b"", b"hello", b"PK\x03\x04" + b"x" * 2000, compress(b"{}\n" * 500, ".zst")])
def test_other_files_are_named_as_such(data):
    with pytest.raises(InputError, match=r"is not a \.?tar"):
        read(data)


@pytest.mark.parametrize("name", ["a.jpg", "图" * 32 + ".jpg", "d" * 120 + "/a.jpg", "n" * 300 + ".jpg"])
def test_new_headers_are_read_by_tarfile(name):
    header = file_header(name.encode(), 3)
    assert listing(header + b"abc" + padding(3) + END) == [(name, b"abc", 0o644, 946_684_800, 0, 0, "", "")]
    assert len(header) == 512 or len(name) > 255


@pytest.mark.parametrize("name", ["a.jpg", "a.seg.png", "v1.2/a.jpg", "./a.b/c.d.e", "图/像.txt"])
def test_keys_equal_those_of_webdataset(name):
    from webdataset.tariterators import base_plus_ext

    assert tuple(part.decode() for part in split_name(name.encode())) == base_plus_ext(name)


def test_keys_of_members_that_loaders_pass_over():
    assert split_name(b"d/README") == (b"d/README", b"")
    assert split_name(b"d/.DS_Store") == (b"d/.DS_Store", b"")
    assert split_name(b"d/._cat.jpg") == (b"d/cat", b"")


def test_folders_group_at_a_chosen_depth():
    assert Grouping("folder").split(b"./set/chair/maps/a.png") == (b"set/chair/maps", b"png")
    assert Grouping("folder", 2).split(b"./set/chair/maps/a.png") == (b"set/chair", b"png")


def test_a_sparse_map_of_repeated_records_survives_a_global_header(tmp_path):
    with (tmp_path / "holes.bin").open("wb") as file:
        for island in range(4):
            file.seek(island * 65536)
            file.write(b"island")
    flags = ["-Hpax", "--sparse-version=0.0", "--pax-option=uname=everyone"]
    plain = subprocess.check_output(["tar", "-cSf-", *flags, "holes.bin"], cwd=tmp_path)
    assert subprocess.check_output(["tar", "-xOf-"], input=copied(plain)) == (tmp_path / "holes.bin").read_bytes()
