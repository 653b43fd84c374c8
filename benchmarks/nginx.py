"""nginx with `limit_req`, in front of the benchmark server: a rate limit that we did not write."""

import contextlib
import os
import shutil
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import failure, started

NGINX = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))

_START = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events {{ worker_connections 1024; }}
http {{
    client_body_temp_path tmp; proxy_temp_path tmp;
    fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
"""
_CONFIG = """
    log_format calls '$msec $request_time $status';
    access_log calls.log calls;
    limit_req_zone $server_port zone=everyone:64k rate={rate}r/s;
    upstream api {{ server {upstream}; keepalive 128; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            limit_req zone=everyone {burst};
            limit_req_status {status};
            proxy_pass http://api;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
        }}
    }}
}}
"""


def nginx(
    folder: Path, upstream: str, rate: int, burst: int, status: int
) -> contextlib.AbstractContextManager[str]:
    limit = {"rate": rate, "burst": f"burst={burst} nodelay" if burst else "", "status": status}
    return running(folder, _CONFIG, upstream=upstream.removeprefix("http://"), **limit)


@contextlib.contextmanager
def running(folder: Path, config: str, **values: object) -> Iterator[str]:
    """Run with every file in `folder`, and give the address. `config` is the rest of the http block."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    user = "user root;" if os.geteuid() == 0 else ""  # its default for root may not exist
    (folder / "nginx.conf").write_text(user + (_START + config).format(port=port, **values))
    with started([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder) as process:
        while not (folder / "nginx.pid").exists():  # written once it listens
            if process.poll() is not None:
                raise failure(process)
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}"


def logged_calls(folder: Path) -> list[tuple[float, bool]]:
    """When each call came, and whether it was accepted."""
    lines = map(str.split, (folder / "calls.log").read_text().splitlines())
    return sorted((float(ended) - float(took), status == "200") for ended, took, status in lines)
