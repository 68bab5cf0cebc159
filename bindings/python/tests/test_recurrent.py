"""linear_attention and causal_conv, against PyTorch's own arithmetic in float64."""

import numpy as np
import pytest
import torch

import tkern

DEVICES = ["cpu", *["cuda"] * (tkern.built_with_cuda and torch.cuda.is_available())]
LENGTHS, SLOTS = [70, 0, 1], [2, 0, 1]


def delta_inputs(device="cpu"):
    torch.manual_seed(0)
    q, k, v = torch.randn(71, 2, 16), torch.randn(71, 2, 16), torch.randn(71, 4, 24)
    state, decay, beta = torch.randn(5, 4, 16, 24), -torch.rand(71, 4), torch.rand(71, 4)
    return [each.to(device) for each in (q, k, v, state, decay, beta)]


def delta_rule(q, k, v, state, decay, beta):
    """The outputs, and the state after each token."""
    q, k = (torch.nn.functional.normalize(x.double(), dim=-1).repeat_interleave(2, 1) for x in (q, k))
    outs, states = [], []
    for t in range(len(q)):
        state = state.double() * decay[t].double().exp()[:, None, None]
        written = beta[t, :, None] * (v[t] - torch.einsum("hk,hkv->hv", k[t], state))
        state = state + k[t, :, :, None] * written[:, None]
        outs.append(torch.einsum("hk,hkv->hv", q[t], state) / 4)
        states.append(state)
    return torch.stack(outs).float(), torch.stack(states).float()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("transposed", [False, True])
def test_linear_attention_updates_the_named_slots(device, transposed):
    q, k, v, before, decay, beta = delta_inputs(device)
    state = before.mT.contiguous().mT if transposed else before.clone()
    out = tkern.linear_attention(
        q, k, v, state, decay=decay, beta=beta, normalize_qk=True,
        query_lens=LENGTHS, slots=SLOTS, snapshot_slots=[[3, -1], [4, 4], [-1, -1]],
    )  # fmt: skip
    prompt, states = delta_rule(q[:70], k[:70], v[:70], before[2], decay[:70], beta[:70])
    step, after_step = delta_rule(q[70:], k[70:], v[70:], before[1], decay[70:], beta[70:])
    torch.testing.assert_close(out, torch.cat([prompt, step]))
    torch.testing.assert_close(
        state, torch.stack([before[0], after_step[0], states[-1], states[-2], before[4]])
    )


def test_fused_gates_and_tiled_heads_equal_what_they_stand_for():
    q, k, v, initial, a, b = delta_inputs()
    log_rate, bias, state = torch.randn(4), torch.randn(4), torch.empty(1, 4, 16, 24)
    fused = tkern.linear_attention(
        q, k, v, state, decay=a, beta=b, query_starts=[0, 71], normalize_qk=True, scale=0.5, tiled_heads=True,
        sigmoid_beta=True, log_rate=log_rate, decay_bias=bias, initial_state=initial[:1],
    )  # fmt: skip
    decay = -log_rate.exp() * torch.nn.functional.softplus(a + bias)
    q, k = q.repeat(1, 2, 1), k.repeat(1, 2, 1)
    plain = tkern.linear_attention(
        q, k, v, initial, decay=decay, beta=b.sigmoid(), query_lens=[71], normalize_qk=True
    )
    torch.testing.assert_close((fused, state[0]), (2 * plain, initial[0]))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("transposed", [False, True])
def test_causal_conv_continues_from_its_state(device, transposed):
    x, weight, bias, before = (
        torch.randn(shape, device=device) for shape in ((71, 9), (9, 3), (9,), (3, 9, 5))
    )
    state = before.mT.contiguous().mT if transposed else before.clone()
    out = tkern.causal_conv(
        x, weight, state, bias=bias, activation="silu", dilation=2, query_lens=LENGTHS, slots=SLOTS
    )
    for tokens, slot in ((slice(0, 70), 2), (slice(70, 71), 1)):
        inputs = torch.cat([before[slot], x[tokens].T], 1)
        want = torch.conv1d(
            inputs[:, 1:].double(), weight[:, None].double(), bias.double(), dilation=2, groups=9
        )
        torch.testing.assert_close(out[tokens], torch.nn.functional.silu(want).T.float())
        assert torch.equal(state[slot], inputs[:, -5:])
    assert torch.equal(state[0], before[0])


def test_both_run_on_numpy_and_in_a_compiled_graph():
    q, k, v, state, decay, beta = delta_inputs()
    weight, past, lengths = torch.randn(96, 4), torch.randn(3, 96, 3), torch.tensor(LENGTHS)

    def layer(q, k, v, state, decay, beta, weight, past, lengths):
        mixed = tkern.causal_conv(v.reshape(71, 96), weight, past, query_lens=lengths).reshape(71, 4, 24)
        return tkern.linear_attention(
            q, k, mixed, state, decay=decay, beta=beta, query_lens=lengths, normalize_qk=True
        )

    tensors = [q, k, v, state, decay, beta, weight, past, lengths]
    arrays = [each.numpy().copy() for each in tensors]
    np.testing.assert_array_equal(
        torch.compile(layer, fullgraph=True, backend="aot_eager")(*tensors), layer(*arrays)
    )
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor, array)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"query_lens": LENGTHS, "slots": [1, 0, 1]}, "slots: .* named twice"),
        ({"query_lens": LENGTHS, "slots": [5, 0, 1]}, "slots: .* state has 5 slots"),
        ({"query_lens": [70]}, "query_lens: .* the 71 tokens"),
        ({"query_lens": [72, -1]}, "query_lens"),
        ({"query_lens": [71], "query_starts": [0, 71]}, "cannot be given together"),
        ({}, "state: has 5 slots for 71 sequences"),
    ],
)
def test_a_bad_batch_touches_no_state(options, message):
    q, k, v, before, _, _ = delta_inputs()
    state = before.clone()
    with pytest.raises(ValueError, match=message):
        tkern.linear_attention(q, k, v, state, **options)
    with pytest.raises(ValueError, match=message):
        tkern.causal_conv(q[:, 0], torch.ones(16, 4), state[:, 0], **options)
    assert torch.equal(state, before)


def test_causal_conv_refuses_an_activation_that_it_lacks():
    with pytest.raises(ValueError, match="activation: must be None, silu or swish"):
        tkern.causal_conv(torch.ones(1, 2), torch.ones(2, 2), torch.ones(1, 2, 1), activation="gelu")
