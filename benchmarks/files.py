"""`save` beside `curl --parallel`, from nginx: many small files, the same through kills, and one large file.

    python -m benchmarks.files [--files 3000] [--rounds 5]

Both take 64 files at a time. Unlike curl, batchrunner syncs and hashes each file, so curl is also timed
with a `sync` after it.
"""

import filecmp
import os
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.nginx import running

_CONFIG = """
    access_log off;
    sendfile on;
    server {{ listen 127.0.0.1:{port}; root served; }}
}}
"""
_SMALL, _LARGE, _KILLS = 200_000, 2 * 10**9, 5


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "out").mkdir(parents=True)
    os.sync()
    return folder


def main() -> None:
    parser = harness.parser_for(__doc__)
    parser.add_argument("--files", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, running(root := Path(name), _CONFIG) as address:
        names, work = [f"{number:05}.pdf" for number in range(1, options.files + 1)], root / "work"
        (served := root / "served").mkdir()
        for each in names:
            (served / each).write_bytes(b"%PDF-" + random.Random(each).randbytes(_SMALL - 5))

        def ours(keys: int, ending: str) -> list[object]:
            places = ["--url", f"{address}/{{region_id}}.{ending}", "--save", f"out/{{region_id}}.{ending}"]
            return [
                *harness.BATCHRUNNER,
                "run",
                "--keys",
                harness.write_keys(root, keys),
                *places,
                "-o",
                "o.csv",
            ]

        urls = f"{address}/[00001-{options.files:05}].pdf"
        curl = f"curl -sf --parallel --parallel-max 64 -o 'out/#1.pdf' '{urls}'"
        commands = {
            "batchrunner": ours(options.files, "pdf"),
            "curl --parallel": ["sh", "-c", curl],
            "curl --parallel, then sync": ["sh", "-c", f"{curl} && sync"],
        }
        seconds: dict[str, list[float]] = {label: [] for label in commands}
        for _ in range(options.rounds):
            for label, command in commands.items():
                seconds[label].append(harness.timed(command, emptied(work)).seconds)
        medians = {label: statistics.median(each) for label, each in seconds.items()}
        rows = [[label, f"{s:.2f}", f"{medians['batchrunner'] / s:.2f}×"] for label, s in medians.items()]
        harness.print_table(["", "seconds", "ours ÷ this"], rows)

        out = emptied(work) / "out"
        for kill in range(1, _KILLS + 1):
            with harness.started(commands["batchrunner"], work) as process:
                while process.poll() is None and len(os.listdir(out)) < kill * len(names) / (_KILLS + 1):  # noqa: PTH208
                    time.sleep(0.005)
        harness.timed(commands["batchrunner"], work)
        same, others = (
            filecmp.cmpfiles(served, out, names, shallow=False)[0],
            len([*out.iterdir()]) - len(names),
        )
        print(
            f"After {_KILLS} kills, {len(same):,} of {len(names):,} files are the same, with {others} others."
        )

        with (served / "00001.bin").open("wb") as file:
            file.truncate(_LARGE)
        large = harness.timed(ours(1, "bin"), emptied(work))
        print(f"One file of 2 GB: {large.seconds:.1f} s, and at most {large.peak_mb:.0f} MB of memory.")


if __name__ == "__main__":
    main()
