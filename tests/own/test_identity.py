"""What a step's identity covers. No cluster is needed for that."""

import importlib
import os
import shutil
import subprocess
import sys
import time

import pytest

import etl
from etl.own import files
from etl.own.identity import identify
from etl.own.running import FileFunction

PRELUDE = """\
import abc, argparse, collections, dataclasses, enum, functools, logging, os, re, threading
import numpy as np, pandas as pd, pyarrow as pa
from pathlib import Path
from random import random
"""
REACHED = {
    "namespace": "args = argparse.Namespace(limit=10)\ndef f(rows): return args.limit",
    "whole namespace": "args = argparse.Namespace(limit=10)\ndef f(rows): return vars(args)",
    "cached": "@functools.cache\ndef g(): return 10\ndef f(rows): return g()",
    "list of helpers": "def g(): return 10\nRULES = [g]\ndef f(rows): return RULES",
    "set of helpers": "def g(): return 10\nRULES = {g, lambda: 1, lambda: 2, 'a', 'b'}\ndef f(rows): return RULES",
    "dict": "LIMITS = {'a': {'b': 10}}\ndef f(rows): return LIMITS['a']",
    "large set": "WORDS = {f'w{n}' for n in range(500)} | {'a10'}\ndef f(rows): return WORDS",
    "constant set": "def f(rows): return rows in {'a', 'b', 'c', 'd10'}",
    "table": "T = pd.DataFrame({'a': [10], 'b': ['x'], 'c': [{'y'}]})\ndef f(rows): return T.a[0]",
    "categories": "T = pd.Series(['a10'], dtype='category')\ndef f(rows): return T",
    "array": "T = np.array([[1.0, 10]])\ndef f(rows): return T",
    "arrow": "T = pa.table({'a': ['10']})\ndef f(rows): return T",
    "pattern": "P = re.compile('a{10}').search\ndef f(rows): return P",
    "base class": "class A(abc.ABC):\n def __call__(self, rows): return 10\nclass B(A): pass\nf = B()",
    "static method": "class A:\n @staticmethod\n def g(): return 10\ndef f(rows): return A.g()",
    "class method": "class A:\n @classmethod\n def g(cls, rows): return 10\nf = A.g",
    "property": "class A:\n @property\n def n(self): return 10\na = A()\ndef f(rows): return a.n",
    "cached property": "class A:\n @functools.cached_property\n def n(self): return 10\ndef f(rows): return A().n",
    "slots": "class A:\n __slots__ = ('n',)\na = A(); a.n = 10\ndef f(rows): return a.n",
    "dataclass": "@dataclasses.dataclass\nclass A:\n n: int = 10\n g: object = lambda: 1\ndef f(rows): return A()",
    "named tuple": "A = collections.namedtuple('A', 'n')\na = A(10)\ndef f(rows): return a.n",
    "enum": "class A(enum.Enum):\n N = 10\ndef f(rows): return A.N",
    "decorator": "def d(g):\n @functools.wraps(g)\n def w(rows): return g(rows) + 10\n return w\n@d\ndef f(rows): pass",
    "library decorator": "@functools.singledispatch\ndef g(x): pass\n@g.register\ndef _(x: int): return 10\nf = g",
    "vectorized": "g = np.vectorize(lambda x: 10)\ndef f(rows): return g",
    "default": "def g(): return 10\ndef f(rows, *, rule=g): pass",
    "attribute": "def f(rows): return f.n\nf.n = 10",
    "recursion": "def g(): return h()\ndef h(): return g() + 10\ndef f(rows): return [g() for _ in rows]",
    "beside state": "S = [logging.getLogger('x'), threading.Lock(), random, 10]\ndef f(rows): return S, os.sep",
}


def defined(source):
    exec(PRELUDE + source, scope := {"__name__": "__main__"})
    return scope["f"]


def identity(function, version=None, untracked=(), **options):
    function = defined(function) if isinstance(function, str) else function
    return identify(function, None, options, columns=["text"], version=version, untracked=untracked)[0].options()


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    monkeypatch.syspath_prepend(project)
    yield project
    for name in [name for name in sys.modules if name.startswith("near")]:
        del sys.modules[name]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    importlib.invalidate_caches()


@pytest.mark.parametrize("source", REACHED.values(), ids=REACHED)
def test_an_edit_is_seen_and_a_comment_is_not(source):
    commented = "# about it\n\n" + source.replace("\n", "  # why\n\n")
    assert identity(source) == identity(commented) != identity(source.replace("10", "90"))


def test_another_process_finds_the_same_identities():
    program = "from tests.own.test_identity import *; print([identity(each) for each in REACHED.values()])"
    environment = {**os.environ, "PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    ran = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert ran.stdout.strip() == str([identity(each) for each in REACHED.values()]), ran.stderr


def test_what_the_function_does_not_use_may_change():
    source = "args = argparse.Namespace(limit=1, workers=10)\ndef g(): return 10\ndef f(rows): return args.limit"
    assert identity(source) == identity(source.replace("10", "90"))


@pytest.mark.parametrize(
    "source",
    [
        "G = (n for n in [1])\ndef f(rows): return G, 10",
        "def f(rows): return pd.read_csv('s3://bucket/list.csv'), 10",
        "def f(rows): return __import__(rows), 10",
    ],
)
def test_what_cannot_be_hashed_needs_a_version_and_the_rest_still_counts(source):
    with pytest.raises(etl.UsageError, match="give the step a `version`"):
        identity(source)
    assert identity(source, 2) != identity(source, 1) == identity(source, 1) != identity(source.replace("10", "9"), 1)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("def f(rows): pass", {"words": "lists/bad.txt"}),
        ("def f(rows): pass", {"words": {"en": ["lists"]}}),
        ("def f(rows): pass", {"words": "lists/*.txt"}),
        ("def f(rows): return open('lists/bad.txt')", {}),
        ("def f(rows): return open(f'lists/{rows}.txt')", {}),
        ("P = Path('lists').absolute()\ndef f(rows): return list(P.iterdir())", {}),
        ("P = Path.cwd()\ndef f(rows): return P / 'lists' / 'bad.txt'", {}),
        ("P = os.getcwd()\ndef f(rows): return os.path.join(P, 'lists/bad.txt')", {}),
        ("P = os.getcwd()\ndef f(rows): return open(f'{P}/lists/bad.txt')", {}),
    ],
)
def test_a_named_file_counts_by_its_contents_wherever_the_project_lies(project, monkeypatch, source, options):
    write(project / "lists/bad.txt", "one")
    before = identity(source, **options)
    moved = shutil.copytree(project, project.with_name("moved"), copy_function=shutil.copy)
    monkeypatch.chdir(moved)
    write(moved / "other.txt", "not named")
    assert identity(source, **options) == before
    write(moved / "lists/bad.txt", "two")
    assert identity(source, **options) != before


def test_a_column_and_a_separator_name_no_folder(project):
    write(project / "text/a.txt", "one")
    assert not [key for key in identity("def f(rows): return rows['text'].split('/'), '.'", sep="/") if "file" in key]


def test_files_past_the_limit_on_reading_count_by_their_time(project, monkeypatch):
    monkeypatch.setattr(files, "_MOST_BYTES_READ", 2)
    write(project / "weights", "one")
    before = identity("def f(rows): pass", model="weights")
    os.utime(project / "weights", (1, 1))
    assert identity("def f(rows): pass", model="weights") != before


@pytest.mark.parametrize(
    "source",
    [
        "import near.a\ndef f(rows): return near.a.g()",
        "from near.a import g as f",
        "def f(rows):\n from near import a\n return a.g()",
    ],
)
def test_the_modules_of_a_package_count_without_their_comments(project, source):
    write(project / "near/a.py", "def g():\n    from .deep import b\n    return b.LIMIT")
    write(project / "near/deep/b.py", "LIMIT = 10, open('bad.txt')")
    write(project / "bad.txt", "one")
    seen = [identity(source)]
    write(project / "near/deep/b.py", "# why\nLIMIT = (10, open('bad.txt'))\n")
    assert identity(source) == seen[0]
    for name, text in (("bad.txt", "two"), ("near/deep/b.py", "LIMIT = 90, open('bad.txt')")):
        write(project / name, text)
        seen.append(identity(source))
    assert seen[0] != seen[1] != seen[2]


READ_ON_IMPORT = {
    "call": "WORDS = set(open('bad.txt'))",
    "block": "NAME = 'bad.txt'\nwith open(NAME) as file:\n    WORDS = set(file)",
    "loop": "WORDS = set()\nfor line in open('bad.txt'):\n    WORDS.add(line)",
    "function": "def load():\n    return set(open(LISTS / 'more.txt'))\nWORDS = load()",
    "other module": "from near_lists import WORDS",
}


@pytest.mark.parametrize("reading", READ_ON_IMPORT.values(), ids=READ_ON_IMPORT)
@pytest.mark.parametrize("source", ["from near import f", "import near\ndef f(rows): return near.WORDS"])
def test_a_file_that_a_module_read_on_import_counts_since_workers_read_it_again(project, source, reading):
    head = "import logging, pathlib\nLISTS = pathlib.Path('lists')\nOTHER = open('other.txt').read()\n"
    log = "log = logging.getLogger('near')\nlog.debug('other.txt')\n"
    write(project / "near.py", f"{head}{log}{reading}\ndef f(rows): return WORDS, log")
    write(project / "near_lists.py", READ_ON_IMPORT["call"])
    for name in ("bad.txt", "lists/more.txt", "other.txt", "lists/other.txt"):
        write(project / name, "one")
    function = defined(source)
    before = identity(function)
    for name in ("other.txt", "lists/other.txt"):
        write(project / name, "two")
    assert identity(function) == before
    for name in ("bad.txt", "lists/more.txt"):
        write(project / name, "two")
    assert identity(function) != before


def test_a_constant_that_the_program_sets_is_sent_and_one_from_before_an_edit_is_refused(project):
    write(project / "near.py", "LIMIT = 10")
    function = defined("import near\nnear.LIMIT = 5\ndef f(rows): return near.LIMIT")
    with pytest.raises(etl.UsageError, match="reload the module"):
        identity(function)
    os.utime(project / "near.py", (time.time() - 10**6,) * 2)
    assert identify(function, None, {})[1].modules["near"].assigned == {"LIMIT": 5}


def test_a_recipes_file_is_hashed_without_running_it(project):
    write(project / "code/own.py", "import near\nraise SystemExit\ndef f(rows): pass")
    write(project / "code/near.py", "LIMIT = 10")
    function = FileFunction(project / "code/own.py", "f", project)
    before = identity(function)
    write(project / "code/own.py", "import near  # why\nraise SystemExit\n\ndef f(rows):\n    pass")
    assert identity(function) == before
    write(project / "code/near.py", "LIMIT = 90")
    assert identity(function) != before


def test_only_small_numbers_are_recorded_as_they_are():
    found = identity("def f(rows): pass", a="made-up", b={"c": "made-up"}, d=123456789012, limit=0.5)
    assert found["f.limit"] == 0.5 and "made-up" not in str(found) and "123456789012" not in str(found)
