"""All that the command line and the plug-ins do with a run, in one place to import."""

from eventflow.runtime.control import ask_to_stop, reject, rewind, steer
from eventflow.runtime.driving import Notify, take_over
from eventflow.runtime.folders import new_run_folder, no_empty_folders
from eventflow.runtime.resuming import resume
from eventflow.runtime.starting import start

__all__ = [
    "Notify",
    "ask_to_stop",
    "new_run_folder",
    "no_empty_folders",
    "reject",
    "resume",
    "rewind",
    "start",
    "steer",
    "take_over",
]
