"""Reads a transformer's shape from a Hugging Face `config.json`."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from gpuvec.inputs.document import parse_object
from gpuvec.inputs.errors import InputError, quote, warn
from gpuvec.inputs.files import read_text

FILE_LIMIT = 4 * 2**20
_MOST = 2**24  # of any count
# Our keys, and what the families of models call them.
_NAMES = {
    "layers": "num_hidden_layers n_layer n_layers num_layers",
    "hidden": "hidden_size n_embd n_embed d_model",
    "heads": "num_attention_heads n_head n_heads num_heads",
    "kv_heads": "num_key_value_heads num_kv_heads kv_n_heads n_head_kv",
    "head_size": "head_dim kv_channels",
    "ffn": "intermediate_size ffn_dim ffn_hidden_size n_inner",
    "vocabulary": "vocab_size padded_vocab_size",
    "experts": "num_local_experts num_experts n_routed_experts moe_num_experts",
    "experts_per_token": "num_experts_per_tok experts_per_token moe_top_k moe_topk moe_k",
}
# New families coin new names. A count by one of these shapes must not leave our default in force.
_ALIKE = {
    "experts": r"n(um)?_\w*experts",
    "kv_heads": r"\w*(kv|key_value)_?\w*heads|num_(query|attention)_groups",
}
_SECTIONS = ("attn_config", "ffn_config", "text_config")
# No key says whether feed-forward blocks have a gate, so it goes by the start of `model_type`.
_GATED = (
    "llama mistral mixtral qwen gemma deepseek phi3 phimoe olmo dbrx gpt_oss granite cohere chatglm"
)
_UNGATED = "gpt2 gptj gpt_neo gpt_bigcode bloom opt mpt falcon starcoder phi nemotron"
_TIED = "gpt2 gpt_bigcode starcoder bloom opt mpt falcon gemma cohere"  # unless the file says
_OTHER_LAYERS = ("mamba", "ssm_", "linear_conv", "hybrid_override", "block_configs")


class Config(NamedTuple):
    keys: dict[str, Any]  # of a training workload's `model`
    gated: bool | None  # None where the file does not show it
    window: int  # of tokens that attention looks back over in some layers; 0 for all


def read_config(path: Path, given: dict[str, Any]) -> Config:
    """What follows from the counts in `given` is worked out from them, and not the file's."""
    content = parse_object(read_text(path, FILE_LIMIT), str(path), "a model's config.json")
    for name in _SECTIONS:
        if isinstance(section := content.get(name), dict):
            content |= section
    if content.get("is_encoder_decoder") or any(key.startswith(_OTHER_LAYERS) for key in content):
        raise InputError(
            f"{path}: this model has an encoder, or layers without attention, which gpuvec does "
            "not model; describe a decoder of about its size by the keys of 'model'"
        )

    def count(names: str) -> int:
        """The first of these that the file has, or else 0."""
        name = next((name for name in names.split() if content.get(name) is not None), None)
        value = content[name] if name else 0
        if type(value) not in (int, float) or not 0 <= value <= _MOST or value % 1:
            raise InputError(
                f"{path}: {name}: {quote(value)} is not a whole number from 0 to {_MOST:,}; "
                "write one, or give the shape by the keys of 'model'"
            )
        return int(value)

    found: dict[str, Any] = {key: value for key, own in _NAMES.items() if (value := count(own))}
    if content.get("multi_query") and not content.get("new_decoder_architecture"):
        found["kv_heads"] = 1
    if content.get("multi_query_attention"):
        found["kv_heads"] = count("multi_query_group_num") or 1
    # With experts, our `ffn` is an expert's width, and the file's is that of the dense layers.
    found |= {key: given[key] for key in _NAMES if given.get(key) and key != "ffn"}
    for key in ("layers", "hidden", "heads"):
        if key not in found:
            raise InputError(
                f"{path}: it has no '{_NAMES[key].split()[0]}'; name the config.json of a "
                f"transformer, as it is saved beside the weights, or add '{key}' beside 'file'"
            )
    if "vocabulary" not in found:
        warn(f"{path}: it has no 'vocab_size'; add 'vocabulary' beside 'file', or 51,200 is taken")
    if type(ratio := content.get("expansion_ratio")) is not float or not 0 < ratio < _MOST:
        ratio = count("expansion_ratio")
    if ratio:
        found.setdefault("ffn", int(ratio * found["hidden"]))
    family = str(content.get("model_type", "")).lower()
    _check_unread(path, content, found | given)
    found["tied"] = bool(content.get("tie_word_embeddings", _is_among(family, _TIED)))
    if found.get("experts", 0) > 1:
        found |= _experts(found, family, count)
    if count("kv_lora_rank"):
        found |= _latent_attention(found, count)
    sliding = content.get("use_sliding_window", True) and count(
        "sliding_window attention_chunk_size"
    )
    return Config(found, _gated(family, content), int(sliding or 0))


def _check_unread(path: Path, content: dict[str, Any], known: dict[str, Any]) -> None:
    for key, alike in _ALIKE.items():
        for name, value in () if key in known else content.items():
            if type(value) is int and value > 1 and re.fullmatch(alike, name[:100]):
                raise InputError(
                    f"{path}: it has {quote(name)}, but no '{_NAMES[key].split()[0]}'; add "
                    f"'{key}' beside 'file'"
                )
    if (known.get("experts") or 0) > 1 and "experts_per_token" not in known:
        raise InputError(
            f"{path}: it has no 'num_experts_per_tok'; add 'experts_per_token' beside 'file'"
        )


def _is_among(family: str, families: str) -> bool:
    return family.startswith(tuple(families.split()))


def _gated(family: str, content: dict[str, Any]) -> bool | None:
    if _is_among(family, f"{_GATED} {_UNGATED}"):
        return _is_among(family, _GATED)
    return True if content.get("hidden_act") in ("silu", "swiglu") else None


def _experts(found: dict[str, Any], family: str, count: Any) -> dict[str, Any]:
    usual = found.get("ffn", 4 * found["hidden"])
    ffn = count("moe_intermediate_size") or usual
    shared = count("n_shared_experts num_shared_experts moe_num_shared_experts")
    shared += family.startswith("llama4")
    every = count("decoder_sparse_step interleave_moe_layer_step moe_layer_freq moe_layer_interval")
    leading = count("first_k_dense_replace moe_layer_start_index num_dense_layers")
    sparse = max(found["layers"] - leading, 0) // (every or 1)
    shared_ffn = count("shared_expert_intermediate_size shared_intermediate_size")
    return {
        "ffn": ffn,
        "shared_ffn": shared_ffn or shared * ffn,
        "dense_layers": found["layers"] - sparse,
        "dense_ffn": count("intermediate_size_mlp") or usual,
    }


def _latent_attention(found: dict[str, Any], count: Any) -> dict[str, Any]:
    """DeepSeek's: queries, and keys with values, each come through a narrow projection."""
    hidden, heads = found["hidden"], found["heads"]
    names = "q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"
    query_rank, rank, plain, rotary, value = map(count, names)
    queries = heads * (plain + rotary)
    queries = query_rank * (hidden + queries) if query_rank else hidden * queries
    keys_and_values = hidden * (rank + rotary) + rank * heads * (plain + value)
    return {
        "attention_parameters": queries + keys_and_values + heads * value * hidden,
        "head_size": (plain + rotary + value) // 2,
    }
