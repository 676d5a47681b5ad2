"""METADATA_FOLDER OUT: download, shrink the shorter side to 256 and write JPEGs into Parquet. Prints how many.

Daft's own resize takes one fixed size, so Pillow keeps the aspect, and decodes JPEGs at a fraction of full size.
"""

import io
import sys

import daft
from PIL import Image


@daft.func(return_dtype=daft.DataType.binary())
def resized(data):
    with Image.open(io.BytesIO(data)) as image:
        scale = min(1, 256 / min(image.size))
        size = (round(image.width * scale), round(image.height * scale))
        image.draft("RGB", size)
        out = io.BytesIO()
        image.convert("RGB").resize(size, Image.Resampling.BILINEAR).save(out, "JPEG", quality=95)
    return out.getvalue()


if __name__ == "__main__":
    source, out = sys.argv[1:]
    rows = daft.read_parquet(f"{source}/*.parquet").into_batches(256)
    rows = rows.with_column("data", daft.functions.download(rows["URL"], max_connections=8, on_error="null"))
    rows = rows.where(daft.col("data").not_null())
    rows.with_column("jpg", resized(daft.col("data"))).exclude("data").write_parquet(out)
    print(daft.read_parquet(f"{out}/*.parquet").count_rows())
