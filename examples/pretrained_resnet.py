"""Names what is in a photograph with ResNet-50, loaded by name from Hugging Face."""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import twinstep as ts
import twinstep.nn.functional as F
from twinstep import nn

NAME = "microsoft/resnet-50"
# The checkpoint's names for the parts of the model, and ours.
RENAMED = {
    "resnet.embedder.embedder": "stem",
    "resnet.encoder.": "",
    ".layers": "",
    "convolution": "0",
    "normalization": "1",
    "running_mean": "_mean",
    "running_var": "_variance",
}


def conv_norm(inputs, outputs, size, stride=1):
    """Return a convolution followed by batch normalisation."""
    convolution = nn.Conv2D(inputs, outputs, size, stride, size // 2, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs))


class Bottleneck(nn.Layer):
    """Narrows the channels, convolves, widens them again and adds the input."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        narrow = outputs // 4
        shapes = (inputs, narrow, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1)
        self.layer = nn.LayerList(conv_norm(*shape) for shape in shapes)
        same = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if same else conv_norm(inputs, outputs, 1, stride)

    def forward(self, x):
        """Apply the block."""
        first, second, third = self.layer
        return F.relu(third(F.relu(second(F.relu(first(x))))) + self.shortcut(x))


class ResNet(nn.Layer):
    """A residual network of bottleneck blocks."""

    def __init__(self, config):
        super().__init__()
        self.labels, channels = config["id2label"], config["embedding_size"]
        self.stem, stages = conv_norm(3, channels, 7, 2), []
        for depth, width in zip(config["depths"], config["hidden_sizes"], strict=True):
            first = Bottleneck(channels, width, 2 if stages else 1)
            stages.append(
                nn.Sequential(first, *(Bottleneck(width, width, 1) for _ in range(1, depth)))
            )
            channels = width
        self.stages = nn.Sequential(*stages)
        self.classifier = nn.Sequential(nn.Flatten(), nn.Linear(channels, len(self.labels)))

    def forward(self, images):
        """Map images [batch, 3, height, width] to logits."""
        x = self.stages(F.max_pool2d(F.relu(self.stem(images)), 3, 2, 1))
        return self.classifier(F.adaptive_avg_pool2d(x, 1))


def load(folder):
    """Return the model that a folder of Hugging Face files describes."""
    model = ResNet(json.loads(Path(folder, "config.json").read_text()))
    state = {}
    for key, value in ts.load(Path(folder, "model.safetensors")).items():
        for theirs, ours in RENAMED.items():
            key = key.replace(theirs, ours)
        state[key] = value.T if value.ndim == 2 else value
    model.set_state_dict({key: state[key] for key in model.state_dict()})
    return model.eval()


def download():
    """Return the folder that holds the model's files."""
    from huggingface_hub import hf_hub_download

    files = [hf_hub_download(NAME, name) for name in ("config.json", "model.safetensors")]
    return Path(files[0]).parent


def prepare(image):
    """Return the middle of a PIL image as a batch of one, scaled as in training."""
    square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (256, 256))
    pixels = np.asarray(square)[16:-16, 16:-16] / 255
    scaled = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return ts.to_tensor(scaled.transpose(2, 0, 1)[None], "float32")


def main():
    """Print the three likeliest classes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", help="by default, a sample from scikit-learn")
    parser.add_argument("--folder", help="read the model's files from here instead")
    args = parser.parse_args()
    image = (
        Image.open(args.image) if args.image else Image.fromarray(load_sample_image("china.jpg"))
    )
    model = load(args.folder or download())
    with ts.no_grad():
        chances, classes = F.softmax(ts.jit.to_static(model)(prepare(image))[0]).topk(3)
    for chance, number in zip(chances.tolist(), classes.tolist(), strict=True):
        print(f"{chance:6.1%}  {model.labels[str(number)]}")


if __name__ == "__main__":
    main()
