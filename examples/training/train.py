"""Train a small transformer, with its gradients summed by the switch's RTL.

    torchrun --standalone --nproc-per-node 4 examples/training/train.py

With UPN_BER=1e-5 the links damage frames, and the weights come out the same, bit for bit. With
`--backend gloo` the loss is the same but for rounding. Only the import of upn512.torch is special.
"""

import argparse
import hashlib

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import upn512.torch  # noqa: F401 (registers the backend)

TEXT = (
    "a switch that adds the gradients on their way sends each rank the sum and spares it half the traffic. "
)
LETTERS = sorted(set(TEXT))
WIDTH, CONTEXT, BATCH = 32, 16, 8


class Transformer(nn.Module):
    """Predicts the next letter."""

    def __init__(self) -> None:
        super().__init__()
        self.letters = nn.Embedding(len(LETTERS), WIDTH)
        self.places = nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, len(LETTERS))

    def forward(self, letters: torch.Tensor) -> torch.Tensor:
        hidden = self.letters(letters) + self.places.weight
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return self.head(hidden.flatten(0, 1))


def train(steps: int, fsdp: bool) -> None:
    torch.manual_seed(0)
    model = Transformer()
    if fsdp:
        for module in (*model.layers, model):
            fully_shard(module)
    else:
        model = DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    text = torch.tensor([LETTERS.index(letter) for letter in TEXT])
    samples = text.unfold(0, CONTEXT + 1, 1)
    torch.manual_seed(1 + dist.get_rank())
    for step in range(steps):
        batch = samples[torch.randint(len(samples), [BATCH])]
        loss = nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        if dist.get_rank() == 0:
            print(f"step {step} loss {total.item() / dist.get_world_size():.7f}")

    digest = hashlib.sha256()
    for weights in model.parameters():
        digest.update((weights.full_tensor() if fsdp else weights).detach().numpy().tobytes())
    if dist.get_rank() == 0:
        print(f"weights {digest.hexdigest()}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small transformer under torchrun.")
    parser.add_argument("--backend", choices=["upn", "gloo"], default="upn")
    parser.add_argument("--fsdp", action="store_true", help="shard with FSDP2, in place of DDP")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    # The model must go before its group: if DDP is the last to hold a gloo group, freeing it can deadlock.
    train(arguments.steps, arguments.fsdp)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
