"""The PyTorch peers of the GPU benchmark. Each answers the slots of a run's `--dump-queries`."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import workload
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

Slots = list[dict[str, Any]]
Tokens = tuple[int, ...]
# An input, the index of an output row, and the token whose log-probability is read there.
Readout = tuple[Tokens, int, int]
# FlexAttention's block size.
BLOCK_SIZE = 128


@dataclass
class Result:
    seconds: float
    token_count: int
    logprobs: list[list[float]]


def list_readouts(slot: dict[str, Any], answer: list[int]) -> list[Readout]:
    """The terms of an answer's log-probability. For Dream, the answer must be one token."""
    tokens, position = tuple(slot["tokens"]), slot["position"]
    return [
        (tokens + tuple(answer[:index]), position + index - 1, token)
        for index, token in enumerate(answer)
    ]


def answer_slots(
    slots: Slots, prepare: Callable[[list[Readout]], tuple[Callable[[], Tensor], int]]
) -> Result:
    """Times the function that `prepare` returns. Preparing its inputs is not timed."""
    terms = [[list_readouts(s, label["tokens"]) for label in s["labels"].values()] for s in slots]
    readouts = sorted({readout for slot in terms for label in slot for readout in label})
    with torch.inference_mode():
        compute, token_count = prepare(readouts)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        start = time.perf_counter()
        values = compute().tolist()
        seconds = time.perf_counter() - start
    by_readout = dict(zip(readouts, values, strict=True))
    logprobs = [[sum(by_readout[term] for term in label) for label in slot] for slot in terms]
    return Result(seconds, token_count, logprobs)


def read_logprobs(head: Tensor, states: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """The log-probability of each of the `tokens`, at its row of `states`."""
    logits = functional.linear(states, head).float()
    return logits[rows, tokens] - logits.logsumexp(-1)[rows]


def run_transformers(model: Any, slots: Slots, batch_size: int, causal: bool = True) -> Result:
    """Computes each input in full, in batches of similar length, with logits only where read."""
    to_tensor = partial(torch.tensor, device=model.device)

    def prepare(readouts: list[Readout]) -> tuple[Callable[[], Tensor], int]:
        by_input: dict[Tokens, list[int]] = {}
        for index, (tokens, _, _) in enumerate(readouts):
            by_input.setdefault(tokens, []).append(index)
        inputs, batches = sorted(by_input, key=len), []
        for start in range(0, len(inputs), batch_size):
            batch = inputs[start : start + batch_size]
            width = len(batch[-1])
            # Padding on the right needs no mask in a causal model, which keeps flash attention.
            input_ids = to_tensor([tokens + (0,) * (width - len(tokens)) for tokens in batch])
            lengths = to_tensor([len(tokens) for tokens in batch])
            visible = torch.arange(width, device=model.device) < lengths[:, None]
            mask = None if causal else visible[:, None, None].expand(-1, 1, width, -1)
            readout_indices = [
                (index, batch_index * width + readouts[index][1], readouts[index][2])
                for batch_index, tokens in enumerate(batch)
                for index in by_input[tokens]
            ]
            indices, rows, read_tokens = to_tensor(readout_indices).T
            batches.append(
                (input_ids, mask, indices, *rows.unique(return_inverse=True), read_tokens)
            )

        def compute() -> Tensor:
            values = torch.empty(len(readouts), device=model.device)
            for input_ids, mask, indices, outputs, rows, tokens in batches:
                states = model.model(input_ids, attention_mask=mask, use_cache=False)[0]
                states = states.flatten(0, 1)[outputs]
                values[indices] = read_logprobs(model.lm_head.weight, states, rows, tokens)
            return values

        return compute, sum(map(len, inputs))

    return answer_slots(slots, prepare)


def round_up(token_count: float) -> int:
    return math.ceil(token_count / BLOCK_SIZE) * BLOCK_SIZE


def flatten_tree(inputs: list[Tokens]) -> tuple[Tensor, dict[Tokens, int]]:
    """Lists the nodes of the sorted inputs' prefix tree depth first, each as its token, its position
    and the index after its last descendant. Also returns each input's last node."""
    nodes: list[list[int]] = []
    path: list[int] = []
    last_nodes = {}
    for previous, tokens in itertools.pairwise([(), *inputs, ()]):
        for _ in range(len(path) - workload.shared([previous, tokens])):
            nodes[path.pop()][2] = len(nodes)
        for position in range(len(path), len(tokens)):
            path.append(len(nodes))
            nodes.append([tokens[position], position, 0])
        last_nodes[tokens] = len(nodes) - 1
    return torch.tensor(nodes), last_nodes


class PrefixTree:
    """A Llama that computes each distinct prefix once, with compiled layers and block-sparse attention.

    A batch is a range of the tree's nodes. Its context is the ancestors of its first node, whose keys
    and values are gathered from the previous batch. All batches have one shape, to compile once.
    """

    def __init__(self, model: Any, compile_layers: bool) -> None:
        self.model, self.batch_size, self.context_size = model, 0, 0
        self.layers = []
        for layer in model.model.layers:
            attention, mlp = layer.self_attn, layer.mlp
            qkv = torch.cat([getattr(attention, f"{name}_proj").weight for name in "qkv"])
            gate_up = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
            norms = (layer.input_layernorm.weight, layer.post_attention_layernorm.weight)
            weights = (*norms, qkv, attention.o_proj.weight, gate_up, mlp.down_proj.weight)
            self.layers.append([weight.detach() for weight in weights])
        self.forward_layer = (
            torch.compile(self.compute_layer, dynamic=False, fullgraph=True)
            if compile_layers
            else self.compute_layer
        )

    def compute_layer(
        self,
        weights: list[Tensor],
        residual: Tensor,
        rotation: tuple[Tensor, Tensor],
        context: Tensor,
        next_context_rows: Tensor,
        mask: BlockMask,
    ) -> tuple[Tensor, Tensor]:
        config, (attention_norm, mlp_norm, qkv, output, gate_up, down) = self.model.config, weights
        query_count, key_count = config.num_attention_heads, config.num_key_value_heads

        def normalize(weight: Tensor) -> Tensor:
            scaled = functional.rms_norm(residual, weight.shape, eps=config.rms_norm_eps)
            return (scaled * weight).to(weight.dtype)

        heads = functional.linear(normalize(attention_norm), qkv).unflatten(
            1, (-1, config.head_dim)
        )
        unrotated, values = heads.split([query_count + key_count, key_count], 1)
        first, second = unrotated.chunk(2, -1)
        rotated = unrotated * rotation[0] + torch.cat([-second, first], -1) * rotation[1]
        queries, keys = rotated.to(qkv.dtype).split([query_count, key_count], 1)
        cache = torch.cat([context, torch.cat([keys, values], 1)])
        operands = (part.transpose(0, 1)[None] for part in (queries, *cache.chunk(2, 1)))
        attended: Any = flex_attention(*operands, block_mask=mask, enable_gqa=True)
        residual = residual + functional.linear(attended[0].transpose(0, 1).flatten(1), output)
        gate, up = functional.linear(normalize(mlp_norm), gate_up).chunk(2, -1)
        residual = residual + functional.linear(functional.silu(gate) * up, down)
        return residual, cache[next_context_rows]

    def plan_batches(self, readouts: list[Readout]) -> tuple[list[Any], int]:
        inputs = sorted({tokens for tokens, _, _ in readouts})
        nodes, last_nodes = flatten_tree(inputs)
        # The first job sets the shape: about 8,192 tokens, with little padding in its last batch.
        self.batch_size = self.batch_size or round_up(len(nodes) / math.ceil(len(nodes) / 8192))
        self.context_size = max(self.context_size, round_up(max(map(len, inputs))), 512)
        size, node_count, device = self.batch_size, len(nodes), self.model.device
        padding = [[0, 0, node_count + index + 1] for index in range(size)]
        tokens, positions, ends = (
            torch.cat([nodes, torch.tensor(padding)]).to(device).T.contiguous()
        )
        readout_indices = torch.tensor(
            [(last_nodes[key], token) for key, _, token in readouts], device=device
        )
        # Unused context rows point to a padding node that no query sees.
        unused = len(ends) - 1
        ends[unused] = 0
        context_nodes, batches = torch.full((self.context_size,), unused, device=device), []
        for start in range(0, node_count, size):
            keys = torch.cat([context_nodes, torch.arange(start, start + size, device=device)])
            mask = make_tree_mask(keys - start, ends[keys] - start, size)
            rows = ((keys < start + size) & (ends[keys] > start + size)).nonzero()[:, 0]
            context_nodes = functional.pad(
                keys[rows], (0, self.context_size - len(rows)), value=unused
            )
            in_batch = readout_indices[
                (readout_indices[:, 0] >= start) & (readout_indices[:, 0] < start + size)
            ]
            outputs = (*(in_batch[:, 0] - start).unique(return_inverse=True), in_batch[:, 1])
            rows = functional.pad(rows, (0, self.context_size - len(rows)))
            span = slice(start, start + size)
            batches.append((tokens[span], positions[span], rows, mask, outputs))
        return batches, node_count

    def run(self, slots: Slots) -> Result:
        base, config = self.model.model, self.model.config

        def prepare(readouts: list[Readout]) -> tuple[Callable[[], Tensor], int]:
            batches, node_count = self.plan_batches(readouts)
            head = self.model.lm_head.weight
            shape = (self.context_size, 2 * config.num_key_value_heads, config.head_dim)

            def compute() -> Tensor:
                contexts, values = [head.new_zeros(shape) for _ in self.layers], []
                for tokens, positions, next_rows, mask, (outputs, rows, read_tokens) in batches:
                    residual = base.embed_tokens(tokens).float()
                    cos, sin = base.rotary_emb(residual, positions[None])
                    rotation = (cos[0, :, None], sin[0, :, None])
                    for index, weights in enumerate(self.layers):
                        residual, contexts[index] = self.forward_layer(
                            weights, residual, rotation, contexts[index], next_rows, mask
                        )
                    states = base.norm(residual[outputs]).to(head.dtype)
                    values.append(read_logprobs(head, states, rows, read_tokens))
                return torch.cat(values)

            return compute, node_count

        return answer_slots(slots, prepare)


def make_tree_mask(key_nodes: Tensor, key_ends: Tensor, query_count: int) -> BlockMask:
    """A query sees a key if it is in that key's subtree. Nodes count from the batch's first."""

    def is_visible(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key_nodes[key] <= query) & (query < key_ends[key])

    return create_block_mask(is_visible, None, None, query_count, len(key_nodes), key_nodes.device)
