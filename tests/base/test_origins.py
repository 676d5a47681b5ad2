import pyarrow as pa

from etl.base import origins


def table(*entries):
    rows = [[dict(zip(origins.ORIGIN.names, entry, strict=True)) for entry in row] for row in entries]
    return pa.table({"n": range(len(rows)), "_origins": pa.array(rows, pa.list_(origins.ORIGIN))})


def test_origins_come_back_whole_from_their_flat_form():
    named = table([("web", "/a b/ü.gz", 7, "http://x.example/\0", None)], [("web", "/a", 0, None, "")])
    bare, packed = table([("code", "/c", 2**40, None, None)]), table([("a", "/a", 1, None, None)] * 2)
    flat = [origins.flattened(each) for each in (named, bare, packed)]
    assert ["_origins" in each.column_names for each in flat] == [False, False, True]
    assert pa.concat_tables(origins.unflattened(flat)).equals(pa.concat_tables([named, bare, packed]))
