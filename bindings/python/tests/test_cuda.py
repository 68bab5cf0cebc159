"""CUDA tensors go to the CUDA kernels, on PyTorch's current stream, and agree with the CPU's."""

import pytest
import torch
from test_hf import MODELS, assert_same_generation, assert_same_logits, prompts, random_model

import tkern
import tkern.hf

pytestmark = pytest.mark.skipif(
    not (tkern.built_with_cuda and torch.cuda.is_available()), reason="needs a GPU"
)


def normal(*shape):
    return torch.randn(shape)


def paged(q, k, v):
    return tkern.paged_attention(q, k, v, [[3, 0, 1], [2, 9, 9]], [40, 7], [3, 2], return_lse=True)


def mixed_pages(q, k, v):
    pools = [
        [tkern.quantize(pool[0], "q4_0"), pool[1], tkern.quantize(pool[2], "q8_0"), pool[3]]
        for pool in (k, v)
    ]
    return paged(q, *pools)


def blocks(q, k, v):
    shared = [tkern.Block(k[1], v[1], 20, 9), tkern.Block(k[0], v[0], 0, 16)]
    return tkern.block_attention(
        q, [shared, shared, [], [tkern.Block(k[2], v[2], 5, 4)], shared], [27, 28, 3, 6, 10]
    )


def merged(q, k, v):
    parts = [
        tkern.attention(q, k[:, :, keys], v[:, :, keys], return_lse=True)
        for keys in (slice(100), slice(100, None))
    ]
    return tkern.merge_attention(*zip(*parts, strict=True))


def rotated(x):
    return tkern.rope(x, *tkern.rope_table(32, torch.arange(1000, 1007, device=x.device)))


def prepared(q, k, v):
    pools = k.new_zeros(2, 2, 4, 64), v.new_zeros(2, 2, 4, 64)
    tables = tkern.rope_table(64, torch.arange(5, device=q.device))
    return tkern.prepare_attention(
        q, k, v, *tables, None, *pools, [6, 0, -1, 3, 4], q_norm_weight=q[0, 0]
    ), pools


PAGED = [(5, 4, 64), (4, 2, 16, 64), (4, 2, 16, 64)]
DENSE = [(2, 6, 70, 64), (2, 2, 600, 64), (2, 2, 600, 64)]
CALLS = {
    "rms_norm": (tkern.rms_norm, [(3, 100), (100,)]),
    "add_rms_norm": (tkern.add_rms_norm, [(3, 128), (3, 128), (128,)]),
    "gated_rms_norm": (tkern.gated_rms_norm, [(3, 128), (3, 128), (128,)]),
    "swiglu": (tkern.swiglu, [(3, 100)]),
    "softmax": (tkern.softmax, [(2, 3, 100), (3, 100)]),
    "hadamard": (tkern.hadamard, [(3, 64)]),
    "rope": (rotated, [(2, 3, 7, 64)]),
    "prepare_attention": (prepared, [(5, 4, 64), (5, 2, 64), (5, 2, 64)]),
    "quantize": (lambda x: tkern.dequantize(tkern.quantize(x, "affine3")), [(3, 100)]),
    "attention": (lambda *a: tkern.attention(*a, causal=True, window=300), DENSE),
    "merge_attention": (merged, DENSE),
    "ragged_attention": (
        lambda *a: tkern.ragged_attention(*a, [30, 10], [2, 3]),
        [(5, 4, 64), (40, 2, 64), (40, 2, 64)],
    ),
    "paged_attention": (paged, PAGED),
    "mixed_pages": (mixed_pages, PAGED),
    "block_attention": (blocks, PAGED),
    "decode_step": (lambda q, k, v: tkern.decode_step(q, list(k), list(v)), PAGED),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("name", CALLS)
def test_result_is_on_the_gpu_and_agrees_with_the_cpu(name, dtype, tolerance):
    torch.manual_seed(0)
    kernel, shapes = CALLS[name]
    inputs = [normal(*shape).to(dtype) for shape in shapes]
    actual = kernel(*[each.cuda() for each in inputs])
    assert (actual[0] if isinstance(actual, tuple) else actual).is_cuda
    torch.testing.assert_close(actual, kernel(*inputs), rtol=tolerance, atol=tolerance, check_device=False)


def test_a_graph_captured_on_a_side_stream_follows_the_lengths():
    q, k, v = (normal(*shape).cuda().half() for shape in [(2, 4, 64), (200, 2, 16, 64), (200, 2, 16, 64)])
    table, lengths = torch.randperm(200).view(2, 100).cuda(), torch.tensor([1, 1]).cuda()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = tkern.paged_attention(q, k, v, table, lengths)
    lengths.copy_(torch.tensor([1600, 333]))
    graph.replay()
    assert torch.equal(out, tkern.paged_attention(q, k, v, table, lengths))


def test_tensors_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="weight"):
        tkern.rms_norm(normal(2, 8).cuda(), normal(8))


def test_torch_compile_traces_the_kernels():
    x, weight = normal(3, 64).cuda(), normal(64).cuda()
    compiled = torch.compile(lambda a, b: tkern.rms_norm(a + 1, b), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x, weight), tkern.rms_norm(x + 1, weight))


@pytest.mark.parametrize("kind", MODELS)
def test_patched_models_agree_with_eager_attention(kind):
    tkern.hf.register()
    with torch.no_grad():
        reference, model = random_model(kind).cuda(), tkern.hf.patch(random_model(kind).cuda())
        inputs = {name: tensor.cuda() for name, tensor in prompts(padded=True).items()}
        assert_same_logits(model, reference, inputs)
        assert_same_generation(model, reference, inputs, "dynamic")
