"""What a listing shows of the `datasets` volume. It stands for millions of files, of which these are a sample."""

VOLUME = "datasets"
NOTE = f"the lab lists only a sample of the files on the {VOLUME} volume"
AGE_SECONDS = 47 * 86400  # at the node's first boot
_SHARD_BYTES = {
    "audio": 1_073_766_400,
    "captions": 536_893_440,
    "corpus": 4_294_967_296,
    "detection": 805_324_800,
    "images": 1_610_629_120,
    "instructions": 268_435_456,
    "labelled": 402_657_280,
    "preferences": 134_217_728,
    "transcripts": 671_098_880,
}
_MODEL_SHARDS = {"gemma-12b-instruct": 5, "qwen-14b-instruct": 6}

SIZES = {  # by the path in the volume
    **{f"{name}/index.json": 2_400_000 + size % 999_983 for name, size in _SHARD_BYTES.items()},
    **{f"{name}/shard-{order:05}.bin": size for name, size in _SHARD_BYTES.items() for order in range(2)},
    **{f"models/{name}/config.json": 916 for name in _MODEL_SHARDS},
    **{f"models/{name}/model-00001-of-{count:05}.safetensors": 4_899_906_112 for name, count in _MODEL_SHARDS.items()},
}
