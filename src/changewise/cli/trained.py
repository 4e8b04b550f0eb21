"""What the commands that use a trained model share."""

from changewise.cli.command import Command, count
from changewise.records import TASKS


def add_model(parser: Command) -> None:
    parser.add_argument(
        "model", metavar="RUN", help="run folder, model folder, checkpoint or Hugging Face hub id"
    )


def add_tiling(parser: Command) -> None:
    """What a prediction's time and memory depend on."""
    add = parser.add_argument
    add("--tasks", choices=TASKS, nargs="+", help="the heads to load; mask alone needs no LLM")
    add("--tile", type=int, metavar="PX", help="the longest side that is seen at one time")
    add("--batch-size", type=count, metavar="N", help="tiles at one time (default: by the device)")


def add_hardware(parser: Command) -> None:
    add = parser.add_argument
    add("--device", choices=("auto", "cpu", "cuda", "mps"), default="auto", help="(default: auto)")
    add(
        "--precision",
        choices=("auto", "bf16", "fp16", "fp32"),
        default="auto",
        help="(default: auto, which is bf16 where that is native)",
    )


def add_reading(parser: Command) -> None:
    add = parser.add_argument_group("reading the images (by default, as in training)").add_argument
    add("--bands", type=int, nargs="+", metavar="N", help="counted from 1, such as 3 2 1")
    add(
        "--value-range",
        type=float,
        nargs=2,
        action="extend",
        metavar=("DARK", "BRIGHT"),
        help="such as 0 3000; given twice, one for each date",
    )
    add("--nodata", type=float, metavar="VALUE", help="a fill that the files do not declare")
    add("--keep-resolution", action="store_true", help="do not resample to the trained pixel size")
    add("--keep-shift", action="store_true", help="do not remove a shift between the dates")
