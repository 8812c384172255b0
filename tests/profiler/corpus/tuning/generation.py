"""healthy: a small GPT-2 generates one answer, and the script ends."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

config = GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=500, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config).eval()
prompt = torch.ones(16, 4, dtype=torch.long)
model.generate(prompt, min_new_tokens=120, max_new_tokens=120, pad_token_id=0)
