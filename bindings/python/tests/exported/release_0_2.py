"""The program in release_0_2.pt2. Run with release 0.2 installed, it writes that and the ops' schemas."""

from pathlib import Path

import torch

import tkern
import tkern.ops


def layer(x, weight, past, states, pages):
    """Calls every kernel that got its custom op in 0.2, and attention with new options."""
    total, x = tkern.add_layer_norm(x, tkern.layer_norm(x, weight, weight), weight)
    x = tkern.activate(tkern.rms_norm(x, None), "quick_gelu")
    batch = {"query_starts": torch.tensor([0, x.shape[0]]), "slots": torch.tensor([1])}
    heads = tkern.causal_conv(x, weight[:, None].repeat(1, 4), past, activation="silu", **batch).view(
        -1, 2, 32
    )
    gates = total[:, :2].sigmoid()
    out = tkern.linear_attention(
        heads, heads, heads, states, decay=-gates, beta=gates, normalize_qk=True, **batch
    )
    slots, _, lengths = tkern.append_slots(torch.tensor([1]), x.shape[0], 2, 16)
    tkern.write_kv(out, None, pages, None, slots.flatten())
    tkern.copy_pages(pages, None, torch.tensor([0]), torch.tensor([1]))
    tkern.copy_slots(pages, None, torch.tensor([2]), torch.tensor([16]))
    indices = torch.tensor([[0, 2, 3]])
    return tkern.paged_attention(out[:1], pages, pages, torch.tensor([[1]]), lengths, key_indices=indices)


def inputs(tokens):
    shapes = [(tokens, 64), (64,), (2, 64, 3), (2, 2, 32, 32), (2, 2, 16, 32)]
    return tuple(torch.randn(shape) for shape in shapes)


class Layer(torch.nn.Module):
    def forward(self, x, weight, past, states, pages):
        return layer(x, weight, past, states, pages)


if __name__ == "__main__":
    here = Path(__file__)
    program = torch.export.export(Layer(), inputs(5))
    program.example_inputs = None
    for node in program.graph.nodes:
        for source in ("stack_trace", "from_node", "nn_module_stack", "torch_fn"):
            node.meta.pop(source, None)
    torch.export.save(program, here.with_suffix(".pt2"))
    names = sorted({schema.split("(")[0] for schema in tkern._core.schemas} - {"block_attention"})
    schemas = [getattr(torch.ops.tkern, name).default._schema for name in names]
    here.with_suffix(".schemas").write_text("".join(f"{schema}\n" for schema in schemas))
