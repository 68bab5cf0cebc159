import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tkern
import tkern.ops

torch.manual_seed(0)


def layer(x, weight, projection, v_pages):
    """Calls every kernel that has a custom op."""
    tokens = x.shape[0]
    positions = torch.arange(tokens)
    total, x = tkern.add_rms_norm(x, tkern.rms_norm(x, weight), weight)
    x = tkern.gated_rms_norm(tkern.hadamard(x), tkern.softmax(total, causal=True), weight)
    x = tkern.gated_rms_norm(*tkern.add_rms_norm(x, tkern.rms_norm(total)))
    x = tkern.activate(tkern.add_layer_norm(x, tkern.layer_norm(total), weight, weight)[1], "gelu_erf")
    x = tkern.causal_conv(x, projection[:64, :4], torch.zeros(1, 64, 3), query_lens=torch.full((1,), tokens))
    heads, states = x.view(tokens, 2, 32), torch.zeros(tokens, 2, 32, 32)
    x = tkern.linear_attention(heads, heads, heads, states, normalize_qk=True).view(tokens, 64)
    q, k, v = tkern.linear(x, projection).view(tokens, 4, 32).split([2, 1, 1], dim=1)
    cos, sin = tkern.rope_table(32, positions, scaling={"rope_type": "linear", "factor": 2.0})
    k_pages = tkern.quantize(torch.zeros_like(v_pages), "fp8_e4m3", scale=0.5)
    tkern.write_kv(k, v, k_pages, v_pages, positions + 16)
    q = tkern.prepare_attention(q, k, v, cos, sin, None, k_pages, v_pages, positions)
    tkern.copy_pages(k_pages, v_pages, [0, 1], [1, 0])
    slots, _, _ = tkern.append_slots(positions[1:2], tokens, 2, 16)
    tkern.copy_slots(k_pages, v_pages, positions, slots[0])
    lengths = torch.full((1,), tokens)
    paged = tkern.paged_attention(q, k_pages, v_pages, [[0, 1]], lengths + 16, lengths, return_lse=True)
    ragged = tkern.ragged_attention(q, k, v, lengths, lengths, return_lse=True)
    merged, _ = tkern.merge_attention(*zip(paged, ragged, strict=True))
    cos, sin = tkern.rope_table(4, positions, frequencies=[1.0, 0.5])
    q, k = tkern.rope_qk(merged.transpose(0, 1)[None], k.transpose(0, 1)[None], cos, sin)
    dense = tkern.attention(tkern.rope(q, cos, sin), tkern.quantize(k, "q8_0"), k, causal=True, window=3)
    keys = [k_pages[0], tkern.dequantize(k_pages[1])]
    known = [tkern.score_pages(merged, keys[0]), None]
    _, weights, out = tkern.decode_step(merged, keys, [v_pages[0], v_pages[1]], known_logits=known)
    return tkern.swiglu(dense[0].transpose(0, 1), tkern.mix_pages(weights, keys, out))


def inputs(tokens):
    return torch.randn(tokens, 64), torch.randn(64), torch.randn(128, 64) / 8


def test_every_op_is_traced_into_one_graph_that_serves_any_length():
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    for tokens in (5, 9):
        arguments, (pages, eager_pages) = inputs(tokens), [torch.zeros(2, 1, 16, 32) for _ in range(2)]
        torch._dynamo.mark_dynamic(arguments[0], 0)
        assert torch.equal(compiled(*arguments, pages), layer(*arguments, eager_pages))
        assert torch.equal(pages, eager_pages)
    (graph,) = graphs
    traced = {
        str(node.target).split(".")[1] for node in graph.graph.nodes if str(node.target).startswith("tkern.")
    }
    assert traced == {schema.split("(")[0] for schema in tkern._core.schemas} - {"block_attention"}


def test_the_default_compiler_keeps_strides_and_in_place_updates():
    def step(x, weight):
        tkern.rms_norm(x, weight, out=x)
        heads = x.view(1, 5, 2, 32).transpose(1, 2)
        return tkern.attention(heads, heads, heads, causal=True)

    x, weight, _ = inputs(5)
    eager_x = x.clone()
    assert torch.equal(torch.compile(step, fullgraph=True)(x, weight), step(eager_x, weight))
    assert torch.equal(x, eager_x)


def test_lists_of_blocks_and_traces_run_outside_the_graph():
    def step(q, page, trace):
        dense = tkern.attention(q[:, :, None], page[None], page[None], trace=trace)
        return dense[:, :, 0] - tkern.block_attention(q, [[(page, page, 0, 4)]], [3])

    trace = tkern.Trace()
    assert not torch.compile(step, backend="eager")(torch.randn(1, 2, 8), torch.randn(1, 4, 8), trace).any()
    assert trace.payload_bytes > 0


def test_compiled_code_refuses_gradients_too():
    x, weight, _ = inputs(2)
    with pytest.raises(ValueError, match="weight: requires gradients"):
        torch.compile(lambda: tkern.rms_norm(x, weight.requires_grad_()), backend="eager")()


def test_an_op_passes_pytorchs_own_checks():
    x, weight, _ = inputs(3)
    arguments = (x, weight, torch.zeros_like(x), 1e-6, 0.0)
    assert set(torch.library.opcheck(torch.ops.tkern.rms_norm.default, arguments).values()) == {"SUCCESS"}


class Norm(torch.nn.Module):
    def forward(self, x, weight):
        return tkern.rms_norm(x, weight)


TRACERS = {
    "export": lambda arguments: torch.export.export(Norm(), arguments).module(),
    "make_fx": lambda arguments: make_fx(Norm())(*arguments),
    "jit": lambda arguments: torch.jit.trace(Norm(), arguments),
}


@pytest.mark.parametrize("tracer", TRACERS)
def test_other_tracers_record_the_kernel_and_not_just_its_allocation(tracer):
    if tracer == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no torch.jit.trace")
    traced, (x, weight, _) = TRACERS[tracer](inputs(3)[:2]), inputs(3)
    assert torch.equal(traced(x, weight), tkern.rms_norm(x, weight))
