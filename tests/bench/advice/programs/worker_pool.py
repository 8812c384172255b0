"""PyTorch, a small encoder in each of four workers that multiprocessing starts."""

import multiprocessing

from _kit import ADVICE, traffic_is_over


def serve(barrier):
    import torch

    model = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True).eval()
    barrier.wait()
    with torch.inference_mode():
        for number in range(20):
            model(torch.ones(4, 32 + 32 * (number % 4), 128))
    if barrier.wait() == 0:
        traffic_is_over()
    barrier.wait()


if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"] if "preload" in ADVICE else [])
    barrier = context.Barrier(4)
    workers = [context.Process(target=serve, args=[barrier]) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    raise SystemExit(any(worker.exitcode for worker in workers))
