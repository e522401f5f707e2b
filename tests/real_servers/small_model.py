"""Saves SmolLM2-135M-Instruct, cut to one layer. It then answers nonsense, but reads a long prompt in seconds."""

import shutil
import sys

from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
folder = sys.argv[1]
# A model that answers nonsense loses nothing by a longer window.
model = AutoModelForCausalLM.from_pretrained(NAME, num_hidden_layers=1, max_position_embeddings=65536)
model.save_pretrained(folder)
for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
    shutil.copyfile(hf_hub_download(NAME, name), f"{folder}/{name}")
