"""Saving into a config changes what was edited, and no other character."""

import codecs

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pipeline.config.options import check_setting
from pipeline.errors import ConflictError, InputError
from pipeline.tools.zones import config_file
from pipeline.tools.zones.config_file import ConfigFile
from pipeline.tools.zones.yaml_text import changed_text

A, B = [[0.5, 0], [0.5, 1]], [[0.25, 0], [0.25, 1]]
ROOF, TREE = [[0, 0], [1, 0], [1, 0.2]], [[0, 1], [1, 1], [1, 0.8]]
TYPED = """\
---
# The shop.
model:   "yolox-nano"    # small
classes:
- 'person'   # customers
- dog

lines:
    # The way in.
    door: [ [0.50, 0], [0.50, 1] ]  # by the mat

# Where it all goes.
store: 007
"""


def save(path, **values):
    config = ConfigFile(str(path), {})
    config.write(replace(config.read(), **{k: check_setting(k, v, "") for k, v in values.items()}))


@pytest.mark.parametrize(
    ("values", "old", "new"),
    [
        (
            {"lines": {"door": A, "no": B}},
            "mat\n",
            "mat\n    'no': [[0.25, 0], [0.25, 1]]\n",
        ),
        ({"lines": {"door": [A[0], [0.7, 1]]}}, "[0.50, 1]", "[0.7, 1]"),
        ({"lines": {"way in": A}}, "door:", "way in:"),
        ({"classes": ["person", "a: b #c"]}, "- dog", "- 'a: b #c'"),
        ({"classes": ["cat", "person"]}, "- 'person'   # customers\n- dog\n", None),
        ({"conf": 0.4}, "007\n", "007\nconf: 0.4\n"),
        ({"zones": {"dach": ROOF}}, "007\n", "007\nzones:\n  dach: [[0, 0], [1, 0], [1, 0.2]]\n"),
        ({"classes": None}, "classes:\n- 'person'   # customers\n- dog\n", ""),
    ],
)
@pytest.mark.parametrize(
    ("start", "encoding", "newline"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
    ],
)
def test_only_the_edit_changes(tmp_path, values, old, new, start, encoding, newline):
    new = "- cat\n- 'person'   # customers\n" if new is None else new
    before, after = (
        start + text.replace("\n", newline).encode(encoding)
        for text in (TYPED, TYPED.replace(old, new))
    )
    (path := tmp_path / "a.yaml").write_bytes(before)
    save(path, **values)
    assert path.read_bytes() == after and [*tmp_path.iterdir()] == [path]


@pytest.mark.parametrize(
    ("before", "values", "after"),
    [
        (None, {"lines": {"a": A}}, "lines:\n  a: [[0.5, 0], [0.5, 1]]\n"),
        ("# To do.", {"conf": 0.5}, "# To do.\nconf: 0.5\n"),
        ("conf: .3", {"conf": 0.3, "classes": ["a"]}, "conf: .3\nclasses: [a]\n"),
        (
            "alerts:\n  late: {down: yes, for: 5m}\n",
            {"alerts": {"late": {"down": True, "for": 300, "hours": "22:00-06:00"}}},
            "alerts:\n  late: {down: yes, for: 5m, hours: '22:00-06:00'}\n",
        ),
        ("conf: 0.5\n", {"conf": None}, "{}\n"),
        ("{}\n", {"lines": {"a": A}}, "lines:\n  a: [[0.5, 0], [0.5, 1]]\n"),
        ("classes: a,b # two\n", {"classes": ["a"]}, "classes: [a] # two\n"),
        ("conf:\ntrack: on\n", {"conf": 0.5}, "conf: 0.5\ntrack: on\n"),
        ('{"track": true}', {"conf": 0.5}, '{"track": true, conf: 0.5}'),
        (
            "lines:  # none\n\ntrack: on\n",
            {"lines": {"a": A}},
            "lines:  # none\n  a: [[0.5, 0], [0.5, 1]]\n\ntrack: on\n",
        ),
        ("lines: {}\n", {"lines": {"a": A}}, "lines:\n  a: [[0.5, 0], [0.5, 1]]\n"),
        (
            "lines:\n  # Keep clear.\n  a: [[0, 0], [1, 1]]\ntrack: on\n",
            {"lines": None},
            "  # Keep clear.\ntrack: on\n",
        ),
        (
            "lines:\n  a:\n    points:\n    - [9, 9]  # top\n    - [9, 99]\n",
            {"lines": {"a": A}},
            "lines:\n  a:\n    points:\n    - [0.5, 0]  # top\n    - [0.5, 1]\n",
        ),
        (
            "ignore:\n  - [[0, 0], [1, 0], [1, 0.2]]  # roof\n",
            {"ignore": [ROOF, TREE]},
            "ignore:\n  - [[0, 0], [1, 0], [1, 0.2]]  # roof\n  - [[0, 1], [1, 1], [1, 0.8]]\n",
        ),
        (
            "lines:\n  a: &p [[0.5, 0], [0.5, 1]]\n  b: *p\n",
            {"lines": {"a": A, "b": A, "c": B}},
            "lines:\n  a: &p [[0.5, 0], [0.5, 1]]\n  b: *p\n  c: [[0.25, 0], [0.25, 1]]\n",
        ),
    ],
)
def test_configs_as_people_type_them(tmp_path, before, values, after):
    path = tmp_path / "a.yaml"
    if before is not None:
        path.write_text(before)
    save(path, **values)
    assert path.read_text() == after


NAMES = st.sampled_from(["a", "b c", "on", "null", "12", "1:30", "é#", "- x", "'\"", "${A}", "[,]"])
VALUES = st.recursive(
    NAMES | st.sampled_from([0, 1, 0.5, 0.0001]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(st.sampled_from("xyz"), VALUES, min_size=1)


@given(DOCUMENTS, DOCUMENTS, st.sampled_from([True, False, None]), st.sampled_from([2, 4]))
def test_another_parser_reads_the_new_values(old, new, is_flow, indent):
    text = yaml.safe_dump(old | {"kept": 1}, default_flow_style=is_flow, indent=indent, width=999)
    text = "".join(f"{line}\n# note {n}\n" for n, line in enumerate(text.splitlines()))
    changed = changed_text(text, old, new)
    assert yaml.safe_load(changed) == new | {"kept": 1}
    assert changed.count("# note") == text.count("# note")


def test_a_link_and_permissions_stay(tmp_path):
    (real := tmp_path / "real.yaml").write_text(TYPED)
    real.chmod(0o640)
    (link := tmp_path / "link.yaml").symlink_to(real)
    save(link, conf=0.4)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert real.read_text().endswith("conf: 0.4\n")


def test_a_change_that_comes_during_the_save_is_not_overwritten(tmp_path):
    (path := tmp_path / "a.yaml").write_text(TYPED)
    config = ConfigFile(str(path), {})
    settings = replace(config.read(), conf=0.4)
    path.write_text(theirs := TYPED + "# Mine.\n")
    with pytest.raises(ConflictError):
        config.write(settings)
    assert path.read_text() == theirs and [*tmp_path.iterdir()] == [path]


def test_a_full_disk_leaves_the_config(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.yaml").write_text(TYPED)
    monkeypatch.setattr(config_file.os, "fsync", fail)
    with pytest.raises(InputError, match="No space left"):
        save(path, conf=0.4)
    assert path.read_text() == TYPED and [*tmp_path.iterdir()] == [path]


def test_a_value_that_is_used_elsewhere_is_not_changed(tmp_path):
    (path := tmp_path / "a.yaml").write_text(text := "classes: &who [person]\nblur: *who\n")
    with pytest.raises(InputError, match="&anchor"):
        save(path, classes=["dog"])
    assert path.read_text() == text
