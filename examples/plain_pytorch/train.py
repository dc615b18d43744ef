"""An ordinary PyTorch loop on polyfeed's speech batches: CTC on phones, with no fairseq.

    python examples/plain_pytorch/train.py PREPARED VALID.tsv OUT
    torchrun --nproc-per-node 2 examples/plain_pytorch/train.py PREPARED VALID.tsv OUT

PREPARED is a folder from polyfeed prepare. Run again, it goes on from OUT/last.pt, on any number of ranks.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from polyfeed.loading import open_loader
from polyfeed.speech import SpeechData


class PhoneRecogniser(nn.Module):
    def __init__(self, data: SpeechData, width: int = 128) -> None:
        super().__init__()
        self.subsample = nn.Conv1d(data.feature_width, width, 5, stride=2, padding=2)
        self.context = nn.ModuleList(nn.Conv1d(width, width, 5, padding=2) for _ in range(3))
        self.output, self.blank = nn.Linear(width, data.ctc_classes), data.ctc_blank

    def forward(self, batch: dict[str, Any]) -> Tensor:
        """The loss, summed over the batch."""
        x = self.subsample(batch["net_input"]["fbank"].transpose(1, 2))
        steps = (batch["net_input"]["fbank_length"] + 1) // 2
        visible = torch.arange(x.size(2), device=x.device) < steps[:, None, None]
        for layer in self.context:
            x = x + functional.gelu(layer(x * visible))
        scores = self.output(x.permute(2, 0, 1)).log_softmax(-1)
        targets, lengths = batch["ctc_outputs"], batch["ctc_output_lengths"]
        return functional.ctc_loss(scores, targets, steps, lengths, self.blank, "sum", zero_infinity=True)


@torch.no_grad()
def validate(model: nn.Module, data: SpeechData, loader: Any, device: torch.device) -> str:
    totals = torch.zeros(3, device=device)
    for sample in loader:
        if batch := data.finish(sample, device):  # a rank that has run out gets {}
            totals += torch.stack(
                [model(batch), batch["ctc_output_lengths"].sum(), totals.new_tensor(len(batch["id"]))]
            )
    if distributed.is_initialized():
        distributed.all_reduce(totals)
    return f"validation loss {totals[0] / totals[1]:.3f} on {totals[2]:.0f} rows"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("prepared", "valid", "out"):
        parser.add_argument(name, type=Path)
    for name, default in {"updates": 600, "save-every": 200, "batch-size": 16, "workers": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    args = parser.parse_args()

    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if "RANK" in os.environ:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    leads = not distributed.is_initialized() or distributed.get_rank() == 0

    data = SpeechData(args.prepared, valid_data=args.valid, train_stage=3, mix_ratio="1:0:0", max_tgt_length=200)
    training = open_loader(data.split("train"), batch_size=args.batch_size, seed=1, num_workers=args.workers)
    validation = open_loader(data.split("valid"), batch_size=args.batch_size)

    torch.manual_seed(1)
    model = PhoneRecogniser(data).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=2e-3)
    parts: dict[str, Any] = {"model": model, "optimiser": optimiser, "loader": training}
    update, last = 0, args.out / "last.pt"
    if last.exists():
        saved = torch.load(last, map_location="cpu")
        update = saved["update"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    parallel = nn.parallel.DistributedDataParallel(model) if distributed.is_initialized() else model

    while update < args.updates:
        for pairs, _ in training:  # the rest of one epoch; the second slot would hold text
            batch = data.finish(pairs, device)
            optimiser.zero_grad()
            (parallel(batch) / batch["ctc_output_lengths"].sum()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            update += 1
            if update % args.save_every == 0 or update == args.updates:
                result = validate(model, data, validation, device)
                if leads:  # the loader's position is the same on every rank
                    print(f"update {update}: {result}; {training.report()['data_wait']:.1f}% waiting", flush=True)
                    args.out.mkdir(parents=True, exist_ok=True)
                    state = {name: part.state_dict() for name, part in parts.items()}
                    torch.save(state | {"update": update}, last.with_suffix(".partial"))
                    last.with_suffix(".partial").replace(last)
            if update == args.updates:
                break
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
