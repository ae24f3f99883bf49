"""`coopml info`."""

import argparse
import json

import coopml as cm

from .._runtime._devices import known_devices, missing_apis
from ._machine import device_json, device_text, versions, versions_text
from ._options import add_json_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    listed = cm.devices()
    twins = [device for device in known_devices() if device not in listed]
    found, missing = [device_json(device) for device in listed + twins], missing_apis()
    if arguments.json:
        print(json.dumps({**versions(), "devices": found, "missing_apis": missing}, indent=2))
    else:
        reasons = (f"no device through {api}: {reason}" for api, reason in missing.items())
        print(versions_text(), *map(device_text, found), *reasons, sep="\n\n")
    if not found:
        cm.get_device()  # Raises the error that says what to install.
    return 1 if all("error" in facts for facts in found) else 0
