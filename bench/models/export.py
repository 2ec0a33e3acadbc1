"""export.py FOLDER: writes networks with seeded weights, through PyTorch's ONNX exporter."""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from torch import Tensor, nn


def unit(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, activation: type = nn.SiLU
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class SplitBlock(nn.Module):
    """YOLOv8's C2f: half the channels pass through bottlenecks, and every stage is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.first = unit(inputs, outputs)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth)
        )
        self.last = unit((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        first = self.first(x)
        parts = list(first.split(int(first.shape[1]) // 2, 1))
        for stage in self.stages:
            parts.append(parts[-1] + stage(parts[-1]) if self.residual else stage(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """The backbone, neck and heads of YOLOv8n, as far as boxes' distances and scores."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = unit(3, 16, 3, 2)
        self.backbone = nn.ModuleList(
            nn.Sequential(unit(width // 2, width, 3, 2), SplitBlock(width, width, depth, True))
            for width, depth in [(32, 1), (64, 2), (128, 2), (256, 1)]
        )
        self.narrow = unit(256, 128)
        self.widen = unit(512, 256)
        self.up = nn.ModuleList([SplitBlock(384, 128), SplitBlock(192, 64)])
        self.shrink = nn.ModuleList([unit(64, 64, 3, 2), unit(128, 128, 3, 2)])
        self.down = nn.ModuleList([SplitBlock(192, 128), SplitBlock(384, 256)])
        self.heads = nn.ModuleList(
            nn.Sequential(unit(width, size, 3), unit(size, size, 3), nn.Conv2d(size, size, 1))
            for width in (64, 128, 256)
            for size in (64, 80)
        )
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.stem(x)]
        for stage in self.backbone:
            maps.append(stage(maps[-1]))
        pooled = [self.narrow(maps.pop())]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        rising = [self.widen(torch.cat(pooled, 1))]
        for block in self.up:
            larger = nn.functional.interpolate(rising[-1], scale_factor=2)
            rising.append(block(torch.cat([larger, maps.pop()], 1)))
        levels = [rising.pop()]
        for shrink, block in zip(self.shrink, self.down, strict=True):
            levels.append(block(torch.cat([shrink(levels[-1]), rising.pop()], 1)))
        found = [
            torch.cat([self.heads[2 * i](y), self.heads[2 * i + 1](y)], 1).view(1, 144, -1)
            for i, y in enumerate(levels)
        ]
        boxes, scores = torch.cat(found, 2).split([64, 80], 1)
        distances = self.expectation(boxes.view(1, 4, 16, -1).transpose(1, 2).softmax(1))
        return torch.cat([distances.view(1, 4, -1), scores.sigmoid()], 1)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                unit(inputs, outputs, 3, 1, nn.ReLU), unit(outputs, outputs, 3, 1, nn.ReLU)
            )

        widths = [32, 64, 128, 256]
        self.first = twice(3, 32)
        self.last = nn.Conv2d(32, 2, 1)
        self.down = nn.ModuleList(nn.Sequential(nn.MaxPool2d(2), twice(w, 2 * w)) for w in widths)
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[::-1])
        self.up = nn.ModuleList(twice(2 * w, w) for w in widths[::-1])

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.first(x)]
        for stage in self.down:
            maps.append(stage(maps[-1]))
        y = maps.pop()
        for grow, stage in zip(self.grow, self.up, strict=True):
            y = stage(torch.cat([maps.pop(), grow(y)], 1))
        return self.last(y)


class SpeechLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(384)
        self.projections = nn.ModuleList(nn.Linear(384, 384) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.LayerNorm(384), nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384)
        )

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        q, k, v = (self.projections[i](normed).view(1, -1, 6, 64).transpose(1, 2) for i in range(3))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        x = x + self.projections[3](mixed.transpose(1, 2).reshape(1, -1, 384))
        return x + self.mlp(x)


class SpeechEncoder(nn.Module):
    """The encoder of whisper-tiny."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv1d(80, 384, 3, 1, 1), nn.GELU(), nn.Conv1d(384, 384, 3, 2, 1), nn.GELU()
        )
        self.positions = nn.Parameter(torch.randn(1500, 384))
        self.layers = nn.Sequential(*(SpeechLayer() for _ in range(4)), nn.LayerNorm(384))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.stem(x).permute(0, 2, 1) + self.positions)


IMAGE = (1, 3, 224, 224)
NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet-50": (torchvision.models.resnet50, IMAGE),
    "mobilenet-v2": (torchvision.models.mobilenet_v2, IMAGE),
    "mobilenet-v3": (torchvision.models.mobilenet_v3_large, IMAGE),
    "efficientnet-b0": (torchvision.models.efficientnet_b0, IMAGE),
    "convnext-t": (lambda: torchvision.models.convnext_tiny(layer_scale=0.5), IMAGE),
    "detector": (Detector, (1, 3, 640, 640)),
    "u-net": (UNet, (1, 3, 256, 256)),
    "vit-b-16": (torchvision.models.vit_b_16, IMAGE),
    "whisper-tiny": (SpeechEncoder, (1, 80, 3000)),
}


def settle(network: nn.Module, x: Tensor) -> None:
    """Gives batch norms the statistics of x, and weights that start as zeros other values."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    for parameter in network.parameters():
        if not parameter.any():
            parameter.normal_(0, 0.05)
    network.train()(x)
    network.eval()


def main() -> None:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    torch.backends.mha.set_fastpath_enabled(False)
    for name, (build, shape) in NETWORKS.items():
        network = build()
        x = torch.randn(shape)
        settle(network, x)
        torch.onnx.export(
            network,
            (x,),
            Path(sys.argv[1]) / f"{name}.onnx",
            input_names=["x"],
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    main()
