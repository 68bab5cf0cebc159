import re

import numpy as np
import pytest
import torch
from float64 import random

import tkern

x, weight = random(4, 8), random(8)
q, kv, page = random(1, 4, 2, 8), random(1, 2, 6, 8), random(2, 6, 8)
token = random(1, 4, 8)
frozen = np.broadcast_to(random(4, 8), (4, 8))
cos, sin = tkern.rope_table(8, range(4))
fp8_pages = [tkern.quantize(page, "fp8_e4m3", scale=scale) for scale in (1.0, 2.0)]
unaligned = np.zeros(33, np.uint8)[1:].view(np.float32)

# The argument that must be named, a phrase of the cause, and the call.
MISTAKES = [
    ("x", "not list", lambda: tkern.rms_norm([1.0], weight)),
    ("update", "not NoneType", lambda: tkern.add_rms_norm(x, None, weight)),
    ("bias", "shape", lambda: tkern.layer_norm(x, weight, random(7))),
    ("activation", "needs a gate", lambda: tkern.activate(x, "clamped_silu")),
    ("x", "float64", lambda: tkern.rms_norm(x.astype(float), weight)),
    ("x", "float64", lambda: tkern.rms_norm(torch.ones(8, dtype=torch.float64), weight)),
    ("weight", ">f4", lambda: tkern.rms_norm(x, weight.astype(">f4"))),
    ("weight", "object", lambda: tkern.rms_norm(x, weight.astype(object))),
    ("x", "i32", lambda: tkern.rms_norm(x.astype(np.int32), weight)),
    ("x", "contiguous", lambda: tkern.rms_norm(random(8, 4).T, weight)),
    ("x", "contiguous", lambda: tkern.rms_norm(torch.ones(8, 4).T, weight)),
    ("weight", "aligned", lambda: tkern.rms_norm(x, unaligned)),
    ("x", "not 5", lambda: tkern.rms_norm(random(1, 1, 1, 1, 8), weight)),
    ("mask", "not 0", lambda: tkern.softmax(x, np.array(True))),
    ("weight", "meta", lambda: tkern.rms_norm(torch.ones(8), torch.ones(8, device="meta"))),
    ("weight", "in place", lambda: tkern.rms_norm(x, torch.ones(8).to_sparse())),
    ("weight", "gradients", lambda: tkern.rms_norm(x, torch.ones(8, requires_grad=True))),
    ("weight", "shape", lambda: tkern.rms_norm(x, random(7))),
    ("eps", "a number", lambda: tkern.rms_norm(x, weight, eps="small")),
    ("eps", "finite", lambda: tkern.rms_norm(x, weight, eps=1e300)),
    ("out", "read-only", lambda: tkern.rms_norm(x, weight, out=frozen)),
    ("out", "overlaps x", lambda: tkern.rms_norm(x[:3], weight, out=x[1:])),
    ("out", "pair", lambda: tkern.add_rms_norm(x, x, weight, out=x)),
    ("activation", "gelu_erf", lambda: tkern.gated_activation(x, x, activation="gelu")),
    ("positions", "holds 4", lambda: tkern.rope(q, cos, sin, [0, 4])),
    ("positions", "rectangular", lambda: tkern.rope(q, cos, sin, [[0, 1], [2]])),
    ("sections", "at most 4", lambda: tkern.rope(q, cos, sin, sections=[1] * 5)),
    ("rotary_dim", "even", lambda: tkern.rope_table(7, range(4))),
    ("scaling", "'ntk'", lambda: tkern.rope_table(8, [0], scaling={"type": "ntk"})),
    ("scaling", "layer type", lambda: tkern.rope_table(8, [0], scaling={"full_attention": {}})),
    ("length", "dynamic", lambda: tkern.rope_table(8, [0], scaling={"type": "dynamic", "factor": 2})),
    ("frequencies", "not 1", lambda: tkern.rope_table(8, [0], frequencies=[1.0])),
    ("q", "multiple", lambda: tkern.attention(random(1, 3, 2, 8), kv, kv)),
    ("q", "rank 4", lambda: tkern.attention(weight, kv, kv)),
    ("v", "not str", lambda: tkern.attention(q, kv, "v")),
    ("window", "positive", lambda: tkern.attention(q, kv, kv, window=0)),
    ("window", "an integer", lambda: tkern.attention(q, kv, kv, window=1.5)),
    ("query_start", "64 bits", lambda: tkern.attention(q, kv, kv, query_start=2**70)),
    ("causal", "True or False", lambda: tkern.attention(q, kv, kv, causal="no")),
    ("trace", "Trace", lambda: tkern.attention(q, kv, kv, trace=True)),
    ("block_table", "page 1", lambda: tkern.paged_attention(token, kv, kv, [[1]], [6])),
    ("kv_lens", "length 7", lambda: tkern.paged_attention(token, kv, kv, [[0]], [7])),
    ("query_lens", "holds 2", lambda: tkern.paged_attention(token, kv, kv, [[0]], [6], [2])),
    ("pages", "shape of the first", lambda: tkern.PageList([page, random(2, 5, 8)])),
    ("pages", "contiguous", lambda: tkern.PageList([page[:, :3]])),
    ("pages", "one scale", lambda: tkern.PageList(fp8_pages)),
    ("k_pages", "read-only", lambda: tkern.write_kv(token[:, :1], None, [frozen[None]], None, [0])),
    ("blocks", "head sizes", lambda: tkern.block_attention(random(1, 4, 16), [[(page, page, 0, 6)]], [0])),
    ("blocks", "as many slots", lambda: tkern.BlockList([(page, random(2, 5, 8), 0, 5)])),
    ("positions", "there are 2", lambda: tkern.block_attention(token, [[]], [0, 1])),
    ("lses", "there are 0", lambda: tkern.merge_attention([q], [])),
    ("value_pages", "5 tokens", lambda: tkern.decode_step(token, [page], [page[:, :5]])),
    ("format", "q8_0", lambda: tkern.quantize(x, "int8")),
    ("scale", "only for fp8", lambda: tkern.quantize(x, "q8_0", scale=2.0)),
    ("data", "34 bytes", lambda: tkern.Quantized(np.zeros(32, np.uint8), "q8_0", 32)),
    ("encoded", "Quantized", lambda: tkern.dequantize(x)),
    ("n", "1 to", lambda: tkern.set_num_threads(0)),
]


@pytest.mark.parametrize(("name", "cause", "call"), MISTAKES)
def test_an_error_names_the_argument_and_the_cause(name, cause, call):
    with pytest.raises((TypeError, ValueError), match=f"^{name}: .*{re.escape(cause)}"):
        call()


def test_a_refused_call_writes_nothing():
    pages = np.zeros((1, 2, 6, 8), np.float32)
    with pytest.raises(ValueError, match="slots"):
        tkern.write_kv(random(2, 2, 8), None, pages, None, [0, 6])
    assert not pages.any()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_are_accepted_while_no_gradients_are_recorded(mode):
    parameter = torch.nn.Parameter(torch.ones(8))
    with mode():
        assert tkern.rms_norm(parameter, parameter, eps=0).tolist() == [1.0] * 8
