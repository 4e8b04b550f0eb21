"""`changewise serve`."""

import argparse
import os
import time

from changewise.cli.command import Command, count
from changewise.cli.trained import add_hardware, add_model, add_reading, add_tiling
from changewise.errors import require_extra

_EXAMPLES = "changewise serve runs/flood --port 8000"
_NOTES = "From another machine, forward the port with ssh -L."


def register(commands: Command) -> None:
    summary = "open a web page that compares two images and takes questions"
    parser = commands.add_command("serve", summary, run, _EXAMPLES, _NOTES)
    add_model(parser)
    parser.add_port(7860)
    parser.add_argument(
        "--max-upload", type=count, default=500, metavar="MB", help="for a file (default: 500)"
    )
    add_tiling(parser)
    add_hardware(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    require_extra("serve", "gradio")
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

    from changewise.inference.model import load
    from changewise.inference.page import FIELDS, HOST, launch
    from changewise.inference.request import Request

    tiling = {"tile": arguments.tile, "batch_size": arguments.batch_size}
    Request.parse(**tiling)
    model = load(arguments.model, arguments.device, arguments.precision, arguments.tasks)
    reading = {key: getattr(arguments, key) for key in FIELDS}
    page = launch(model, arguments.port, arguments.max_upload, tiling, **reading)
    print(f"Open http://{HOST}:{page.server_port} in a browser. Ctrl-C stops.", flush=True)
    try:
        while True:
            time.sleep(3600)
    finally:
        page.close(verbose=False)
