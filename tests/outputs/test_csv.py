import csv

from pipeline import Pipeline
from tests.helpers import media


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_rows_say_what_the_json_lines_say(toy, clip, tmp_path):
    Pipeline(clip, toy, csv=tmp_path / "a.csv", jsonl=tmp_path / "a.jsonl").run()
    expected = [
        [
            "clip.mp4",
            line["frame"],
            line["time"],
            "",
            *d["box"],
            d["score"],
            d["class_id"],
            d["label"],
            "",
            "",
        ]
        for line in media.read_lines(tmp_path / "a.jsonl")
        for d in line["detections"]
    ]
    assert len(expected) == 20
    rows = [list(row.values()) for row in rows_of(tmp_path / "a.csv")]
    assert rows == [list(map(str, row)) for row in expected]


def test_names_stay_text(toy, clip, tmp_path):
    (tmp_path / "names.json").write_text('{"names": ["=1+1", "a,\\"b\\"\\nc", "猫"]}', "utf-8")
    (source := tmp_path / "@home.mp4").write_bytes(clip.read_bytes())
    Pipeline(source, toy, labels=tmp_path / "names.json", csv=tmp_path / "a.csv").run()
    rows = rows_of(tmp_path / "a.csv")
    assert [row["label"] for row in rows[:3]] == ["'=1+1", 'a,"b"\nc', "猫"]
    assert rows[0]["stream"] == "'@home.mp4"


def test_a_run_that_finds_nothing_writes_the_header(toy, clip, tmp_path):
    Pipeline(clip, toy, csv=tmp_path / "a.csv", conf=1).run()
    header = "stream,frame,time,file,x1,y1,x2,y2,score,class_id,label,track_id,utc\n"
    assert (tmp_path / "a.csv").read_text() == header
