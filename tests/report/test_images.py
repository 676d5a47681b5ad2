import json

import etl
from etl.base.storage import Location
from tests.images import commands
from tests.images.site import encoded, scene
from tests.report import test_page

run = commands.run


def test_the_report_shows_sizes_scores_and_near_copies_side_by_side(run, tmp_path, page):
    for n in range(12):
        image = encoded(scene(3), scale=0.5) if n == 11 else encoded(scene(n, (160 + 20 * (n > 7), 120)))
        Location.of(tmp_path / f"photos/<b>{n:02d}.jpg").write(image)
        (tmp_path / f"photos/<b>{n:02d}.json").write_text(json.dumps({test_page.HOSTILE: n / 10, "id": n}))
    run("images", tmp_path / "photos", "-o", tmp_path / "out", "--dedup", "near", "--shuffle", "--rows-per-task", 4)
    text = test_page.opened(page, etl.write_report(tmp_path / "out"))
    assert "The shorter side" not in text, "all are alike, and one bar shows nothing"
    assert "width over height\n\nIn a sample of 11: least 1.333, median 1.333, most 1.5." in text
    assert f"{test_page.HOSTILE}\n" in text and "min 0, p10 0.1, median 0.5, p90 0.9, max 1" in text
    kept, rejected = (page.locator("figure", has_text=name) for name in ("Kept · 160 x 120 · <b>03", "80 x 60 · <b>11"))
    assert kept.bounding_box()["y"] == rejected.bounding_box()["y"]
    assert [each.locator("img").evaluate("image => image.naturalWidth") for each in (kept, rejected)] == [160, 80]
