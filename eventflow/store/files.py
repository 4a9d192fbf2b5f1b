"""Forwards to `file_io` and `stat_cache`, for the modules that still import this one."""

from eventflow.store.file_io import CancelledError, check_cancelled, unlock_folder
from eventflow.store.stat_cache import StatCache, signature

Known = StatCache

__all__ = ["CancelledError", "Known", "check_cancelled", "signature", "unlock_folder"]
