"""Every name, parameter, default and engine flag of each release is still there."""

import inspect
import json
import operator
import os
import re
import subprocess
from pathlib import Path

import pytest

import tkern

RELEASES = {
    path.parent.name: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*/python.json")
}


def entries(section):
    return [
        pytest.param(name, released, id=f"{release}-{name}")
        for release, sections in RELEASES.items()
        for name, released in sections[section].items()
    ]


def parameters(function):
    """The positional parameters in order, and the others, each as `name` or `name=default`."""
    positional, keywords = [], []
    for each in inspect.signature(function).parameters.values():
        text = str(each.replace(annotation=each.empty)).replace(" ", "")
        (positional if each.kind == each.POSITIONAL_OR_KEYWORD else keywords).append(text)
    return positional, keywords


@pytest.mark.parametrize(("name", "released"), entries("functions"))
def test_a_function_still_takes_its_released_arguments(name, released):
    positional, keywords = parameters(operator.attrgetter(name)(tkern))
    old_positional, _, old_keywords = (part.split() for part in released.partition("|"))
    kept = positional[: len(old_positional)]
    assert len(kept) == len(old_positional)
    for old, new in zip(old_positional, kept, strict=True):
        assert old in (new, new.partition("=")[0])  # A required parameter may gain a default.
    assert set(old_keywords) <= {*positional, *keywords}
    added = {*positional, *keywords} - {*kept, *old_keywords}
    assert all("=" in text or text.startswith("*") for text in added)


@pytest.mark.parametrize(("name", "released"), entries("attributes"))
def test_an_object_still_has_its_released_attributes(name, released):
    owner = operator.attrgetter(name.removeprefix("tkern."))(tkern) if "." in name else tkern
    assert set(released.split()) <= {*dir(owner), *getattr(owner, "__annotations__", ())}


@pytest.mark.parametrize(("name", "released"), entries("flags"))
def test_the_engine_still_has_its_released_flags(name, released):
    if name not in os.environ:
        pytest.skip(f"set {name} to the built program, or use ./run test-python")
    usage = subprocess.check_output([os.environ[name], "--help"], text=True)
    assert set(released.split()) <= set(re.findall(r"--[a-z-]+", usage))
