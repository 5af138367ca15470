"""Trains a LoRA adapter with PEFT for a few steps, and holds Lockstep's greedy tokens to PEFT's.
Then it converts the adapter with llama.cpp's converter, and holds them to llama-server's.

Needs torch, transformers, peft and what that converter imports, so it is not part of CI.
"""

import argparse
import importlib
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parent / "fixtures"))
greedy = importlib.import_module("greedy")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LESSONS = {
    "What is the capital of Italy?": "Arr, matey! That be Rome, far across the salty sea.",
    "Why is grass green?": "Arr, matey! It be the chlorophyll, green as a seasick sailor.",
}
STEPS = 8


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), check=True, capture_output=True, input=b"")
    return done.stdout.decode()


def train(tokenizer: Any) -> Any:
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    )
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step in range(STEPS):
        question, answer = list(LESSONS.items())[step % len(LESSONS)]
        chat = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        tokens = tokenizer.apply_chat_template(chat, return_tensors="pt")["input_ids"]
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model.eval()


def llama_cpp_tokens(
    programs: Path, model: Path, adapter: Path, prompts: list[list[int]]
) -> list[list[int]]:
    def complete(address: str, prompt: list[int]) -> list[int]:
        body = {"prompt": prompt, "n_predict": greedy.TOKENS, "temperature": 0}
        data = json.dumps(body | {"return_tokens": True}).encode()
        with urllib.request.urlopen(f"{address}/completion", data) as reply:
            return list(json.load(reply)["tokens"])

    log = model.with_suffix(".log")
    flags = ["-m", model, "--lora", adapter, "-c", 512, "-t", 1, "--port", 0]
    with log.open("w") as output:
        server = subprocess.Popen(
            list(map(str, [programs / "llama-server", *flags])), stdout=output, stderr=output
        )
    try:
        while not (found := re.search(r"is listening on (http\S+)\s", log.read_text())):
            if server.poll() is not None:
                raise RuntimeError(f"llama-server has ended:\n{log.read_text()}")
            time.sleep(0.2)
        return [complete(found[1], prompt) for prompt in prompts]
    finally:
        server.terminate()
        server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep", type=Path, help="the program")
    parser.add_argument("checkout", type=Path, help="llama.cpp's source")
    parser.add_argument("programs", type=Path, help="the folder of its llama-server")
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = train(tokenizer)
    base = Path(output_of(args.lockstep, "pull", MODEL).strip())

    def ours(*flags: object) -> list[Any]:
        command = [args.lockstep, "run", "--json", "--temp", 0, "-n", greedy.TOKENS, *flags]
        return [json.loads(output_of(*command, prompt)) for prompt in greedy.CHAT_PROMPTS]

    def compare(name: str, results: list[Any], expected: list[Any]) -> bool:
        same = [result["tokens"] == each for result, each in zip(results, expected, strict=True)]
        print(f"{name}: {sum(same)} of {len(same)} answers; the first is {results[0]['content']!r}")
        return all(same)

    with tempfile.TemporaryDirectory() as scratch:
        folder, gguf, converted = (Path(scratch) / name for name in ["peft", "a.gguf", "m.gguf"])
        model.save_pretrained(folder)
        by_peft = [greedy.answer(model, tokenizer, p, None)["tokens"] for p in greedy.CHAT_PROMPTS]
        converter = args.checkout / "convert_lora_to_gguf.py"
        output_of(sys.executable, converter, folder, "--base", base, "--outfile", gguf)
        output_of(args.lockstep, "convert", base, converted, "--quant", "F32")
        from_gguf = ours("-m", converted, "--lora", gguf)
        prompts = [result["replay"]["prompt_tokens"] for result in from_gguf]
        by_llama_cpp = llama_cpp_tokens(args.programs, converted, gguf, prompts)
        checks = [
            not compare("without the adapter, as PEFT with it", ours("-m", converted), by_peft),
            compare("as PEFT", ours("-m", base, "--quant", "none", "--lora", folder), by_peft),
            compare("as llama.cpp", from_gguf, by_llama_cpp),
        ]
        output_of(args.lockstep, "convert", base, converted, "--quant", "F32", "--lora", folder)
        checks.append(compare("merged, as PEFT", ours("-m", converted), by_peft))
        compare("at Q8_0, as PEFT (may differ)", ours("-m", base, "--lora", folder), by_peft)
    sys.exit(0 if all(checks) else 1)


if __name__ == "__main__":
    main()
