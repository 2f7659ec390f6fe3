"""Plain-text tables."""

from edgeverify.cli.views.tables import print_table


def test_columns_are_aligned_by_display_width(capsys):
    print_table([("NAME", "COUNT", ""), ("李 [red]", "1", ""), ("ada", "20", "note")], right_aligned_columns=(1,))
    assert capsys.readouterr().out.splitlines() == ["NAME      COUNT", "李 [red]      1", "ada          20  note"]


def test_long_cells_are_not_wrapped(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    print_table([("ada", "word " * 50 + "end")])
    assert capsys.readouterr().out == "ada  " + "word " * 50 + "end\n"
