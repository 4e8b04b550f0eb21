"""`changewise serve`."""

import argparse
import os
import time
from typing import Any

from changewise.cli.trained import add_hardware, model_command, require_extra
from changewise.errors import ChangewiseError

_EXAMPLES = """It listens on 127.0.0.1 only. From another machine, forward the port with ssh -L.

example:
  changewise serve runs/flood --port 8000"""


def register(commands: Any) -> None:
    summary = "open a web page that compares two images and takes questions"
    parser = model_command(commands, "serve", summary, _EXAMPLES)
    parser.add_argument("--port", type=int, default=7860, help="(default: %(default)s)")
    parser.add_argument(
        "--max-upload", type=int, default=500, metavar="MB", help="a file (default: %(default)s)"
    )
    add_hardware(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    if not 0 < arguments.port < 2**16:
        raise ChangewiseError(f"--port is {arguments.port}. Give 1 to 65535.")
    if arguments.max_upload < 1:
        raise ChangewiseError(f"--max-upload is {arguments.max_upload}. Give 1 or more.")
    require_extra("serve", "gradio")
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

    from changewise.inference.model import load
    from changewise.inference.page import HOST, launch

    model = load(arguments.model, arguments.device, arguments.precision)
    page = launch(model, arguments.port, arguments.max_upload)
    print(f"Open http://{HOST}:{arguments.port} in a browser. Ctrl-C stops.", flush=True)
    try:
        while True:
            time.sleep(3600)
    finally:
        page.close(verbose=False)
