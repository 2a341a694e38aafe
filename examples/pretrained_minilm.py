"""Ranks sentences by meaning with all-MiniLM-L6-v2, loaded by name from Hugging Face."""

import argparse
import json
from pathlib import Path

import twinstep as ts
from twinstep import nn

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I make my training loop faster?",
    "The soup needs a little more salt.",
    "Compiling the whole step speeds up learning.",
    "Trains to the coast leave every hour.",
]
# The checkpoint's names for the parts of the model, and ours.
RENAMED = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self.query": "self_attn.q_proj",
    "attention.self.key": "self_attn.k_proj",
    "attention.self.value": "self_attn.v_proj",
    "attention.output.dense": "self_attn.out_proj",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "linear1",
    "output.dense": "linear2",
    "output.LayerNorm": "norm2",
}


class Bert(nn.Layer):
    """A BERT encoder."""

    def __init__(self, config):
        super().__init__()
        width, epsilon = config["hidden_size"], config["layer_norm_eps"]
        self.words = nn.Embedding(config["vocab_size"], width)
        self.positions = nn.Embedding(config["max_position_embeddings"], width)
        self.segments = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm(width, epsilon)
        sizes = width, config["num_attention_heads"], config["intermediate_size"]
        self.layers = nn.LayerList(
            nn.TransformerEncoderLayer(*sizes, activation="gelu", layer_norm_eps=epsilon)
            for _ in range(config["num_hidden_layers"])
        )

    def forward(self, ids, mask):
        """Return a vector for each token. `mask` is False at padding."""
        x = self.words(ids) + self.positions.weight[: ids.shape[1]] + self.segments.weight[0]
        x = self.norm(x)
        for layer in self.layers:
            x = layer(x, mask[:, None, None])
        return x


def load(folder):
    """Return the model that a folder of Hugging Face files describes."""
    model = Bert(json.loads(Path(folder, "config.json").read_text()))
    state = {}
    for key, value in ts.load(Path(folder, "model.safetensors")).items():
        for theirs, ours in RENAMED.items():
            key = key.replace(theirs, ours)
        state[key] = value.T if key.startswith("layers") and value.ndim == 2 else value
    model.set_state_dict({key: state[key] for key in model.state_dict()})
    return model.eval()


def download():
    """Return the folder that holds the model's files."""
    from huggingface_hub import hf_hub_download

    files = [
        hf_hub_download(NAME, name)
        for name in ("config.json", "model.safetensors", "tokenizer.json")
    ]
    return Path(files[0]).parent


def tokenize(folder, sentences):
    """Return padded token ids and their mask."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    ids, mask = [each.ids for each in encoded], [each.attention_mask for each in encoded]
    return ts.to_tensor(ids), ts.to_tensor(mask, "bool")


def main():
    """Print the other sentences, from the most like the first to the least."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="a query, then candidates")
    parser.add_argument("--folder", help="read the model's files from here instead")
    args = parser.parse_args()
    folder = args.folder or download()
    model = ts.jit.to_static(load(folder))
    ids, mask = tokenize(folder, args.sentences)
    with ts.no_grad():
        vectors = nn.functional.normalize(ts.where(mask[..., None], model(ids, mask), 0).sum(1))
    scores = (vectors @ vectors[0]).tolist()
    print(args.sentences[0])
    for score, sentence in sorted(zip(scores[1:], args.sentences[1:], strict=True), reverse=True):
        print(f"{score:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
