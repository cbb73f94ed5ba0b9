import argparse
import os
from importlib import import_module

import django

parser = argparse.ArgumentParser("benchmarks/run")
parser.add_argument(
    "name",
    choices=[
        "peers",
        "records",
        "depth",
        "snapshots",
        "features",
        "usage",
        "listeners",
        "faults",
        "long_work",
    ],
)
name = parser.parse_args().name
if "DATABASE_URL" not in os.environ:
    parser.error("set DATABASE_URL to a database that the benchmarks may fill")
site = "benchmarks.admins" if name == "records" else "benchmarks.site"
os.environ["DJANGO_SETTINGS_MODULE"] = f"{site}.settings"
django.setup()
import_module(f"{site}.data").prepare()
import_module(f"benchmarks.{name}").main()
