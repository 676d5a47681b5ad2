import numpy as np
import pyarrow as pa
import pytest

from etl.run.corpus.blocks import block_writer, read_block, read_slots
from etl.run.corpus.staging import Staging
from etl.run.output import Folder
from etl.run.partitions import Measure


def staged(tmp_path, table):
    """The table as one block and as one of two slots."""
    folder = Folder.at(tmp_path)
    with block_writer(folder, "unit", Measure()) as writer:
        writer.add(table)
        writer.add_slots(table, np.ones(table.num_rows, np.uint8), 2)
    whole, slotted = writer.blocks
    assert read_block(Staging.of(folder), whole).equals(table, check_metadata=True)
    assert read_slots(Staging.of(folder), slotted, 0, 2) == [table]
    return writer.blocks


@pytest.mark.parametrize("kind", [pa.int32(), pa.int64()])
@pytest.mark.parametrize(("extreme", "is_narrowed"), [(65_535, True), (65_536, False), (-1, False)])
def test_ids_take_two_bytes_if_all_fit_and_come_back_as_they_were(tmp_path, kind, extreme, is_narrowed):
    table = pa.table({"input_ids": pa.array([range(9999), None, [], [extreme]], pa.list_(kind))})
    for block in staged(tmp_path, table):
        assert block.bytes // 10_000 == (2 if is_narrowed else kind.byte_width)
        assert block.weight >= 10_000 * kind.byte_width


def test_text_beside_ids_is_compressed(tmp_path):
    table = pa.table({"input_ids": [[1, 2, 3]], "text": ["river " * 10_000]})
    assert all(block.bytes < 6000 for block in staged(tmp_path, table))
