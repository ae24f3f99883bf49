"""`coopml info`."""

import argparse
import json

import coopml as cm

from ._machine import device_json, device_text, versions, versions_text
from ._options import add_json_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    found = [device_json(device) for device in cm.devices()]
    if arguments.json:
        print(json.dumps({**versions(), "devices": found}, indent=2))
    else:
        print(versions_text(), *map(device_text, found), sep="\n\n")
    if not found:
        cm.get_device()  # Raises the error that says what to install.
    return 1 if all("error" in facts for facts in found) else 0
