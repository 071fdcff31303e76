from pathlib import Path

from upn512.export.register_tables import with_tables


def test_the_manual_shows_todays_registers():
    page = (Path(__file__).parents[2] / "docs" / "registers.md").read_text(encoding="utf-8")
    assert page == with_tables(page), "run `make docs`"
    assert "| 0x08C | `slot_bind` |" in page
