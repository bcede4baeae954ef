"""A bottleneck ResNet under torchvision's and timm's parameter names, without its classifier."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from stages.models.checkpoints import StateDict, count_layers


class _Bottleneck(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, 4 * width, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(4 * width)
        self.downsample = nn.Sequential()
        if stride > 1 or in_channels != 4 * width:
            self.downsample.append(nn.Conv2d(in_channels, 4 * width, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(4 * width))

    def forward(self, inputs: torch.Tensor) -> Any:
        x = self.bn1(self.conv1(inputs)).relu_()
        x = self.bn2(self.conv2(x)).relu_()
        return self.bn3(self.conv3(x)).add_(self.downsample(inputs)).relu_()


class ResNet(nn.Module):
    """A ResNet whose depth and width are inferred from the `tensors` under `prefix`.

    timm has this network, but requires torchvision. PyPI's torchvision fails to import beside
    the CPU build of torch ("operator torchvision::nms does not exist").
    """

    def __init__(self, tensors: StateDict, prefix: str = "") -> None:
        super().__init__()
        channels = width = len(tensors[f"{prefix}conv1.weight"])
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for level in range(1, 5):
            layer = nn.Sequential()
            for block in range(count_layers(tensors, f"{prefix}layer{level}.")):
                layer.append(_Bottleneck(channels, width, 2 if level > 1 and block == 0 else 1))
                channels = 4 * width
            self.add_module(f"layer{level}", layer)
            width *= 2
        self.channels = channels

    def forward(self, pixels: torch.Tensor) -> Any:
        """Map (n, 3, height, width) to (n, channels, ⌈height / 32⌉, ⌈width / 32⌉)."""
        x = self.maxpool(self.bn1(self.conv1(pixels)).relu_())
        for level in range(1, 5):
            x = self.get_submodule(f"layer{level}")(x)
        return x


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution that is declared just before it."""
    for parent in list(network.modules()):
        children: list[tuple[str, Any]] = list(parent.named_children())
        for (name, convolution), (norm_name, norm) in pairwise(children):
            is_convolution = isinstance(convolution, nn.Conv2d | nn.Conv3d)
            if is_convolution and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                setattr(parent, name, fuse_conv_bn_eval(convolution, norm))
                setattr(parent, norm_name, nn.Identity())
