"""The contract's rule for accuracy, and a call of each kernel with its plain implementation.

The worst error against float64 may be twice the plain implementation's, plus a few roundings. A plain
implementation runs twice: in float64, and in float32 rounding wherever the kernel may round too.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.functional import gelu, layer_norm, silu

import tkern

ROUNDINGS = 4


def same(x):
    return x


@dataclass
class Plain:
    stored: Callable = same  # to the inputs' type
    operand: Callable = same  # to what the tensor cores take

    def rms_norm(self, x, weight):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight

    def add_rms_norm(self, x, update, weight):
        return x + update, self.rms_norm(self.stored(x + update), weight)

    def gated_rms_norm(self, x, gate, weight):
        return self.rms_norm(x, weight) * silu(gate)

    def layer_norm(self, x, weight, bias):
        return layer_norm(x, x.shape[-1:], weight, bias)

    def add_layer_norm(self, x, update, weight, bias):
        return x + update, self.layer_norm(self.stored(x + update), weight, bias)

    def activate(self, x):
        return gelu(x)

    def swiglu(self, x):
        return silu(x[:, :50]) * x[:, 50:]

    def softmax(self, scores, mask):
        return (scores + mask).softmax(-1)

    def hadamard(self, x):
        signs = [[(-1) ** (row & column).bit_count() for column in range(64)] for row in range(64)]
        return x @ x.new_tensor(signs) / 8

    def rope(self, x, first=1000, pairs=16):
        positions = torch.arange(first, first + x.shape[-2], dtype=torch.float64)
        angles = positions[:, None] * 1e4 ** (-torch.arange(pairs, dtype=torch.float64) / pairs)
        cos, sin = angles.cos().to(x), angles.sin().to(x)
        a, b = x[..., :pairs], x[..., pairs : 2 * pairs]
        return torch.cat([a * cos - b * sin, b * cos + a * sin, x[..., 2 * pairs :]], -1)

    def prepare_attention(self, q, k, v):
        def pool(rows):
            slots = rows.new_zeros(8, 2, 64)
            slots[[6, 0, 3, 4]] = rows[[0, 1, 3, 4]]
            return slots.view(2, 4, 2, 64).transpose(1, 2)

        normed = self.stored(self.rms_norm(q, q[0, 0]))
        q, k = (self.rope(x.transpose(0, 1), 0, 32).transpose(0, 1) for x in (normed, k))
        return q, pool(k), pool(v)

    def attend(self, q, k, v, visible=None):
        """On [..., head, token, dim]; returns the log-sum-exp too."""
        k, v = (self.operand(x).repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
        scores = q @ k.mT / q.shape[-1] ** 0.5
        if visible is not None:
            scores = scores.masked_fill(~visible, -torch.inf)
        return self.operand(scores.softmax(-1).nan_to_num()) @ v, scores.logsumexp(-1)

    def attention(self, q, k, v):
        return self.attend(q, k, v, torch.ones(70, 600, dtype=torch.bool).tril(530).triu(231))[0]

    def merge_attention(self, q, k, v):
        parts = [self.attend(q, k[:, :, keys], v[:, :, keys]) for keys in (slice(100), slice(100, None))]
        lse = torch.logaddexp(parts[0][1], parts[1][1])
        return sum(self.stored(out) * (each - lse).exp()[..., None] for out, each in parts), lse

    def attend_to_ranges(self, q, k, v, ranges):
        """q is [token, head, dim], and k and v are [kv head, key, dim]. Each token sees a list of keys."""
        visible = torch.tensor([[key in keys for key in range(k.shape[1])] for keys in ranges])
        return tuple(x.transpose(0, 1) for x in self.attend(q.transpose(0, 1), k, v, visible))

    def ragged_attention(self, q, k, v):
        ranges = [range(30)] * 2 + [range(30, 40)] * 3
        return self.attend_to_ranges(q, k.transpose(0, 1), v.transpose(0, 1), ranges)[0]

    def paged_attention(self, q, k, v):
        k, v = (torch.cat([pool[page] for page in (3, 0, 1, 2)], 1) for pool in (k, v))
        return self.attend_to_ranges(q, k, v, [range(38), range(39), range(40), range(48, 54), range(48, 55)])

    def mixed_pages(self, q, k, v):
        def decoded(page):
            return (tkern.dequantize(page) if isinstance(page, tkern.Quantized) else page).to(q)

        return self.paged_attention(q, *([decoded(page) for page in mixed(pool.float())] for pool in (k, v)))

    def block_attention(self, q, k, v):
        ranges = [range(24), range(25), [], range(32, 34), range(11)]
        return self.attend_to_ranges(q, torch.cat(list(k), 1), torch.cat(list(v), 1), ranges)[0]

    def decode_step(self, q, k, v):
        k, v = (torch.cat(list(pool), 1).repeat_interleave(2, 0) for pool in (k, v))
        logits = torch.einsum("thd,hkd->thk", q, k) / 8
        return logits, logits.softmax(-1), torch.einsum("thk,hkd->thd", logits.softmax(-1), v)


def paged(q, k, v):
    return tkern.paged_attention(q, k, v, [[3, 0, 1], [2, 9, 9]], [40, 7], [3, 2], return_lse=True)


def mixed(pool):
    return [tkern.quantize(pool[0], "q4_0"), pool[1], tkern.quantize(pool[2], "q8_0"), pool[3]]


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
    q = tkern.prepare_attention(q, k, v, *tables, None, *pools, [6, 0, -1, 3, 4], q_norm_weight=q[0, 0])
    return q, *pools


PAGED = [(5, 4, 64), (4, 2, 16, 64), (4, 2, 16, 64)]
DENSE = [(2, 6, 70, 64), (2, 2, 600, 64), (2, 2, 600, 64)]
RAGGED = [(5, 4, 64), (40, 2, 64), (40, 2, 64)]
CALLS = {
    "rms_norm": (tkern.rms_norm, [(3, 100), (100,)]),
    "add_rms_norm": (tkern.add_rms_norm, [(3, 128), (3, 128), (128,)]),
    "gated_rms_norm": (tkern.gated_rms_norm, [(3, 128), (3, 128), (128,)]),
    "layer_norm": (tkern.layer_norm, [(3, 100), (100,), (100,)]),
    "add_layer_norm": (tkern.add_layer_norm, [(3, 128), (3, 128), (128,), (128,)]),
    "activate": (lambda x: tkern.activate(x, "gelu_erf"), [(3, 100)]),
    "swiglu": (tkern.swiglu, [(3, 100)]),
    "softmax": (tkern.softmax, [(2, 3, 100), (3, 100)]),
    "hadamard": (tkern.hadamard, [(3, 64)]),
    "rope": (rotated, [(2, 3, 7, 64)]),
    "prepare_attention": (prepared, [(5, 4, 64), (5, 2, 64), (5, 2, 64)]),
    "attention": (lambda *a: tkern.attention(*a, causal=True, window=300), DENSE),
    "merge_attention": (merged, DENSE),
    "ragged_attention": (lambda *a: tkern.ragged_attention(*a, [30, 10], [2, 3]), RAGGED),
    "paged_attention": (paged, PAGED),
    "mixed_pages": (lambda q, k, v: paged(q, mixed(k), mixed(v)), PAGED),
    "block_attention": (blocks, PAGED),
    "decode_step": (lambda q, k, v: tkern.decode_step(q, list(k), list(v)), PAGED),
}


def check(name, dtype, device):
    def rounded(x):
        return x.to(dtype).to(x.dtype)

    def outputs(result):
        return result if isinstance(result, tuple) else (result,)

    torch.manual_seed(0)
    kernel, shapes = CALLS[name]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    bf16_products = dtype == torch.bfloat16 and tkern.simd_target().endswith(("BF16", "AMX"))
    tensor_cores = dtype != torch.float32 if device == "cuda" else bf16_products
    tensor_cores &= shapes in (PAGED, DENSE, RAGGED)
    tensor_cores &= name != "decode_step"
    actual = kernel(*[each.to(device) for each in inputs])
    exact = getattr(Plain(), name)(*[each.double() for each in inputs])
    plain = getattr(Plain(rounded, rounded if tensor_cores else same), name)(*[x.float() for x in inputs])
    for got, want, peer in zip(outputs(actual), outputs(exact), outputs(plain), strict=True):
        assert got.device.type == device
        allowed = 2 * (peer - want).abs().max() + ROUNDINGS * torch.finfo().eps * want.abs().max()
        if tensor_cores:  # The weights' sum may be that of the rounded weights.
            allowed += torch.finfo(dtype).eps / 2 * want.abs().max().clamp(max=1)
        store = torch.finfo(got.dtype).eps / 2 * (want.abs() + allowed)
        assert ((got.cpu() - want).abs() / (allowed + store)).max() <= 1
