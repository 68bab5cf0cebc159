"""Whatever traces or transforms a program either sees the kernels or raises."""

import io

import pytest
import torch
from exported.release_0_1 import inputs, layer
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import tkern

torch.manual_seed(0)
x, weight = torch.randn(3, 8), torch.randn(8)
q, page = torch.randn(1, 2, 8), torch.randn(1, 4, 8)
needs_jit = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def norm(x):
    return x + tkern.rms_norm(x, weight)


@needs_jit
@pytest.mark.parametrize("traced_first", [False, True])
def test_onnx_export_is_refused(traced_first):
    module = torch.jit.trace(Module(norm), x) if traced_first else Module(norm)
    with pytest.raises(RuntimeError, match=r"tkern\.rms_norm: has no ONNX operator"):
        torch.onnx.export(module, (x,), io.BytesIO(), dynamo=False)


@pytest.mark.parametrize("name", ["x", "weight"])
def test_a_tangent_on_any_argument_is_refused(name):
    arguments = {"x": x, "weight": weight}
    with forward_ad.dual_level():
        assert torch.equal(x + tkern.rms_norm(**arguments), norm(x))
        arguments[name] = forward_ad.make_dual(arguments[name], arguments[name])
        with pytest.raises(ValueError, match=f"^{name}: has a tangent"):
            tkern.rms_norm(**arguments)


DERIVATIVES = {
    "jvp": lambda function: torch.func.jvp(function, (x,), (x,)),
    "jacfwd": lambda function: torch.func.jacfwd(function)(x),
    "jvp of vmap": lambda function: torch.func.jvp(torch.vmap(function), (x,), (x,)),
    "grad": lambda function: torch.func.grad(lambda x: function(x).sum())(x),
    "grad of vmap": lambda function: torch.func.grad(lambda x: torch.vmap(function)(x).sum())(x),
    "backward of vmap": lambda function: torch.vmap(function)(x.clone().requires_grad_()).sum().backward(),
}


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("derivative", DERIVATIVES)
def test_derivatives_are_refused(derivative, recorded):
    with pytest.raises((ValueError, RuntimeError), match="tkern"):
        DERIVATIVES[derivative](make_fx(norm)(x) if recorded else norm)


def test_a_backward_pass_notices_that_a_kernel_overwrote_its_input():
    saved = x.clone()
    loss = (saved * weight.clone().requires_grad_()).sum()
    tkern.hadamard(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def heads(x):
    return x.reshape(1, 2, -1, 8)


MAPPED = {
    "rms_norm": lambda x: tkern.rms_norm(x, weight),
    "its own weight": lambda x: tkern.rms_norm(x, x[0]),
    "add_rms_norm": lambda x: tkern.add_rms_norm(x, x, weight)[1],
    "a shared update": lambda x: tkern.add_rms_norm(x, weight.expand(6, 8), weight)[0],
    "no weight": tkern.rms_norm,
    "layer_norm": lambda x: tkern.layer_norm(x, weight, weight),
    "its own bias": lambda x: tkern.add_layer_norm(x, x, None, x[0])[1],
    "activate": lambda x: tkern.activate(x, "gelu_tanh"),
    "rank 4": lambda x: tkern.swiglu(heads(x)),
    "linear": lambda x: tkern.linear(x, page[0]),
    "softmax": lambda x: tkern.softmax(x, causal=True),
    "attention": lambda x: tkern.attention(heads(x), heads(x), heads(x), causal=True, return_lse=True)[1],
    "shared keys": lambda x: tkern.attention(heads(x), page[None], page[None]),
    "quantized": lambda x: tkern.dequantize(tkern.quantize(x, "q8_0")),
    "lists": lambda x: tkern.decode_step(heads(x)[0], [x[None], page], [x[None], page])[2],
    "nested": lambda x: torch.vmap(tkern.hadamard)(x),
}


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("name", MAPPED)
def test_vmap_gives_what_a_loop_gives(name, axis):
    batch = torch.randn(3, 6, 8)
    function = MAPPED[name]
    mapped = torch.vmap(function, in_dims=axis)(batch.movedim(0, axis).contiguous())
    assert torch.equal(mapped, torch.stack([function(each) for each in batch]))


def test_vmap_of_a_later_argument_alone_is_refused():
    with pytest.raises(ValueError, match=r"^out: is not mapped"):
        torch.vmap(lambda weight: tkern.rms_norm(x, weight))(x)


def test_meta_tensors_give_shapes_for_every_op():
    arguments = inputs(5)
    with torch.device("meta"):
        result = layer(*[each.to("meta") for each in arguments])
    assert result.is_meta
    assert result.shape == layer(*arguments).shape


def test_a_meta_input_does_not_leave_a_real_output_unwritten():
    with pytest.raises(ValueError, match=r"^out: .*meta"):
        tkern.rms_norm(x.to("meta"), weight, out=torch.empty_like(x))


def test_make_fx_sees_the_kernel_before_dispatch_too():
    assert torch.equal(make_fx(norm, pre_dispatch=True)(x)(x * x), norm(x * x))


OUTSIDE_GRAPHS = {
    "blocks": lambda q: tkern.block_attention(q, [[(page, page, 0, 4)]], [3]),
    "pages": lambda q: tkern.paged_attention(q, [page], [page], [[0]], [4]),
    "trace": lambda q: tkern.score_pages(q, page, trace=tkern.Trace()),
}


@pytest.mark.parametrize("name", OUTSIDE_GRAPHS)
@pytest.mark.parametrize(
    "tracer",
    [
        pytest.param(lambda module: make_fx(module)(q), id="make_fx"),
        pytest.param(lambda module: torch.export.export(module, (q,)), id="export"),
        pytest.param(lambda module: torch.vmap(module)(q[None]), id="vmap"),
        pytest.param(lambda module: torch.jit.trace(module, q), id="jit", marks=needs_jit),
    ],
)
def test_a_call_that_has_no_op_is_refused_by_what_cannot_break_its_graph(tracer, name):
    with pytest.raises(RuntimeError, match="cannot be traced or transformed"):
        tracer(Module(OUTSIDE_GRAPHS[name]))
