import pytest
import torch

import twinstep as ts


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16, torch.complex128])
def test_exchange_with_pytorch(dtype):
    source = torch.arange(6).reshape(2, 3).to(dtype).T
    for handed in (source, torch.utils.dlpack.to_dlpack(source)):
        back = torch.from_dlpack(ts.from_dlpack(handed))
        assert back.dtype == dtype and torch.equal(back, source)
