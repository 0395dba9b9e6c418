"""Class names as people type them."""

import pytest

from pipeline import InputError, Pipeline
from pipeline.models.labels import read_labels
from tests.helpers import media

NAMES = ("person", "traffic light", "car")
WAYS = [
    "0 person\n1 traffic light\n2 car",
    "0: person\n2: car\n1: traffic light",
    "names:\n  0: person\n  1: 'traffic light'\n  2: car  # and vans",
    "names:\n  - person\n  - traffic light\n  - car",
    'My classes\n\nid,name\n0,person\n1,"traffic light"\n2,car\n,\n',
    "ID;Name\r\n0;person\r\n1;traffic light\r\n2;car",
    "person\t0\ntraffic light\t1\ncar\t2",
    "name,id\nperson,0\ntraffic light,1\ncar,2",
    "0. person\n1. traffic light\n2. car",
    "person, traffic light, car",
    "person;traffic light;car;",
    '"person", "traffic light", "car"',
    '"person",\n"traffic light",\n"car",',
    "['person', 'traffic light',\n 'car']",
    "{0: 'person',\n 1: 'traffic light',\n 2: 'car'}",
    "# the classes\nperson\n\ntraffic light\n// and\ncar",
    "Name\nperson\ntraffic light\ncar",
    "class_name\nperson\ntraffic light\ncar",
]


@pytest.fixture
def read(tmp_path):
    def read(text, count):
        (tmp_path / "labels.txt").write_text(text)
        return read_labels(str(tmp_path / "labels.txt"), count)

    return read


@pytest.mark.parametrize("count", [3, None])
@pytest.mark.parametrize("text", WAYS)
def test_every_way_gives_the_same_names(read, text, count):
    assert read(text, count) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("30 km/h", "50 km/h", "70 km/h"),
        ("1 euro", "2 euro", "5 euro"),
        ("class 0", "class 1", "class 2"),
        ("0", "1", "2"),
        ("tench, Tinca tinca", "goldfish", "shark, white shark"),
        ("label", "box", "router"),
        ("#", ",", '"'),
        ("#1", "#2", "#3"),
        ("cat", "dog", "player 1"),
    ],
)
def test_names_that_only_look_like_more_stay(read, names):
    assert read("\n".join(names), 3) == names


def test_numbers_may_start_at_one_and_leave_gaps(read):
    assert read("1 person\n2 traffic light\n3 car", 3) == NAMES
    assert read("1 person\n3 car", None) == ("0", "person", "2", "car")


@pytest.mark.parametrize(
    ("text", "cause"),
    [("label\nbox", "heading or a class"), ("0 a\n0 b", "one number to two"), ("# a", "no names")],
)
def test_what_is_in_doubt_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text, None)


def test_a_numbered_file_with_gaps_names_the_right_classes(hard):
    [frame] = Pipeline(hard / "street.png", hard / "end2end.onnx", labels=hard / "numbered.txt")
    found = dict(zip(frame.detections.class_id.tolist(), frame.detections.class_name, strict=True))
    assert found.items() >= {0: "person", 2: "car", 7: "truck"}.items()


def test_a_name_that_is_no_valid_unicode_is_spelled_out(toy, clip, tmp_path):
    names, lines = ["r\udcffd", "green", "blue"], tmp_path / "results.jsonl"
    Pipeline(clip, toy, labels=names, track=True, device="cpu", jsonl=lines).run()
    labels = {box["label"] for line in media.read_lines(lines) for box in line["detections"]}
    assert labels == {"r\\udcffd", "green", "blue"}
