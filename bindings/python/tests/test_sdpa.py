"""tkern.sdpa against PyTorch in float64, on each device."""

import itertools
import threading
from pathlib import Path

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as pytorchs

import tkern
from tkern.sdpa import _dispatch, _function, disable, enable, is_enabled, scaled_dot_product_attention

DEVICES = ["cpu", *["cuda"] * (tkern.built_with_cuda and torch.cuda.is_available())]
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


@pytest.fixture(params=DEVICES)
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def served(monkeypatch):
    """Grows by one for each call that reaches the kernels. No call counts as too small."""
    calls = []
    monkeypatch.setattr(_function, "attention", lambda *a, **k: calls.append(tkern.attention(*a, **k)))
    monkeypatch.setattr(_dispatch, "pytorch_is_faster", lambda *tensors: False)
    yield calls
    disable()


def assert_as_pytorch(function, *tensors, **keywords):
    def exact(x):
        return x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x

    with sdpa_kernel(SDPBackend.MATH):
        expected = pytorchs(*map(exact, tensors), **{name: exact(x) for name, x in keywords.items()})
    got, tolerance = function(*tensors, **keywords), TOLERANCES[tensors[0].dtype]
    assert got.dtype == tensors[0].dtype
    torch.testing.assert_close(got.double(), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_pytorchs_own_samples(device, dtype, served):
    from torch.testing._internal.common_methods_invocations import sample_inputs_scaled_dot_product_attention

    samples = list(sample_inputs_scaled_dot_product_attention(None, device, dtype, False))
    for sample in samples:
        tensors = (sample.input, *sample.args)
        if sample.kwargs["dropout_p"] == 0:
            assert_as_pytorch(scaled_dot_product_attention, *(x / 4 for x in tensors), **sample.kwargs)
        else:
            results = []
            for function in (scaled_dot_product_attention, pytorchs):
                torch.manual_seed(1)
                results.append(function(*tensors, **sample.kwargs))
            assert torch.equal(*results)
    assert len(served) == sum(sample.kwargs["dropout_p"] == 0 for sample in samples) > 0


def test_any_rank_and_broadcast(device, served):
    leading = [(), (1,), (4,), (2, 1), (1, 4), (2, 4), (3, 1, 4), (3, 2, 1)]
    for shapes in itertools.product(leading, repeat=3):
        q, k, v = (
            torch.randn(*shape, *rest, device=device)
            for shape, rest in zip(shapes, ((3, 8), (5, 8), (5, 6)), strict=True)
        )
        assert_as_pytorch(scaled_dot_product_attention, q, k, v, is_causal=len(shapes[0]) % 2 == 0)
    assert len(served) == len(leading) ** 3


@pytest.mark.parametrize("shape", [(5, 3), (1, 3), (5, 1), (4, 1, 3), (2, 1, 5, 3), (3, 1, 1, 5, 3)])
def test_masks_broadcast_and_a_hidden_row_is_zero(device, served, shape):
    q, k = torch.randn(3, 2, 4, 5, 8, device=device), torch.randn(2, 4, 3, 8, device=device)
    for mask in (torch.rand(shape, device=device) < 0.5, torch.randn(shape[::-1], device=device).permute(
            *reversed(range(len(shape))))):  # fmt: skip
        assert_as_pytorch(scaled_dot_product_attention, q, k, k, mask, scale=0.3)
    assert len(served) == 2


def test_grouped_heads_and_any_strides(device, served):
    q = torch.randn(2, 8, 7, 12, device=device).permute(0, 3, 2, 1)
    k, v = (
        torch.randn(2, 5, 4, 16, device=device)[..., ::2].transpose(1, 2),
        torch.randn(1, 6, 5, 1, device=device),
    )
    assert_as_pytorch(scaled_dot_product_attention, q, k, k, is_causal=True, enable_gqa=True)
    assert_as_pytorch(scaled_dot_product_attention, q, k, v.expand(2, 6, 5, 8), enable_gqa=True)
    overlapping = torch.randn(1, 2, 10, device=device).unfold(2, 8, 1)
    assert_as_pytorch(scaled_dot_product_attention, overlapping, overlapping, overlapping._neg_view())
    assert len(served) == 3


def test_the_result_is_laid_out_as_pytorchs(device):
    q = torch.randn(2, 9, 3, 4, 16, device=device, dtype=torch.float16)[:, :, 0].transpose(1, 2)
    assert scaled_dot_product_attention(q, q, q).stride() == pytorchs(q, q, q).stride()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda q: (q, q[:, :2], q[:, :2]),
        lambda q: (q, q[..., :4], q),
        lambda q: (q, q, q.half()),
        lambda q: (q, q, q, torch.ones(3, 4, dtype=torch.bool)),
        lambda q: (q, q, q, torch.ones(3, 3, dtype=torch.int32)),
    ],
)
def test_an_error_is_pytorchs(served, spoil):
    arguments = spoil(torch.randn(1, 4, 3, 8))
    with pytest.raises(RuntimeError):
        scaled_dot_product_attention(*arguments)
    with enable(), pytest.raises(RuntimeError):
        pytorchs(*arguments)
    assert not served


def test_enable_reaches_every_way_of_calling_until_it_ends(device, served):
    q = torch.randn(1, 2, 5, 8, device=device)
    with enable():
        with enable():
            assert_as_pytorch(pytorchs, q, q, q, is_causal=True)
        with torch.inference_mode():
            assert_as_pytorch(pytorchs, q + 1, q, q)
        worker = threading.Thread(target=pytorchs, args=(q, q, q))
        worker.start()
        worker.join()
        with torch.autocast(device, torch.bfloat16):
            assert pytorchs(q, q, q).dtype == scaled_dot_product_attention(q, q, q).dtype == torch.bfloat16
    pytorchs(q, q, q)
    assert len(served) == 5
    assert not is_enabled()


def test_pytorch_keeps_what_the_kernels_cannot_do(device, served):
    q = torch.randn(2, 2, 5, 8, device=device, requires_grad=True)
    x = q.detach()
    nested = torch.nested.nested_tensor([x[0], x[1, :, :3]])

    def results():
        torch.manual_seed(0)
        return [
            *torch.autograd.grad(pytorchs(q, q, q).sum(), q),
            torch.func.grad(lambda y: pytorchs(y, y, y).sum())(x),
            torch.vmap(pytorchs)(x, x, x),
            pytorchs(x, x, x, dropout_p=0.5),
            pytorchs(x.double(), x.double(), x.double()),
            pytorchs(x, x[:, :, :0], x[:, :, :0]) if device == "cpu" else x,
            *pytorchs(nested, nested, nested).unbind(),
        ]

    expected = results()
    with enable():
        torch.testing.assert_close(results(), expected)
    assert not served


class Block(torch.nn.Module):
    def forward(self, x):
        q = x.unflatten(2, (4, 8)).transpose(1, 2)
        return pytorchs(q, q * 2, q + 1, is_causal=True).transpose(1, 2).reshape(x.shape) + x


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_compiled_program_is_served_at_any_size_and_obeys_disable(device, served, mode):
    torch.compiler.reset()
    inputs = [torch.randn(2, tokens, 32, device=device) for tokens in (5, 9)]
    expected = [Block()(x) for x in inputs]
    compiled = torch.compile(Block(), backend="aot_eager", fullgraph=True, dynamic=True)
    with mode():
        with enable():
            torch.testing.assert_close([compiled(x) for x in inputs], expected)
        torch.testing.assert_close(compiled(inputs[0]), expected[0])
    assert len(served) == 2


def test_a_compiled_program_still_trains_and_an_exported_one_is_plain(served):
    torch.compiler.reset()
    x = torch.randn(2, 5, 32, requires_grad=True)
    expected = torch.autograd.grad(Block()(x).sum(), x)
    with enable():
        compiled = torch.compile(Block(), backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(torch.autograd.grad(compiled(x).sum(), x), expected)
        assert (
            "tkern" not in torch.export.export(Block(), (x.detach(),)).run_decompositions().graph_module.code
        )
    assert not served


def test_the_function_compiles_whole(device):
    q = torch.randn(2, 4, 5, 8, device=device)
    compiled = torch.compile(scaled_dot_product_attention, backend="aot_eager", fullgraph=True)
    assert torch.equal(
        compiled(q, q, q, is_causal=True), scaled_dot_product_attention(q, q, q, is_causal=True)
    )


def test_the_manuals_example_runs(capsys):
    page = Path(__file__).parents[3] / "docs" / "sdpa.md"
    exec(page.read_text().split("```python")[1].split("```")[0], {})
    assert "torch.Size" in capsys.readouterr().out


@pytest.mark.parametrize(("tokens", "ours"), [(4, False), (256, True)])
def test_enable_leaves_small_calls_to_pytorch(tokens, ours):
    q, k, v = torch.randn(3, 1, 4, tokens, 32)
    expected = (scaled_dot_product_attention if ours else pytorchs)(q, k, v)
    assert not torch.equal(scaled_dot_product_attention(q, k, v), pytorchs(q, k, v))
    with enable():
        assert torch.equal(pytorchs(q, k, v), expected)
