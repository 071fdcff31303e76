"""Write the Verilog of the switch, an xPU or one block, with its constraints, data sheet and bench.

The folder may hold an earlier result, which is replaced. Other files in it are left alone.
"""

from argparse import ArgumentParser, Namespace

from upn512.cli import options
from upn512.cli.printing import fields
from upn512.cli.report import Report
from upn512.export.blocks import BLOCKS, convert_block


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=options.path, required=True, metavar="DIR", help="folder to write into")
    parser.add_argument("--block", type=options.choice(*BLOCKS), default="switch", metavar="|".join(BLOCKS))
    parser.add_argument(
        "--prefix", default="upn", metavar="P", help="start of every module's name (default upn)"
    )
    parser.add_argument(
        "--ram-test-bits",
        type=options.count,
        default=0,
        metavar="N",
        help="carry a test and repair bus of N bits to every RAM wrapper (default: none)",
    )
    options.add_config_options(parser)
    options.add_tier_options(parser)
    options.add_planes_option(parser)


def run(args: Namespace) -> Report:
    from upn512.export.handoff import check_folder, handoff_files, replace_folder
    from upn512.export.verilog import FILE_LIST

    config = options.config_from(args)
    check_folder(args.out)
    design = convert_block(
        args.block, config, prefix=args.prefix, ram_test_bits=args.ram_test_bits, planes=args.planes
    )
    files = handoff_files(design, args.block, config)
    replace_folder(args.out, files)
    ram_bits = sum(ram.width * ram.depth * ram.copies for ram in design.rams())
    data = {
        "top": design.top,
        "out": args.out,
        "file_list": args.out / FILE_LIST,
        "modules": list(design.modules),
        "files": sorted(files),
        "ram_bits": ram_bits,
    }
    summary = [
        ("top module", design.top),
        ("modules", len(design.modules)),
        ("RAM bits", ram_bits),
        ("file list", args.out / FILE_LIST),
        ("data sheet", args.out / f"{design.top}.md"),
    ]
    return Report(data, fields(summary))
