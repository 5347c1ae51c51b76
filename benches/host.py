"""Times the host's share of a run, which is the work that a GPU would wait for.

The model is a Llama with one layer of width 32, Llama 3's vocabulary size and SmolLM3's tokenizer,
so its own computation is small. Each size is run once with an empty cache and then from the cache.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
import workload
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

WIDTH, VOCABULARY_SIZE = 32, 128256


def write_thin_model(directory: Path) -> None:
    directory.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(hf_hub_download("HuggingFaceTB/SmolLM3-3B", name), directory)
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 5e5,
        "tie_word_embeddings": True,
        "vocab_size": VOCABULARY_SIZE,
    }
    (directory / "config.json").write_text(json.dumps(config))
    modules = [f"self_attn.{name}_proj" for name in "qkvo"]
    modules += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    shapes = {f"layers.0.{module}": (WIDTH, WIDTH) for module in modules}
    shapes["embed_tokens"] = (VOCABULARY_SIZE, WIDTH)
    generator = np.random.default_rng(0)
    tensors = {name: generator.normal(0, 0.2, shape) for name, shape in shapes.items()}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[name] = np.ones(WIDTH)
    weights = {f"model.{name}.weight": value.astype("float32") for name, value in tensors.items()}
    save_file(weights, directory / "model.safetensors")


def write_items(data: Path, item_count: int, output: Path) -> None:
    """Repeats an EXIST file's items. Each copy's text is distinct, so none is a cache hit."""
    records = list(json.loads(data.read_text(encoding="utf-8")).values())
    with output.open("w", encoding="utf-8") as file:
        for index in range(item_count):
            copy, position = divmod(index, len(records))
            record = records[position] | {"id_EXIST": str(index)}
            record["tweet"] = f"{copy} {record['tweet']}" if copy else record["tweet"]
            file.write(json.dumps(record) + "\n")


def time_run(binary: str, directory: Path, data: Path) -> tuple[float, float, float]:
    """Returns the wall seconds, CPU seconds and peak megabytes of one run."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    arguments = ["--model", "./thin", "--data", str(data), "--batch", "2048", "--device", "cpu"]
    seconds, megabytes, _ = workload.measure(binary, "run", *arguments, folder=directory)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="an EXIST JSON file")
    parser.add_argument("--items", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--harness", default=workload.BINARY)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        os.environ["HARNESS_CACHE"] = str(directory / "cache")
        write_thin_model(directory / "thin")
        files = {options.data.name: options.data.resolve()}
        for item_count in options.items:
            files[str(item_count)] = directory / f"{item_count}.jsonl"
            write_items(options.data, item_count, files[str(item_count)])
        print("| Items | Seconds | CPU seconds | MB | From the cache, seconds (median of 3) |")
        print("|---|--:|--:|--:|--:|")
        for name, data in files.items():
            workload.harness(options.harness, directory, "cache", "clear", "answers")
            seconds, cpu_seconds, megabytes = time_run(options.harness, directory, data)
            cached = [time_run(options.harness, directory, data)[0] for _ in range(3)]
            print(
                f"| {name} | {seconds:.1f} | {cpu_seconds:.1f} | {megabytes:.0f} "
                f"| {statistics.median(cached):.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
