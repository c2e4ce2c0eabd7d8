"""One atheris process. `python -m tests.fuzz` starts it, with atheris on the path."""

import importlib
import sys
from pathlib import Path

import atheris

name, directory, seconds = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
with atheris.instrument_imports(include=["proxy"]):
    target = importlib.import_module(f"tests.fuzz.{name}")

corpus, dictionary = directory / "corpus", directory / "dictionary"
corpus.mkdir(exist_ok=True)
for number, seed in enumerate([*target.SEEDS, *target.FINDINGS]):
    (corpus / f"seed-{number}").write_bytes(seed)
dictionary.write_text(
    "".join('"{}"\n'.format("".join(map("\\x{:02x}".format, word))) for word in target.WORDS)
)

flags = {
    "max_total_time": seconds,
    "dict": dictionary,
    "artifact_prefix": f"{directory}/",
    "max_len": 4096,
    "len_control": 20,
    "timeout": 60,
    "print_final_stats": 1,
}
atheris.Setup([name, str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())], target.check)
atheris.Fuzz()
