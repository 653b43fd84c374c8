"""Saving files from nginx: beside curl --parallel, through five kills, and one of 2 GB."""

import filecmp
import os
import shutil
import socket
import tempfile
import time
from pathlib import Path

from benchmarks.harness import BATCHRUNNER, failure, started, timed, write_keys
from benchmarks.nginx import NGINX

FILES = 3000
# A lone process keeps its user, but some builds refuse to start unless one is named that exists.
_CONFIG = """user daemon; daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}
http { access_log off; sendfile on; client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
       uwsgi_temp_path tmp; scgi_temp_path tmp; server { listen 127.0.0.1:PORT; root www; } }"""


def measure(folder: Path, address: str) -> None:
    work = folder / "work"

    def job(name: str, count: int) -> list[object]:
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        flags = ["--url", f"{address}/{name}", "--save", "got/{region_id}", "-o", "files.csv"]
        return [*BATCHRUNNER, "run", "--keys", write_keys(folder, count), *flags]

    curl = ["curl", "-sf", "-Z", "--parallel-max", 64, "-O", f"{address}/[00001-{FILES:05}]"]
    for _ in range(2):
        ours = timed(job("{region_id}", FILES), work).seconds
        theirs = timed(curl, work).seconds
        print(f"batchrunner {ours:.1f} s, curl {theirs:.1f} s: {ours / theirs:.2f}x", flush=True)

    command = job("{region_id}", FILES)
    for goal in range(500, FILES, 500):
        with started(command, work) as process:
            while process.poll() is None and len(list(work.glob("got/0*"))) < goal:
                time.sleep(0.02)
    timed(command, work)
    names = [path.name for path in (work / "got").iterdir()]
    same = filecmp.cmpfiles(folder / "www", work / "got", names, shallow=False)[0]
    print(f"After five kills: {len(same)} of {FILES} the same, {len(names) - len(same)} others", flush=True)

    large = timed(job("large?{region_id}", 1), work)
    print(f"{(work / 'got/00001').stat().st_size:,} bytes: {large.seconds:.1f} s, {large.peak_mb:.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "www").mkdir()
        for number in range(1, FILES + 1):
            (folder / f"www/{number:05}").write_bytes(os.urandom(200_000))
        with (folder / "www/large").open("wb") as file:
            file.truncate(2 * 10**9)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        (folder / "nginx.conf").write_text(_CONFIG.replace("PORT", str(port)))
        with started([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder) as server:
            while not (folder / "nginx.pid").exists():
                if server.poll() is not None:
                    raise failure(server)
                time.sleep(0.02)
            measure(folder, f"http://127.0.0.1:{port}")


if __name__ == "__main__":
    main()
