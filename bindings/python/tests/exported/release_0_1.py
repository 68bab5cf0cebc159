"""The program in release_0_1*.pt2. Run with release 0.1 installed, it writes them and the ops' schemas."""

from pathlib import Path

import torch

import tkern
import tkern.ops


def layer(x, weight, projection, v_pages):
    """Calls every kernel that has a custom op."""
    tokens = x.shape[0]
    positions = torch.arange(tokens)
    total, x = tkern.add_rms_norm(x, tkern.rms_norm(x, weight), weight)
    x = tkern.gated_rms_norm(tkern.hadamard(x), tkern.softmax(total, causal=True), weight)
    q, k, v = tkern.linear(x, projection).view(tokens, 4, 32).split([2, 1, 1], dim=1)
    cos, sin = tkern.rope_table(32, positions, scaling={"rope_type": "linear", "factor": 2.0})
    k_pages = tkern.quantize(torch.zeros_like(v_pages), "fp8_e4m3", scale=0.5)
    tkern.write_kv(k, v, k_pages, v_pages, positions + 16)
    q = tkern.prepare_attention(q, k, v, cos, sin, None, k_pages, v_pages, positions)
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
    return torch.randn(tokens, 64), torch.randn(64), torch.randn(128, 64) / 8, torch.zeros(2, 1, 16, 32)


class Layer(torch.nn.Module):
    def forward(self, x, weight, projection, v_pages):
        return layer(x, weight, projection, v_pages)


if __name__ == "__main__":
    here = Path(__file__)
    traced = torch.export.export(Layer(), inputs(5))
    for suffix, program in ((".pt2", traced), (".functional.pt2", traced.run_decompositions({}))):
        program.example_inputs = None
        for node in program.graph.nodes:
            for source in ("stack_trace", "from_node", "nn_module_stack", "torch_fn"):
                node.meta.pop(source, None)
        torch.export.save(program, here.with_suffix(suffix))
    names = sorted({schema.split("(")[0] for schema in tkern._core.schemas} - {"block_attention"})
    schemas = [getattr(torch.ops.tkern, name).default._schema for name in names]
    here.with_suffix(".schemas").write_text("".join(f"{schema}\n" for schema in schemas))
