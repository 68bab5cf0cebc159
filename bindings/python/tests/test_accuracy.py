import accuracy
import pytest
import torch


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", accuracy.CALLS)
def test_result_is_as_accurate_as_the_contract_says(name, dtype):
    accuracy.check(name, dtype, "cpu")
