import io
import random

import pytest

from etl.images.fetching.index import Found, Index, write_index


def index_of(listing):
    file = io.BytesIO()
    write_index(listing, file.write)
    return Index(file)


def test_a_stem_must_match_exactly():
    index = index_of([("1234.jpg", 5), ("0123.jpg", 5), ("123.4.jpg", 5), ("-123.png", 7)])
    assert index.find("123") == []
    assert index.find("-123") == [Found("-123.png", 7)]
    assert index.find("123.4") == [Found("123.4.jpg", 5)]


def test_any_extension_or_none_is_found_at_any_depth():
    index = index_of([("a/b.c/1.JPEG", 1), ("2", 2), ("3.php", 3), ("é 图.webp", 4), ("a/", 0)])
    assert [index.find(stem)[0].name for stem in ("1", "2", "3", "é 图")] == ["a/b.c/1.JPEG", "2", "3.php", "é 图.webp"]
    assert index.objects == 4


def test_a_picture_beats_the_files_beside_it():
    index = index_of([("1.caption", 1), ("1.json", 1), ("1.png", 2), ("1.txt", 1), ("2.txt", 1)])
    assert index.find("1") == [Found("1.png", 2)]
    assert index.find("2") == []


def test_two_pictures_of_one_stem_are_both_given_and_a_name_tells_them_apart():
    index = index_of([("1.png", 1), ("1.jpg", 2), ("a/1.jpg", 3), ("a/b/2.gif", 4), ("a/xb/2.gif", 5)])
    assert [found.size for found in index.find("1")] == [2, 1, 3]
    named = {name: [found.size for found in index.named(name)] for name in ("1.jpg", "b/2.gif", "2.gif", "1.gif")}
    assert named == {"1.jpg": [2], "b/2.gif": [4], "2.gif": [4, 5], "1.gif": []}


def test_a_stem_in_many_folders_gives_them_all():
    index = index_of([(f"{folder:03}/{stem}.jpg", 1) for folder in range(700) for stem in "ab"])
    assert [found.name for found in index.find("a")] == [f"{folder:03}/a.jpg" for folder in range(700)]


@pytest.mark.parametrize("count", [0, 1, 255, 256, 257, 5000])
def test_every_listed_stem_is_found_and_no_other(count):
    rng = random.Random(count)
    sizes = {str(rng.getrandbits(64) - 2**63): rng.randrange(10**7) for _ in range(count)}
    index = index_of((f"{stem}.jpg", size) for stem, size in sizes.items())
    assert all(index.find(stem) == [Found(f"{stem}.jpg", size)] for stem, size in sizes.items())
    assert not any(index.find(str(number)) for number in range(500))


def test_an_object_costs_about_sixteen_bytes():
    file = io.BytesIO()
    write_index(((f"{number}.jpg", 2**40) for number in range(20_000)), file.write)
    assert file.tell() < 20_000 * 16.3
