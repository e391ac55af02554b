"""A plain PyTorch loop: a small variational autoencoder, with gradient accumulation and two loss terms."""

import torch
from torch import nn

import caboose

config = {"steps": 1500, "micro_batches": 2, "batch": 64, "lr": 3e-3, "beta": 0.05}
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 4)).to(device)
decoder = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 2)).to(device)
parameters = [*encoder.parameters(), *decoder.parameters()]
optimizer = torch.optim.Adam(parameters, lr=config["lr"])


def ring(count):
    angles = torch.rand(count, device=device) * 2 * torch.pi
    return torch.stack([angles.cos(), angles.sin()], dim=1)


with caboose.init("vae", config=config) as run:
    for step in range(1, config["steps"] + 1):
        for _ in range(config["micro_batches"]):
            points = ring(config["batch"])
            mean, log_variance = encoder(points).chunk(2, dim=1)
            rebuilt = decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
            losses = {
                "reconstruction": (rebuilt - points).square().mean(),
                "kl": config["beta"] * (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2,
            }
            (sum(losses.values()) / config["micro_batches"]).backward()
            run.add_losses(losses, weight=len(points))  # tensors as they are: no .item(), no wait for a GPU

        run.log({"grad_norm": nn.utils.clip_grad_norm_(parameters, 1.0)}, step=step)
        optimizer.step()
        optimizer.zero_grad()
        run.log_losses(step)
        run.progress(step, total=config["steps"])

        if step % 250 == 0:
            with torch.no_grad(), run.name_scope("eval"):
                samples = decoder(torch.randn(256, 2, device=device))
                run.log(
                    {"distance_from_ring": (samples.norm(dim=1) - 1).abs().mean()}, level=caboose.Level.EPOCH
                )
                run.log_table("samples", ["x", "y"], samples[:4].tolist())
