"""A model's shape from its config.json. The expected counts are those that its makers publish."""

import json

import pytest
from helpers import build

import gpuvec
from gpuvec.fabric.workloads import keys
from gpuvec.fabric.workloads.training.transformer import read_transformer
from gpuvec.inputs.document import Document

NAMES = "num_hidden_layers hidden_size num_attention_heads num_key_value_heads"
NAMES += " intermediate_size vocab_size"


def usual(family, *values, **others):
    return {"model_type": family, **dict(zip(NAMES.split(), values, strict=True)), **others}


LLAMA = usual("llama", 80, 8192, 64, 8, 28672, 128256)
LATENT = {"q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
LATENT |= {"v_head_dim": 128, "n_routed_experts": 256, "n_shared_experts": 1}
LATENT |= {"num_experts_per_tok": 8, "moe_intermediate_size": 2048, "first_k_dense_replace": 3}
QWEN = {
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 1536,
}
MIXTRAL = {"num_local_experts": 8, "num_experts_per_tok": 2}
MPT = {"model_type": "mpt", "n_layers": 48, "d_model": 7168, "n_heads": 64, "vocab_size": 50432}
GLM = {"model_type": "chatglm", "num_layers": 28, "hidden_size": 4096, "ffn_hidden_size": 13696}
GLM |= {"num_attention_heads": 32, "multi_query_attention": True, "multi_query_group_num": 2}
ERNIE = {"hidden_act": "silu", "moe_num_experts": 64, "moe_k": 6, "moe_num_shared_experts": 2}
ERNIE |= {"moe_intermediate_size": 1536, "moe_layer_start_index": 1, "tie_word_embeddings": True}


class Here:
    path = "workloads.0"

    def __init__(self, folder):
        self.document = Document("test", "test.json", folder, {})


@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (LLAMA, 70.55),
        ({"model_type": "mllama", "text_config": LLAMA}, 70.55),
        (usual("mixtral", 32, 4096, 32, 8, 14336, 32000, **MIXTRAL), 46.7),
        (usual("qwen3_moe", 94, 4096, 64, 4, 12288, 151936, **QWEN), 235.09),
        (usual("deepseek_v3", 61, 7168, 128, 128, 18432, 129280, **LATENT), 671.03),
        (GLM | {"padded_vocab_size": 65024}, 6.24),
        (usual("ernie4_5_moe", 28, 2560, 20, 4, 12288, 103424, **ERNIE), 21.83),
        (MPT | {"expansion_ratio": 4}, 29.96),
        (MPT | {"expansion_ratio": 2.5}, 29.96 - 48 * 3 * 7168**2 / 1e9),
        (
            {
                "model_type": "gpt2",
                "n_layer": 48,
                "n_embd": 1600,
                "n_head": 25,
                "n_inner": None,
                "vocab_size": 50257,
            },
            1.556,
        ),
    ],
)
def test_the_parameters_of_each_family(tmp_path, config, billions):
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = read_transformer(keys.ModelKeys(file="config.json"), 4096, Here(tmp_path))
    assert model.parameters / 1e9 == pytest.approx(billions, rel=1e-3)


def test_a_width_beside_the_file_is_the_experts_alone(tmp_path):
    config = usual("deepseek_v3", 61, 7168, 128, 128, 18432, 129280, **LATENT)
    (tmp_path / "config.json").write_text(json.dumps(config))
    plain, narrow = (
        read_transformer(keys.ModelKeys(file="config.json", **given), 4096, Here(tmp_path))
        for given in ({}, {"ffn": 1024})
    )
    assert (narrow.expert_ffn, narrow.ffn) == (1024, plain.ffn)


def loaded(folder, config, **model):
    text = config if isinstance(config, str) else json.dumps(config, indent=1)
    (folder / "config.json").write_text(text, newline="\r\n")
    workload = {"type": "training", "model": {"file": "config.json"} | model, "tensor": 8}
    return build(workload, folder=folder, topology={"preset": "dgx-h100", "gpus": 8})


def test_it_gives_the_job_that_its_keys_do_and_keys_beside_it_override_it(tmp_path):
    shape = {"layers": 4, "hidden": 8192, "heads": 64, "kv_heads": 8, "ffn": 28672, "gated": True}
    from_file = loaded(tmp_path, "\N{BOM}" + json.dumps(LLAMA, indent=1), layers=4)
    from_keys = loaded(tmp_path, {}, file=None, vocabulary=128256, **shape)
    assert from_file.tasks.work_ns.tolist() == from_keys.tasks.work_ns.tolist()
    assert tmp_path / "config.json" in from_file.document.inputs
    lacking = loaded(tmp_path, LLAMA | {"num_hidden_layers": None}, layers=4)
    assert lacking.tasks.work_ns.tolist() == from_keys.tasks.work_ns.tolist()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            '{"hidden_size": 4',
            "line 1, column 18: not valid JSON.*save a model's config.json again",
        ),
        ("[]", "is one JSON object"),
        ({"bos_token_id": 1}, "it has no 'num_hidden_layers'"),
        (LLAMA | {"hidden_size": "8k"}, "hidden_size: '8k' is not a whole number"),
        (LLAMA | {"intermediate_size": [1, 2]}, "intermediate_size: .* is not a whole number"),
        (LLAMA | {"model_type": "new"}, 'add "gated": true'),
        (LLAMA | {"mamba_d_state": 16}, "layers without attention"),
        (LLAMA | {"num_routed_experts": 8}, "it has 'num_routed_experts', .*add 'experts'"),
        (LLAMA | {"num_experts": 8, "top_k_experts": 4}, "add 'experts_per_token'"),
        (MPT | {"num_query_groups": 8}, "it has 'num_query_groups', .*add 'kv_heads'"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, config, message):
    with pytest.raises(gpuvec.InputError, match=f"config.json.*{message}"):
        loaded(tmp_path, config)


def test_a_sliding_window_that_is_not_modelled_is_warned_of(tmp_path):
    with pytest.warns(gpuvec.InputWarning, match="sliding window of 1,024 tokens"):
        loaded(tmp_path, LLAMA | {"sliding_window": 1024})
