import wave

import pytest

from streamer.corpus.manifest import Row, read_manifest, read_manifests
from streamer.corpus.scale import Scale
from streamer.corpus.turns import turns_of
from streamer.errors import UserError


@pytest.fixture
def read(tmp_path):
    """Reads a manifest that lies beside audio/a.wav, which has two channels and lasts 10 s."""
    (tmp_path / "audio").mkdir()
    with wave.open(str(tmp_path / "audio/a.wav"), "wb") as file:
        file.setparams((2, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(4 * 8000 * 10))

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


def test_raters_must_spell_a_speaker_alike(read, tmp_path):
    read("file,speaker,arousal\naudio/a.wav,P1,-1\n")
    (tmp_path / "second.csv").write_text("file,speaker,arousal\naudio/a.wav,p1,-1\n")
    with pytest.raises(UserError, match=r"second\.csv, row 2: .*'p1' and 'P1' differ only in case"):
        read_manifests([tmp_path / "manifest.csv", tmp_path / "second.csv"])


def test_a_speaker_has_one_channel_of_a_file_in_all_manifests(read, tmp_path):
    both = read("file,speaker,channel\naudio/a.wav,a,1\naudio/a.wav,a,2\n")
    with pytest.raises(UserError, match=r"row 2 of .*manifest\.csv, and another in row 3"):
        turns_of(both)
    (tmp_path / "second.csv").write_text("file,speaker,channel\naudio/a.wav,a,R\n")
    second = read_manifest(tmp_path / "second.csv")
    with pytest.raises(UserError, match=r"another in row 2 of .*second\.csv"):
        turns_of([both[0], *second])
    assert [turns.channel for turns in turns_of([both[1], *second])] == [2]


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
        (tmp_path / f"{name}.csv").write_text("time,rating\n0,-1\n9,1\n")
    [row] = read(f"file,speaker,arousal_ratings\naudio/a.wav,a,{cell}\n")
    assert [trace.rater for trace in row.ratings["arousal"]] == ["r1", "r2"]


@pytest.mark.parametrize(
    ("last", "message"), [(9000, "times are in seconds"), (2, "count from the recording's start")]
)
def test_ratings_that_do_not_fit_the_span_are_noticed(read, tmp_path, last, message):
    (tmp_path / "r.csv").write_text(f"time,rating\n0,0\n{last},1\n")
    with pytest.raises(UserError, match=message):
        read("file,speaker,start,end,arousal_ratings\naudio/a.wav,a,8,,r.csv\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,arousal\naudio/a.wav,0\n", "`file` and `speaker`"),
        ("FileName,EmoAct,SpkrID\naudio/a.wav,3,7\n", "no column `speaker`.*`EmoAct`, `SpkrID`"),
        ("who;what\na;b\n", "no header row.*`who`, `what`"),
        ("file,speaker\n", "no rows"),
        ("file,speaker,onset\naudio/a.wav,a,1\n", "start in `onset`, but no column `end`"),
        ("file,speaker,start,end_frame\naudio/a.wav,a,1,80\n", "If `end_frame` holds it"),
        ("file,speaker,offset,duration\naudio/a.wav,a,1,2\n", "no column `start`"),
        ("file,speaker,duration\naudio/a.wav,a,2\n", "no column `start`"),
        ("file,speaker,t0,t1\naudio/a.wav,a,1,2\n", "are `t0`, `t1` the times of spans"),
        ("file,speaker,start,end\naudio/a.wav,a,500,3000\n", "`start_ms`"),
        ("file,speaker,Anfang,Ende\naudio/a.wav,a,1,2\n", "the times of spans"),
        ("file,speaker,od,do\naudio/a.wav,a,0:01,0:02\n", "the times of spans"),
        ("file,speaker,mic\naudio/a.wav,a,2\n", "is `mic` the channel"),
        ("file,speaker,channel\naudio/a.wav,a,0\n", "count from 1"),
        ("file,speaker,channel\naudio/a.wav,a,3\n", "has 2 channel"),
        ("file,speaker,track\naudio/a.wav,a,2\n", "no track 2"),
        ("file,speaker,arousal,EmoVal\naudio/a.wav,a,-1,0\n", "`EmoVal` hold ratings of valence"),
        ("file,speaker,arousal,Arousal\naudio/a.wav,a,0,1\n", "two columns called `arousal`"),
    ],
)
def test_a_faulty_header(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("start,stop", "0.5,3"),
        ("StartTime,EndTime", "0.5,3"),
        ("onset,offset", "0.5,3"),
        ("tmin,tmax", "0.5,3"),
        ("onset,duration", "0.5,2.5"),
        ("start_ms,End (ms)", "500,3000"),
        ("begin [min],dur_ms", "0:00.5,2500"),
        ("Begin Time - hh:mm:ss.ms,End Time - ss.msec", "00:00:00.500,3.000"),
        ("start,end,onset,reaction_time,to", "0.5,3,7,0.8,bo"),
    ],
)
def test_the_usual_names_of_a_span(read, headings, cells):
    [row] = read(f"file,speaker,{headings}\naudio/a.wav,a,{cells}\n")
    assert row.span == (0.5, 3)


def test_a_table_from_pandas(read):
    [row] = read(",file,start,end,speaker\n0,audio/a.wav,0 days 00:00:06,NaT,a\n")
    assert (row.start, row.end) == (6, None)


def test_columns_that_are_no_span_stay_the_users_own(read):
    own = {"duration": "10.0", "time": "pre", "reaction_time": "0.8", "to": "bo", "emotion": "joy"}
    [row] = read(f"file,speaker,{','.join(own)}\naudio/a.wav,a,{','.join(own.values())}\n")
    assert (row.start, row.end, row.label) == (None, None, "joy")
    assert row.cells.items() > own.items()


def test_a_duration_at_odds_with_the_span_is_mentioned(read, caplog):
    [row] = read("file,speaker,start,end,duration\naudio/a.wav,a,1,2,1000\n")
    assert row.span == (1, 2)
    assert "row 2: the duration" in caplog.text


def test_a_table_of_turns_finds_the_recording_of_its_name(read, tmp_path):
    (tmp_path / "a.tsv").write_text("start\tend\tspeaker\n1\t2\tann\n")
    assert read_manifest(tmp_path / "a.tsv") == [Row(2, tmp_path / "audio/a.wav", "ann", 1, 2)]


TWO_SCALES = "file,speaker,arousal,valence\naudio/a.wav,a,0.9,-0.6\naudio/a.wav,a,0.5,0\n"


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        (TWO_SCALES, {"arousal": Scale(0, 1)}),
        (TWO_SCALES.replace("arousal", "Arousal (0-1)"), None),
        (TWO_SCALES.replace("arousal,valence", "A [0 to 1],V (-1 to 1)"), Scale(1, 9)),
    ],
)
def test_each_dimension_has_its_own_scale(read, text, scale):
    assert [(row.arousal, row.valence) for row in read(text, scale)] == [(0.8, -0.6), (0, 0)]


def test_ratings_between_0_and_1_are_asked_about(read, tmp_path):
    with pytest.raises(UserError, match="--arousal-scale 0 1, or --arousal-scale -1 1"):
        read(TWO_SCALES)
    assert read("file,speaker,arousal,labelled_by\naudio/a.wav,a,0.5,person\n")[0].arousal == 0.5
    (tmp_path / "r.csv").write_text("time,rating\n0,0.2\n9,1\n")
    with pytest.raises(UserError, match="--scale 0 1"):
        read("file,speaker,valence_ratings\naudio/a.wav,a,r.csv\n")


def test_one_file_for_both_dimensions_must_say_which_is_which(read, tmp_path):
    (tmp_path / "r.csv").write_text("time,one,two\n0,-1,0\n9,1,0\n")
    with pytest.raises(UserError, match="rates one and two, not valence"):
        read("file,speaker,arousal_ratings,valence_ratings\naudio/a.wav,a,r.csv,r.csv\n")


def test_the_rows_of_several_manifests_know_their_rater(read, tmp_path):
    (tmp_path / "ann.csv").write_text("file,speaker,arousal\naudio/a.wav,a,-1\n")
    (tmp_path / "all.csv").write_text("file,speaker,arousal,Annotator\naudio/a.wav,a,-1,bo\n")
    rows = read_manifests([tmp_path / "ann.csv", tmp_path / "all.csv"])
    assert [row.rater for row in rows] == [str(tmp_path / "ann.csv"), "bo"]
