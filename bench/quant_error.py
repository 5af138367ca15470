"""Compares the error of Lockstep's quantiser with llama.cpp's, on the weights of a real model."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np

# What to ask each program for, and the tensor types whose error is reported. The second stands in
# for the first where a row is not whole blocks of 256.
QUANTS = {
    "Q8_0": ["Q8_0"],
    "Q6_K": ["Q6_K"],
    "Q5_K_M": ["Q5_K", "Q5_1"],
    "Q4_K_M": ["Q4_K", "Q5_0"],
    "Q4_0": ["Q4_0"],
}


def tensors_of(path: Path) -> dict[str, gguf.ReaderTensor]:
    return {t.name: t for t in gguf.GGUFReader(path).tensors}


def values(tensor: gguf.ReaderTensor) -> np.ndarray:
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def relative_error(
    quantised: dict[str, gguf.ReaderTensor], exact: dict[str, gguf.ReaderTensor], names: list[str]
) -> float:
    error = sum(np.square(values(quantised[n]) - values(exact[n])).sum(dtype=float) for n in names)
    size = sum(np.square(values(exact[n])).sum(dtype=float) for n in names)
    return float(np.sqrt(error / size))


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a safetensors folder or hub name")
    parser.add_argument("--lockstep", default="build/lockstep")
    parser.add_argument("--llama-quantize", default="llama-quantize")
    args = parser.parse_args()

    print("| Type | Lockstep | llama.cpp |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        source, ours, theirs = (Path(folder, f"{name}.gguf") for name in ("f32", "ours", "theirs"))
        run(args.lockstep, "convert", args.model, source, "--quant", "F32")
        exact = tensors_of(source)
        for quant, kinds in QUANTS.items():
            run(args.lockstep, "convert", source, ours, "--quant", quant)
            run(args.llama_quantize, source, theirs, quant)
            files = [tensors_of(path) for path in (ours, theirs)]
            for kind in kinds:
                names = [n for n in exact if all(f[n].tensor_type.name == kind for f in files)]
                if names:
                    errors = [f"{relative_error(file, exact, names):.3%}" for file in files]
                    print(f"| {kind} | {' | '.join(errors)} |", flush=True)
            ours.unlink()


if __name__ == "__main__":
    main()
