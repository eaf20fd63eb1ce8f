"""Fine-tunes a ResNet-18 from the Hugging Face hub on a folder of photographs.

python examples/fine_tune.py leaves/ leaves.safetensors
"""

import argparse
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from torchvision import datasets, transforms

MODEL = "resnet18.a1_in1k"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH = 32


def fine_tune(folder, size, steps):
    prepare = [
        transforms.Resize((size, size)),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
    ]
    images = datasets.ImageFolder(
        folder / "train", transforms.Compose([*prepare, transforms.Normalize(*IMAGENET)])
    )
    sampler = torch.utils.data.RandomSampler(images, num_samples=steps * BATCH)
    network = timm.create_model(MODEL, pretrained=True, num_classes=len(images.classes))
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    for step, (batch, labels) in enumerate(
        torch.utils.data.DataLoader(images, BATCH, sampler=sampler), 1
    ):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(batch), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 25 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    return network


def two_classes():
    """What `--classifier` names: the bare network, which `--weights` then fills."""
    return timm.create_model(MODEL, num_classes=2)


def ten_classes():
    return timm.create_model(MODEL, num_classes=10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train/CLASS/*.jpg")
    parser.add_argument("weights", type=Path, help="the .safetensors file to write")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=150)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    state = fine_tune(arguments.folder, arguments.size, arguments.steps).state_dict()
    save_file({name: tensor.contiguous() for name, tensor in state.items()}, arguments.weights)
