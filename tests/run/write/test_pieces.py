import numpy as np
import pyarrow as pa
import pytest

from etl.run.output import Folder
from etl.run.write.pieces import piece_writer


def staged(tmp_path, table):
    """The table as one piece and as one of two slots."""
    folder = Folder.at(tmp_path)
    with piece_writer(folder, "unit") as writer:
        writer.add(table)
        writer.add_slots(table, np.ones(table.num_rows, np.uint8), 2)
    whole, slotted = writer.pieces
    assert whole.read(folder.staging).equals(table, check_metadata=True)
    assert slotted.read_slots(folder.staging, 0, 2) == [table]
    return writer.pieces


@pytest.mark.parametrize("kind", [pa.int32(), pa.int64()])
@pytest.mark.parametrize(("extreme", "is_narrowed"), [(65_535, True), (65_536, False), (-1, False)])
def test_ids_take_two_bytes_if_all_fit_and_come_back_as_they_were(tmp_path, kind, extreme, is_narrowed):
    table = pa.table({"input_ids": pa.array([range(9999), None, [], [extreme]], pa.list_(kind))})
    for piece in staged(tmp_path, table):
        assert piece.bytes // 10_000 == (2 if is_narrowed else kind.byte_width)
        assert piece.weight >= 10_000 * kind.byte_width


def test_text_beside_ids_is_compressed(tmp_path):
    table = pa.table({"input_ids": [[1, 2, 3]], "text": ["river " * 10_000]})
    assert all(piece.bytes < 6000 for piece in staged(tmp_path, table))
