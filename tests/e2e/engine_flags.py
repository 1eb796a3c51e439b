"""python engine_flags.py vllm|sglang FILE: writes that engine's server flags as JSON."""

import argparse
import json
import sys
from pathlib import Path


def parser_of(engine):
    if engine == "vllm":
        from vllm.entrypoints.launchers.cli_args import make_arg_parser
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        return make_arg_parser(FlexibleArgumentParser())
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    return parser


if __name__ == "__main__":
    actions = parser_of(sys.argv[1])._actions
    flags = {name: action.nargs for action in actions for name in action.option_strings}
    Path(sys.argv[2]).write_text(json.dumps(flags))
