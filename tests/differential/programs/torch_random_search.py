import torch

torch.set_num_threads(1)
torch.manual_seed(0)
x, best, best_loss = torch.ones(8, 256), torch.nn.Linear(256, 256), float("inf")
with torch.no_grad():
    for _ in range(40):
        candidate = torch.nn.Linear(256, 256).eval()
        state = best.state_dict()
        candidate.load_state_dict({k: w + 0.001 * torch.randn_like(w) for k, w in state.items()})
        if (loss := candidate(x).square().mean().item()) < best_loss:
            best, best_loss = candidate, loss
print(best_loss)
