"""Pretrained models on a chip, against their digital selves. Needs transformers, and downloads 0.8 GB.

python benchmarks/real_models.py [resnet vit gpt2] [--chip bank64] [--set FIELD=VALUE] [--digital PATTERN]

Without --set or --digital, it first checks that each model equals PyTorch on the ideal chip.
"""

import argparse
import itertools
from pathlib import Path

import torch
import transformers
import yaml
from harness import machine
from sklearn.datasets import load_sample_images

import photonsim as ps


def photos(name, count=40):
    """Square crops of scikit-learn's two photos, of random place and size."""
    images, draw = load_sample_images().images, torch.Generator().manual_seed(0)
    crops = []
    for image in itertools.islice(itertools.cycle(images), count):
        side = int(torch.randint(200, 420, (), generator=draw))
        top, left = (int(torch.randint(size - side, (), generator=draw)) for size in image.shape[:2])
        crop = torch.tensor(image[top : top + side, left : left + side]).permute(2, 0, 1)[None] / 255
        crops.append(torch.nn.functional.interpolate(crop, 224, mode="bilinear", antialias=True))
    figures, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
    mean, std = (torch.tensor(figures[key])[:, None, None] for key in ("image_mean", "image_std"))
    return (torch.cat(crops) - mean) / std


def passages(name):
    """The first 40 tokens of each of twelve passages that a language model wrote for this benchmark."""
    texts = Path(__file__).with_name("passages.txt").read_text().splitlines()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return torch.tensor([tokens[:40] for tokens in tokenizer(texts).input_ids])


MODELS = {  # the name on the hub, the class, the samples, and how many of them set the ranges
    "resnet": ("microsoft/resnet-50", transformers.AutoModelForImageClassification, photos, 8),
    "vit": ("google/vit-base-patch16-224", transformers.AutoModelForImageClassification, photos, 8),
    "gpt2": ("distilbert/distilgpt2", transformers.AutoModelForCausalLM, passages, 4),
}


def logits(model, samples):
    with torch.no_grad():
        return torch.cat([model(batch).logits.flatten(0, -2) for batch in samples.split(8)])


def agreement(got, wanted):
    """Each row of logits is taken less its mean, which the softmax ignores."""
    got, wanted = (rows - rows.mean(1, keepdim=True) for rows in (got, wanted))
    snr_db = 20 * (wanted.norm() / (got - wanted).norm()).log10()
    return f"top-1 agrees on {(got.argmax(1) == wanted.argmax(1)).sum()} of {len(got)}, SNR {snr_db:.1f} dB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=" ".join(MODELS))
    parser.add_argument("--chip", default="bank64")
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE")
    parser.add_argument("--digital", action="append", default=[], metavar="PATTERN")
    options = parser.parse_args()
    overrides = {key: yaml.safe_load(value) for key, value in (pair.split("=", 1) for pair in options.set)}
    ideal = ps.Chip.load("ideal")
    exact = {"ideal": ideal, "ideal, 24-bit converters": ideal.override({"dac.bits": 24, "adc.bits": 24})}
    print(machine(), "transformers", transformers.__version__)
    for name, kind, load, fitted in map(MODELS.__getitem__, options.models):
        model, samples = kind.from_pretrained(name).eval(), load(name)
        typical, unseen = samples[:fitted], samples[fitted:]
        wanted = logits(model, unseen)
        print(name)
        for label, chip in () if overrides or options.digital else exact.items():
            got = logits(ps.compile(model, chip, typical), unseen[:2])
            error = (got - wanted[: len(got)]).abs().max() / wanted[: len(got)].abs().max()
            print(f"  {label}: largest error {error:.1e} of the largest logit", flush=True)
        sim = ps.compile(model, ps.Chip.load(options.chip, overrides), typical, digital=options.digital)
        summary = ps.summary(sim)
        weighted = summary.photonic_macs + sum(work.macs for work in summary.digital if work.uses_weights)
        print(
            f"  {summary.photonic_macs:,} photonic MACs, {summary.photonic_macs / weighted:.2%} of those "
            f"that use weights; {summary.digital_macs:,} digital"
        )
        print(f"  {options.chip}: {agreement(logits(sim, unseen), wanted)}", flush=True)


if __name__ == "__main__":
    main()
