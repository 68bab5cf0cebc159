"""CUDA tensors go to the CUDA kernels, on PyTorch's current stream, and keep the contract."""

import importlib.util

import accuracy
import pytest
import torch
from test_hf import MODELS, assert_same_generation, assert_same_logits, prompts, random_model
from test_hf_serving import SMALL, check_generate_batch

import tkern
import tkern.hf

pytestmark = pytest.mark.skipif(
    not (tkern.built_with_cuda and torch.cuda.is_available()), reason="needs a GPU"
)


def normal(*shape):
    return torch.randn(shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", accuracy.CALLS)
def test_result_is_on_the_gpu_and_as_accurate_as_the_contract_says(name, dtype):
    accuracy.check(name, dtype, "cuda")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_quantized_values_are_the_cpus(dtype):
    x = normal(3, 100).to(dtype)
    on_gpu, on_cpu = (tkern.dequantize(tkern.quantize(each, "affine3")) for each in (x.cuda(), x))
    assert torch.equal(on_gpu.cpu(), on_cpu)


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
    if "qwen3_5" in kind and importlib.util.find_spec("fla"):
        pytest.skip("transformers would take flash-linear-attention, which is no reference for f32")
    tkern.hf.register()
    with torch.no_grad():
        reference, model = random_model(kind).cuda(), tkern.hf.patch(random_model(kind).cuda())
        inputs = {name: tensor.cuda() for name, tensor in prompts(padded=True).items()}
        assert_same_logits(model, reference, inputs)
        assert_same_generation(model, reference, inputs, "dynamic")


@pytest.mark.parametrize("kind", ["qwen3", "gemma2"])
def test_the_compressed_cache_and_continuous_batching_agree_with_eager_attention(kind):
    with torch.no_grad():
        reference, model = random_model(kind).cuda(), tkern.hf.patch(random_model(kind).cuda())
        inputs = {name: tensor.cuda() for name, tensor in prompts(padded=True).items()}
        options = {"max_new_tokens": 120, "do_sample": False, "num_beams": 2}
        cache = tkern.hf.Cache(model.config, format="f32")
        assert torch.equal(
            model.generate(**inputs, **options, cache=cache), reference.generate(**inputs, **options)
        )
        check_generate_batch(kind, "cuda", **SMALL)
