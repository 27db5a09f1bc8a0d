"""Reconstruction loss of a causal multi-head self-attention block with layer norm."""

import numpy as np


def layer_norm(x, gain, eps=1e-5):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


def softmax(s):
    e = np.exp(s - s.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def loss(p, x, heads=2):
    B, T, D = x.shape
    qkv = (layer_norm(x, p["gain"]) @ p["attn"]["qkv"]).reshape(B, T, 3, heads, D // heads)
    q, k, v = qkv.transpose(2, 0, 3, 1, 4)
    scores = np.einsum("bhtd,bhsd->bhts", q, k) / np.sqrt(D // heads)
    scores = np.where(np.tril(np.ones((T, T), dtype=bool)), scores, -np.inf)
    y = x + (softmax(scores) @ v).swapaxes(1, 2).reshape(B, T, D) @ p["attn"]["out"]
    return ((y[:, :-1] - x[:, 1:]) ** 2).mean()


def make_args():
    rng = np.random.default_rng(70)
    attn = {"qkv": rng.normal(0, 0.4, (6, 18)), "out": rng.normal(0, 0.4, (6, 6))}
    return {"gain": rng.uniform(0.8, 1.2, 6), "attn": attn}, rng.normal(size=(2, 5, 6))


WRT = (0, 1)
