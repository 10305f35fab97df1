"""A program written against any release keeps working."""

import json

import pytest

from tests.fixtures import interface

RELEASES = {path.stem: json.loads(path.read_text()) for path in interface.FOLDER.glob("*.json")}


def breaks(released, present):
    """What would stop a call that was written against `released`."""
    for name, old in released.items():
        if name not in present:
            yield f"{name} is gone"
            continue
        new = {argument: place for argument, place, _ in present[name]}
        for argument, place, _ in old:
            if argument not in new:
                yield f"{name} has lost {argument}"
            elif place is not None and new[argument] != place:
                yield f"{name} has moved {argument}"
        required = {argument for argument, _, needed in old if needed}
        for argument, _, needed in present[name]:
            if needed and argument not in required:
                yield f"{name} now requires {argument}"


def test_released_names_arguments_and_flags_remain():
    assert "879d90f" in RELEASES
    for release in RELEASES.values():
        assert list(breaks(release["calls"], interface.calls())) == []


@pytest.mark.slow
def test_released_attributes_remain():
    present = interface.attributes()
    for release in RELEASES.values():
        for kind, names in release["attributes"].items():
            assert set(names) <= set(present[kind]), kind


@pytest.mark.parametrize(
    ("present", "found"),
    [
        ({}, ["f is gone"]),
        ({"f": [["a", 0, True]]}, ["f has lost b"]),
        ({"f": [["a", 0, True], ["b", None, False]]}, ["f has moved b"]),
        ({"f": [["a", 0, True], ["b", 1, True]]}, ["f now requires b"]),
        ({"f": [["a", 0, False], ["b", 1, False], ["c", 2, False]], "g": []}, []),
    ],
)
def test_each_kind_of_break_is_found(present, found):
    assert list(breaks({"f": [["a", 0, True], ["b", 1, False]]}, present)) == found
