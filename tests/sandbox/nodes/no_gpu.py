"""The `sitecustomize` of the image that replaces PyTorch's: NCCL becomes gloo, and each GPU the CPU."""

import os

if "LOCAL_RANK" in os.environ:  # a worker of torchrun
    import torch
    import torch.distributed

    _init, _ones = torch.distributed.init_process_group, torch.ones
    torch.distributed.init_process_group = lambda backend=None, **options: _init("gloo", **options)
    torch.ones = lambda *size, device=None, **options: _ones(*size, **options)
