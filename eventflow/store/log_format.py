"""The two numbers in a SQLite header that mark the file as an eventflow log."""

APPLICATION_ID = 0x4556464C  # "EVFL".
LOG_FORMAT = 1  # Stored as `user_version`.
