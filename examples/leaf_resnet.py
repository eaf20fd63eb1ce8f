"""Gives a pretrained ResNet-18 a new last layer, for a folder of photographs of 224 pixels.

python examples/leaf_resnet.py apple-leaves/ v1.safetensors
"""

import sys

import timm
import torch
from safetensors.torch import save_file
from torchvision import datasets, transforms

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)


def resnet(classes=4):
    """What `--classifier` names: the bare network, which `--weights` then fills."""
    return timm.create_model("resnet18", num_classes=classes)


def fitted_resnet(images, labels):
    """The network takes images that are normalised as ImageNet's, and `images` are in [0, 1]."""
    torch.manual_seed(0)
    classes = int(labels.max()) + 1
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=classes).eval()
    with torch.no_grad():
        grids = (network.forward_features((batch - MEAN) / STD) for batch in images.split(16))
        features = torch.cat([grid.mean((2, 3)) for grid in grids])
    optimizer = torch.optim.AdamW(network.fc.parameters(), 0.01, weight_decay=0.01)
    for _ in range(500):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network.fc(features), labels).backward()
        optimizer.step()
    return network


if __name__ == "__main__":
    folder, weights = sys.argv[1:]
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])
    images, labels = zip(*datasets.ImageFolder(f"{folder}/train", prepare), strict=True)
    save_file(fitted_resnet(torch.stack(images), torch.tensor(labels)).state_dict(), weights)
