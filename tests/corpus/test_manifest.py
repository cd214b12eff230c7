import wave

import pytest

from streamer.corpus.manifest import Row, read_manifest
from streamer.corpus.scale import Scale
from streamer.errors import UserError


@pytest.fixture
def read(tmp_path):
    """Reads a manifest that lies beside audio/a.wav, which lasts 10 s."""
    (tmp_path / "audio").mkdir()
    with wave.open(str(tmp_path / "audio/a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(2 * 8000 * 10))

    def read(text, *args, **kwargs):
        (tmp_path / "manifest.csv").write_text(text)
        return read_manifest(tmp_path / "manifest.csv", *args, **kwargs)

    return read


def test_a_manifest_saved_from_a_spreadsheet(read, tmp_path):
    text = (
        "\ufeffWave 1;;\n\nFile;SPEAKER;Start (s);End (s);Arousal;Valence;Labeled by;Notes\n"
        "audio\\a.wav;007;1,5;0:04;7,0;;Machine;loud\n;;;\n"
    )
    expected = Row(4, tmp_path / "audio/a.wav", "007", 1.5, 4, 0.5, None, labelled_by="machine")
    assert read(text, Scale(1, 9)) == [expected]


def test_a_scale_is_never_guessed(read):
    text = "file,speaker,arousal\naudio/a.wav,a,7\n"
    with pytest.raises(UserError, match=r"row 2: arousal: .*--scale"):
        read(text)
    with pytest.raises(UserError, match="outside the scale 1 to 5"):
        read(text, Scale(1, 5))
    assert read(text, rated=False)[0].arousal is None


def test_every_problem_is_reported_with_its_row(read, tmp_path):
    (tmp_path / "notes.wav").write_text("not sound")
    with pytest.raises(UserError) as raised:
        read(
            "file,speaker,start,end,arousal,valence_ratings,labelled_by\n"
            "gone.wav,p1,,,0\n"
            "gone.wav,,,,high\n"
            "notes.wav,P1,,,0\n"
            "audio/a.wav,p1,5,2,0\n"
            "audio/a.wav,p1,5,30,0\n"
            "audio/a.wav,p1,,,0,lost.csv,robot\n"
            "audio/a.wav,p1,1,5,2,5,0,5\n"
        )
    lines = str(raised.value).splitlines()[1:]
    expected = [
        ("rows 2-3: file", "gone.wav is not there"),
        ("row 3: speaker", "empty"),
        ("row 3: arousal", "'high' is not a number"),
        ("row 4: file", "not audio"),
        ("row 4: speaker", "differ only in case"),
        ("row 5", "not after its start"),
        ("row 6", "past the recording's end"),
        ("row 7: valence_ratings", "lost.csv"),
        ("row 7: labelled_by", "robot"),
        ("row 8", "more cells than columns"),
    ]
    for line, (place, problem) in zip(lines, expected, strict=True):
        assert line.strip().startswith(place) and problem in line


@pytest.mark.parametrize("cell", ["r1.csv; r2.csv", "r1.csv|r2.csv", "r*.csv"])
def test_a_cell_names_several_raters_files(read, tmp_path, cell):
    for name in ("r1", "r2"):
        (tmp_path / f"{name}.csv").write_text("time,rating\n0,0\n9,1\n")
    [row] = read(f"file,speaker,arousal_ratings\naudio/a.wav,a,{cell}\n")
    assert [trace.rater for trace in row.ratings["arousal"]] == ["r1", "r2"]


@pytest.mark.parametrize(
    ("last", "message"), [(9000, "times are in seconds"), (2, "count from the recording's start")]
)
def test_ratings_that_do_not_fit_the_span_are_noticed(read, tmp_path, last, message):
    (tmp_path / "r.csv").write_text(f"time,rating\n0,0\n{last},1\n")
    with pytest.raises(UserError, match=message):
        read("file,speaker,start,arousal_ratings\naudio/a.wav,a,8,r.csv\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,arousal\naudio/a.wav,0\n", "`file` and `speaker`"),
        ("file,speaker\n", "no rows"),
        ("file,speaker,arousal,Arousal\naudio/a.wav,a,0,1\n", "two columns called `arousal`"),
    ],
)
def test_a_faulty_header(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)
