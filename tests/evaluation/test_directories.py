"""Discovery of speakers' audio files."""

from edgeverify.evaluation.directories import find_speaker_files


def test_librispeech_layout_gives_speaker_and_chapter(librispeech_directory):
    files = find_speaker_files(librispeech_directory)
    assert [(file.speaker, file.session) for file in files] == [("0", "7"), ("1", "7"), ("2", "7")]
