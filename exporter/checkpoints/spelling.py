"""One spelling for the weights that transformers' ViTs, and its releases, name differently."""

import re

BLOCKS = r"^(vision_model\.)?(encoder\.|model\.)?layers?"
_SPELLINGS = (
    (rf"{BLOCKS}\.", "blocks."),
    (r"^vision_model\.", ""),
    (r"^(post_)?layernorm\.", "norm."),
    (r"^pre_layrnorm\.", "first_norm."),
    (r"patch_embeddings\.projection\.|patch_embedding\.", "patch_embeddings."),
    (r"position_embeddings?\.weight$", "position_embeddings"),
    (r"class_embedding$", "cls_token"),
    (r"(?<=\d\.)(layernorm_before|layer_norm1)\.", "norm1."),
    (r"(?<=\d\.)(layernorm_after|layer_norm2)\.", "norm2."),
    (r"self_attn\.", "attention."),
    (r"attention\.attention\.(q|k|v)(uery|ey|alue)\.", r"attention.\1_proj."),
    (r"attention\.(output\.dense|out_proj)\.", "attention.o_proj."),
    (r"mlp\.fc1\.|intermediate\.dense\.", "mlp.up_proj."),
    (r"mlp\.(fc2|weights_out)\.|output\.dense\.", "mlp.down_proj."),
)


def respell(name: str) -> str:
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return name
