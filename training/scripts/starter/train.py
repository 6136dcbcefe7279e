"""Fits a sine wave. The lines that call `job` are all that Dal Segno adds to a plain script."""

import os

import torch
import torch.distributed as dist
from torch import nn

from dalsegno import job

rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
steps, width = job.params["steps"], job.params["width"]

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, width), nn.Tanh(), nn.Linear(width, 1)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), job.params["lr"])
done = 0
if restored := job.restore():
    state = torch.load(restored / "state.pt", map_location=device)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["step"]

if ranks > 1:
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
replica = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model

job.set_total_steps(steps)
for step in range(done + 1, steps + 1):
    torch.manual_seed(step * ranks + rank)  # a batch follows from its step, so a resumed run draws the same ones
    x = (torch.rand(64, 1) * 6 - 3).to(device)
    loss = nn.functional.mse_loss(replica(x), x.sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    job.log(step, {"train/loss": loss})

    stopping = job.should_stop()
    if rank == 0 and (stopping or step % 50 == 0 or step == steps):
        with job.checkpoint(step) as folder:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, folder / "state.pt")
        print(f"step {step}: loss {loss.item():.4f}")
    if stopping:
        break

if ranks > 1:
    dist.barrier()
    dist.destroy_process_group()
