"""What `task.toml` runs in a drafting run of release 7c309de."""

from eventflow.benchmarks.draft_checks import main

if __name__ == "__main__":
    main()
