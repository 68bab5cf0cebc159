"""Programs that a release saved with torch.export keep loading and give the same results."""

from pathlib import Path

import pytest
import torch
from exported import release_0_1, release_0_2

import tkern.ops

FOLDER = Path(__file__).parent / "exported"


def arguments(schema):
    return [(each.name, str(each.real_type), each.is_write) for each in schema.arguments]


@pytest.mark.parametrize(
    ("release", "name"),
    [
        (release_0_1, "release_0_1.pt2"),
        (release_0_1, "release_0_1.functional.pt2"),
        (release_0_2, "release_0_2.pt2"),
    ],
)
def test_a_program_saved_by_a_release_runs(release, name):
    torch.manual_seed(0)
    inputs = release.inputs(5)
    eager_inputs = [each.clone() for each in inputs]
    assert torch.equal(torch.export.load(FOLDER / name).module()(*inputs), release.layer(*eager_inputs))
    assert all(map(torch.equal, inputs, eager_inputs))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.schemas")), ids=lambda path: path.stem)
def test_an_op_keeps_its_pinned_arguments_and_new_ones_have_defaults(path):
    """A saved program may leave out an argument that has its default, so defaults are pinned too."""
    for pinned in map(torch._C.parse_schema, path.read_text().splitlines()):
        schema = getattr(torch.ops.tkern, pinned.name.removeprefix("tkern::")).default._schema
        count = len(pinned.arguments)
        assert arguments(schema)[:count] == arguments(pinned)
        assert all(each.has_default_value() for each in schema.arguments[count:])
        for old, new in zip(pinned.arguments, schema.arguments, strict=False):
            if old.has_default_value():
                assert new.has_default_value()
                assert new.default_value == old.default_value


def test_a_graph_runs_without_a_mask_cache():
    q, mask = torch.randn(1, 2, 3, 8), torch.ones(3, 3, dtype=torch.bool).tril()
    cache = torch.zeros(143, dtype=torch.int32)
    attend = torch.compile(
        lambda: tkern.attention(q, q, q, mask, mask_cache=cache), backend="aot_eager", fullgraph=True
    )
    assert torch.equal(attend(), tkern.attention(q, q, q, mask))


def test_an_op_fills_in_the_arguments_that_are_left_out():
    q = torch.randn(1, 2, 3, 8)
    out = torch.empty_like(q)
    torch.ops.tkern.attention(q, q, "", 0, None, q, "", 0, None, None, out, None)
    assert torch.equal(out, tkern.attention(q, q, q))
    torch.ops.tkern.gated_activation(q, q, out)
    assert torch.equal(out, tkern.swiglu(q, q))
