import stat

from edgeverify.schema.history import History
from edgeverify.storage import history_files
from edgeverify.storage.history_files import HISTORY_FILE, append_history_entry, read_history
from tests.support.history import create_entry


def test_history_is_bounded_private_and_keeps_newest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(history_files, "MAX_FILE_BYTES", 2000)
    entries = [create_entry(score=float(index)) for index in range(50)]
    for entry in entries:
        append_history_entry(tmp_path, entry)
    stored_entries = read_history(tmp_path).entries
    assert len(stored_entries) >= 10 and stored_entries == entries[-len(stored_entries) :]
    file_stats = [path.stat() for path in tmp_path.iterdir()]
    assert [(stats.st_size <= 2000, stat.S_IMODE(stats.st_mode)) for stats in file_stats] == [(True, 0o600)] * 2


def test_truncated_or_corrupt_line_loses_no_other_entry(tmp_path):
    entries = [create_entry(claimed="Zoë\u2028李"), create_entry(claimed="bo")]
    append_history_entry(tmp_path, entries[0])
    with (tmp_path / HISTORY_FILE).open("ab") as file:
        file.write(b'\0\0\xff\n{"reason":"\xff"}\n{"format":2}\n{"format":1,"ti')
    append_history_entry(tmp_path, entries[1])
    assert read_history(tmp_path) == History(entries, skipped_line_count=4)
