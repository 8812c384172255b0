"""outside_growth: DataLoader workers read a list of dicts, and so copy it."""

import torch

records = [{"text": f"sentence {number}" * 8, "label": number} for number in range(400_000)]


def collate(batch):
    return torch.full((256, 256), float(sum(len(record["text"]) for record in batch)))


for batch in torch.utils.data.DataLoader(records, 2000, True, num_workers=2, collate_fn=collate):
    batch.sum()
